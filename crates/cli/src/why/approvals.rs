//! Makes the PodApprovals in files apply to their pods.
//!
//! Their hashes cannot be compared as they are, since a snapshot redacts a pod's spec, and a pod
//! that was written by hand gains defaults.

use std::collections::HashMap;

use serde_json::Value;
use windlass_api::{decode::FieldError, json::Lenient, key::key_of, v1alpha1::spec_hash};
use windlass_placement::Kind;
use windlass_preview::{Found, State};

use crate::{conditions, files};

pub struct ApprovedPod {
    approval: Value,
    pod: Value,
}

impl ApprovedPod {
    /// Stores the approval with the hash that its pod has in the state.
    pub fn store(self, state: &mut State) -> Result<(), FieldError> {
        let Self { mut approval, pod } = self;
        approval["spec"]["pod"]["specHash"] = spec_hash(&state.as_stored(pod)).into();

        state
            .scheduler
            .apply_value(Kind::Approval, &key_of(&approval), &approval)
    }
}

pub fn in_effect(objects: &[Found], namespace: &str) -> Vec<ApprovedPod> {
    let approvals = files::of_kind(objects, "PodApproval", namespace);
    if approvals.is_empty() {
        return Vec::new();
    }

    let pods: HashMap<_, _> = files::of_kind(objects, "Pod", namespace)
        .into_iter()
        .map(|pod| (key_of(&pod), pod))
        .collect();

    let mut approved = Vec::new();
    for approval in approvals {
        let subject = &approval["spec"]["pod"];
        let key = format!(
            "{}/{}",
            approval["metadata"]["namespace"].text(),
            subject["name"].text()
        );
        let Some(pod) = pods.get(key.as_str()) else {
            continue;
        };

        if conditions::is_true(&approval, "Ready") || subject["specHash"] == spec_hash(pod) {
            approved.push(ApprovedPod {
                approval,
                pod: pod.clone(),
            });
        }
    }
    approved
}
