//! One pod's turn.

use std::{sync::Arc, time::Duration};

use super::{RETRY_ALL, Scheduler, approvals::PREEMPTS_ONCE_APPROVED, is_leaving};
use crate::{
    ApprovalStep, Decision, Outcome, Pod, Report, Reservation, Steps,
    cluster::NodeId,
    cycle::{Preemption, ScheduleResult},
    diagnosis::{Diagnosis, RejectedBy, stock_part},
    model::Name,
    plugin::Event,
    plugins::{
        approval::Approval,
        external::hooks,
        volume_binding::{VolumeBinding, plan_claims},
    },
    profile::Enabled,
    queue::Failure,
};

impl Scheduler {
    /// Decides for the next pod, if any is due.
    pub fn next(&mut self, now: Duration) -> Option<Decision> {
        if now >= self.retry_all_at {
            self.retry_all_at = now + RETRY_ALL;
            self.queue.wake(|_, _| true);
        }
        while self.outbox.is_empty() {
            self.reclassify_by_new_selectors();
            self.update_gang_progress();
            self.queue.flush_backoff(now);
            self.wake_for_room();

            let pod = self.urgent_member(now).or_else(|| self.queue.pop())?;
            let Some(profile) = self
                .config
                .profile(pod.scheduler())
                .filter(|_| !pod.terminating)
            else {
                continue;
            };
            if self.gangs.defer(&pod) {
                self.queue.set_aside(&pod.key);
                continue;
            }
            let outcome = if let Some(message) = self
                .approval(&pod, profile)
                .and_then(|_| self.approvals.denial(&pod))
            {
                self.refuse(&pod, message)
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
        let known = self
            .queue
            .failure_like(&pod.key)
            .filter(|own| own.version == self.cluster.version());
        if let Some(failure) = known
            .filter(|_| self.cluster.nomination(&pod.key).is_none())
            .cloned()
        {
            return self.park(pod, failure, Vec::new(), true);
        }
        let is_leaving = |other: &Pod| is_leaving(&self.evicting, other);
        match self.cycle.run(
            &self.config.profiles[profile],
            pod,
            &self.cluster,
            is_leaving,
        ) {
            ScheduleResult::Fits(node) => Outcome::Bind(self.reserve(pod, node, profile)),
            ScheduleResult::FitsNowhere(diagnosis, preemption) => {
                self.fail(pod, &diagnosis, preemption)
            }
        }
    }

    pub(crate) fn approval(&self, pod: &Pod, profile: usize) -> Option<&Approval> {
        Enabled::find::<Approval>(&self.config.profiles[profile].permits)
            .filter(|own| own.selects(pod, &self.cluster))
    }

    pub(super) fn reserve(&mut self, pod: &Arc<Pod>, node: NodeId, profile: usize) -> Reservation {
        let approval = self.approval(pod, profile).map(|own| ApprovalStep {
            timeout: own.timeout,
            endpoint: own.endpoint.clone(),
        });
        let profile = &self.config.profiles[profile];
        let binder = Enabled::find::<VolumeBinding>(&profile.pre_binds)
            .filter(|_| !pod.footprint.claims.is_empty());
        let all = [
            &profile.reserves,
            &profile.permits,
            &profile.pre_binds,
            &profile.binds,
        ]
        .map(|list| hooks(list));
        let has_hooks = all.iter().any(|own| !own.is_empty());
        let [reserve, permit, pre_bind, bind] = all;
        self.serial += 1;
        let reservation = Reservation {
            node: self.cluster.nodes.name(node).clone(),
            claims: binder
                .map(|_| plan_claims(pod, node, &self.cluster))
                .unwrap_or_default(),
            claim_timeout: binder.map(VolumeBinding::timeout).unwrap_or_default(),
            approval,
            hooks: has_hooks.then(|| {
                Arc::new(Steps {
                    reserve,
                    permit,
                    pre_bind,
                    bind,
                })
            }),
            serial: self.serial,
        };
        self.queue.set_aside(&pod.key);
        self.withdraw(&pod.key);
        self.cluster.promise(&reservation.claims, &reservation.node);
        let bound = Arc::new(self.cluster.pools.bound(pod));
        self.cluster.place(bound, &reservation.node);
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
            Preemption::Found(candidate) if self.awaits_approval(pod) => {
                self.withdraw(&pod.key);
                node_once_approved = Some(self.cluster.nodes.name(candidate.node).clone());
                message = format!("{PREEMPTS_ONCE_APPROVED}: {message}");
            }
            Preemption::Found(candidate) => {
                let node = self.cluster.nodes.name(candidate.node).clone();
                self.displace_nominees(&node, pod);
                self.nominate(pod, Some(node));
                victims = candidate.victims;
                victims.retain(|victim| self.evicting.insert(victim.key.clone()));
            }
        }
        if self.cluster.nomination(&pod.key).is_some() {
            self.queue.wake_like(&pod.key);
        }

        // Each pod is approved by itself, so each must say when approval is what it waits for.
        let earlier = self.queue.failure_like(&pod.key);
        if earlier.is_some_and(|earlier| {
            earlier.node_once_approved.is_some() != node_once_approved.is_some()
        }) {
            self.queue.wake_all_like(&pod.key);
        }

        let failure = Failure {
            rejected_by: diagnosis.rejected_by,
            message: message.into(),
            version: self.cluster.version(),
            node_once_approved,
        };
        self.park(pod, failure, victims, true)
    }

    /// Our own less important pods that were waiting for this node must look again.
    pub(super) fn displace_nominees(&mut self, node: &Name, pod: &Pod) {
        let below = self
            .cluster
            .nominees()
            .filter(|(other, own)| other.priority < pod.priority && *own == node);
        let below = below.filter(|(other, _)| {
            self.histories.contains_key(&other.key)
                && other.group().is_none_or(|own| Some(own) != pod.group())
        });
        for key in below
            .map(|(other, _)| other.key.clone())
            .collect::<Vec<_>>()
        {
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
        let nomination = self.cluster.nomination(&pod.key).cloned();
        let is_nominated = nomination.is_some();
        let report = Report {
            reason: if failure.node_once_approved.is_some() {
                "WaitingForApproval"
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

    fn report(&mut self, pod: &Pod, report: Report, victims: Vec<Arc<Pod>>) -> Outcome {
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
        }
    }
}
