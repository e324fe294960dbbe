//! The PodApprovals, by the pod that they are about.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use windlass_api::v1alpha1::{ApprovalDecision, PodApprovalSpec};

use crate::{Key, Pod, model::split_key};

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
        let mut concerned = Vec::from_iter(self.pods.remove(key));
        let before = concerned.first().and_then(|pod| self.by_pod.get_mut(pod)?.remove(key));
        if let Some(pod) =
            concerned.first().filter(|pod| self.by_pod.get(*pod).is_some_and(BTreeMap::is_empty))
        {
            self.by_pod.remove(pod);
        }
        let is_same = before.as_ref() == view.as_ref().map(|own| &own.spec);
        if let Some(View { spec }) = view {
            let pod: Key = format!("{}/{}", split_key(key).0, spec.pod.name).into();
            self.by_pod.entry(pod.clone()).or_default().insert(key.clone(), spec);
            self.pods.insert(key.clone(), pod.clone());
            concerned.push(pod);
        }
        if is_same { Vec::new() } else { concerned }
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
            .filter(move |(_, own)| own.pod.uid == *pod.uid && own.decision == decision)
    }

    pub fn denial(&self, pod: &Pod) -> Option<String> {
        let (key, spec) = self.about(pod, ApprovalDecision::Deny).next()?;
        Some(
            format!("denied by the PodApproval {:?}: {}", split_key(key).1, spec.reason)
                .trim_end_matches([':', ' '])
                .to_owned(),
        )
    }
}
