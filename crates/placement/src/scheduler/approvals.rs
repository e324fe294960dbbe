//! Whether a waiting pod is denied, and what to ask an endpoint before it may preempt.

use std::{sync::Arc, time::Duration};

use super::Scheduler;
use crate::{Denial, Key, Pod, Question};

/// How the message begins for a pod or a gang that must evict others, and is not approved.
pub(super) const PREEMPTS_ONCE_APPROVED: &str =
    "waiting for approval, before anything is evicted for it";

impl Scheduler {
    /// Why the pod is denied, if it needs approval.
    pub(super) fn denial(&self, pod: &Pod) -> Option<Denial> {
        self.simulator.approver(pod)?;
        self.simulator.cluster.approvals.denial(pod)
    }

    /// What to ask the approval endpoint about a pod that may not preempt yet. It is handed out
    /// once, until [`Self::close_question`].
    pub fn open_question(&mut self, pod: &Pod) -> Option<Question> {
        let question = self.question(pod)?;
        let history = self.histories.get_mut(&pod.key)?;
        if std::mem::replace(&mut history.is_being_asked_about, true) {
            return None;
        }
        Some(question)
    }

    /// The question as it stands now, or `None` if no answer is needed any more.
    pub fn question(&self, pod: &Pod) -> Option<Question> {
        let pod = self
            .queue
            .get(&pod.key)
            .filter(|current| current.uid == pod.uid)?;
        let node = self.histories.get(&pod.key)?.node_once_approved.clone()?;
        let endpoint = self.simulator.approver(pod)?.value.step().endpoint?;
        (self.is_waiting(pod) && self.simulator.awaits_approval(pod))
            .then_some(Question { endpoint, node })
    }

    /// `approved` is the hash of the spec that the endpoint has allowed, if it has.
    pub fn close_question(&mut self, pod: &Pod, approved: Option<&str>) {
        if self
            .queue
            .get(&pod.key)
            .is_none_or(|current| current.uid != pod.uid)
        {
            return;
        }
        if let Some(history) = self.histories.get_mut(&pod.key) {
            history.is_being_asked_about = false;
        }

        if let Some(hash) = approved {
            self.set_endpoint_approval(&pod.key, Some(hash.into()));
            self.retry_after_approval(&pod.key);
        }
    }

    pub(super) fn set_endpoint_approval(&mut self, key: &Key, hash: Option<Arc<str>>) {
        let approved = &mut self.simulator.cluster.approvals.by_endpoint;
        match hash {
            Some(hash) => approved.insert(key.clone(), hash),
            None => approved.remove(key),
        };
        self.reclassify(key);
    }

    /// Someone has decided about the pod, so it is tried at once.
    pub(super) fn retry_after_approval(&mut self, key: &str) {
        self.reclassify(key);

        let Some(pod) = self.queue.get(key) else {
            return;
        };
        if self.is_waiting(pod) && !pod.needs.gated {
            self.gangs.back_off(pod, Duration::ZERO);
            self.queue.activate(key);
        }
    }
}
