//! The ResourceQuota that keeps the rest of a workload's pods from being created.

use super::{
    Scheduler,
    blocker::{Blocker, BlockerReason},
};
use crate::{
    Pod,
    model::{
        quota::{Exhausted, Quota},
        requests::{PODS, describe},
        split_key,
    },
};

/// A message names at most this many other gangs.
const RIVALS_NAMED: usize = 3;

impl Scheduler {
    /// The quota that refuses the next of `missing` more pods like this one, and the way out.
    pub fn quota_blocker(&self, pod: &Pod, missing: usize) -> Option<Blocker> {
        let quotas = self.simulator.cluster.quotas.within(pod.namespace());
        let refusing =
            quotas.filter_map(|(key, quota)| Some((key, quota, quota.exhausted_for(pod)?)));
        let (key, quota, exhausted) = refusing.min_by_key(|(key, ..)| *key)?;
        let Exhausted {
            entry,
            resource,
            hard,
            used,
            per_pod,
        } = exhausted;

        let wanted = per_pod.saturating_mul(missing as i64);
        let show = |amount: i64| {
            if resource == PODS {
                format!("{amount} pods")
            } else {
                describe(resource, amount)
            }
        };
        let rivals = self.incomplete_gangs_charged_to(quota, entry, pod);
        let other_way = if rivals.is_empty() {
            "end other pods that it counts".to_owned()
        } else {
            format!(
                "delete or suspend the workload of the PodGroup {}, which holds part of it and \
                 cannot start either",
                rivals.join(" or ")
            )
        };

        let name = split_key(key).1;
        let message = format!(
            "the ResourceQuota {name:?} allows {}, and has no room for the other pods; \
             raise its {entry} to {}, or {other_way}",
            show(hard),
            show(used.saturating_add(wanted)),
        );
        Some(Blocker {
            reason: BlockerReason::Quota,
            name: key.to_string(),
            message,
        })
    }

    /// The quota that keeps a PodGroup, some of whose pods wait, from getting enough of them.
    pub fn gang_quota_blocker(&self, group: &str) -> Option<Blocker> {
        let member = self.members(group).next()?;
        match self.missing_members(member) {
            0 => None,
            missing => self.quota_blocker(member, missing),
        }
    }

    /// The quoted names of the other gangs that wait for more pods under this entry of a quota.
    fn incomplete_gangs_charged_to(&self, quota: &Quota, entry: &str, pod: &Pod) -> Vec<String> {
        let group = pod.group();
        let mut names = Vec::new();
        for key in self.gangs.within(pod.namespace()) {
            if Some(key) != group.as_ref()
                && let Some(member) = self.members(key).next()
                && quota.charge(entry, member) > 0
                && self.missing_members(member) > 0
            {
                names.push(format!("{:?}", split_key(key).1));
            }
        }

        names.sort_unstable();
        names.truncate(RIVALS_NAMED);
        names
    }
}
