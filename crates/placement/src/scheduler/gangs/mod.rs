//! The gangs that have pods in the queue, and which of their members can be placed.

mod attempt;
mod bulletin;
mod hold;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use self::{bulletin::Bulletin, hold::Holder};
use super::Scheduler;
use crate::{
    condition::tells_of_hold,
    gang::{Gang, Progress},
    model::{Key, pod::Pod, split_key},
    plugin::Event,
};

/// A gang up to this size costs too little to need pacing.
const SMALL_GANG: usize = 32;

#[derive(Default)]
struct WaitingGang {
    /// Our pods that have no node yet, reserved ones too.
    pods: BTreeSet<Key>,
    /// Members whose room was reserved together, and whose binds have no outcome yet.
    starting: BTreeSet<Key>,
    /// Members that came meanwhile. Alone, they could be bound although the others never are.
    deferred: Vec<Key>,
    failing_since: Option<Duration>,
    backoff_until: Duration,
    /// Whether it had waited for `holdAfter` before this scheduler began.
    is_overdue: bool,
    /// Whether it has started, so that its members go before other pods of their priority.
    is_finishing: bool,
    /// The last message to its members, if that said that they are too few.
    reported_too_few: Option<String>,
    bulletin: Option<Bulletin>,
}

#[derive(Default)]
pub(super) struct Gangs {
    waiting: FxHashMap<Key, WaitingGang>,
    /// The gang for which freed room is kept.
    holder: Option<Holder>,
    /// Gangs that may have to go before the queue.
    urgent: BTreeSet<Key>,
    /// Gangs whose progress may have changed.
    stale: BTreeSet<Key>,
    /// The times at which a gang's `holdAfter` is over, or its members are due a newer message.
    alarms: BTreeSet<(Duration, Key)>,
}

impl Gangs {
    pub fn next_alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn holder(&self) -> Option<&Key> {
        self.holder.as_ref().map(|holder| &holder.key)
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = &Key> {
        self.waiting
            .keys()
            .filter(move |key| split_key(key).0 == namespace)
    }

    /// The gang's pods that have no node yet, reserved and gated ones too.
    pub fn pods_of(&self, key: &str) -> impl Iterator<Item = &Key> + Clone {
        self.waiting
            .get(key)
            .into_iter()
            .flat_map(|gang| &gang.pods)
    }

    /// How many of the gang's pods have no node, and have not been given room together.
    fn unplaced(&self, key: &str) -> usize {
        self.waiting.get(key).map_or(0, |gang| {
            gang.pods.len().saturating_sub(gang.starting.len())
        })
    }

    fn of_pod_mut(&mut self, pod: &Pod) -> Option<&mut WaitingGang> {
        self.waiting.get_mut(&pod.group()?)
    }

    pub fn is_finishing(&self, pod: &Pod) -> bool {
        pod.group()
            .and_then(|key| self.waiting.get(&key))
            .is_some_and(|gang| gang.is_finishing)
    }

    pub fn note(&mut self, event: &Event<'_>) {
        let key = match event {
            Event::PodCame(pod) | Event::PodLeft(pod) => pod.group(),
            Event::PodGroup(key) => Some(key.clone()),
            _ => None,
        };

        if let Some(key) = key
            && self.waiting.contains_key(&key)
        {
            self.stale.insert(key);
        }
    }

    /// Lets the holder be the first to try room that has been freed.
    pub fn offer_room_to_holder(&mut self) {
        if let Some(holder) = &self.holder {
            self.urgent.insert(holder.key.clone());
        }
    }

    /// Returns whether the pod must wait until its gang has started, or has failed to.
    pub fn defer(&mut self, pod: &Pod) -> bool {
        match self.of_pod_mut(pod) {
            Some(gang) if !gang.starting.is_empty() => {
                gang.deferred.push(pod.key.clone());
                true
            }
            _ => false,
        }
    }

    /// Notes that the pod's reservation has ended. Returns the deferred pods, if it was the last.
    fn settle(&mut self, pod: &Pod) -> Vec<Key> {
        let Some(gang) = self.of_pod_mut(pod) else {
            return Vec::new();
        };

        let was_starting = gang.starting.remove(&pod.key);
        if was_starting && gang.starting.is_empty() {
            std::mem::take(&mut gang.deferred)
        } else {
            Vec::new()
        }
    }

    /// The pod's gang is not tried again before `until`.
    pub fn back_off(&mut self, pod: &Pod, until: Duration) {
        if let Some(gang) = self.of_pod_mut(pod) {
            gang.backoff_until = until;
        }
    }
}

impl Scheduler {
    /// The pod's gang, without members, if its waiting pods must be placed together.
    pub(super) fn incomplete_gang(&self, pod: &Pod) -> Option<Gang> {
        let (key, _) = self.simulator.gang_of(pod)?;
        Progress::of(pod, &self.simulator.cluster)?.into_gang(self.gangs.unplaced(&key))
    }

    /// How many more pods must be created before the pod's gang can be placed.
    pub fn missing_members(&self, pod: &Pod) -> usize {
        let Some(gang) = self.incomplete_gang(pod) else {
            return 0;
        };
        gang.needed.saturating_sub(self.gangs.unplaced(&gang.key))
    }

    /// The gang's members that can be placed now.
    pub(super) fn members(&self, key: &str) -> impl Iterator<Item = &Arc<Pod>> {
        self.gangs
            .pods_of(key)
            .filter(|member| !self.reservations.contains_key(*member))
            .filter_map(|member| self.queue.get(member))
            .filter(|pod| !pod.needs.gated && !pod.terminating)
    }

    pub(super) fn join_gang(&mut self, pod: &Pod) {
        let Some((key, _)) = self.simulator.gang_of(pod) else {
            return;
        };
        let had_hold = self
            .last_report(&pod.key)
            .is_some_and(|report| tells_of_hold(&report.message));

        let gang = self.gangs.waiting.entry(key.clone()).or_default();
        let is_new = gang.pods.insert(pod.key.clone());
        if is_new && had_hold {
            gang.is_overdue = true;
        }

        self.gangs.stale.insert(key.clone());
        self.gangs.urgent.insert(key);
    }

    pub(super) fn leave_gang(&mut self, pod: &Pod) {
        self.settle(pod);
        let Some(key) = pod.group() else { return };
        let Some(gang) = self.gangs.waiting.get_mut(&key) else {
            return;
        };

        gang.pods.remove(&pod.key);
        if gang.pods.is_empty() {
            self.gangs.waiting.remove(&key);
            self.gangs.urgent.remove(&key);
            self.gangs.stale.remove(&key);
            self.end_hold(&key);
            return;
        }

        // The room that the others wait for may no longer be of use, or they may need less now.
        let was_nominated = self.simulator.cluster.nomination(&pod.key).is_some();
        if was_nominated || !self.reservations.contains_key(&pod.key) {
            self.wake_gang(&key);
        }
        self.gangs.stale.insert(key);
    }

    /// Notes that the pod's reservation has ended, and wakes the members that waited for that.
    pub(super) fn settle(&mut self, pod: &Pod) {
        for key in self.gangs.settle(pod) {
            if let Some(deferred) = self.queue.get(&key)
                && self.is_waiting(deferred)
                && !deferred.needs.gated
            {
                self.queue.activate(&key);
            }
        }
    }

    /// Moves the members of gangs that have started to the front of their priority.
    pub(super) fn update_gang_progress(&mut self) {
        while let Some(key) = self.gangs.stale.pop_first() {
            let Some(member) = self.members(&key).next() else {
                continue;
            };
            let is_finishing = Progress::of(member, &self.simulator.cluster)
                .is_some_and(|progress| progress.is_finishing(self.gangs.unplaced(&key)));

            if let Some(gang) = self.gangs.waiting.get_mut(&key)
                && gang.is_finishing != is_finishing
            {
                gang.is_finishing = is_finishing;
                for member in gang.pods.clone() {
                    self.reclassify(&member);
                }
            }
        }
    }

    /// A quota has changed, and with it what these gangs should say.
    pub(super) fn wake_gangs_short_of_pods(&mut self, namespace: &str) {
        let is_short = |key: &&Key| self.gangs.waiting[*key].reported_too_few.is_some();
        let short: Vec<Key> = self
            .gangs
            .within(namespace)
            .filter(is_short)
            .cloned()
            .collect();

        for key in &short {
            self.wake_gang(key);
        }
    }

    /// One active member is enough, since its turn decides for all.
    fn wake_gang(&mut self, key: &str) {
        let first = self.members(key).next().map(|pod| pod.key.clone());
        if let Some(first) = first {
            self.queue.activate(&first);
        }
    }
}
