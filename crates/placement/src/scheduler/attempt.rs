//! One pod's turn.

use std::{sync::Arc, time::Duration};

use super::{RETRY_ALL, Scheduler, approvals::PREEMPTS_ONCE_APPROVED, teams::QUEUE_LIMIT};
use crate::{
    Decision, ObjectEdit, Outcome, Pod, Report, Reservation, Simulator,
    cluster::{Cluster, NodeId},
    cycle::{Preemption, ScheduleResult},
    diagnosis::{Diagnosis, RejectedBy, stock_part},
    model::Name,
    plugin::Event,
    precedence::displaces,
    queue::Failure,
};

impl Scheduler {
    /// Decides for the next pod, if any is due.
    pub fn next(&mut self, now: Duration) -> Option<Decision> {
        if now >= self.retry_all_at {
            self.retry_all_at = now + RETRY_ALL;
            self.queue.wake(|_, _| true);
        }

        self.evict_broken_gangs();

        while self.outbox.is_empty() {
            self.update_teams(now);
            self.reclassify_by_new_selectors();
            self.update_gang_progress();
            self.queue.flush_backoff(now);
            self.wake_for_room();

            let pod = self.urgent_member(now).or_else(|| self.queue.pop())?;
            if pod.terminating {
                continue;
            }
            let Some(profile) = self.simulator.config.profile(pod.scheduler()) else {
                continue;
            };

            if self.simulator.config.profiles[profile].holds_back(&pod, &self.simulator.cluster) {
                self.queue.set_aside(&pod.key);
                self.histories
                    .entry(pod.key.clone())
                    .or_default()
                    .is_held_back = true;
                continue;
            }

            if self.gangs.defer(&pod) {
                self.queue.set_aside(&pod.key);
                continue;
            }

            let outcome = if let Some(denial) = self.denial(&pod) {
                self.refuse(&pod, denial.to_string())
            } else if let Some(gang) = self.incomplete_gang(&pod) {
                self.attempt_gang(&pod, gang, profile, now);
                continue;
            } else {
                self.attempt(&pod, profile)
            };
            return Some(Decision { pod, outcome });
        }
        self.outbox.pop_front()
    }

    fn attempt(&mut self, pod: &Arc<Pod>, profile: usize) -> Outcome {
        // If a pod like this one has just failed and nothing has changed, the answer is the same.
        if let Some(failure) = self.queue.failure_like(&pod.key)
            && failure.version == Some(self.simulator.cluster.version())
            && self.simulator.cluster.nomination(&pod.key).is_none()
        {
            return self.park(pod, failure.clone(), Vec::new(), true);
        }

        match self.simulator.cycle.run(
            &self.simulator.config.profiles[profile],
            pod,
            &self.simulator.cluster,
        ) {
            ScheduleResult::Fits(node) => Outcome::Bind(self.reserve(pod, node, profile)),
            ScheduleResult::FitsNowhere(diagnosis, preemption) => {
                self.fail(pod, &diagnosis, preemption)
            }
        }
    }

    pub(super) fn reserve(&mut self, pod: &Arc<Pod>, node: NodeId, profile: usize) -> Reservation {
        let approver = self.simulator.approver(pod);
        let profile = &self.simulator.config.profiles[profile];
        self.serial += 1;
        let reservation = Reservation {
            node: self.simulator.cluster.nodes.name(node).clone(),
            allocations: profile.reserve(pod, node, &self.simulator.cluster),
            approval: approver.map(|approver| approver.value.step()),
            hooks: profile.custom_steps.clone(),
            binder: profile.bind_plugin,
            serial: self.serial,
        };

        self.queue.set_aside(&pod.key);
        self.withdraw(&pod.key);
        // Priority does not order two teams, so the nominee that has lost its room must say so.
        // Otherwise it could take the room of the other team's nominee.
        if self.has_nominee_of_other_team(node, pod) {
            self.displace_nominees(&reservation.node, pod);
        }

        let cluster = &mut self.simulator.cluster;
        let bound = Arc::new(cluster.pools.bound(pod));
        let mark = cluster.mark();
        cluster.assume(bound, node, reservation.allocations.clone());
        cluster.keep(mark);

        self.reservations
            .insert(pod.key.clone(), reservation.clone());
        self.queue.note_placed(&pod.key);
        self.announce(&Event::PodCame(pod));
        reservation
    }

    fn fail(&mut self, pod: &Arc<Pod>, diagnosis: &Diagnosis, preemption: Preemption) -> Outcome {
        let mut victims = Vec::new();
        let mut node_once_approved = None;
        let mut message = diagnosis.to_string();
        match preemption {
            Preemption::UnderWay => {}
            Preemption::None => self.withdraw(&pod.key),
            // Once it has given up what keeps it to some nodes, it may need no victim.
            Preemption::Found(_) if !self.clean_up(pod).is_empty() => self.withdraw(&pod.key),
            Preemption::Found(candidate) if self.simulator.awaits_approval(pod) => {
                self.withdraw(&pod.key);
                node_once_approved =
                    Some(self.simulator.cluster.nodes.name(candidate.node).clone());
                message = format!("{PREEMPTS_ONCE_APPROVED}: {message}");
            }
            Preemption::Found(candidate) => {
                let node = self.simulator.cluster.nodes.name(candidate.node).clone();
                self.displace_nominees(&node, pod);
                self.nominate(pod, Some(node));
                victims = candidate.victims;
                victims.retain(|victim| self.simulator.cluster.begin_eviction(&victim.key));
            }
        }

        let mut limit = None;
        if self.simulator.cluster.nomination(&pod.key).is_some() {
            self.queue.wake_like(&pod.key);
        } else if node_once_approved.is_none() {
            limit = self.limit_holding(std::slice::from_ref(pod));
        }

        // Each pod is approved by itself, so each must say when approval is what it waits for.
        let earlier = self.queue.failure_like(&pod.key);
        if earlier.is_some_and(|earlier| {
            earlier.node_once_approved.is_some() != node_once_approved.is_some()
        }) {
            self.queue.wake_all_like(&pod.key);
        }

        // Autoscalers read each pod's own status.
        let earlier = self.queue.failure_like(&pod.key);
        if earlier.is_some_and(|earlier| earlier.is_limited != limit.is_some()) {
            self.queue.wake_all_like(&pod.key);
        }

        let failure = Failure {
            rejected_by: if limit.is_some() {
                RejectedBy::ALL
            } else {
                diagnosis.rejected_by
            },
            is_limited: limit.is_some(),
            message: limit.unwrap_or(message).into(),
            version: Some(self.simulator.cluster.version()),
            node_once_approved,
        };
        self.park(pod, failure, victims, true)
    }

    fn has_nominee_of_other_team(&self, node: NodeId, pod: &Pod) -> bool {
        let Cluster { nodes, shares, .. } = &self.simulator.cluster;
        let mut nominees = nodes.nominees(node).iter();
        nominees.any(|other| shares.team_of(other) != shares.team_of(pod))
    }

    /// Our own less important pods that were waiting for this node must look again.
    pub(super) fn displace_nominees(&mut self, node: &Name, pod: &Pod) {
        let cluster = &self.simulator.cluster;
        let Some(node) = cluster.nodes.id(node) else {
            return;
        };

        let group = pod.group();
        let mut displaced = Vec::new();
        for other in cluster.nodes.nominees(node) {
            if displaces(pod, other, node, cluster)
                && self.histories.contains_key(&other.key)
                && (group.is_none() || other.group() != group)
            {
                displaced.push(other.key.clone());
            }
        }

        for key in displaced {
            self.withdraw(&key);
            self.queue.activate(&key);
        }
    }

    /// A denied pod takes no room, and so evicts nobody.
    fn refuse(&mut self, pod: &Arc<Pod>, message: String) -> Outcome {
        self.withdraw(&pod.key);
        self.queue.wake_like(&pod.key);
        self.queue.park(
            pod,
            true,
            Failure::unshared(RejectedBy::default(), &message),
        );
        self.histories
            .entry(pod.key.clone())
            .or_default()
            .node_once_approved = None;

        self.report(
            pod,
            Report {
                reason: "ApprovalDenied",
                message: message.into(),
                nominated: None,
            },
            Vec::new(),
        )
    }

    pub(super) fn park(
        &mut self,
        pod: &Arc<Pod>,
        failure: Failure,
        victims: Vec<Arc<Pod>>,
        reports_nomination: bool,
    ) -> Outcome {
        let nomination = self.simulator.cluster.nomination(&pod.key).cloned();
        let is_nominated = nomination.is_some();
        let report = Report {
            reason: if failure.node_once_approved.is_some() {
                "WaitingForApproval"
            } else if failure.is_limited {
                QUEUE_LIMIT
            } else {
                "Unschedulable"
            },
            message: failure.message.clone(),
            nominated: if reports_nomination { nomination } else { None },
        };

        let history = self.histories.entry(pod.key.clone()).or_default();
        history
            .node_once_approved
            .clone_from(&failure.node_once_approved);
        self.queue.park(pod, is_nominated, failure);
        self.report(pod, report, victims)
    }

    fn clean_up(&self, pod: &Pod) -> Vec<ObjectEdit> {
        let Simulator {
            config, cluster, ..
        } = &self.simulator;
        let profile = config.profile(pod.scheduler());
        profile.map_or_else(Vec::new, |profile| {
            config.profiles[profile].clean_up(pod, cluster)
        })
    }

    fn report(&mut self, pod: &Pod, report: Report, victims: Vec<Arc<Pod>>) -> Outcome {
        let clean_up = match self.simulator.cluster.nomination(&pod.key) {
            Some(_) => Vec::new(),
            None => self.clean_up(pod),
        };

        let reported = &mut self.histories.entry(pod.key.clone()).or_default().reported;
        // The nearest miss moves with every pod that comes or goes, and alone is not worth a write.
        let is_news = !reported.as_ref().is_some_and(|reported| {
            reported.nominated == report.nominated
                && stock_part(&reported.message) == stock_part(&report.message)
        });
        if is_news {
            *reported = Some(report.clone());
        }
        Outcome::Wait {
            report,
            is_news,
            victims,
            clean_up,
        }
    }
}
