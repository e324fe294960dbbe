//! What each guarantee comes to. Those that add up to more than the nodes have are scaled down.

use std::cmp::Reverse;

use super::{
    Tables,
    dimension::{Dimension, Milli},
    team::{Quota, Team, TeamId},
};

/// The guarantees that a dimension must meet: its own, and those for some of its nodes.
pub(super) struct Promises {
    dimension: usize,
    /// They are in the order of the teams.
    quotas: Vec<QuotaId>,
}

#[derive(Clone, Copy)]
struct QuotaId {
    team: TeamId,
    position: usize,
}

impl QuotaId {
    fn of(self, teams: &[Team]) -> &Quota {
        &teams[self.team].quotas[self.position]
    }
}

impl Promises {
    /// A dimension comes before those that it is a part of.
    pub fn of(teams: &[Team], dimensions: &[Dimension]) -> Vec<Self> {
        let mut guaranteed = Vec::new();
        for (team, Team { quotas, .. }) in teams.iter().enumerate() {
            let positions = (0..quotas.len()).filter(|index| quotas[*index].guaranteed.is_some());
            guaranteed.extend(positions.map(|position| QuotaId { team, position }));
        }

        let mut all = Vec::new();
        for (dimension, whole) in dimensions.iter().enumerate() {
            let mut quotas = guaranteed.clone();
            quotas.retain(|id| dimensions[id.of(teams).dimension].is_part_of(whole));
            all.push(Self { dimension, quotas });
        }
        all.sort_by_key(|promises| Reverse(dimensions[promises.dimension].labels.len()));
        all
    }

    fn by_team(&self) -> impl Iterator<Item = &[QuotaId]> {
        self.quotas.chunk_by(|one, other| one.team == other.team)
    }

    /// For each of a team's quotas, what it and those beside it promise. One pod can count against
    /// several of them, so only those add up whose selectors give other values to the same labels.
    fn sums(&self, of_team: &[QuotaId], teams: &[Team], dimensions: &[Dimension]) -> Vec<Milli> {
        let amount = |quota: &Quota| {
            if quota.dimension == self.dimension {
                unrounded(quota, dimensions)
            } else {
                quota.guarantee
            }
        };
        let keys = |quota: &Quota| dimensions[quota.dimension].labels.keys();

        let quotas = of_team.iter().map(|id| id.of(teams));
        let with_siblings = |quota: &Quota| {
            let siblings = quotas.clone().filter(|other| keys(other).eq(keys(quota)));
            siblings.map(amount).sum()
        };
        quotas.clone().map(with_siblings).collect()
    }

    /// Each team is promised the largest of its sums.
    fn total(&self, teams: &[Team], dimensions: &[Dimension]) -> Milli {
        let largest = |of_team| self.sums(of_team, teams, dimensions).into_iter().max();
        self.by_team().filter_map(largest).sum()
    }

    /// Cuts what each team is promised by the same factor. A smaller sum is cut only to fit that.
    fn scale_down(&self, teams: &mut [Team], dimensions: &[Dimension]) {
        let dimension = &dimensions[self.dimension];
        for of_team in self.by_team() {
            let sums = self.sums(of_team, teams, dimensions);
            let largest = sums.iter().copied().max().unwrap_or(0);

            for (id, sum) in of_team.iter().zip(sums) {
                let amount = &mut teams[id.team].quotas[id.position].guarantee;
                let part = amount.saturating_mul(largest) / sum.max(1);
                let scaled = part.saturating_mul(dimension.capacity) / dimension.promised;
                *amount = dimension.whole(scaled).min(*amount);
            }
        }
    }
}

/// Percentages that add up to more than a hundred are too much, even if they fit when rounded.
fn unrounded(quota: &Quota, dimensions: &[Dimension]) -> Milli {
    match quota.guaranteed {
        Some(portion) if quota.limit.is_none() => dimensions[quota.dimension].exact(portion),
        _ => quota.guarantee,
    }
}

impl Tables {
    /// This follows every change of a capacity.
    pub(super) fn work_out_guarantees(&mut self) {
        let Self {
            teams, dimensions, ..
        } = self;

        for quota in teams.iter_mut().flat_map(|team| &mut team.quotas) {
            let Some(portion) = quota.guaranteed else {
                continue;
            };
            let limit = quota.limit(dimensions).unwrap_or(Milli::MAX);
            quota.guarantee = dimensions[quota.dimension].resolve(portion).min(limit);
        }

        for promises in &self.promises {
            let promised = promises.total(teams, dimensions);
            let mut own = promises
                .quotas
                .iter()
                .map(|id| id.of(teams))
                .filter(|quota| quota.dimension == promises.dimension);
            let is_guaranteed = own.any(|quota| unrounded(quota, dimensions) > 0);

            let dimension = &mut dimensions[promises.dimension];
            dimension.promised = promised;
            dimension.is_guaranteed = is_guaranteed;
            if promised > dimension.capacity {
                promises.scale_down(teams, dimensions);
            }
        }
    }
}
