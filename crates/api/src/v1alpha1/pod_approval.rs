use kube::CustomResource;
use ring::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{condition::Conditions, json::Lenient};

/// Which pod, and what is decided.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "windlass.dev",
    version = "v1alpha1",
    kind = "PodApproval",
    namespaced
)]
#[kube(status = "PodApprovalStatus", shortname = "wpa", category = "windlass")]
#[kube(doc = "Lets the scheduler bind one pod that needs approval, or forbids it.")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.decision == 'Deny' || self.pod.?specHash.orValue('') != ''",
    "message": "Allow needs pod.specHash; `kubectl windlass approve` fills it in",
}]))]
pub struct PodApprovalSpec {
    pub pod: ApprovedPod,
    /// A denial wins over any approval.
    pub decision: ApprovalDecision,
    /// Why, for the pod's owner.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub reason: String,
}

/// A pod in the same namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApprovedPod {
    /// The pod's name.
    #[schemars(schema_with = "crate::schema::segment")]
    pub name: String,
    /// The pod's UID, so that a later pod of that name is not covered.
    #[schemars(length(min = 1, max = 64))]
    pub uid: String,
    /// The SHA-256 of the spec that was approved. Once the spec changes, the approval is void.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub spec_hash: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ApprovalDecision {
    Allow,
    Deny,
}

/// Whether the decision fits the pod as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodApprovalStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: i64,
    pub conditions: Conditions,
}

/// The SHA-256, in hex, of a pod's spec as compact JSON with sorted keys, less the two fields that
/// scheduling itself changes. Approvals store it, so it must never change.
pub fn spec_hash(pod: &Value) -> String {
    let mut spec = pod["spec"].clone();
    spec.unset("nodeName");
    spec.unset("schedulingGates");

    let hash = digest(&SHA256, spec.to_string().as_bytes());
    hash.as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hash_is_sha_256_and_ignores_the_node() {
        let hash = super::spec_hash(&serde_json::json!({"spec": {"nodeName": "a"}}));
        assert_eq!(
            hash,
            "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
        );
    }
}
