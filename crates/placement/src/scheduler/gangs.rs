//! A gang's turn, and the room that is kept for the one that has waited too long.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::Scheduler;
use crate::{
    Decision, Outcome, Pod,
    config::Enabled,
    diagnosis::Blame,
    gang::{Gang, Means, Plan, Planner},
    model::Key,
    plugins::coscheduling::Coscheduling,
    queue::Failure,
};

/// A larger gang that has failed rests in proportion to its size, so that it cannot hog the thread.
const SMALL: usize = 32;
const REST_PER_MEMBER: Duration = Duration::from_micros(200);

/// Half-placed gangs first, then by priority and age.
type Rank = (bool, Reverse<i32>, i64);

#[derive(Default)]
struct Waiting {
    /// Our pods that have no node yet, reserved ones too.
    pods: BTreeSet<Key>,
    /// Members whose room was reserved together, and whose binds have no outcome yet.
    starting: BTreeSet<Key>,
    /// Members that came meanwhile. Alone, they could be bound although the others never are.
    deferred: Vec<Key>,
    failing_since: Option<Duration>,
    not_before: Duration,
}

#[derive(Default)]
pub(super) struct Gangs {
    waiting: FxHashMap<Key, Waiting>,
    /// The gang for which freed room is kept.
    holder: Option<(Key, Rank)>,
    /// Gangs that may have to go before the queue.
    pressing: BTreeSet<Key>,
    /// When a gang's `holdAfter` is over.
    alarms: BTreeSet<(Duration, Key)>,
}

impl Gangs {
    pub fn next_alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// Room has been freed.
    pub fn press_for_room(&mut self) {
        self.pressing.extend(self.holder.as_ref().map(|(key, _)| key.clone()));
    }

    /// Whether the pod must wait until its gang has started, or has failed to.
    pub fn defer(&mut self, pod: &Pod) -> bool {
        let gang =
            pod.group().and_then(|key| self.waiting.get_mut(&key)).filter(|own| !own.starting.is_empty());
        gang.map(|own| own.deferred.push(pod.key.clone())).is_some()
    }

    /// The pod's reservation has ended. Returns the pods that were deferred, if it was the last.
    pub fn settle(&mut self, pod: &Pod) -> Vec<Key> {
        let Some(gang) = pod.group().and_then(|key| self.waiting.get_mut(&key)) else { return Vec::new() };
        if gang.starting.remove(&pod.key) && gang.starting.is_empty() {
            std::mem::take(&mut gang.deferred)
        } else {
            Vec::new()
        }
    }

    pub fn delay(&mut self, pod: &Pod, until: Duration) {
        if let Some(gang) = pod.group().and_then(|key| self.waiting.get_mut(&key)) {
            gang.not_before = until;
        }
    }
}

impl Scheduler {
    /// The pod's PodGroup, if its profile places gangs.
    pub(crate) fn gang_of(&self, pod: &Pod) -> Option<(Key, &Coscheduling)> {
        let key = pod.group()?;
        Some((
            key,
            Enabled::find(&self.config.profiles[self.config.profile(pod.scheduler()).unwrap_or(0)].filters)?,
        ))
    }

    pub(super) fn join_gang(&mut self, pod: &Pod) {
        if let Some((key, _)) = self.gang_of(pod) {
            self.gangs.waiting.entry(key.clone()).or_default().pods.insert(pod.key.clone());
            self.gangs.pressing.insert(key);
        }
    }

    pub(super) fn leave_gang(&mut self, pod: &Pod) {
        self.settle(pod);
        let Some(key) = pod.group() else { return };
        let Some(gang) = self.gangs.waiting.get_mut(&key) else { return };
        gang.pods.remove(&pod.key);
        if gang.pods.is_empty() {
            self.gangs.waiting.remove(&key);
            self.gangs.pressing.remove(&key);
            self.end_hold(&key);
        } else if self.cluster.nomination(&pod.key).is_some() {
            // The room that the others are waiting for may no longer be of use.
            self.wake_gang(&key);
        }
    }

    pub(super) fn settle(&mut self, pod: &Pod) {
        for key in self.gangs.settle(pod) {
            if self.queue.get(&key).is_some_and(|own| self.is_waiting(own) && !own.needs.gated) {
                self.queue.activate(&key);
            }
        }
    }

    /// Its members that can be placed now.
    pub(crate) fn members(&self, key: &str) -> impl Iterator<Item = &Arc<Pod>> {
        let keys = self
            .gangs
            .waiting
            .get(key)
            .into_iter()
            .flat_map(|own| &own.pods)
            .filter(|own| !self.reservations.contains_key(*own));
        keys.filter_map(|own| self.queue.get(own)).filter(|pod| !pod.needs.gated && !pod.terminating)
    }

    fn wake_gang(&mut self, key: &str) {
        let first = self.members(key).next().map(|pod| pod.key.clone());
        first.inspect(|first| self.queue.activate(first));
    }

    /// The next gang in line may have the hold.
    fn end_hold(&mut self, key: &Key) {
        if self.gangs.holder.take_if(|(holder, _)| holder == key).is_some() {
            let failing =
                self.gangs.waiting.iter().filter(|(other, own)| own.failing_since.is_some() && *other != key);
            failing
                .map(|(other, _)| other.clone())
                .collect::<Vec<_>>()
                .iter()
                .for_each(|other| self.wake_gang(other));
        }
    }

    /// A member of a gang that goes before the queue: one that is half placed, or that room is kept for.
    pub(super) fn pressing_member(&mut self, now: Duration) -> Option<Arc<Pod>> {
        while let Some((at, key)) = self.gangs.alarms.first().filter(|(at, _)| *at <= now).cloned() {
            self.wake_gang(&key);
            self.gangs.alarms.remove(&(at, key));
        }
        while let Some(key) = self.gangs.pressing.pop_first() {
            let is_holder = self.gangs.holder.as_ref().is_some_and(|(holder, _)| *holder == key);
            let Some(is_half_placed) = Gang::incomplete(&key, &self.cluster).map(|own| own.settled > 0)
            else {
                self.end_hold(&key);
                continue;
            };
            let first = self.members(&key).next().cloned();
            match first {
                Some(pod)
                    if is_half_placed || is_holder && self.queue.first_priority() <= Some(pod.priority) =>
                {
                    return Some(pod);
                }
                Some(pod) if is_holder => self.queue.activate(&pod.key),
                _ => {}
            }
        }
        None
    }

    /// Decides for the whole gang of `pod`; the decisions go to the outbox.
    pub(super) fn attempt_gang(&mut self, pod: &Arc<Pod>, mut gang: Gang, profile: usize, now: Duration) {
        let Some(waiting) = self.gangs.waiting.get(&gang.key) else { return };
        if now < waiting.not_before {
            return self.queue.rest(&pod.key, waiting.not_before);
        }
        let is_too_few = waiting.pods.len() < gang.needed();
        let usable =
            |own: &&Arc<Pod>| own.scheduler() == pod.scheduler() && self.approvals.denial(own).is_none();
        gang.members = if is_too_few && self.cluster.nominees().next().is_none() {
            vec![Arc::clone(pod)]
        } else {
            self.members(&gang.key).filter(usable).cloned().collect()
        };
        let nominations =
            gang.members.iter().filter_map(|own| Some((own.key.clone(), self.cluster.withdraw(&own.key)?.1)));
        gang.hints = nominations.collect();
        let (plan, message) = match self.planner(profile).plan(&gang, Means::FreeRoom) {
            Ok(plan) => (plan, None),
            Err(message) => {
                let plan = self.find_other_means(&gang, profile, now);
                let message = Some(message).filter(|_| !plan.is_ready);
                (plan, message)
            }
        };

        let seats: FxHashMap<Key, _> =
            plan.seats.iter().map(|(member, node)| (member.key.clone(), node.clone())).collect();
        for member in &gang.members {
            if let Some(node) =
                gang.hints.get(&member.key).filter(|node| seats.get(&member.key) != Some(node))
            {
                self.vacated(member, self.cluster.nodes.id(node));
            }
        }
        match message {
            None => self.admit_gang(&gang, plan, profile),
            Some(message) => self.park_gang(&gang, plan, &message, now),
        }
    }

    pub(crate) fn planner(&mut self, profile: usize) -> Planner<'_> {
        Planner {
            profile: &self.config.profiles[profile],
            cycle: &mut self.cycle,
            cluster: &mut self.cluster,
        }
    }

    fn admit_gang(&mut self, gang: &Gang, plan: Plan, profile: usize) {
        // Members beyond `minMember` that found no room go on one by one.
        gang.members.iter().for_each(|member| self.queue.activate(&member.key));
        let mut reserved = Vec::new();
        for (member, node) in plan.seats {
            reserved.extend(
                self.cluster
                    .nodes
                    .id(&node)
                    .map(|node| (Arc::clone(&member), self.reserve(&member, node, profile))),
            );
        }
        let waiting = self.gangs.waiting.entry(gang.key.clone()).or_default();
        (waiting.failing_since, waiting.starting) =
            (None, reserved.iter().map(|(member, _)| member.key.clone()).collect());
        self.end_hold(&gang.key);
        let seconds = self
            .cluster
            .groups
            .get(&gang.key)
            .and_then(|own| u64::try_from(own.spec.schedule_timeout_seconds).ok());
        let timeout = seconds.filter(|own| *own > 0).map(Duration::from_secs);
        if let Some((first, _)) = reserved.first() {
            self.outbox.push_back(Decision {
                pod: Arc::clone(first),
                outcome: Outcome::BindGang { members: reserved, timeout },
            });
        }
    }

    /// Seats that are not free yet: those that victims are leaving, those that evictions would free, or
    /// if the gang has waited long enough, those that it may wait for. Empty if there are none.
    fn find_other_means(&mut self, gang: &Gang, profile: usize, now: Duration) -> Plan {
        let Some(priority) =
            gang.members.iter().map(|own| own.priority).min().filter(|_| gang.members.len() >= gang.needed())
        else {
            self.end_hold(&gang.key);
            return Plan::default();
        };
        let hinted = gang
            .hints
            .values()
            .filter_map(|name| self.cluster.nodes.id(name))
            .flat_map(|node| self.cluster.nodes.pods(node));
        if gang.hints.len() >= gang.needed()
            && hinted.into_iter().any(|own| own.priority < priority && super::is_leaving(&self.doomed, own))
        {
            let mut same = Plan::default();
            same.seats.extend(
                gang.members
                    .iter()
                    .filter_map(|own| Some((Arc::clone(own), gang.hints.get(&own.key)?.clone()))),
            );
            return same;
        }
        if self.cluster.has_pods_below(priority)
            && let Ok(plan) = self.planner(profile).plan(gang, Means::Eviction)
        {
            self.end_hold(&gang.key);
            return plan;
        }
        let hold_after = self.gang_of(&gang.members[0]).map_or(Duration::ZERO, |(_, args)| args.hold_after);
        let due = *self.gangs.waiting.entry(gang.key.clone()).or_default().failing_since.get_or_insert(now)
            + hold_after;
        if now < due && gang.settled == 0 {
            self.gangs.alarms.insert((due, gang.key.clone()));
            return Plan::default();
        }
        let rank = (
            gang.settled == 0,
            Reverse(priority),
            gang.members.iter().map(|own| own.since).min().unwrap_or(0),
        );
        let rival = self.gangs.holder.clone().filter(|(holder, _)| *holder != gang.key);
        if rival.as_ref().is_some_and(|(_, other)| *other <= rank) {
            return Plan::default();
        }
        let rivals: Vec<Arc<Pod>> = rival.iter().flat_map(|(key, _)| self.members(key)).cloned().collect();
        let kept: Vec<_> = rivals.iter().filter_map(|own| self.cluster.withdraw(&own.key)).collect();
        let Ok(plan) = self.planner(profile).plan(gang, Means::Patience) else {
            kept.into_iter().for_each(|(own, node)| _ = self.cluster.nominate(&own, Some(node)));
            self.end_hold(&gang.key);
            return Plan::default();
        };
        kept.iter().for_each(|(own, node)| self.vacated(own, self.cluster.nodes.id(node)));
        self.gangs.holder = Some((gang.key.clone(), rank));
        plan
    }

    fn park_gang(&mut self, gang: &Gang, plan: Plan, message: &str, now: Duration) {
        let is_holder = self.gangs.holder.as_ref().is_some_and(|(holder, _)| *holder == gang.key);
        let mut victims: FxHashMap<_, Vec<Arc<Pod>>> = FxHashMap::default();
        for (victim, node) in
            plan.victims.into_iter().filter(|(victim, _)| self.doomed.insert(victim.key.clone()))
        {
            victims.entry(node).or_default().push(victim);
        }
        for (member, node) in plan.seats {
            self.displace_nominees(&node, &member);
            self.cluster.nominate(&member, Some(node));
        }
        let message = if is_holder {
            message.replacen(": ", ": freed room is being kept for it; ", 1)
        } else {
            message.to_owned()
        };
        // What held for the gang says nothing about one of its pods alone.
        let failure = Failure::unshared(Blame::ALL, &message);
        for member in &gang.members {
            let victims = self
                .cluster
                .nomination(&member.key)
                .and_then(|node| victims.remove(node))
                .unwrap_or_default();
            // A hold stays out of the pod's status, where it would stop an autoscaler from adding nodes.
            let outcome = self.park(member, failure.clone(), victims, !is_holder);
            self.outbox.push_back(Decision { pod: Arc::clone(member), outcome });
        }
        if gang.members.len() > SMALL {
            self.gangs.delay(
                &gang.members[0],
                now + REST_PER_MEMBER * u32::try_from(gang.members.len()).unwrap_or(u32::MAX),
            );
        }
    }
}
