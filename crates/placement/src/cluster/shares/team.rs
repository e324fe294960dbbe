//! One team's quotas, and what it uses.

use smallvec::SmallVec;
use windlass_api::v1alpha1::Portion;

use super::dimension::{Dimension, Milli};
use crate::model::{Name, team::TeamRules};

/// A position among the teams. The Queues follow [`REST`] in the order of their names.
pub(crate) type TeamId = usize;
/// The team of the namespaces that are in no Queue.
pub(crate) const REST: TeamId = 0;

/// Amounts above zero, each with the position of its dimension.
pub(crate) type Charge = SmallVec<[(usize, Milli); 2]>;

pub(crate) fn amount_in(charge: &[(usize, Milli)], dimension: usize) -> Milli {
    let entries = charge.iter().filter(|(position, _)| *position == dimension);
    entries.map(|(_, amount)| amount).sum()
}

pub(crate) struct Quota {
    pub dimension: usize,
    pub name: String,
    pub guaranteed: Option<Portion>,
    pub limit: Option<Portion>,
    /// What `guaranteed` comes to in this cluster, within the limit and scaled down.
    pub guarantee: Milli,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// What its pods hold that are not being evicted or deleted.
    pub staying: Milli,
    pub leaving: Milli,
    /// What its pods will hold for which room is being cleared or kept.
    pub nominated: Milli,
    /// The same for a gang that is larger than the guarantee. It may wait for ever, so it does not
    /// count against the guarantee.
    pub hoped_for: Milli,
}

impl Usage {
    pub fn held(self) -> Milli {
        self.staying + self.leaving
    }

    /// What it will use once the evictions under way are over.
    pub fn expected(self) -> Milli {
        self.staying + self.nominated
    }
}

pub(crate) struct Team {
    /// It is `None` for [`REST`].
    pub name: Option<Name>,
    pub rules: TeamRules,
    pub quotas: Vec<Quota>,
    /// By dimension.
    pub usage: Vec<Usage>,
    /// An earlier team, if earlier teams have all the namespaces that this one matches. It is then
    /// guaranteed nothing, since nobody could use that.
    pub shadowed_by: Option<TeamId>,
}

impl Quota {
    pub fn limit(&self, dimensions: &[Dimension]) -> Option<Milli> {
        Some(dimensions[self.dimension].resolve(self.limit?))
    }
}

impl Team {
    pub fn guarantee(&self, dimension: usize) -> Milli {
        let mut quotas = self.quotas.iter();
        let quota = quotas.find(|quota| quota.dimension == dimension);
        quota.map_or(0, |quota| quota.guarantee)
    }

    pub fn has_limit(&self) -> bool {
        self.quotas.iter().any(|quota| quota.limit.is_some())
    }
}
