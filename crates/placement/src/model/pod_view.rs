//! The parts of a pod's JSON that placement reads.
//!
//! The scheduler gets only the fields in the client's `protobuf/pod.rs`, so a new one goes there too.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use serde_json::Value;
use windlass_api::{decode::FieldError, v1alpha1::spec_hash};
use windlass_expr::Path;

use super::{
    Owner,
    affinity::{Spread, TermsView},
    excerpt::excerpt,
    group::Marks,
    json::Json,
    labels::Labels,
    node_selector::NodeAffinity,
    requests::{Quantities, Resources},
    storage::Source,
    taint::Toleration,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodView {
    pub(super) metadata: Metadata,
    pub(super) spec: Spec,
    pub(super) status: Status,
    #[serde(skip)]
    pub(super) excerpt: Option<Arc<Value>>,
    #[serde(skip)]
    pub(super) spec_hash: Option<Arc<str>>,
}

impl PodView {
    /// For a pod that has no node yet, keeps the parts of its JSON that custom plugins read.
    pub(crate) fn keep_excerpt(&mut self, json: Json<'_>, paths: &[Path]) {
        if self.spec.node_name.is_empty() {
            self.excerpt = excerpt(json, paths);
        }
    }

    /// For a pod that has no node yet, keeps the hash that an approval must name.
    pub(crate) fn keep_spec_hash(&mut self, json: Json<'_>) -> Result<(), FieldError> {
        if self.spec.node_name.is_empty() {
            self.spec_hash = Some(spec_hash(&json.view()?).into());
        }
        Ok(())
    }

    /// Makes it a pod that has just been created with no node. Returns the node that it named.
    pub(crate) fn renew(&mut self) -> Option<String> {
        let status = std::mem::take(&mut self.status);
        self.metadata.deletion_timestamp = None;

        let node = std::mem::take(&mut self.spec.node_name);
        if node.is_empty() {
            // A waiting pod is judged with the claims that have been made for it.
            self.status.resource_claim_statuses = status.resource_claim_statuses;
            return None;
        }
        Some(node)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub uid: String,
    pub labels: Labels,
    pub annotations: Marks,
    pub owner_references: Vec<Owner>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub node_name: String,
    pub scheduler_name: String,
    pub priority: i32,
    pub priority_class_name: String,
    pub active_deadline_seconds: Option<IgnoredAny>,
    pub preemption_policy: String,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Resources,
    pub overhead: Quantities,
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<Spread>,
    pub volumes: Vec<Source>,
    pub scheduling_gates: Vec<IgnoredAny>,
    pub resource_claims: Vec<ClaimEntry>,
    pub workload_ref: Option<IgnoredAny>,
    pub scheduling_group: Option<SchedulingGroup>,
    host_network: bool,
    host_users: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SchedulingGroup {
    pub pod_group_name: String,
}

/// An entry of `spec.resourceClaims` or of `status.resourceClaimStatuses`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimEntry {
    pub name: String,
    pub resource_claim_name: Option<String>,
    pub resource_claim_template_name: String,
}

impl Spec {
    /// What a node must have in `status.declaredFeatures`.
    pub fn needed_features(&self) -> Vec<&'static str> {
        let containers = || self.init_containers.iter().chain(&self.containers);
        let mut rules = containers().flat_map(|container| &container.restart_policy_rules);
        let mut mounts = containers().flat_map(|container| &container.volume_mounts);

        let features = [
            (
                "RestartAllContainersOnContainerExits",
                rules.any(|rule| rule.action == "RestartAllContainers"),
            ),
            (
                "UserNamespacesHostNetworkSupport",
                self.host_network && self.host_users == Some(false),
            ),
            (
                "VolumeBindMountOptions",
                mounts.any(|mount| !mount.bind_mount_options.is_empty()),
            ),
        ];
        features
            .into_iter()
            .filter(|(_, is_needed)| *is_needed)
            .map(|(name, _)| name)
            .collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    pub node_affinity: NodeAffinity,
    pub pod_affinity: TermsView,
    pub pod_anti_affinity: TermsView,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub name: String,
    pub image: String,
    pub resources: Resources,
    pub ports: Vec<Port>,
    restart_policy: String,
    restart_policy_rules: Vec<RestartRule>,
    volume_mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestartRule {
    action: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    bind_mount_options: Vec<IgnoredAny>,
}

impl Container {
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Port {
    #[serde(rename = "hostPort")]
    pub number: i32,
    #[serde(rename = "hostIP")]
    pub address: String,
    pub protocol: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub phase: String,
    pub nominated_node_name: String,
    pub start_time: Option<Timestamp>,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub resources: Option<Resources>,
    pub allocated_resources: Option<Quantities>,
    pub resource_claim_statuses: Vec<ClaimEntry>,
    pub extended_resource_claim_status: Option<IgnoredAny>,
}

impl Status {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.r#type == kind)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    pub name: String,
    pub resources: Option<Resources>,
    pub allocated_resources: Quantities,
}
