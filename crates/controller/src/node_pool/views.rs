//! What NodePools read of nodes and pods, beside what the placement engine reads.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use windlass_api::v1alpha1::NodeTemplate;

/// The label of a pool's nodes. Only the provider ID says whose a node is.
pub const POOL_LABEL: &str = "windlass.dev/node-pool";
/// On a node that we cordoned, the name of its pool.
pub const DRAINING: &str = "windlass.dev/draining";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<jiff::Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: Annotations,
    owner_references: Vec<Owner>,
    pub deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "windlass.dev/draining")]
    pub draining: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/scale-down-disabled")]
    pub scale_down_disabled: String,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    safe_to_evict: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    uid: String,
    controller: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub unschedulable: bool,
    taints: Vec<Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub scheduling_gates: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    nominated_node_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|own| own.r#type == "Ready" && own.status == "True")
    }

    /// The merge patch that gives it the template's labels and taints, unless it has them.
    pub fn adornment(&self, pool: &str, template: &NodeTemplate) -> Option<Value> {
        let mut labels = template.labels.clone();
        labels.insert(POOL_LABEL.to_owned(), pool.to_owned());
        labels.retain(|key, value| self.metadata.labels.get(key) != Some(value));
        let mut taints = self.spec.taints.clone();
        for wanted in template.taints.iter().map(|own| json!(own)) {
            match taints
                .iter_mut()
                .find(|own| own["key"] == wanted["key"] && own["effect"] == wanted["effect"])
            {
                Some(own) if own["value"] == wanted["value"] => {}
                Some(own) => *own = wanted,
                None => taints.push(wanted),
            }
        }
        (!labels.is_empty() || taints != self.spec.taints)
            .then(|| json!({"metadata": {"labels": labels}, "spec": {"taints": taints}}))
    }
}

impl Pod {
    fn controller(&self) -> Option<&Owner> {
        self.metadata.owner_references.iter().find(|own| own.controller)
    }

    /// The UID of its controller, or else its own.
    pub fn owner(&self) -> &str {
        self.controller().map_or(&self.metadata.uid, |own| &own.uid)
    }

    /// A DaemonSet's pod or a static one, which comes and goes with its node.
    pub fn is_fixture(&self) -> bool {
        self.controller().is_some_and(|own| own.kind == "DaemonSet" || own.kind == "Node")
    }

    /// Whether a scheduler would bind it if there were room, or keeps room for it.
    pub fn is_being_scheduled(&self) -> bool {
        let says_so = |own: &Condition| {
            own.r#type == "PodScheduled" && ["Unschedulable", "WaitingForApproval"].contains(&&*own.reason)
        };
        !self.status.nominated_node_name.is_empty() || self.status.conditions.iter().any(says_so)
    }

    /// Whether a scheduler has given up on it. One that preempts will have room soon.
    pub fn is_unschedulable(&self) -> bool {
        let says_so = |own: &Condition| own.r#type == "PodScheduled" && own.reason == "Unschedulable";
        self.status.nominated_node_name.is_empty() && self.status.conditions.iter().any(says_so)
    }

    /// Why it must not be evicted.
    pub fn pin(&self) -> Option<&'static str> {
        match self.metadata.annotations.safe_to_evict.as_str() {
            "true" => None,
            "false" => Some("is annotated safe-to-evict: \"false\""),
            _ if self.controller().is_none() => Some("has no controller to replace it"),
            _ if self.metadata.labels.contains_key(windlass_placement::POD_GROUP_LABEL) => {
                Some("is part of a running gang")
            }
            _ => None,
        }
    }
}
