//! The PodApprovals, by the pod that they are about.

use std::{collections::BTreeMap, fmt, sync::Arc};

use rustc_hash::FxHashMap;
use serde::Deserialize;
use windlass_api::v1alpha1::{ApprovalDecision, PodApprovalSpec};

use crate::model::{Key, pod::Pod, split_key};

#[derive(Deserialize)]
pub(crate) struct PodApprovalView {
    spec: PodApprovalSpec,
}

#[derive(Default)]
pub(crate) struct Approvals {
    by_pod: FxHashMap<Key, BTreeMap<Key, PodApprovalSpec>>,
    pods: FxHashMap<Key, Key>,
    /// By pod, the hash of the spec that an approval endpoint has allowed to preempt.
    pub by_endpoint: FxHashMap<Key, Arc<str>>,
}

impl Approvals {
    /// Returns the pods for which something has changed.
    pub fn store(&mut self, key: &Key, view: Option<PodApprovalView>) -> Vec<Key> {
        let old_pod = self.pods.remove(key);
        let old_spec = old_pod.as_ref().and_then(|pod| self.remove(pod, key));
        let is_same = old_spec.as_ref() == view.as_ref().map(|view| &view.spec);

        let mut concerned = Vec::from_iter(old_pod);
        if let Some(PodApprovalView { spec }) = view {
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

    /// Whether a PodApproval or an endpoint has allowed the pod's present spec.
    pub fn allows(&self, pod: &Pod) -> bool {
        let Some(hash) = &pod.spec_hash else {
            return false;
        };
        let mut allowing = self.about(pod, ApprovalDecision::Allow);
        self.by_endpoint.get(&pod.key) == Some(hash)
            || allowing.any(|(_, approval)| approval.pod.spec_hash == **hash)
    }

    pub fn denial(&self, pod: &Pod) -> Option<Denial> {
        let (key, spec) = self.about(pod, ApprovalDecision::Deny).next()?;
        Some(Denial {
            approval: key.clone(),
            reason: spec.reason.clone(),
        })
    }
}

/// The PodApproval that denies a pod.
#[derive(Debug)]
pub struct Denial {
    approval: Key,
    reason: String,
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "denied by the PodApproval {:?}",
            split_key(&self.approval).1
        )?;
        match self.reason.trim_end_matches([':', ' ']) {
            "" => Ok(()),
            reason => write!(f, ": {reason}"),
        }
    }
}
