use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::number;
use crate::{condition::Conditions, quantity::Quantity, schema};

/// On a node that a pool has cordoned, the name of the pool.
pub const DRAINING: &str = "windlass.dev/draining";

/// Machines of one kind, and where they come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "windlass.dev", version = "v1alpha1", kind = "NodePool")]
#[kube(status = "NodePoolStatus", shortname = "wnp", category = "windlass")]
#[kube(
    doc = "Asks a provider for machines when pods are Pending. Deleting it leaves every machine running."
)]
#[kube(validation = Rule::new("size(self.metadata.name) <= 63").message("the name becomes a label of nodes; use at most 63 characters"))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.?minNodes.orValue(0) <= self.maxNodes", "message": "minNodes is above maxNodes; lower it"},
]))]
pub struct NodePoolSpec {
    /// The fewest machines.
    #[serde(default)]
    #[schemars(range(min = 0, max = 2000))]
    pub min_nodes: i32,
    /// The most machines. Lowering it removes none whose pods have nowhere else to go.
    #[schemars(range(min = 0, max = 2000))]
    pub max_nodes: i32,
    pub template: NodeTemplate,
    pub provider: Provider,
    pub scale_down: Option<ScaleDown>,
    #[serde(default)]
    pub timeouts: MachineTimeouts,
}

/// What a new machine's Node looks like. A change applies to machines that join after it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "'cpu' in self.allocatable && 'memory' in self.allocatable", "message": "allocatable needs cpu and memory"},
]))]
pub struct NodeTemplate {
    /// Set on the Node. List here also those that it gets elsewhere and pods select, such as its zone.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 128, "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$"}))]
    pub labels: BTreeMap<String, String>,
    /// Set on the Node.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub taints: Vec<NodeTaint>,
    /// What the Node offers to pods; `pods` is 110 by default.
    #[schemars(extend("maxProperties" = 32))]
    pub allocatable: BTreeMap<String, Quantity>,
    /// The devices that drivers publish for the Node, so that the pool grows for claims.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub devices: Vec<NodeDevices>,
}

/// Devices that are all alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeDevices {
    /// The driver that publishes them.
    #[schemars(length(min = 1, max = 63))]
    pub driver: String,
    /// How many there are.
    #[schemars(range(min = 1, max = 128))]
    pub count: i32,
    /// As in a ResourceSlice. List those that classes and claims select by.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 32))]
    pub attributes: BTreeMap<String, DeviceAttribute>,
    /// As in a ResourceSlice.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 32))]
    pub capacity: BTreeMap<String, DeviceCapacity>,
    /// Whether claims can share one, by its capacity.
    #[serde(default)]
    pub allow_multiple_allocations: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct DeviceAttribute {
    /// A number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub int: Option<i64>,
    /// True or false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bool: Option<bool>,
    /// A text.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub string: Option<String>,
    /// A semantic version.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceCapacity {
    /// How much each device has.
    pub value: Quantity,
}

impl NodeDevices {
    /// The spec of a ResourceSlice that has them on a node, as a whole pool.
    pub fn slice_spec(&self, node: &str, pool: &str) -> Value {
        let device = |index| {
            json!({
                "name": format!("device-{index}"),
                "attributes": self.attributes,
                "capacity": self.capacity,
                "allowMultipleAllocations": self.allow_multiple_allocations,
            })
        };
        json!({
            "driver": self.driver,
            "nodeName": node,
            "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1},
            "devices": Value::from_iter((0..self.count).map(device)),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeTaint {
    /// The taint's key.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// Its value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub value: String,
    /// What it does to pods that do not tolerate it.
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// Where machines come from. Set one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.clusterApi) != has(self.http)", "message": "set one of clusterApi and http"},
    {
        "rule": "has(self.clusterApi) ? has(oldSelf.clusterApi) && self.clusterApi == oldSelf.clusterApi : !has(oldSelf.clusterApi)",
        "message": "the pool's machines belong to its provider; create another NodePool",
    },
]))]
pub struct Provider {
    pub cluster_api: Option<ClusterApiProvider>,
    pub http: Option<HttpProvider>,
}

/// A Cluster API MachineDeployment in this cluster. Experimental.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterApiProvider {
    /// Its namespace.
    #[schemars(schema_with = "schema::segment")]
    pub namespace: String,
    /// Its name.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub machine_deployment: String,
}

/// A machine API of your own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpProvider {
    /// What /machines is appended to.
    #[schemars(length(max = 2048), pattern(r"^https?://[^\s?#@]+$"))]
    pub url: String,
    /// A Secret in Windlass's namespace, with the keys token and ca.crt; either may be absent.
    #[serde(default)]
    #[schemars(schema_with = "schema::segment")]
    pub secret_name: Option<String>,
}

/// When machines are given back. Without it, the pool only grows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleDown {
    /// How long a node's pods must have fitted elsewhere; 10m by default.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub after: Option<SignedDuration>,
    /// How many nodes may be leaving at once.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1, max = 2000))]
    pub max_unavailable: i32,
}

/// How long each stage of a machine's life may take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineTimeouts {
    /// To become a Ready node, before it is given back; 15m by default.
    #[schemars(schema_with = "schema::duration")]
    pub join: Option<SignedDuration>,
    /// For a pod to land on a new node, before the pod is reported as stranded; 5m by default.
    #[schemars(schema_with = "schema::duration")]
    pub first_pod: Option<SignedDuration>,
    /// To be NotReady, before it is replaced; 15m by default.
    #[schemars(schema_with = "schema::duration")]
    pub not_ready: Option<SignedDuration>,
    /// To be drained, before the drain is undone; 10m by default.
    #[schemars(schema_with = "schema::duration")]
    pub drain: Option<SignedDuration>,
}

/// The pool's machines. Each step is written here before it is taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePoolStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: i64,
    /// How many machines there are, with those on their way in or out.
    pub nodes: i32,
    /// How many of them are Ready nodes.
    pub ready_nodes: i32,
    /// How many machines have ever been asked for.
    pub requests: i64,
    /// Each machine.
    pub machines: Vec<Machine>,
    pub backoff: Option<PoolBackoff>,
    /// Pods that did not land on the machine that was added for them.
    pub stranded: Vec<StrandedPod>,
    /// Up to 20 workloads and gangs that wait, and that no pool adds a machine for.
    pub declined: Vec<DeclinedPods>,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Machine {
    /// What it was asked for by. Asking again with this key makes no second machine.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// The provider's name for it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// The spec.providerID of its Node.
    #[serde(rename = "providerID", skip_serializing_if = "String::is_empty")]
    pub provider_id: String,
    /// The name of its Node.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// Where it is in its life.
    pub phase: MachinePhase,
    /// When it entered that phase.
    #[schemars(schema_with = "schema::time")]
    pub since: Timestamp,
    /// The pod that it was asked for, until a pod has landed on it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub for_pod: String,
    /// The gang that it was asked for, until a pod has landed on it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub for_gang: String,
    /// Since when its pods have fitted elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::time")]
    pub unneeded_since: Option<Timestamp>,
    /// During a drain, when its newest pod was created. A newer one has come back.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::time")]
    pub newest_pod: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_drain: Option<FailedDrain>,
    /// Why it stays, or why it goes.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MachinePhase {
    #[default]
    Requested,
    Joining,
    Ready,
    NotReady,
    Draining,
    Deleting,
    Gone,
}

/// The last drain that had to be undone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FailedDrain {
    /// What went wrong.
    pub message: String,
    /// How many have failed.
    pub failures: i32,
    /// When another may begin.
    #[schemars(schema_with = "schema::time")]
    pub until: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeclinedPods {
    /// One pod's namespace and name.
    pub pod: String,
    /// The UID of its controller, or its own. It stands for all pods of that controller.
    pub owner: String,
    /// The namespace and name of its PodGroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gang: Option<String>,
    /// Why this pool adds no machine, and what would change that.
    pub message: String,
}

/// Why no machine is being asked for, and until when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PoolBackoff {
    /// The last failure, in one word.
    pub reason: String,
    /// The last failure, for people.
    pub message: String,
    /// How many there have been in a row.
    pub failures: i32,
    /// When the next try is made.
    #[schemars(schema_with = "schema::time")]
    pub until: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StrandedPod {
    /// The pod's namespace and name.
    pub pod: String,
    /// The UID of its controller, or its own. It stands for all pods of that controller.
    pub owner: String,
    /// How many times a machine was added in vain.
    pub failures: i32,
    /// When another may be added.
    #[schemars(schema_with = "schema::time")]
    pub until: Timestamp,
}
