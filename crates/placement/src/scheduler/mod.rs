//! The scheduler's state: objects go in, decisions come out.

mod attempt;
mod intake;

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Backlog, Config, Pod, Report, Reservation,
    cluster::{Cluster, NodeId},
    cycle::Cycle,
    filters::might_fit,
    model::{Key, Name},
    plugin::Event,
    plugins::volume_binding::are_bound,
    queue::Queue,
};

/// Waiting pods are tried this often even if nothing has happened, which renews their messages.
const RETRY_ALL: Duration = Duration::from_secs(300);

/// What we know of a pod of ours that has had no node so far.
#[derive(Default)]
struct History {
    /// What its status says, or will once our write has landed.
    told: Option<Report>,
    /// The nomination that its status had when we last saw it.
    seen_nomination: Option<Name>,
    /// Binds and evictions that have failed.
    failures: u32,
}

/// Times are monotonic, from any fixed start.
pub struct Scheduler {
    pub(crate) config: Config,
    pub(crate) cluster: Cluster,
    cycle: Cycle,
    queue: Queue,
    histories: FxHashMap<Key, History>,
    /// Kept until the watch shows the pod bound or gone, or the bind is known to have failed.
    reservations: FxHashMap<Key, Reservation>,
    serial: u64,
    /// Victims whose eviction we have asked for.
    doomed: FxHashSet<Key>,
    /// The nodes that may have gained room; `true` if the node itself has changed.
    loosened: FxHashMap<NodeId, bool>,
    retry_all_at: Duration,
}

impl Scheduler {
    /// `seed` decides among equal nodes.
    pub fn new(config: Config, seed: u64) -> Self {
        Self {
            config,
            cluster: Cluster::default(),
            cycle: Cycle::new(seed),
            queue: Queue::default(),
            histories: FxHashMap::default(),
            reservations: FxHashMap::default(),
            serial: 0,
            doomed: FxHashSet::default(),
            loosened: FxHashMap::default(),
            retry_all_at: RETRY_ALL,
        }
    }

    pub fn backlog(&self) -> Backlog {
        self.queue.backlog(self.reservations.len())
    }

    /// How many nodes there are, and how many pods hold room on them.
    pub fn size(&self) -> (usize, usize) {
        (self.cluster.nodes.count(), self.cluster.placed_count())
    }

    /// When `next` may have work even though no object has changed.
    pub fn alarm(&self) -> Duration {
        self.queue.next_rested().map_or(self.retry_all_at, |rested| rested.min(self.retry_all_at))
    }

    /// Whether a pod of ours still has neither a node nor a reservation.
    pub fn is_waiting(&self, pod: &Pod) -> bool {
        self.queue.get(&pod.key).is_some_and(|own| own.uid == pod.uid)
            && !self.reservations.contains_key(&pod.key)
    }

    pub fn holds(&self, pod: &Pod, reservation: &Reservation) -> bool {
        self.reservations.get(&pod.key).is_some_and(|own| own.serial == reservation.serial)
    }

    /// Whether a reservation's claims are all bound. An error means that it must be released.
    pub fn are_claims_bound(&self, reservation: &Reservation) -> Result<bool, String> {
        let node = self.cluster.nodes.id(&reservation.node).ok_or("the node has been deleted")?;
        are_bound(&reservation.claims, node, &self.cluster)
    }

    /// Frees the room of a pod that is known not to have been bound. It is tried again after a backoff.
    pub fn release(&mut self, pod: &Pod, reservation: &Reservation, now: Duration) {
        if self.holds(pod, reservation) {
            self.unreserve(&pod.key);
            self.unplace(&pod.key);
            self.back_off(&pod.key, now);
        }
    }

    /// A victim could not be evicted. Its preemptor is tried again after a backoff.
    pub fn spare(&mut self, preemptor: &Pod, victim: &Pod, now: Duration) {
        self.doomed.remove(&victim.key);
        if self.is_waiting(preemptor) {
            self.back_off(&preemptor.key, now);
        }
    }

    /// Forgets every reservation and eviction under way, and tries every pod afresh. For a replica
    /// that no longer leads: the next leader may give the room to others.
    pub fn start_over(&mut self) {
        for key in self.reservations.keys().cloned().collect::<Vec<_>>() {
            self.unreserve(&key);
            self.unplace(&key);
        }
        self.doomed.clear();
        for (key, history) in &mut self.histories {
            history.told = None;
            if self.queue.get(key).is_some_and(|pod| !pod.needs.gated) {
                self.queue.activate(key);
            }
        }
    }

    fn back_off(&mut self, key: &Key, now: Duration) {
        let Some(history) = self.histories.get_mut(key) else { return };
        let (first, longest) = self.config.backoff;
        self.queue.rest(key, now + first.saturating_mul(1 << history.failures.min(20)).min(longest));
        history.failures += 1;
        history.told = None;
    }

    fn unreserve(&mut self, key: &str) {
        if let Some(reservation) = self.reservations.remove(key).filter(|own| !own.claims.is_empty()) {
            self.cluster.release(&reservation.claims);
            self.announce(&Event::Storage);
        }
    }

    fn unplace(&mut self, key: &str) {
        if let Some((pod, node)) = self.cluster.remove(key) {
            self.vacated(&pod, Some(node));
        }
    }

    /// A pod no longer holds, or waits for, room on a node.
    fn vacated(&mut self, pod: &Pod, node: Option<NodeId>) {
        if let Some(node) = node.filter(|_| self.queue.has_waiting()) {
            self.loosened.entry(node).or_default();
        }
        self.announce(&Event::PodLeft(pod));
    }

    /// Wakes the pods that a plugin which looks beyond one node has rejected, if the event could help.
    fn announce(&mut self, event: &Event<'_>) {
        let (config, cluster) = (&self.config, &self.cluster);
        self.queue.wake(|pod, blame| {
            let filters = config
                .profile(pod.scheduler())
                .into_iter()
                .flat_map(|own| config.profiles[own].filters.iter().enumerate());
            filters.filter(|(id, _)| blame.has(*id)).any(|(_, own)| own.plugin.may_help(pod, event, cluster))
        });
    }

    /// Wakes the pods that might now fit on a node that has loosened.
    fn wake_for_room(&mut self) {
        if self.loosened.is_empty() {
            return;
        }
        let (config, cluster, loosened) = (&self.config, &self.cluster, std::mem::take(&mut self.loosened));
        self.queue.wake(|pod, blame| {
            let Some(profile) = config.profile(pod.scheduler()).map(|own| &config.profiles[own]) else {
                return false;
            };
            let lacked_room = profile
                .filters
                .iter()
                .enumerate()
                .any(|(id, own)| blame.has(id) && own.plugin.filters_locally());
            let nodes =
                loosened.iter().filter(|(_, changed)| lacked_room || **changed).map(|(node, _)| *node);
            might_fit(profile, pod, cluster, nodes)
        });
    }
}
