//! How far a gang has come, and so how many of its waiting members must be placed together.

use super::Gang;
use crate::{
    cluster::{Cluster, groups::placed},
    model::{Key, pod::Pod},
};

pub(crate) struct Progress {
    key: Key,
    minimum: usize,
    /// The members that are bound, or for which room is reserved.
    holding: usize,
    succeeded: usize,
    failed: usize,
    /// Whether a member has succeeded in the run that the waiting pod belongs to.
    is_under_way: bool,
}

impl Progress {
    /// It is `None` if the waiting pod has no PodGroup.
    pub fn of(member: &Pod, cluster: &Cluster) -> Option<Self> {
        let key = member.group()?;
        let group = cluster.groups.get(&key)?;
        let count = |number: i64| usize::try_from(number).unwrap_or(0);

        let holding = count(
            placed(&key, cluster)
                .iter()
                .map(|(_, members)| members)
                .sum(),
        );
        let is_under_way = group
            .status
            .has_success_for(member.needs.controller.as_ref());
        let has_started = holding > 0 || is_under_way;
        Some(Self {
            key,
            minimum: count(group.spec.min_member.into()).max(1),
            holding,
            succeeded: if has_started {
                count(group.status.succeeded.into())
            } else {
                0
            },
            failed: if has_started {
                count(group.status.failed.into())
            } else {
                0
            },
            is_under_way,
        })
    }

    fn has_started(&self) -> bool {
        self.holding > 0 || self.is_under_way
    }

    /// How many more members make `minMember`, with those that have done their part.
    fn lacking(&self) -> usize {
        self.minimum.saturating_sub(self.holding + self.succeeded)
    }

    /// Whether its waiting pods go before other work of their priority. A long line of pods beyond
    /// `minMember` does not, or any backlog could jump the queue.
    pub fn is_finishing(&self, waiting: usize) -> bool {
        self.has_started() && (self.lacking() > 0 || waiting <= self.minimum)
    }

    /// The gang, still without members. It is `None` if the waiting pods are placed one by one.
    pub fn into_gang(self, waiting: usize) -> Option<Gang> {
        let has_surplus = self.holding > 0 && self.lacking() == 0 && waiting > self.minimum;
        if self.holding >= self.minimum || has_surplus {
            return None;
        }

        // A member that has ended may never be replaced, so a gang that has started waits for none.
        let fewest = if self.is_under_way {
            1
        } else {
            self.lacking().saturating_sub(self.failed).max(1)
        };
        let is_new_wave = self.holding == 0 && waiting >= self.minimum;
        let most = if is_new_wave {
            self.minimum
        } else {
            self.lacking().max(1)
        };
        Some(Gang {
            needed: waiting.clamp(fewest, most),
            minimum: self.minimum,
            has_started: self.has_started(),
            holds_room: self.holding > 0,
            key: self.key,
            ..Gang::default()
        })
    }
}
