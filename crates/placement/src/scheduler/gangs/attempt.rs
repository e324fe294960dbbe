//! A gang's turn: it starts, evicts others, or waits.

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::SMALL_GANG;
use crate::{
    condition::with_hold,
    decision::{Decision, Outcome, ReservedPod},
    diagnosis::RejectedBy,
    gang::{Gang, Means, Placement, Plan},
    model::{Key, Name, pod::Pod},
    precedence::VictimPolicy,
    queue::Failure,
    scheduler::{Scheduler, approvals::PREEMPTS_ONCE_APPROVED},
};

/// A large gang that fails backs off in proportion to its size, so that it cannot hog the thread.
const BACKOFF_PER_MEMBER: Duration = Duration::from_micros(200);
/// A gang also backs off after a search that took all the effort that it may.
const BACKOFF_AFTER_SEARCH: Duration = Duration::from_secs(2);

impl Scheduler {
    /// Decides for the whole gang of `pod`. The decisions go to the outbox.
    pub(in crate::scheduler) fn attempt_gang(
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
        if now < waiting.backoff_until {
            self.queue.back_off(&pod.key, waiting.backoff_until);
            return;
        }

        // While a gang's pods arrive one by one, there is nothing new to tell the earlier ones.
        let is_old_news = too_few.is_some() && too_few == waiting.reported_too_few;
        waiting.reported_too_few.clone_from(&too_few);
        gang.members = if is_old_news && self.simulator.cluster.nominees().next().is_none() {
            vec![Arc::clone(pod)]
        } else {
            self.usable_members(&gang.key, pod.scheduler())
        };
        gang.hints = self.take_nominations(&gang.members);
        self.simulator.cluster.hints.clone_from(&gang.hints);

        let mut planner = self.simulator.planner(profile);
        let (plan, failure) = match planner.plan(&gang, Means::FreeRoom) {
            Ok(plan) => (plan, None),
            Err(error) => {
                if planner.effort == 0 {
                    self.gangs.back_off(pod, now + BACKOFF_AFTER_SEARCH);
                }
                match self
                    .plan_by_other_means(&gang, profile, now)
                    .unwrap_or_default()
                {
                    plan if plan.is_ready => (plan, None),
                    plan => (plan, Some(too_few.unwrap_or_else(|| error.to_string()))),
                }
            }
        };

        let is_unapproved = !plan.victims.is_empty()
            && plan
                .placements
                .iter()
                .any(|member| self.simulator.awaits_approval(&member.pod));
        let kept: &[Placement] = if is_unapproved { &[] } else { &plan.placements };
        self.give_up_hints(&gang, kept);

        match failure {
            None => self.admit_gang(&gang, plan, profile),
            Some(message) if is_unapproved => self.await_approvals(&gang, &plan, &message),
            Some(message) => self.park_gang(&gang, plan, &message, now),
        }
        self.simulator.cluster.hints.clear();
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
            None => gang.too_few_pods().to_string(),
        })
    }

    fn usable_members(&self, key: &str, scheduler_name: &str) -> Vec<Arc<Pod>> {
        self.members(key)
            .filter(|member| member.scheduler() == scheduler_name)
            .filter(|member| self.simulator.cluster.approvals.denial(member).is_none())
            .cloned()
            .collect()
    }

    /// Withdraws the nominations, which would be in the gang's way, and returns them by member.
    fn take_nominations(&mut self, members: &[Arc<Pod>]) -> FxHashMap<Key, Name> {
        let take = |member: &Arc<Pod>| {
            let (_, node) = self.simulator.cluster.withdraw(&member.key)?;
            Some((member.key.clone(), node))
        };
        members.iter().filter_map(take).collect()
    }

    /// Offers other pods the nodes that members were nominated for and have not `kept`.
    fn give_up_hints(&mut self, gang: &Gang, kept: &[Placement]) {
        let kept = nodes_by_member(kept);
        for member in &gang.members {
            if let Some(hinted) = gang.hints.get(&member.key)
                && kept.get(&member.key) != Some(&hinted)
            {
                self.vacated(member, self.simulator.cluster.nodes.id(hinted));
            }
        }

        // The gang itself must not be woken for that room, or it could go on moving for ever.
        self.offer_freed_room();
        self.gangs.urgent.remove(&gang.key);
    }

    /// Plans with room that is not free yet: that which victims are leaving, that which evictions
    /// would free, or that which the gang may wait for.
    fn plan_by_other_means(&mut self, gang: &Gang, profile: usize, now: Duration) -> Option<Plan> {
        if gang.members.is_empty() || gang.members.len() < gang.needed {
            self.end_hold(&gang.key);
            return None;
        }
        let policy = VictimPolicy::for_gang(&gang.members, &self.simulator.cluster)?;

        if self.are_victims_leaving(gang, policy) {
            return Some(plan_from_hints(gang));
        }

        if policy.has_victims(&self.simulator.cluster)
            && let Some(plan) = self.simulator.plan_evictions(gang, profile)
        {
            self.end_hold(&gang.key);
            return Some(plan);
        }

        self.try_hold(gang, profile, now)
    }

    /// Whether enough members were nominated, and one of their nodes is still being cleared.
    fn are_victims_leaving(&self, gang: &Gang, policy: VictimPolicy) -> bool {
        if gang.hints.len() < gang.needed {
            return false;
        }

        let cluster = &self.simulator.cluster;
        let is_victim = |pod: &Arc<Pod>| policy.awaits(pod, cluster);

        gang.members.iter().any(|member| {
            let node = gang
                .hints
                .get(&member.key)
                .and_then(|name| cluster.nodes.id(name));
            node.is_some_and(|node| {
                cluster.nodes.pods(node).iter().any(is_victim)
                    || cluster.is_freeing_devices_for(member, node)
            })
        })
    }

    fn admit_gang(&mut self, gang: &Gang, plan: Plan, profile: usize) {
        // Members beyond `minMember` that found no room go on one by one.
        for member in &gang.members {
            self.queue.activate(&member.key);
        }

        let mut members = Vec::new();
        for Placement { pod, node } in plan.placements {
            if let Some(node) = self.simulator.cluster.nodes.id(&node) {
                let reservation = self.reserve(&pod, node, profile);
                members.push(ReservedPod { pod, reservation });
            }
        }

        let waiting = self.gangs.waiting.entry(gang.key.clone()).or_default();
        waiting.failing_since = None;
        waiting.is_overdue = false;
        waiting.starting = members
            .iter()
            .map(|member| member.pod.key.clone())
            .collect();
        self.end_hold(&gang.key);

        if let Some(first) = members.first() {
            let pod = Arc::clone(&first.pod);
            let timeout = self.schedule_timeout(&gang.key);
            let outcome = Outcome::BindGang { members, timeout };
            self.outbox.push_back(Decision { pod, outcome });
        }
    }

    fn schedule_timeout(&self, key: &str) -> Option<Duration> {
        let group = self.simulator.cluster.groups.get(key)?;
        match u64::try_from(group.spec.schedule_timeout_seconds) {
            Ok(seconds @ 1..) => Some(Duration::from_secs(seconds)),
            _ => None,
        }
    }

    /// The gang would fit by `plan`, which evicts others, and so must be approved first.
    fn await_approvals(&mut self, gang: &Gang, plan: &Plan, message: &str) {
        let nodes = nodes_by_member(&plan.placements);
        let message = format!("{PREEMPTS_ONCE_APPROVED}: {message}");
        let failure = Failure::unshared(RejectedBy::ALL, &message);

        for member in &gang.members {
            let failure = Failure {
                node_once_approved: nodes.get(&member.key).copied().cloned(),
                ..failure.clone()
            };
            let outcome = self.park(member, failure, Vec::new(), true);
            self.outbox.push_back(Decision {
                pod: Arc::clone(member),
                outcome,
            });
        }
    }

    /// Nominates the members for the plan's nodes, asks for its evictions, and lets the gang wait.
    fn park_gang(&mut self, gang: &Gang, plan: Plan, message: &str, now: Duration) {
        let is_holder = self.gangs.holder() == Some(&gang.key);
        let needed = &gang.members[..gang.needed.min(gang.members.len())];
        let limit = if is_holder || plan.placements.is_empty() {
            self.limit_holding(needed)
        } else {
            None
        };
        let message = &limit
            .as_deref()
            .map_or_else(|| message.to_owned(), |limit| gang.say(limit));

        let mut victims_by_node: FxHashMap<Name, Vec<Arc<Pod>>> = FxHashMap::default();
        for Placement { pod, node } in plan.victims {
            let is_new_victim = self.simulator.cluster.begin_eviction(&pod.key);
            if is_new_victim {
                victims_by_node.entry(node).or_default().push(pod);
            }
        }

        for Placement { pod, node } in plan.placements {
            // A hold takes no room that has been cleared, and later nominees know of an old hint.
            if !is_holder && gang.hints.get(&pod.key) != Some(&node) {
                self.displace_nominees(&node, &pod);
            }
            self.simulator.cluster.nominate(&pod, Some(node));
        }

        let message = if is_holder {
            with_hold(message)
        } else {
            message.to_owned()
        };
        // What held for the gang says nothing about one of its pods alone.
        let failure = Failure {
            is_limited: limit.is_some(),
            ..Failure::unshared(RejectedBy::ALL, &message)
        };
        // In a pod's status, a hold's nomination would stop an autoscaler from adding nodes.
        let reports_nomination = !is_holder;

        let bulletin = self.bulletin(gang, &failure.message, now);
        for (position, member) in gang.members.iter().enumerate() {
            let mut failure = failure.clone();
            if position > 0 {
                failure.message = Arc::clone(&bulletin);
            }

            let node = self.simulator.cluster.nomination(&member.key);
            let victims = node
                .and_then(|node| victims_by_node.remove(node))
                .unwrap_or_default();
            let outcome = self.park(member, failure, victims, reports_nomination);
            self.outbox.push_back(Decision {
                pod: Arc::clone(member),
                outcome,
            });
        }

        self.back_off_if_large(gang, now);
    }

    fn back_off_if_large(&mut self, gang: &Gang, now: Duration) {
        let waiting = self.gangs.waiting.get(&gang.key);
        let is_backing_off = waiting.is_some_and(|waiting| waiting.backoff_until > now);

        if gang.members.len() > SMALL_GANG && !is_backing_off {
            let size = u32::try_from(gang.members.len()).unwrap_or(u32::MAX);
            self.gangs
                .back_off(&gang.members[0], now + BACKOFF_PER_MEMBER * size);
        }
    }
}

fn nodes_by_member(placements: &[Placement]) -> FxHashMap<&Key, &Name> {
    placements
        .iter()
        .map(|member| (&member.pod.key, &member.node))
        .collect()
}

/// A plan that keeps each member's nomination, and evicts nobody else.
fn plan_from_hints(gang: &Gang) -> Plan {
    let mut plan = Plan::default();
    for member in &gang.members {
        if let Some(node) = gang.hints.get(&member.key) {
            plan.placements.push(Placement {
                pod: Arc::clone(member),
                node: node.clone(),
            });
        }
    }
    plan
}
