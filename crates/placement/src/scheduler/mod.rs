//! The scheduler's state: objects go in, decisions come out.

mod approvals;
mod attempt;
pub(crate) mod blocker;
mod gangs;
mod intake;
pub(crate) mod outlook;
mod questions;
mod quotas;
pub(crate) mod teams;
mod waking;
mod whole_gangs;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use windlass_api::v1alpha1::ApprovalDecision;

use crate::{
    Allocated, AllocationError, Backlog, Config, Decision, Denial, Kind, Pod, Report, Reservation,
    ReservationLost, Simulator,
    model::{Key, Name},
    plugin::{Unschedulable, WhatIf},
    queue::Queue,
};

/// Waiting pods are tried this often even if nothing has happened, which renews their messages.
const RETRY_ALL: Duration = Duration::from_secs(300);

/// What we know of a pod of ours that has had no node so far.
#[derive(Default)]
struct History {
    /// What its status says, or will once our write has landed.
    reported: Option<Report>,
    /// The nomination that its status had when we last saw it.
    seen_nomination: Option<Name>,
    /// Binds and evictions that have failed.
    failures: u32,
    /// The node that would be cleared for it, if it were approved.
    node_once_approved: Option<Name>,
    /// Whether the caller is putting a [`Question`](crate::Question) about it to an endpoint.
    is_being_asked_about: bool,
    /// It has been set aside until one of its claims changes.
    is_held_back: bool,
}

pub struct IndexSize {
    pub nodes: usize,
    /// How many pods hold room on them.
    pub pods: usize,
}

/// A simulator with a queue, reservations and gangs. Times are monotonic, from any fixed start.
pub struct Scheduler {
    simulator: Simulator,
    queue: Queue,
    histories: FxHashMap<Key, History>,
    /// Each is kept until the watch shows its pod bound or gone, or its bind is known to fail.
    reservations: FxHashMap<Key, Reservation>,
    serial: u64,
    teams: teams::Teams,
    /// The gangs that have lost a member to another's eviction, and are to be evicted whole.
    broken_gangs: Vec<whole_gangs::BrokenGang>,
    waking: waking::Waking,
    retry_all_at: Duration,
    gangs: gangs::Gangs,
    /// Decisions for a gang's members, made together and handed out one by one.
    outbox: VecDeque<Decision>,
}

impl Scheduler {
    /// `seed` decides among equal nodes.
    pub fn new(config: Config, seed: u64) -> Self {
        Self {
            simulator: Simulator::new(config, seed),
            queue: Queue::default(),
            histories: FxHashMap::default(),
            reservations: FxHashMap::default(),
            serial: 0,
            teams: teams::Teams::default(),
            broken_gangs: Vec::new(),
            waking: waking::Waking::default(),
            retry_all_at: RETRY_ALL,
            gangs: gangs::Gangs::default(),
            outbox: VecDeque::new(),
        }
    }

    pub fn backlog(&self) -> Backlog {
        self.queue.backlog(self.reservations.len())
    }

    pub fn size(&self) -> IndexSize {
        IndexSize {
            nodes: self.simulator.cluster.nodes.count(),
            pods: self.simulator.cluster.placed_count(),
        }
    }

    /// When `next` may have work even though no object has changed.
    pub fn alarm(&self) -> Duration {
        [
            self.queue.next_backoff_end(),
            self.gangs.next_alarm(),
            self.next_reclaim(),
        ]
        .into_iter()
        .flatten()
        .fold(self.retry_all_at, Duration::min)
    }

    /// Whether a pod of ours still has neither a node nor a reservation.
    pub fn is_waiting(&self, pod: &Pod) -> bool {
        self.queue
            .get(&pod.key)
            .is_some_and(|queued| queued.uid == pod.uid)
            && !self.reservations.contains_key(&pod.key)
    }

    /// Every pod that `is_waiting`.
    pub fn waiting(&self) -> Vec<Arc<Pod>> {
        self.histories
            .keys()
            .filter_map(|key| self.queue.get(key))
            .filter(|pod| self.is_waiting(pod))
            .cloned()
            .collect()
    }

    /// Whether a pod that holds room should look again, now that this object has been stored.
    pub fn concerns_reservations(&self, kind: Kind, key: &str) -> bool {
        match kind {
            Kind::Pod => self.queue.get(key).is_some_and(|pod| pod.terminating),
            Kind::Node | Kind::Approval => true,
            other => self.simulator.config.awaits(other),
        }
    }

    /// What the pod's status says, or will once our write has landed.
    fn last_report(&self, key: &str) -> Option<&Report> {
        self.histories.get(key)?.reported.as_ref()
    }

    /// Whether the pod holds room by any reservation.
    pub fn is_reserved(&self, pod: &Pod) -> bool {
        self.reservations.contains_key(&pod.key)
            && self
                .queue
                .get(&pod.key)
                .is_some_and(|queued| queued.uid == pod.uid)
    }

    pub fn holds(&self, pod: &Pod, reservation: &Reservation) -> bool {
        self.reservations
            .get(&pod.key)
            .is_some_and(|held| held.serial == reservation.serial)
    }

    /// Whether the pod has been given another nomination since this report.
    pub fn has_outdated(&self, pod: &Pod, report: &Report) -> bool {
        let reported = self.last_report(&pod.key);
        reported.is_some_and(|reported| {
            reported.nominated.is_some() && reported.nominated != report.nominated
        }) && !self.reservations.contains_key(&pod.key)
    }

    /// Whether the reservation still stands.
    pub fn check(&self, pod: &Pod, reservation: &Reservation) -> Result<(), ReservationLost> {
        if self
            .queue
            .get(&pod.key)
            .is_none_or(|queued| queued.terminating || queued.uid != pod.uid)
        {
            return Err(ReservationLost::PodGone);
        }
        if !self.holds(pod, reservation) {
            return Err(ReservationLost::Preempted);
        }
        if self
            .simulator
            .cluster
            .nodes
            .named(&reservation.node)
            .is_none()
        {
            return Err(ReservationLost::NodeGone);
        }
        Ok(())
    }

    /// As `check`, and whether the node would still be chosen: during a long wait it may have been
    /// cordoned, or filled by another scheduler.
    pub fn check_node(&self, pod: &Pod, reservation: &Reservation) -> Result<(), ReservationLost> {
        self.check(pod, reservation)?;
        let Some(((held, node), profile)) = self
            .simulator
            .cluster
            .placed(&pod.key)
            .zip(self.simulator.config.profile(pod.scheduler()))
        else {
            return Ok(());
        };

        let profile = &self.simulator.config.profiles[profile];
        for enabled in &profile.filters {
            if !enabled.plugin.filters_locally() {
                continue;
            }

            let prepared = enabled.plugin.filter(pod, &self.simulator.cluster);
            let filter = prepared
                .map_err(|Unschedulable(message)| ReservationLost::PodRejected { message })?;
            if filter.is_some_and(|filter| filter.check(*node, WhatIf::without(&[held])).is_some())
            {
                return Err(ReservationLost::NodeRejected {
                    node: reservation.node.clone(),
                    plugin: enabled.name,
                });
            }
        }
        Ok(())
    }

    /// Whether an allocation's writes have taken effect. After an error, the pod must be released.
    pub fn is_ready(&self, allocated: &Allocated) -> Result<bool, AllocationError> {
        allocated.allocation.is_ready(&self.simulator.cluster)
    }

    /// The hashes of the specs that PodApprovals allow for a pod.
    pub fn approved_specs(&self, pod: &Pod) -> Result<Vec<String>, Denial> {
        if let Some(denial) = self.simulator.cluster.approvals.denial(pod) {
            return Err(denial);
        }

        let allowing = self
            .simulator
            .cluster
            .approvals
            .about(pod, ApprovalDecision::Allow);
        Ok(allowing
            .map(|(_, approval)| approval.pod.spec_hash.clone())
            .collect())
    }

    /// Frees the room of a pod that is known not to have been bound. It is tried again after a
    /// backoff, which is at least `pause`, or when a PodApproval for it changes.
    pub fn release(
        &mut self,
        pod: &Pod,
        reservation: &Reservation,
        now: Duration,
        pause: Duration,
    ) {
        if self.holds(pod, reservation) {
            self.unreserve(&pod.key);
            self.unplace(&pod.key);
            self.back_off(&pod.key, now, pause);
            self.set_endpoint_approval(&pod.key, None);
        }
    }

    /// Releases the room after a bind was refused. A member of a gang stays nominated for it,
    /// since the rest of the gang may be running.
    pub fn fail_bind(&mut self, pod: &Pod, reservation: &Reservation, now: Duration) {
        let keeps_room =
            self.check(pod, reservation).is_ok() && self.simulator.gang_of(pod).is_some();
        self.release(pod, reservation, now, Duration::ZERO);

        if keeps_room && let Some(member) = self.queue.get(&pod.key) {
            self.simulator
                .cluster
                .nominate(member, Some(Arc::clone(&reservation.node)));
        }
    }

    /// Takes the room of a victim that only has a reservation, and so need not be deleted. Returns
    /// whether it had one.
    pub fn unseat(&mut self, victim: &Pod, now: Duration) -> bool {
        let Some(reservation) = self.reservations.get(&victim.key).cloned() else {
            return false;
        };
        self.simulator.cluster.end_eviction(&victim.key);
        self.release(victim, &reservation, now, Duration::ZERO);
        true
    }

    /// A victim could not be evicted. Its preemptor is tried again after a backoff.
    pub fn spare(&mut self, preemptor: &Pod, victim: &Pod, now: Duration) {
        self.simulator.cluster.end_eviction(&victim.key);
        if self.is_waiting(preemptor) {
            self.back_off(&preemptor.key, now, Duration::ZERO);
        }
    }

    /// Forgets every reservation and eviction under way, and tries every pod afresh. For a replica
    /// that no longer leads: the next leader may give the room to others.
    pub fn start_over(&mut self) {
        for key in self.reservations.keys().cloned().collect::<Vec<_>>() {
            self.unreserve(&key);
            self.unplace(&key);
        }

        self.simulator.cluster.end_all_evictions();
        self.outbox.clear();

        for (key, history) in &mut self.histories {
            history.reported = None;
            history.is_being_asked_about = false;
            if self.queue.get(key).is_some_and(|pod| !pod.needs.gated) {
                self.queue.activate(key);
            }
        }
    }

    fn back_off(&mut self, key: &Key, now: Duration, pause: Duration) {
        let Some(history) = self.histories.get_mut(key) else {
            return;
        };

        let doubled = self
            .simulator
            .config
            .initial_backoff
            .saturating_mul(1 << history.failures.min(20));
        let until = now + doubled.min(self.simulator.config.max_backoff).max(pause);
        history.failures += 1;
        history.reported = None;

        self.queue.back_off(key, until);
        if let Some(pod) = self.queue.get(key) {
            self.gangs.back_off(pod, until);
        }
    }

    fn unreserve(&mut self, key: &str) {
        if let Some(pod) = self.queue.get(key).cloned() {
            self.settle(&pod);
        }

        if let Some(reservation) = self.reservations.remove(key) {
            self.simulator.cluster.forget(&reservation.allocations);
            self.offer_freed_devices();
            for event in reservation
                .allocations
                .iter()
                .filter_map(|allocated| allocated.allocation.event())
            {
                self.announce(&event);
            }
        }
    }

    fn unplace(&mut self, key: &str) {
        if let Some((pod, node)) = self.simulator.cluster.remove(key) {
            self.vacated(&pod, Some(node));
        }
    }
}
