//! Whether a pod would take its team past a limit.

use std::sync::Arc;

use super::{
    dimension::Milli,
    named_claims,
    team::{Quota, Team, TeamId, amount_in},
};
use crate::{
    cluster::{Cluster, NodeId},
    model::{Key, pod::Pod},
};

/// What is left below each limit of one pod's team.
pub(crate) struct Headroom<'a> {
    cluster: &'a Cluster,
    team: &'a Team,
    id: TeamId,
    left: Vec<(&'a Quota, Milli)>,
}

impl<'a> Headroom<'a> {
    /// It is `None` if the team has no limit. What is kept for other pods of the team counts as
    /// used, unless `may_displace` says that this pod can take it.
    pub fn of(
        pod: &Pod,
        cluster: &'a Cluster,
        may_displace: impl Fn(&Pod) -> bool,
    ) -> Option<Self> {
        let shares = &cluster.shares;
        let id = shares.team_of(pod);
        let team = shares.teams().get(id).filter(|team| team.has_limit())?;
        let waived = shares
            .tables
            .waived
            .as_ref()
            .filter(|(waived, _)| *waived == id);

        let mut left = Vec::new();
        for quota in &team.quotas {
            let Some(limit) = quota.limit(shares.dimensions()) else {
                continue;
            };
            let usage = team.usage[quota.dimension];
            let mut used = usage.held() + usage.nominated + usage.hoped_for;
            used -= waived.map_or(0, |(_, before)| before[quota.dimension].held());

            if usage.nominated + usage.hoped_for > 0 {
                let nominees = cluster.nominees().map(|(nominee, _)| &**nominee);
                let displaced = nominees.filter(|other| {
                    other.key == pod.key || (shares.team_of(other) == id && may_displace(other))
                });
                let amounts = displaced
                    .map(|other| amount_in(shares.nominated_charge_of(other), quota.dimension));
                used -= amounts.sum::<Milli>();
            }
            left.push((quota, limit - used));
        }
        Some(Self {
            cluster,
            team,
            id,
            left,
        })
    }

    /// Whether no node can take the pod past a limit, so that none need be looked at.
    pub fn is_ample(&self, pod: &Pod) -> bool {
        let least = self.cluster.charge_on(pod, None);
        let is_below = |(quota, left): &(&Quota, Milli)| match amount_in(&least, quota.dimension) {
            0 => true,
            // What a claim takes may depend on the node.
            amount => amount <= *left && pod.claims.is_none(),
        };
        self.left.iter().all(is_below)
    }

    /// The quota that the pod would pass on a node, once `removed` have left.
    pub fn passed_on(&self, pod: &Pod, node: NodeId, removed: &[&Pod]) -> Option<&'a Quota> {
        let shares = &self.cluster.shares;
        let charge = self.cluster.charge_on(pod, Some(node));
        let is_removed = |key: &Key| removed.iter().any(|other| other.key == *key);
        let frees_its_charge = |other: &&&Pod| {
            let mut sharers = named_claims(other)
                .filter_map(|claim| shares.tables.sharers.get(claim))
                .flatten();
            shares.tables.waived.is_none()
                && shares.team_of(other) == self.id
                && sharers.all(is_removed)
        };
        let freed = |dimension| {
            let charges = removed
                .iter()
                .filter(frees_its_charge)
                .map(|other| shares.charge_of(other));
            charges
                .map(|charge| amount_in(charge, dimension))
                .sum::<Milli>()
        };

        let is_passed = |(quota, left): &&(&Quota, Milli)| {
            let amount = amount_in(&charge, quota.dimension);
            amount > 0 && amount > left + freed(quota.dimension)
        };
        self.left.iter().find(is_passed).map(|(quota, _)| *quota)
    }

    /// The quota that these pods together would pass wherever they went, even on a new node.
    pub fn passed_everywhere<'p>(
        &self,
        pods: impl Iterator<Item = &'p Pod> + Clone,
    ) -> Option<&'a Quota> {
        let is_passed = |(quota, left): &&(&Quota, Milli)| {
            let labels = &self.cluster.shares.dimensions()[quota.dimension].labels;
            let confined = pods.clone().filter(|pod| {
                let selector = pod.needs.selector.as_ref();
                labels.iter().all(|(key, value)| {
                    selector.is_some_and(|selector| selector.requires(key, value))
                })
            });
            let amounts =
                confined.map(|pod| amount_in(&self.cluster.charge_on(pod, None), quota.dimension));
            let total: Milli = amounts.sum();
            total > 0 && total > *left
        };
        self.left.iter().find(is_passed).map(|(quota, _)| *quota)
    }

    /// It names no present use, so that it stays the same while the pod waits.
    pub fn message(&self, quota: &Quota) -> String {
        let dimensions = self.cluster.shares.dimensions();
        let limit = quota.limit(dimensions).unwrap_or(0);
        format!(
            "the Queue {:?} would pass its limit of {} {}; wait for its pods to end, or raise the limit",
            self.team.name.as_deref().unwrap_or_default(),
            dimensions[quota.dimension].measure.describe(limit),
            quota.name,
        )
    }
}

impl Cluster {
    /// Has limits judge as if the placed pods of this pod's team had ended, until this is called
    /// without a pod. Returns whether the team has a limit.
    pub fn waive_use_of_team(&mut self, member: Option<&Arc<Pod>>) -> bool {
        let id = member.map(|pod| self.shares.team_of(pod));
        let limited = id.and_then(|id| {
            let team = self
                .shares
                .teams()
                .get(id)
                .filter(|team| team.has_limit())?;
            Some((id, team.usage.clone()))
        });
        self.shares.tables.waived = limited;
        self.shares.tables.waived.is_some()
    }
}
