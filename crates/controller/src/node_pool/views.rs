//! What NodePools read of nodes and pods, beside what the placement engine reads.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use windlass_api::{
    v1alpha1::NodeTemplate,
    view::{self, Condition},
};
use windlass_placement::eviction::Health;

/// The label of a pool's nodes. Only the provider ID says whose a node is.
pub const POOL_LABEL: &str = "windlass.dev/node-pool";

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

pub type Metadata = view::Metadata<Annotations, BTreeMap<String, String>>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "windlass.dev/draining")]
    pub draining: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/scale-down-disabled")]
    pub scale_down_disabled: String,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    pub safe_to_evict: String,
    /// The names of volumes, with commas between them.
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes")]
    pub safe_local_volumes: String,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: Option<String>,
    #[serde(rename = "windlass.dev/replacing")]
    pub replacing: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub unschedulable: bool,
    pub taints: Vec<Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub scheduling_gates: Vec<IgnoredAny>,
    pub restart_policy: String,
    pub volumes: Vec<Volume>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub empty_dir: Option<EmptyDir>,
    pub host_path: Option<IgnoredAny>,
    pub ephemeral: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct EmptyDir {
    pub medium: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    nominated_node_name: String,
}

impl Annotations {
    /// Karpenter also takes a duration here. We take that as a yes for as long as it stands.
    pub fn forbids_disruption(&self) -> bool {
        self.do_not_disrupt
            .as_ref()
            .is_some_and(|value| value != "false")
    }
}

impl Status {
    fn is_ready(&self) -> bool {
        self.conditions.iter().any(Condition::says_ready)
    }
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.status.is_ready()
    }

    /// The merge patch that gives the node the template's labels and taints, unless it has them.
    pub fn template_patch(&self, pool: &str, template: &NodeTemplate) -> Option<Value> {
        let mut labels = template.labels.clone();
        labels.insert(POOL_LABEL.to_owned(), pool.to_owned());
        labels.retain(|key, value| self.metadata.labels.get(key) != Some(value));

        let mut taints = self.spec.taints.clone();
        for wanted in &template.taints {
            let wanted = json!(wanted);
            let existing = taints
                .iter_mut()
                .find(|taint| taint["key"] == wanted["key"] && taint["effect"] == wanted["effect"]);
            match existing {
                Some(taint) if taint["value"] == wanted["value"] => {}
                Some(taint) => *taint = wanted,
                None => taints.push(wanted),
            }
        }

        if labels.is_empty() && taints == self.spec.taints {
            return None;
        }
        Some(json!({"metadata": {"labels": labels}, "spec": {"taints": taints}}))
    }
}

impl Pod {
    /// The UID of its controller, or else its own.
    pub fn owner(&self) -> &str {
        self.metadata
            .controller()
            .map_or(&self.metadata.uid, |owner| &owner.uid)
    }

    /// A DaemonSet's pod or a static one, which comes and goes with its node.
    pub fn is_fixture(&self) -> bool {
        self.metadata
            .controller()
            .is_some_and(|owner| owner.kind == "DaemonSet" || owner.kind == "Node")
    }

    /// Whether a scheduler would bind it if there were room, or keeps room for it.
    pub fn is_being_scheduled(&self) -> bool {
        self.is_nominated()
            || self.is_unscheduled_for("Unschedulable")
            || self.is_unscheduled_for("WaitingForApproval")
    }

    /// Whether a scheduler has given up on it. One that preempts will have room soon.
    pub fn is_unschedulable(&self) -> bool {
        !self.is_nominated() && self.is_unscheduled_for("Unschedulable")
    }

    fn is_nominated(&self) -> bool {
        !self.status.nominated_node_name.is_empty()
    }

    fn is_unscheduled_for(&self, reason: &str) -> bool {
        self.status
            .conditions
            .iter()
            .any(|condition| condition.r#type == "PodScheduled" && condition.reason == reason)
    }

    pub fn health(&self) -> Health {
        Health::new(
            &self.status.phase,
            self.status.is_ready(),
            self.metadata.deletion_timestamp.is_some(),
        )
    }
}
