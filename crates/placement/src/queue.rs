//! The order in which pods are tried, and where those that fit nowhere wait.
//!
//! Pods of one class wait as a group. An event that could help wakes only the first of them; the
//! next follows if that one does not come back. So an event costs the same however many pods wait.
//!
//! Two rules keep a backlog of many classes from starving the pods behind it. Freed room is offered
//! to the groups in turn, and wakes none that it no longer suits by then. And once many retries
//! have failed, a group that fails again waits for the next round, which begins when all others
//! are tried.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashMap;

use crate::{
    cluster::{
        Class,
        shares::{rights::Standing, team::TeamId},
    },
    diagnosis::RejectedBy,
    lines::{Lines, Turn},
    model::{Key, Name, pod::Pod},
    precedence::Ticket,
};

/// After this many more failed retries than placements, a round admits no group a second time.
const FAILED_RETRIES_PER_ROUND: usize = 64;

/// Up to this many groups are all tried when room is freed, which also renews their messages.
const FEW_OFFERS: usize = 8;

/// Pods that are alike in this get the same decision.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Equivalence {
    pub class: Class,
    pub team: TeamId,
    pub awaits_approval: bool,
    /// Whether its gang has started, and is to be finished first.
    pub is_finishing: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct GroupKey {
    equivalence: Arc<Equivalence>,
    /// A nominated pod waits alone, since it does not get the answer of its class.
    alone: Option<Key>,
}

/// What the last attempt for a group's pods found.
#[derive(Clone)]
pub(crate) struct Failure {
    pub rejected_by: RejectedBy,
    pub message: Arc<str>,
    /// The version of the cluster for which it holds for the whole group, if it does for any.
    pub version: Option<u64>,
    /// The node that would be cleared for the pod, if it were approved.
    pub node_once_approved: Option<Name>,
    /// Whether its Queue's limit holds it, so that no new node would help.
    pub is_limited: bool,
}

impl Failure {
    /// A failure that says nothing about other pods.
    pub fn unshared(rejected_by: RejectedBy, message: &str) -> Self {
        Self {
            rejected_by,
            message: message.into(),
            version: None,
            node_once_approved: None,
            is_limited: false,
        }
    }
}

struct WaitingGroup {
    pods: BTreeMap<Ticket, Arc<Pod>>,
    failure: Failure,
    /// The first round in which it may be tried again.
    round: u64,
    /// Its place among the groups to which freed room is being offered.
    offer: Option<Turn>,
}

enum Place {
    /// It is due in the round of this number.
    Active(u64),
    Unschedulable(GroupKey),
    /// It becomes active at this time.
    Backoff(Duration),
    /// It is gated, being tried, or being bound.
    Aside,
}

struct Entry {
    pod: Arc<Pod>,
    equivalence: Arc<Equivalence>,
    ticket: Ticket,
    place: Place,
    has_failed: bool,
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
    active: Lines<Key>,
    backoff: BTreeSet<(Duration, Key)>,
    groups: FxHashMap<GroupKey, WaitingGroup>,
    offers: Lines<GroupKey>,
    has_many_offers: bool,
    waiting: usize,
    /// It numbers arrivals and offers.
    serial: u64,
    round: u64,
    failed_retries: usize,
}

impl Queue {
    pub fn get(&self, key: &str) -> Option<&Arc<Pod>> {
        self.entries.get(key).map(|entry| &entry.pod)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.entries.values().map(|entry| &entry.pod)
    }

    pub fn set_standing(&mut self, team: TeamId, standing: Standing) {
        self.active.set_standing(team, standing);
        self.offers.set_standing(team, standing);
    }

    /// Every pod, with its team and its place in that team's line.
    pub fn tickets(&self) -> impl Iterator<Item = (&Arc<Pod>, TeamId, Ticket)> {
        self.entries
            .values()
            .map(|entry| (&entry.pod, entry.equivalence.team, entry.ticket))
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting > 0
    }

    /// `binding` is how many of the pods that are set aside have a reservation.
    pub fn backlog(&self, binding: usize) -> Backlog {
        let active = self.active.len();
        let backoff = self.backoff.len();
        let unschedulable = self.waiting;
        let gated = self
            .entries
            .len()
            .saturating_sub(active + backoff + unschedulable + binding);
        Backlog {
            active,
            backoff,
            unschedulable,
            gated,
            binding,
        }
    }

    /// Adds a pod or replaces it, and sets it aside.
    pub fn hold(&mut self, pod: Arc<Pod>, equivalence: Equivalence) {
        let arrival = self.remove(&pod.key).unwrap_or(self.serial);
        self.serial += 1;

        let ticket = Ticket::new(&pod, equivalence.is_finishing, arrival);
        let entry = Entry {
            pod,
            equivalence: Arc::new(equivalence),
            ticket,
            place: Place::Aside,
            has_failed: false,
        };
        self.entries.insert(entry.pod.key.clone(), entry);
    }

    /// Returns its number of arrival.
    pub fn remove(&mut self, key: &str) -> Option<u64> {
        let was_active = matches!(self.entries.get(key)?.place, Place::Active(_));
        self.move_to(key, Place::Aside);
        if was_active {
            self.wake_like(key);
        }
        Some(self.entries.remove(key)?.ticket.arrival)
    }

    /// A pod that is no longer like the rest of its group is tried again.
    pub fn reclassify(&mut self, key: &str, equivalence: Equivalence) {
        let Some(entry) = self
            .entries
            .get(key)
            .filter(|entry| *entry.equivalence != equivalence)
        else {
            return;
        };
        let was_active = matches!(entry.place, Place::Active(_));
        let is_due = was_active || matches!(entry.place, Place::Unschedulable(_));
        if is_due {
            self.set_aside(key);
        }
        if was_active {
            self.wake_like(key);
        }

        if let Some(entry) = self.entries.get_mut(key) {
            entry.ticket = Ticket::new(&entry.pod, equivalence.is_finishing, entry.ticket.arrival);
            entry.equivalence = Arc::new(equivalence);
        }
        if is_due {
            self.activate(key);
        }
    }

    pub fn activate(&mut self, key: &str) {
        let round = match self.entries.get(key).map(|entry| &entry.place) {
            Some(Place::Unschedulable(group)) => {
                self.groups.get(group).map_or(0, |group| group.round)
            }
            _ => 0,
        };
        self.move_to(key, Place::Active(round.max(self.round)));
    }

    pub fn set_aside(&mut self, key: &str) {
        self.move_to(key, Place::Aside);
    }

    /// The next pod that is due, if it goes before this one by more than its age.
    pub fn outranking(&self, key: &str) -> Option<&Arc<Pod>> {
        let (head, first) = self.active.first()?;
        if head.turn.ticket.outranks(self.entries.get(key)?.ticket) {
            self.get(first)
        } else {
            None
        }
    }

    pub fn back_off(&mut self, key: &str, until: Duration) {
        self.move_to(key, Place::Backoff(until));
    }

    pub fn next_backoff_end(&self) -> Option<Duration> {
        self.backoff.first().map(|(until, _)| *until)
    }

    pub fn flush_backoff(&mut self, now: Duration) {
        while let Some((until, key)) = self.backoff.first()
            && *until <= now
        {
            let key = key.clone();
            self.activate(&key);
        }
    }

    /// The pod to try, which is set aside.
    pub fn pop(&mut self) -> Option<Arc<Pod>> {
        let Some((head, key)) = self.active.first() else {
            self.begin_round(self.round + 1);
            return None;
        };

        let key = key.clone();
        if head.turn.round > self.round {
            self.begin_round(head.turn.round);
        }
        self.move_to(&key, Place::Aside);
        self.get(&key).cloned()
    }

    fn begin_round(&mut self, round: u64) {
        self.round = round;
        self.failed_retries = 0;
    }

    /// The pod has found room, so the next one like it may too.
    pub fn note_placed(&mut self, key: &str) {
        self.failed_retries = self.failed_retries.saturating_sub(1);
        self.set_aside(key);
        self.wake_like(key);
    }

    pub fn park(&mut self, pod: &Pod, is_alone: bool, failure: Failure) {
        self.set_aside(&pod.key);
        let Some(entry) = self.entries.get_mut(&pod.key) else {
            return;
        };
        if std::mem::replace(&mut entry.has_failed, true) {
            self.failed_retries += 1;
        }

        let key = GroupKey {
            equivalence: Arc::clone(&entry.equivalence),
            alone: is_alone.then(|| pod.key.clone()),
        };
        let round = self.round + u64::from(self.failed_retries > FAILED_RETRIES_PER_ROUND);
        let pods = self
            .groups
            .remove(&key)
            .map(|group| group.pods)
            .unwrap_or_default();
        self.groups.insert(
            key.clone(),
            WaitingGroup {
                pods,
                failure,
                round,
                offer: None,
            },
        );
        self.move_to(&pod.key, Place::Unschedulable(key));
    }

    fn group_like(&self, key: &str) -> Option<&WaitingGroup> {
        let equivalence = Arc::clone(&self.entries.get(key)?.equivalence);
        self.groups.get(&GroupKey {
            equivalence,
            alone: None,
        })
    }

    /// How the last pod like this one failed, if such pods are waiting.
    pub fn failure_like(&self, key: &str) -> Option<&Failure> {
        self.group_like(key).map(|group| &group.failure)
    }

    /// Wakes the next pod like this one.
    pub fn wake_like(&mut self, key: &str) {
        if let Some(next) = self
            .group_like(key)
            .and_then(|group| group.pods.values().next())
        {
            self.activate(&next.key.clone());
        }
    }

    pub fn wake_all_like(&mut self, key: &str) {
        let Some(group) = self.group_like(key) else {
            return;
        };
        let keys: Vec<Key> = group.pods.values().map(|pod| pod.key.clone()).collect();
        for key in &keys {
            self.activate(key);
        }
    }

    /// Wakes the first pod of each group that something `may_help`.
    pub fn wake(&mut self, mut may_help: impl FnMut(&Pod, RejectedBy) -> bool) {
        let mut woken = Vec::new();
        for group in self.groups.values() {
            if let Some(first) = group.pods.values().next()
                && may_help(first, group.failure.rejected_by)
            {
                woken.push(first.key.clone());
            }
        }

        for key in &woken {
            self.activate(key);
        }
    }

    /// Lines up the groups that freed room `suits`. They stay waiting until their turn.
    pub fn offer_room(&mut self, suits: impl Fn(&Pod, RejectedBy) -> bool) {
        for (key, group) in &mut self.groups {
            let Some((ticket, first)) = group.pods.first_key_value() else {
                continue;
            };
            if group.offer.is_some() || !suits(first, group.failure.rejected_by) {
                continue;
            }

            self.serial += 1;
            let turn = Turn {
                round: group.round.max(self.round),
                ticket: *ticket,
                serial: self.serial,
            };
            group.offer = Some(turn);
            self.offers.insert(key.equivalence.team, turn, key.clone());
        }
        self.has_many_offers = self.offers.len() > FEW_OFFERS;
    }

    pub fn has_offers(&self) -> bool {
        self.offers.len() > 0
    }

    /// Of the groups whose turn has come, wakes the first that the room still `suits`.
    pub fn wake_for_offer(&mut self, suits: impl Fn(&Pod, RejectedBy) -> bool) {
        while let Some((offer, key)) = self.offers.first() {
            if self.active.first().is_some_and(|(head, _)| head < offer) {
                return;
            }

            let key = key.clone();
            self.offers.remove(offer.team, offer.turn);
            let Some(group) = self
                .groups
                .get_mut(&key)
                .filter(|group| group.offer == Some(offer.turn))
            else {
                continue;
            };
            group.offer = None;

            if let Some(first) = group.pods.values().next()
                && (!self.has_many_offers || suits(first, group.failure.rejected_by))
            {
                let key = first.key.clone();
                return self.activate(&key);
            }
        }
    }

    fn move_to(&mut self, key: &str, place: Place) {
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        let key = &entry.pod.key;
        let ticket = entry.ticket;
        let team = entry.equivalence.team;
        let turn = |round| Turn {
            round,
            ticket,
            serial: 0,
        };

        match std::mem::replace(&mut entry.place, place) {
            Place::Active(round) => {
                self.active.remove(team, turn(round));
            }
            Place::Backoff(until) => {
                self.backoff.remove(&(until, key.clone()));
            }
            Place::Unschedulable(group_key) => {
                self.waiting -= 1;
                if let Some(group) = self.groups.get_mut(&group_key) {
                    group.pods.remove(&ticket);
                    if group.pods.is_empty() {
                        self.groups.remove(&group_key);
                    }
                }
            }
            Place::Aside => {}
        }

        match &entry.place {
            Place::Active(round) => {
                self.active.insert(team, turn(*round), key.clone());
            }
            Place::Backoff(until) => {
                self.backoff.insert((*until, key.clone()));
            }
            Place::Unschedulable(group_key) => {
                self.waiting += 1;
                if let Some(group) = self.groups.get_mut(group_key) {
                    group.pods.insert(ticket, Arc::clone(&entry.pod));
                }
            }
            Place::Aside => {}
        }
    }
}
