//! The PodApprovals, by the pod that they are about, and whether a pod may preempt yet.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use serde::Deserialize;
use windlass_api::v1alpha1::{ApprovalDecision, PodApprovalSpec};

use super::Scheduler;
use crate::{Key, Pod, Question, model::split_key};

/// How the message begins for a pod or a gang that must evict others, and is not approved.
pub(super) const PREEMPTS_ONCE_APPROVED: &str =
    "waiting for approval, before anything is evicted for it";

#[derive(Deserialize)]
pub(super) struct View {
    spec: PodApprovalSpec,
}

#[derive(Default)]
pub(crate) struct Approvals {
    by_pod: FxHashMap<Key, BTreeMap<Key, PodApprovalSpec>>,
    pods: FxHashMap<Key, Key>,
}

impl Approvals {
    /// Returns the pods for which something has changed.
    pub(super) fn store(&mut self, key: &Key, view: Option<View>) -> Vec<Key> {
        let old_pod = self.pods.remove(key);
        let old_spec = old_pod.as_ref().and_then(|pod| self.remove(pod, key));
        let is_same = old_spec.as_ref() == view.as_ref().map(|view| &view.spec);

        let mut concerned = Vec::from_iter(old_pod);
        if let Some(View { spec }) = view {
            let pod: Key = format!("{}/{}", split_key(key).0, spec.pod.name).into();
            self.by_pod
                .entry(pod.clone())
                .or_default()
                .insert(key.clone(), spec);
            self.pods.insert(key.clone(), pod.clone());
            concerned.push(pod);
        }

        if is_same { Vec::new() } else { concerned }
    }

    fn remove(&mut self, pod: &Key, approval: &Key) -> Option<PodApprovalSpec> {
        let approvals = self.by_pod.get_mut(pod)?;
        let spec = approvals.remove(approval);
        if approvals.is_empty() {
            self.by_pod.remove(pod);
        }
        spec
    }

    pub fn about<'a>(
        &'a self,
        pod: &'a Pod,
        decision: ApprovalDecision,
    ) -> impl Iterator<Item = (&'a Key, &'a PodApprovalSpec)> {
        self.by_pod
            .get(&pod.key)
            .into_iter()
            .flatten()
            .filter(move |(_, spec)| spec.pod.uid == *pod.uid && spec.decision == decision)
    }

    pub fn denial(&self, pod: &Pod) -> Option<String> {
        let (key, spec) = self.about(pod, ApprovalDecision::Deny).next()?;
        let name = split_key(key).1;
        let message = format!("denied by the PodApproval {name:?}: {}", spec.reason);
        Some(message.trim_end_matches([':', ' ']).to_owned())
    }
}

impl Scheduler {
    /// Why the pod is denied, if it needs approval under this profile.
    pub(super) fn denial(&self, pod: &Pod, profile: usize) -> Option<String> {
        self.approval(pod, profile)?;
        self.approvals.denial(pod)
    }

    /// Whether the pod lacks a needed approval of its present spec. Nothing is evicted for it then.
    pub(crate) fn awaits_approval(&self, pod: &Pod) -> bool {
        let profile = self.config.profile(pod.scheduler()).unwrap_or(0);
        if self.approval(pod, profile).is_none() {
            return false;
        }

        let Some(hash) = &pod.spec_hash else {
            return true;
        };
        let by_endpoint = self
            .histories
            .get(&pod.key)
            .and_then(|history| history.approved_by_endpoint.as_ref());
        let mut allowing = self.approvals.about(pod, ApprovalDecision::Allow);
        by_endpoint != Some(hash) && !allowing.any(|(_, approval)| approval.pod.spec_hash == **hash)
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
        let endpoint = self
            .approval(pod, self.config.profile(pod.scheduler())?)?
            .endpoint
            .clone()?;
        (self.is_waiting(pod) && self.awaits_approval(pod)).then_some(Question { endpoint, node })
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

    pub(super) fn set_endpoint_approval(&mut self, key: &str, hash: Option<Arc<str>>) {
        if let Some(history) = self.histories.get_mut(key) {
            history.approved_by_endpoint = hash;
        }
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
