//! Finds room for a whole gang, or for none of it. The cluster is left as it was found.

mod plan;
mod progress;
mod search;
mod shortage;
mod topology;
mod trial;
mod victims;

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

pub(crate) use self::{
    plan::{Means, Placement, Plan},
    progress::Progress,
    search::SEARCH_EFFORT,
};
use self::{
    search::Found,
    topology::domains_to_try,
    trial::{Detail, Shortfall},
};
use crate::{
    cluster::{
        Cluster, NodeId,
        groups::{stopping, topology_key},
    },
    cycle::Cycle,
    filters::Filters,
    model::{Key, Name, group::Topology, pod::Pod, split_key},
    profile::Profile,
    victims::{Category, MAX_CATEGORIES},
};

const GAVE_UP: &str = " (the search for a tighter fit gave up, so one may exist)";

/// Why a gang cannot start.
#[derive(Debug, thiserror::Error)]
pub enum GangError {
    #[error(
        "PodGroup {group:?}: fewer than its minMember of {minimum} pods are ready to be placed."
    )]
    TooFewPods { group: String, minimum: usize },
    #[error("PodGroup {group:?}: {fitting} of {minimum} fit{detail}")]
    TooFewFit {
        group: String,
        fitting: usize,
        minimum: usize,
        /// It says where the members were tried, and what the others lack.
        detail: String,
    },
    /// Only a plan for free room finds out what is missing.
    #[error("the gang does not fit")]
    Undiagnosed,
}

/// A gang that does not yet have its `minMember`.
#[derive(Clone, Default)]
pub(crate) struct Gang {
    pub key: Key,
    /// The pods that wait.
    pub members: Vec<Arc<Pod>>,
    /// For each member, the node that was being cleared or kept for it.
    pub hints: FxHashMap<Key, Name>,
    pub minimum: usize,
    /// How many of the members must find room together.
    pub needed: usize,
    /// Whether a member holds room or has succeeded.
    pub has_started: bool,
    holds_room: bool,
    /// Whether a member with a hint may go nowhere else.
    is_pinned: bool,
    /// If this is given, it may evict members of no other gangs.
    breakable: Option<Vec<Key>>,
    /// A member evicts pods of these categories only if no others make room for it.
    last_resorts: Vec<Category>,
}

impl Gang {
    fn name(&self) -> &str {
        split_key(&self.key).1
    }

    pub fn too_few_pods(&self) -> GangError {
        GangError::TooFewPods {
            group: self.name().to_owned(),
            minimum: self.minimum,
        }
    }

    pub fn say(&self, what: &str) -> String {
        format!("PodGroup {:?}: {what}", self.name())
    }

    /// The only node to which the member may go, if it is pinned.
    fn pin(&self, member: &Pod) -> Option<&Name> {
        if self.is_pinned {
            self.hints.get(&member.key)
        } else {
            None
        }
    }
}

pub(crate) struct Planner<'a> {
    pub profile: &'a Profile,
    pub cycle: &'a mut Cycle,
    pub cluster: &'a mut Cluster,
    /// What is left of [`SEARCH_EFFORT`].
    pub effort: usize,
}

/// The nodes to which one try is confined. `None` stands for the whole cluster.
type Area = Option<Vec<NodeId>>;

/// A try that did not start the gang.
struct Miss<'a> {
    order: &'a [Arc<Pod>],
    within: Option<&'a [NodeId]>,
    shortfall: Shortfall,
    /// The gang as a search has placed it, if the try followed one.
    pinned: Option<Gang>,
}

#[derive(Default)]
struct Misses<'a> {
    /// The try that placed the most members.
    nearest: Option<Miss<'a>>,
    has_given_up: bool,
}

impl<'a> Misses<'a> {
    fn note(&mut self, miss: Miss<'a>) {
        if self
            .nearest
            .as_ref()
            .is_none_or(|nearest| miss.shortfall.fitting > nearest.shortfall.fitting)
        {
            self.nearest = Some(miss);
        }
    }
}

/// Why no plan was found.
struct NoPlan {
    error: GangError,
    /// The victims of the try that came nearest.
    victims: Vec<Placement>,
}

impl From<GangError> for NoPlan {
    fn from(error: GangError) -> Self {
        Self {
            error,
            victims: Vec::new(),
        }
    }
}

impl Planner<'_> {
    /// With [`Means::FreeRoom`], the error says what is missing.
    pub fn plan(&mut self, gang: &Gang, means: Means) -> Result<Plan, GangError> {
        for member in &gang.members {
            self.cluster.classes.note_pod(member);
        }

        match means {
            Means::Eviction => self.plan_evictions(gang.clone()),
            _ => self.place_members(gang, means).map_err(|miss| miss.error),
        }
    }

    /// The cheapest victims for the first members may use up what their team can lose, where others
    /// would have done for all. So after a miss, one more category of its victims comes last.
    fn plan_evictions(&mut self, mut gang: Gang) -> Result<Plan, GangError> {
        let retries = self.affordable_plans(&gang).clamp(1, MAX_CATEGORIES);
        loop {
            let NoPlan { error, victims } = match self.place_members(&gang, Means::Eviction) {
                Ok(plan) => return Ok(self.break_fewer_gangs(&gang, plan)),
                Err(miss) => miss,
            };

            let shares = &self.cluster.shares;
            let of_other_teams = victims
                .iter()
                .filter(|victim| shares.team_of(&victim.pod) != shares.team_of(&gang.members[0]));
            let untried = of_other_teams
                .map(|victim| Category::of(&victim.pod, self.cluster))
                .find(|category| !gang.last_resorts.contains(category));

            match untried {
                Some(category) if gang.last_resorts.len() < retries => {
                    gang.last_resorts.push(category);
                }
                _ => return Err(error),
            }
        }
    }

    fn place_members(&mut self, gang: &Gang, means: Means) -> Result<Plan, NoPlan> {
        if gang.members.is_empty() || gang.members.len() < gang.needed {
            return Err(gang.too_few_pods().into());
        }

        let orders = self.orders(gang);
        let tiers = self.tiers(gang, &orders[0], means);
        let mut misses = Misses::default();
        for areas in &tiers {
            if let Some(plan) = self.place_in_any(gang, areas, &orders, means, &mut misses) {
                return Ok(plan);
            }
        }

        match misses.nearest {
            Some(nearest) if means == Means::FreeRoom => {
                Ok(self.repeat_with_diagnosis(gang, &nearest, misses.has_given_up)?)
            }
            nearest => Err(NoPlan {
                error: GangError::Undiagnosed,
                victims: nearest.map_or_else(Vec::new, |miss| miss.shortfall.victims),
            }),
        }
    }

    /// Ties between nodes are broken at random, so the repeated try may even succeed.
    fn repeat_with_diagnosis(
        &mut self,
        gang: &Gang,
        miss: &Miss<'_>,
        has_given_up: bool,
    ) -> Result<Plan, GangError> {
        let tried = miss.pinned.as_ref().unwrap_or(gang);
        let order = if tried.is_pinned {
            &tried.members
        } else {
            miss.order
        };
        let outcome = self.attempt(
            tried,
            order,
            miss.within,
            Means::FreeRoom,
            Detail::Diagnosis,
        );

        outcome.map_err(|shortfall| {
            let minimum = gang.minimum;
            let fitting = (minimum - gang.needed + shortfall.fitting).min(minimum);
            let place = match self.topology_label(gang, |topology| &topology.required) {
                Some(label) => format!(" within one {label}"),
                None => String::new(),
            };
            let may_fit = has_given_up && shortfall.fitting < gang.needed;
            let doubt = if may_fit { GAVE_UP } else { "" };

            let meanwhile = match stopping(&gang.key, self.cluster) {
                0 => "",
                _ => " while earlier members are still stopping",
            };

            let why = shortfall.message;
            GangError::TooFewFit {
                group: gang.name().to_owned(),
                fitting,
                minimum,
                detail: format!("{place}{meanwhile}{doubt}; {why}"),
            }
        })
    }

    fn topology_label<'a>(
        &'a self,
        gang: &'a Gang,
        which: fn(&Topology) -> &Option<String>,
    ) -> Option<&'a str> {
        topology_key(
            self.cluster.groups.get(&gang.key)?,
            gang.members.first()?,
            which,
        )
    }

    /// The areas to try, the best tier first. The areas of one tier are equally good.
    fn tiers(&self, gang: &Gang, order: &[Arc<Pod>], means: Means) -> Vec<Vec<Area>> {
        let required = self.topology_label(gang, |topology| &topology.required);
        let preferred = if means == Means::FreeRoom {
            self.topology_label(gang, |topology| &topology.preferred)
        } else {
            None
        };

        let mut tiers: Vec<Vec<Area>> = Vec::new();
        // Once a member has a node, the Coscheduling plugin keeps the others near it.
        if !gang.holds_room {
            for label in [preferred, required].into_iter().flatten() {
                let domains = domains_to_try(self.cluster, label, gang, order, means);
                tiers.push(domains.into_iter().map(Some).collect());
            }
        }

        if required.is_none() || tiers.iter().all(Vec::is_empty) {
            tiers.push(vec![None]);
        }
        tiers
    }

    /// The orders in which to try the members. There is at least one.
    fn orders(&mut self, gang: &Gang) -> Vec<Vec<Arc<Pod>>> {
        let order = self.hardest_first(&gang.members);
        let first = gang.members[0].spec_id();
        let are_alike = order.iter().all(|member| member.spec_id() == first);
        if are_alike || order.len() <= gang.needed {
            return vec![order];
        }

        // A large optional member may take the room of several small ones.
        let reversed = order.iter().rev().cloned().collect();
        vec![order, reversed]
    }

    /// Places the members one by one in each area, and only then searches for a tighter fit.
    fn place_in_any<'a>(
        &mut self,
        gang: &Gang,
        areas: &'a [Area],
        orders: &'a [Vec<Arc<Pod>>],
        means: Means,
        misses: &mut Misses<'a>,
    ) -> Option<Plan> {
        for within in areas.iter().map(Option::as_deref) {
            for order in orders {
                let shortfall = match self.attempt(gang, order, within, means, Detail::CountOnly) {
                    Ok(plan) => return Some(plan),
                    Err(shortfall) => shortfall,
                };
                misses.note(Miss {
                    order,
                    within,
                    shortfall,
                    pinned: None,
                });
            }
        }

        let order = &orders[0];
        for within in areas.iter().map(Option::as_deref) {
            let pinned = match self.search(gang, order, within, means) {
                Found::Placements(placements) => search::pinned(gang, placements),
                Found::Nothing => continue,
                Found::GaveUp => {
                    misses.has_given_up = true;
                    continue;
                }
            };

            let members = &pinned.members;
            let shortfall = match self.attempt(&pinned, members, within, means, Detail::CountOnly) {
                Ok(plan) => return Some(plan),
                Err(shortfall) => shortfall,
            };
            misses.note(Miss {
                order,
                within,
                shortfall,
                pinned: Some(pinned),
            });
        }
        None
    }

    /// The members with the fewest nodes to choose from come first, and then the largest.
    fn hardest_first(&mut self, members: &[Arc<Pod>]) -> Vec<Arc<Pod>> {
        let mut counts = FxHashMap::default();
        let mut order = members.to_vec();

        order.sort_by_cached_key(|pod| {
            let choices = *counts
                .entry(pod.spec_id())
                .or_insert_with(|| self.count_feasible(pod));
            let bulk = pod.bulk();
            (choices, Reverse((bulk.devices, bulk.cpu)))
        });
        order
    }

    fn count_feasible(&mut self, pod: &Pod) -> usize {
        match Filters::prepare(self.profile, pod, self.cluster) {
            Ok(filters) => self.cycle.feasible(self.profile, &filters, None).len(),
            Err(_) => 0,
        }
    }
}
