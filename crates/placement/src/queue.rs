//! The order in which pods are tried, and where those that fit nowhere wait.
//!
//! Pods of one shape wait as a group. An event that could help wakes only the first of them; the
//! next follows if that one does not come back. So an event costs the same however many pods wait.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashMap;

use crate::{
    diagnosis::Blame,
    model::{
        Key,
        pod::{Pod, Shape},
    },
};

/// Higher priority first, then the older pod, then the one that we heard of first.
type Ticket = (Reverse<i32>, i64, u64);

/// A nominated pod waits alone, since it does not get the answer of its shape.
type GroupKey = (Shape, Option<Key>);

/// What the last attempt for a group's pods found.
#[derive(Clone)]
pub(crate) struct Failure {
    pub blame: Blame,
    pub message: Arc<str>,
    /// Of the cluster.
    pub version: u64,
}

struct Group {
    pods: BTreeMap<Ticket, Arc<Pod>>,
    failure: Failure,
}

enum Place {
    Active,
    Waiting(GroupKey),
    /// Until this time.
    Resting(Duration),
    /// Gated, being tried, or being bound.
    Aside,
}

struct Entry {
    pod: Arc<Pod>,
    ticket: Ticket,
    place: Place,
}

/// How many of our pods have no node, by why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub active: usize,
    pub backoff: usize,
    pub unschedulable: usize,
    pub gated: usize,
    pub binding: usize,
}

#[derive(Default)]
pub(crate) struct Queue {
    entries: FxHashMap<Key, Entry>,
    active: BTreeMap<Ticket, Key>,
    resting: BTreeSet<(Duration, Key)>,
    groups: FxHashMap<GroupKey, Group>,
    waiting: usize,
    arrivals: u64,
}

impl Queue {
    pub fn get(&self, key: &str) -> Option<&Arc<Pod>> {
        self.entries.get(key).map(|entry| &entry.pod)
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting > 0
    }

    /// `binding` is how many of the pods that are set aside have a reservation.
    pub fn backlog(&self, binding: usize) -> Backlog {
        let (active, backoff, unschedulable) = (self.active.len(), self.resting.len(), self.waiting);
        let gated = self.entries.len().saturating_sub(active + backoff + unschedulable + binding);
        Backlog { active, backoff, unschedulable, gated, binding }
    }

    /// Adds a pod or replaces it, and sets it aside.
    pub fn hold(&mut self, pod: Arc<Pod>) {
        let arrival = self.remove(&pod.key).unwrap_or(self.arrivals);
        self.arrivals += 1;
        let ticket = (Reverse(pod.priority), pod.since, arrival);
        self.entries.insert(pod.key.clone(), Entry { pod, ticket, place: Place::Aside });
    }

    /// Returns its number of arrival.
    pub fn remove(&mut self, key: &str) -> Option<u64> {
        let was_active = matches!(self.entries.get(key)?.place, Place::Active);
        self.shift(key, Place::Aside);
        let entry = self.entries.remove(key)?;
        if was_active {
            self.wake_like(&entry.pod);
        }
        Some(entry.ticket.2)
    }

    pub fn activate(&mut self, key: &str) {
        self.shift(key, Place::Active);
    }

    pub fn set_aside(&mut self, key: &str) {
        self.shift(key, Place::Aside);
    }

    pub fn first_priority(&self) -> Option<i32> {
        self.active.first_key_value().map(|((Reverse(priority), ..), _)| *priority)
    }

    pub fn rest(&mut self, key: &str, until: Duration) {
        self.shift(key, Place::Resting(until));
    }

    pub fn next_rested(&self) -> Option<Duration> {
        self.resting.first().map(|(until, _)| *until)
    }

    /// The pod to try, which is set aside.
    pub fn pop(&mut self, now: Duration) -> Option<Arc<Pod>> {
        while let Some((_, key)) = self.resting.first().filter(|(until, _)| *until <= now).cloned() {
            self.activate(&key);
        }
        let key = self.active.first_key_value()?.1.clone();
        self.shift(&key, Place::Aside);
        self.get(&key).cloned()
    }

    pub fn park(&mut self, pod: &Arc<Pod>, alone: bool, failure: Failure) {
        self.set_aside(&pod.key);
        let key = (pod.shape(), alone.then(|| pod.key.clone()));
        let group = self
            .groups
            .entry(key.clone())
            .or_insert_with(|| Group { pods: BTreeMap::new(), failure: failure.clone() });
        group.failure = failure;
        self.shift(&pod.key, Place::Waiting(key));
    }

    /// How the last pod of this shape failed, if such pods are waiting.
    pub fn failure_like(&self, pod: &Pod) -> Option<&Failure> {
        self.groups.get(&(pod.shape(), None)).map(|group| &group.failure)
    }

    /// Wakes the next pod of this shape.
    pub fn wake_like(&mut self, pod: &Pod) {
        if let Some((_, next)) =
            self.groups.get(&(pod.shape(), None)).and_then(|group| group.pods.first_key_value())
        {
            self.activate(&next.key.clone());
        }
    }

    /// Wakes each group for which there is `hope`.
    pub fn wake(&mut self, mut hope: impl FnMut(&Pod, Blame) -> bool) {
        let firsts = self
            .groups
            .values()
            .filter_map(|group| Some((group.pods.first_key_value()?.1, group.failure.blame)));
        let woken: Vec<Key> =
            firsts.filter(|(pod, blame)| hope(pod, *blame)).map(|(pod, _)| pod.key.clone()).collect();
        woken.iter().for_each(|key| self.activate(key));
    }

    fn shift(&mut self, key: &str, place: Place) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let key = &entry.pod.key;
        match std::mem::replace(&mut entry.place, place) {
            Place::Active => drop(self.active.remove(&entry.ticket)),
            Place::Resting(until) => drop(self.resting.remove(&(until, key.clone()))),
            Place::Waiting(group) => {
                self.waiting -= 1;
                if self
                    .groups
                    .get_mut(&group)
                    .is_some_and(|own| own.pods.remove(&entry.ticket).is_some() && own.pods.is_empty())
                {
                    self.groups.remove(&group);
                }
            }
            Place::Aside => {}
        }
        match &entry.place {
            Place::Active => drop(self.active.insert(entry.ticket, key.clone())),
            Place::Resting(until) => drop(self.resting.insert((*until, key.clone()))),
            Place::Waiting(group) => {
                self.waiting += 1;
                self.groups
                    .entry(group.clone())
                    .and_modify(|own| _ = own.pods.insert(entry.ticket, Arc::clone(&entry.pod)));
            }
            Place::Aside => {}
        }
    }
}
