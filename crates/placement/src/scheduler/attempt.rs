//! One pod's turn.

use std::{sync::Arc, time::Duration};

use super::{RETRY_ALL, Scheduler};
use crate::{
    Decision, Outcome, Pod, Report, Reservation,
    cluster::NodeId,
    config::Enabled,
    cycle::{Preemption, Verdict},
    diagnosis::{Diagnosis, stock_part},
    model::Name,
    plugin::Event,
    plugins::volume_binding::{Claims, VolumeBinding},
    queue::Failure,
};

impl Scheduler {
    /// Decides for the next pod, if any is due.
    pub fn next(&mut self, now: Duration) -> Option<Decision> {
        if now >= self.retry_all_at {
            self.retry_all_at = now + RETRY_ALL;
            self.queue.wake(|_, _| true);
        }
        self.wake_for_room();
        let pod = std::iter::from_fn(|| self.queue.pop(now)).find(|pod| !pod.terminating)?;
        let profile = self.config.profile(pod.scheduler())?;
        let known = self.queue.failure_like(&pod).filter(|own| own.version == self.cluster.version());
        if let Some(failure) = known.filter(|_| self.cluster.nomination(&pod.key).is_none()).cloned() {
            return Some(Decision { outcome: self.park(&pod, failure, Vec::new()), pod });
        }
        let is_leaving = |other: &Pod| other.preempted || self.doomed.contains(&other.key);
        let outcome = match self.cycle.run(&self.config.profiles[profile], &pod, &self.cluster, is_leaving) {
            Verdict::Fits(node) => Outcome::Bind(self.reserve(&pod, node, profile)),
            Verdict::FitsNowhere(diagnosis, preemption) => self.fail(&pod, &diagnosis, preemption),
        };
        Some(Decision { pod, outcome })
    }

    fn reserve(&mut self, pod: &Arc<Pod>, node: NodeId, profile: usize) -> Reservation {
        let name = self.cluster.nodes.name(node).clone();
        let binder = Enabled::find::<VolumeBinding>(&self.config.profiles[profile].pre_binds);
        let binder = binder.filter(|_| !pod.footprint.claims.is_empty());
        let plan = |_| Claims::of(pod, &self.cluster.storage).ok()?.plan(self.cluster.nodes.get(node)?).ok();
        self.serial += 1;
        let reservation = Reservation {
            claims: binder.and_then(plan).unwrap_or_default(),
            claim_timeout: binder.map(VolumeBinding::timeout).unwrap_or_default(),
            node: name,
            serial: self.serial,
        };
        self.withdraw(&pod.key);
        self.cluster.promise(&reservation.claims, &reservation.node);
        let bound = Arc::new(pod.as_bound(&mut self.cluster.pools));
        self.cluster.place(bound, &reservation.node);
        self.reservations.insert(pod.key.clone(), reservation.clone());
        self.queue.wake_like(pod);
        self.announce(&Event::PodCame(pod));
        reservation
    }

    fn fail(&mut self, pod: &Arc<Pod>, diagnosis: &Diagnosis, preemption: Preemption) -> Outcome {
        let mut victims = Vec::new();
        match preemption {
            Preemption::UnderWay => {}
            Preemption::None => self.withdraw(&pod.key),
            Preemption::Found(candidate) => {
                let node = self.cluster.nodes.name(candidate.node).clone();
                self.displace_nominees(&node, pod.priority);
                self.nominate(pod, Some(node));
                victims = candidate.victims;
                victims.retain(|victim| self.doomed.insert(victim.key.clone()));
            }
        }
        if self.cluster.nomination(&pod.key).is_some() {
            self.queue.wake_like(pod);
        }
        let failure = Failure {
            blame: diagnosis.blame,
            message: diagnosis.to_string().into(),
            version: self.cluster.version(),
        };
        self.park(pod, failure, victims)
    }

    /// Our own less important pods that were waiting for this node must look again.
    fn displace_nominees(&mut self, node: &Name, priority: i32) {
        let below = self.cluster.nominees().filter(|(other, own)| *own == node && other.priority < priority);
        let ours: Vec<_> = below
            .map(|(other, _)| other.key.clone())
            .filter(|key| self.histories.contains_key(key))
            .collect();
        for key in ours {
            self.withdraw(&key);
            self.queue.activate(&key);
        }
    }

    fn park(&mut self, pod: &Arc<Pod>, failure: Failure, victims: Vec<Arc<Pod>>) -> Outcome {
        let report = Report {
            message: failure.message.clone(),
            nominated: self.cluster.nomination(&pod.key).cloned(),
        };
        self.queue.park(pod, report.nominated.is_some(), failure);
        let told = &mut self.histories.entry(pod.key.clone()).or_default().told;
        // The nearest miss moves with every pod that comes or goes, and alone is not worth a write.
        let is_news = !told.as_ref().is_some_and(|told| {
            told.nominated == report.nominated && stock_part(&told.message) == stock_part(&report.message)
        });
        if is_news {
            *told = Some(report.clone());
        }
        Outcome::Wait { report, is_news, victims }
    }
}
