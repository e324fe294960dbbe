//! A gang's turn, and the room that is kept for the one that has waited too long.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::{Scheduler, attempt::PREEMPTS_ONCE_APPROVED};
use crate::{
    Decision, Outcome, Pod,
    config::Enabled,
    diagnosis::Blame,
    gang::{Gang, Means, Plan, Planner, Progress, SEARCH_EFFORT},
    model::{Key, split_key},
    plugin::Event,
    plugins::coscheduling::Coscheduling,
    queue::Failure,
};

/// A larger gang that has failed rests in proportion to its size, so that it cannot hog the thread.
const SMALL: usize = 32;
const REST_PER_MEMBER: Duration = Duration::from_micros(200);
/// A gang rests too after a search that took all the effort that it may.
const REST_AFTER_SEARCH: Duration = Duration::from_secs(2);

/// The members of the gang that has the hold say this, which is how a new leader learns of it.
const HOLDING: &str = "freed room is being kept for it";

/// Gangs that have started come first, and then priority and age decide.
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
    /// Whether it had waited for `holdAfter` before this scheduler began.
    is_overdue: bool,
    is_finishing: bool,
    /// What its members were last told, if that was that they are too few.
    told_too_few: Option<String>,
}

#[derive(Default)]
pub(super) struct Gangs {
    waiting: FxHashMap<Key, Waiting>,
    /// The gang for which freed room is kept.
    holder: Option<(Key, Rank)>,
    /// Gangs that may have to go before the queue.
    pressing: BTreeSet<Key>,
    /// Gangs whose progress may have changed.
    stale: BTreeSet<Key>,
    /// When a gang's `holdAfter` is over.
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
        self.holder.as_ref().map(|(key, _)| key)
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

    /// How many of those have not been given room together with their gang.
    fn unplaced(&self, key: &str) -> usize {
        self.waiting.get(key).map_or(0, |gang| {
            gang.pods.len().saturating_sub(gang.starting.len())
        })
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
        self.stale
            .extend(key.filter(|key| self.waiting.contains_key(key)));
    }

    /// Room has been freed.
    pub fn press_for_room(&mut self) {
        self.pressing
            .extend(self.holder.as_ref().map(|(key, _)| key.clone()));
    }

    /// Whether the pod must wait until its gang has started, or has failed to.
    pub fn defer(&mut self, pod: &Pod) -> bool {
        let gang = pod
            .group()
            .and_then(|key| self.waiting.get_mut(&key))
            .filter(|own| !own.starting.is_empty());
        gang.map(|own| own.deferred.push(pod.key.clone())).is_some()
    }

    /// The pod's reservation has ended. Returns the pods that were deferred, if it was the last.
    pub fn settle(&mut self, pod: &Pod) -> Vec<Key> {
        let Some(gang) = pod.group().and_then(|key| self.waiting.get_mut(&key)) else {
            return Vec::new();
        };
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
            Enabled::find(
                &self.config.profiles[self.config.profile(pod.scheduler()).unwrap_or(0)].filters,
            )?,
        ))
    }

    /// The pod's gang, without members, if its waiting pods must be placed together.
    pub(super) fn incomplete_gang(&self, pod: &Pod) -> Option<Gang> {
        let (key, _) = self.gang_of(pod)?;
        Progress::of(pod, &self.cluster)?.into_gang(self.gangs.unplaced(&key))
    }

    /// How many more pods must be created before the pod's gang can be placed.
    pub fn missing_members(&self, pod: &Pod) -> usize {
        self.incomplete_gang(pod).map_or(0, |gang| {
            gang.needed.saturating_sub(self.gangs.unplaced(&gang.key))
        })
    }

    pub(super) fn join_gang(&mut self, pod: &Pod) {
        let Some((key, _)) = self.gang_of(pod) else {
            return;
        };
        let told = self
            .histories
            .get(&pod.key)
            .and_then(|history| history.told.as_ref());
        let had_hold = told.is_some_and(|told| told.message.contains(HOLDING));

        let gang = self.gangs.waiting.entry(key.clone()).or_default();
        if gang.pods.insert(pod.key.clone()) && had_hold {
            gang.is_overdue = true;
        }
        self.gangs.stale.insert(key.clone());
        self.gangs.pressing.insert(key);
    }

    /// For a gang that no scheduler has answered, the age of its pods says how long it has waited.
    pub(super) fn recall_long_waits(&mut self, unix_time: i64) {
        for pod in self.waiting() {
            let Some((key, args)) = self.gang_of(&pod) else {
                continue;
            };
            let is_old = unix_time.saturating_sub(pod.since) >= args.hold_after.as_secs() as i64;
            let is_answered = self
                .histories
                .get(&pod.key)
                .is_some_and(|history| history.told.is_some());
            if is_old && !is_answered {
                self.gangs.waiting.entry(key).or_default().is_overdue = true;
            }
        }
    }

    /// Moves the members of gangs that have started to the front of their priority.
    pub(super) fn heed_progress_of_gangs(&mut self) {
        while let Some(key) = self.gangs.stale.pop_first() {
            let Some(member) = self.members(&key).next() else {
                continue;
            };
            let progress = Progress::of(member, &self.cluster);
            let is_finishing =
                progress.is_some_and(|progress| progress.is_finishing(self.gangs.unplaced(&key)));

            let Some(gang) = self.gangs.waiting.get_mut(&key) else {
                continue;
            };
            if std::mem::replace(&mut gang.is_finishing, is_finishing) != is_finishing {
                for member in gang.pods.clone() {
                    self.reclassify(&member);
                }
            }
        }
    }

    /// A quota has changed, and with it what these gangs should say.
    pub(super) fn wake_gangs_short_of_pods(&mut self, namespace: &str) {
        let is_short = |key: &&Key| self.gangs.waiting[*key].told_too_few.is_some();
        let short: Vec<Key> = self
            .gangs
            .within(namespace)
            .filter(is_short)
            .cloned()
            .collect();
        short.iter().for_each(|key| self.wake_gang(key));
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
            self.gangs.pressing.remove(&key);
            self.gangs.stale.remove(&key);
            self.end_hold(&key);
            return;
        }

        // The room that the others wait for may no longer be of use, or they may need less now.
        if self.cluster.nomination(&pod.key).is_some() || !self.reservations.contains_key(&pod.key)
        {
            self.wake_gang(&key);
        }
        self.gangs.stale.insert(key);
    }

    pub(super) fn settle(&mut self, pod: &Pod) {
        for key in self.gangs.settle(pod) {
            if self
                .queue
                .get(&key)
                .is_some_and(|own| self.is_waiting(own) && !own.needs.gated)
            {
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
        keys.filter_map(|own| self.queue.get(own))
            .filter(|pod| !pod.needs.gated && !pod.terminating)
    }

    fn wake_gang(&mut self, key: &str) {
        let first = self.members(key).next().map(|pod| pod.key.clone());
        first.inspect(|first| self.queue.activate(first));
    }

    /// The next gang in line may have the hold.
    fn end_hold(&mut self, key: &Key) {
        if self
            .gangs
            .holder
            .take_if(|(holder, _)| holder == key)
            .is_some()
        {
            let failing = self
                .gangs
                .waiting
                .iter()
                .filter(|(other, own)| own.failing_since.is_some() && *other != key);
            failing
                .map(|(other, _)| other.clone())
                .collect::<Vec<_>>()
                .iter()
                .for_each(|other| self.wake_gang(other));
        }
    }

    /// A member of the gang that room is kept for, which goes before older pods of its priority.
    pub(super) fn pressing_member(&mut self, now: Duration) -> Option<Arc<Pod>> {
        while let Some((at, key)) = self
            .gangs
            .alarms
            .first()
            .filter(|(at, _)| *at <= now)
            .cloned()
        {
            self.wake_gang(&key);
            self.gangs.alarms.remove(&(at, key));
        }

        let mut outranked = Vec::new();
        let mut chosen = None;
        while let Some(key) = self.gangs.pressing.pop_first() {
            let member = self
                .members(&key)
                .next()
                .filter(|member| self.incomplete_gang(member).is_some());
            let Some(member) = member.cloned() else {
                self.end_hold(&key);
                continue;
            };

            let is_overdue = self
                .gangs
                .waiting
                .get(&key)
                .is_some_and(|gang| gang.is_overdue);
            let has_claim = self
                .gangs
                .holder()
                .map_or(is_overdue, |holder| *holder == key);
            if !has_claim {
                continue;
            }

            // Only a more important pod, or a gang that has started, may take the room from it.
            let may_take_room = |rival: &Arc<Pod>| {
                rival.priority > member.priority || self.incomplete_gang(rival).is_some()
            };
            if !self
                .queue
                .outranking(&member.key)
                .is_some_and(may_take_room)
            {
                chosen = Some(member);
                break;
            }
            outranked.push(key);
        }

        self.gangs.pressing.extend(outranked);
        chosen
    }

    /// What the members of a gang are told while too few of them exist.
    fn too_few_pods(&self, gang: &Gang, pod: &Pod) -> Option<String> {
        let missing = self.missing_members(pod);
        if missing == 0 {
            return None;
        }

        Some(match self.quota_blocker(pod, missing) {
            Some(quota) => gang.say(&format!(
                "fewer than its minMember of {} pods exist: {}.",
                gang.minimum, quota.message
            )),
            None => gang.too_few_pods(),
        })
    }

    /// Decides for the whole gang of `pod`; the decisions go to the outbox.
    pub(super) fn attempt_gang(
        &mut self,
        pod: &Arc<Pod>,
        mut gang: Gang,
        profile: usize,
        now: Duration,
    ) {
        let too_few = self.too_few_pods(&gang, pod);
        let Some(waiting) = self.gangs.waiting.get_mut(&gang.key) else {
            return;
        };
        if now < waiting.not_before {
            return self.queue.rest(&pod.key, waiting.not_before);
        }

        // While a gang's pods arrive one by one, there is nothing new to tell the earlier ones.
        let told_before = std::mem::replace(&mut waiting.told_too_few, too_few.clone());
        let is_old_news = too_few.is_some() && too_few == told_before;
        let is_usable = |member: &&Arc<Pod>| {
            member.scheduler() == pod.scheduler() && self.approvals.denial(member).is_none()
        };
        gang.members = if is_old_news && self.cluster.nominees().next().is_none() {
            vec![Arc::clone(pod)]
        } else {
            self.members(&gang.key).filter(is_usable).cloned().collect()
        };

        let nominations = gang
            .members
            .iter()
            .filter_map(|own| Some((own.key.clone(), self.cluster.withdraw(&own.key)?.1)));
        gang.hints = nominations.collect();

        let mut planner = self.planner(profile);
        let in_free_room = planner.plan(&gang, Means::FreeRoom);
        if in_free_room.is_err() && planner.effort == 0 {
            self.gangs.delay(pod, now + REST_AFTER_SEARCH);
        }
        let (plan, message) = match in_free_room {
            Ok(plan) => (plan, None),
            Err(message) => {
                let plan = self.find_other_means(&gang, profile, now);
                let message = if plan.is_ready {
                    None
                } else {
                    Some(too_few.unwrap_or(message))
                };
                (plan, message)
            }
        };

        let is_unapproved = !plan.victims.is_empty()
            && plan
                .seats
                .iter()
                .any(|(member, _)| self.awaits_approval(member));
        let mut seats = FxHashMap::default();
        if !is_unapproved {
            seats.extend(
                plan.seats
                    .iter()
                    .map(|(member, node)| (member.key.clone(), node.clone())),
            );
        }
        for member in &gang.members {
            if let Some(node) = gang
                .hints
                .get(&member.key)
                .filter(|node| seats.get(&member.key) != Some(node))
            {
                self.vacated(member, self.cluster.nodes.id(node));
            }
        }

        // The room that it has just given up is news only to others, or it could go on moving for ever.
        self.offer_loosened_room();
        self.gangs.pressing.remove(&gang.key);

        match message {
            None => self.admit_gang(&gang, plan, profile),
            Some(message) if is_unapproved => self.await_approvals(&gang, &plan, &message),
            Some(message) => self.park_gang(&gang, plan, &message, now),
        }
    }

    pub(crate) fn planner(&mut self, profile: usize) -> Planner<'_> {
        Planner {
            profile: &self.config.profiles[profile],
            cycle: &mut self.cycle,
            cluster: &mut self.cluster,
            effort: SEARCH_EFFORT,
        }
    }

    fn admit_gang(&mut self, gang: &Gang, plan: Plan, profile: usize) {
        // Members beyond `minMember` that found no room go on one by one.
        gang.members
            .iter()
            .for_each(|member| self.queue.activate(&member.key));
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
        waiting.failing_since = None;
        waiting.is_overdue = false;
        waiting.starting = reserved
            .iter()
            .map(|(member, _)| member.key.clone())
            .collect();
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
                outcome: Outcome::BindGang {
                    members: reserved,
                    timeout,
                },
            });
        }
    }

    /// Seats that are not free yet: those that victims are leaving, those that evictions would free, or
    /// if the gang has waited long enough, those that it may wait for. Empty if there are none.
    fn find_other_means(&mut self, gang: &Gang, profile: usize, now: Duration) -> Plan {
        let Some(priority) = gang
            .members
            .iter()
            .map(|own| own.priority)
            .min()
            .filter(|_| gang.members.len() >= gang.needed)
        else {
            self.end_hold(&gang.key);
            return Plan::default();
        };
        let hinted = gang
            .hints
            .values()
            .filter_map(|name| self.cluster.nodes.id(name))
            .flat_map(|node| self.cluster.nodes.pods(node));
        if gang.hints.len() >= gang.needed
            && hinted
                .into_iter()
                .any(|own| own.priority < priority && super::is_leaving(&self.doomed, own))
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
            && let Some(plan) = self.plan_evictions(gang, profile)
        {
            self.end_hold(&gang.key);
            return plan;
        }
        let hold_after = self
            .gang_of(&gang.members[0])
            .map_or(Duration::ZERO, |(_, args)| args.hold_after);
        let waiting = self.gangs.waiting.entry(gang.key.clone()).or_default();
        let due = *waiting.failing_since.get_or_insert(now) + hold_after;
        if now < due && !gang.has_started && !waiting.is_overdue {
            self.gangs.alarms.insert((due, gang.key.clone()));
            return Plan::default();
        }
        let rank = (
            !gang.has_started,
            Reverse(priority),
            gang.members.iter().map(|own| own.since).min().unwrap_or(0),
        );
        let rival = self
            .gangs
            .holder
            .clone()
            .filter(|(holder, _)| *holder != gang.key);
        if rival.as_ref().is_some_and(|(_, other)| *other <= rank) {
            return Plan::default();
        }
        let rivals: Vec<Arc<Pod>> = rival
            .iter()
            .flat_map(|(key, _)| self.members(key))
            .cloned()
            .collect();
        let kept: Vec<_> = rivals
            .iter()
            .filter_map(|own| self.cluster.withdraw(&own.key))
            .collect();
        let Ok(plan) = self.planner(profile).plan(gang, Means::Patience) else {
            kept.into_iter()
                .for_each(|(own, node)| _ = self.cluster.nominate(&own, Some(node)));
            self.end_hold(&gang.key);
            return Plan::default();
        };
        kept.iter()
            .for_each(|(own, node)| self.vacated(own, self.cluster.nodes.id(node)));
        self.gangs.holder = Some((gang.key.clone(), rank));
        plan
    }

    /// The members that are approved go alone, if they are enough.
    pub(crate) fn plan_evictions(&mut self, gang: &Gang, profile: usize) -> Option<Plan> {
        let mut approved = gang.clone();
        approved
            .members
            .retain(|member| !self.awaits_approval(member));
        if approved.members.len() < gang.members.len()
            && let Ok(plan) = self.planner(profile).plan(&approved, Means::Eviction)
        {
            return Some(plan);
        }
        self.planner(profile).plan(gang, Means::Eviction).ok()
    }

    /// The gang would fit by `plan`, which evicts others, and so must be approved first.
    fn await_approvals(&mut self, gang: &Gang, plan: &Plan, message: &str) {
        let seats: FxHashMap<&Key, _> = plan
            .seats
            .iter()
            .map(|(member, node)| (&member.key, node))
            .collect();
        let failure =
            Failure::unshared(Blame::ALL, &format!("{PREEMPTS_ONCE_APPROVED}: {message}"));

        for member in &gang.members {
            let node_once_approved = seats.get(&member.key).map(|node| Arc::clone(node));
            let outcome = self.park(
                member,
                Failure {
                    node_once_approved,
                    ..failure.clone()
                },
                Vec::new(),
                true,
            );
            self.outbox.push_back(Decision {
                pod: Arc::clone(member),
                outcome,
            });
        }
    }

    fn park_gang(&mut self, gang: &Gang, plan: Plan, message: &str, now: Duration) {
        let is_holder = self
            .gangs
            .holder
            .as_ref()
            .is_some_and(|(holder, _)| *holder == gang.key);
        let mut victims: FxHashMap<_, Vec<Arc<Pod>>> = FxHashMap::default();
        for (victim, node) in plan
            .victims
            .into_iter()
            .filter(|(victim, _)| self.doomed.insert(victim.key.clone()))
        {
            victims.entry(node).or_default().push(victim);
        }
        for (member, node) in plan.seats {
            self.displace_nominees(&node, &member);
            self.cluster.nominate(&member, Some(node));
        }
        let message = if is_holder {
            message.replacen(": ", &format!(": {HOLDING}; "), 1)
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
            self.outbox.push_back(Decision {
                pod: Arc::clone(member),
                outcome,
            });
        }
        let is_resting = self
            .gangs
            .waiting
            .get(&gang.key)
            .is_some_and(|waiting| waiting.not_before > now);
        if gang.members.len() > SMALL && !is_resting {
            self.gangs.delay(
                &gang.members[0],
                now + REST_PER_MEMBER * u32::try_from(gang.members.len()).unwrap_or(u32::MAX),
            );
        }
    }
}
