//! The parts of a Rollout that a Deployment does not have.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::number;
use crate::schema;

/// Moves to a new revision in steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Canary {
    /// After the last one, the new revision gets everything.
    #[schemars(length(max = 100))]
    pub steps: Vec<Step>,
    /// They run beside the steps while the new revision has a share, and abort the update if one fails.
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub background_checks: Vec<CheckName>,
    pub traffic: Option<Traffic>,
}

/// Exactly one of its fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.weight), has(self.pause), has(self.check), has(self.approval)].exists_one(given, given)",
    "message": "give each step exactly one of weight, pause, check and approval",
}]))]
pub struct Step {
    pub weight: Option<Weight>,
    pub pause: Option<Pause>,
    pub check: Option<CheckName>,
    pub approval: Option<Promotion>,
}

/// The new revision's share from here on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Weight {
    /// Of the traffic, or without a router of the pods. From 1 to 99, both revisions have a pod.
    #[schemars(range(min = 0, max = 100))]
    pub percent: i32,
}

/// A wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pause {
    /// Without it, until `kubectl windlass rollout promote`.
    #[schemars(schema_with = "schema::duration")]
    pub duration: Option<SignedDuration>,
}

/// A check that must pass.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckName {
    /// One of `spec.checks`.
    #[schemars(length(max = 63))]
    pub name: String,
}

/// Waits for `kubectl windlass rollout promote`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Promotion {}

/// Exact weights through a router. Without it, traffic follows the count of pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.stableService != self.canaryService", "message": "name two different Services",
}]))]
pub struct Traffic {
    /// Each has rules that list both Services as backends. Other backends keep their share.
    #[schemars(length(min = 1, max = 16))]
    pub routes: Vec<Route>,
    /// The Service of the stable revision. The Rollout owns its selector.
    #[schemars(length(max = 63), pattern(schema::SEGMENT))]
    pub stable_service: String,
    /// The Service of the new revision. The Rollout owns its selector.
    #[schemars(length(max = 63), pattern(schema::SEGMENT))]
    pub canary_service: String,
    /// How long a revision keeps its pods after its Service has left it; 30s by default.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub scale_down_delay: Option<SignedDuration>,
}

/// A route in the Rollout's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Route {
    /// The kind of route.
    #[serde(default)]
    pub kind: RouteKind,
    /// The route's name.
    #[schemars(length(max = 253), pattern(schema::SEGMENT))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RouteKind {
    #[default]
    #[serde(rename = "HTTPRoute")]
    HttpRoute,
    #[serde(rename = "GRPCRoute")]
    GrpcRoute,
}

impl RouteKind {
    pub const ALL: [Self; 2] = [Self::HttpRoute, Self::GrpcRoute];

    pub fn name(self) -> &'static str {
        match self {
            Self::HttpRoute => "HTTPRoute",
            Self::GrpcRoute => "GRPCRoute",
        }
    }
}

/// Starts the new revision whole, and then switches all traffic at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.activeService != self.?previewService.orValue('')", "message": "name two different Services",
}]))]
pub struct BlueGreen {
    /// The Service that users reach. The Rollout owns its selector.
    #[schemars(length(max = 63), pattern(schema::SEGMENT))]
    pub active_service: String,
    /// A Service that reaches the new revision before the switch. The Rollout owns its selector.
    #[serde(default)]
    #[schemars(length(max = 63), pattern(schema::SEGMENT))]
    pub preview_service: Option<String>,
    /// They must pass, in this order, before the switch.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub checks: Vec<CheckName>,
    /// If false, the switch waits for `kubectl windlass rollout promote`.
    #[serde(default = "yes")]
    pub auto_promote: bool,
    /// How long the old revision keeps its pods after the switch; 30s by default.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub scale_down_delay: Option<SignedDuration>,
}

fn yes() -> bool {
    true
}

/// A test of the new revision. If it fails, the Rollout goes back to the stable one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.prometheus) != has(self.job)", "message": "give each check either prometheus or job",
}]))]
pub struct Check {
    /// What steps call it.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    #[serde(default)]
    pub prometheus: Option<PrometheusCheck>,
    #[serde(default)]
    pub job: Option<JobCheck>,
    /// The time before each query; 30s by default.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub interval: Option<SignedDuration>,
    /// This many good samples pass the check. A sample with no answer counts neither way.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1, max = 100_000))]
    pub successes: i32,
    /// This many bad samples fail it.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1, max = 100_000))]
    pub failures: i32,
}

/// A query, every value of which must be within bounds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.min) || has(self.max)", "message": "give min, max or both"}]))]
pub struct PrometheusCheck {
    /// One of the chart's metricSources; `default` if it is not given.
    #[serde(default)]
    pub source: Option<String>,
    /// PromQL. It may use $(rollout.name), $(rollout.namespace), and the pod-template-hash of
    /// $(revision.new) and $(revision.stable).
    #[schemars(length(min = 1, max = 16_384))]
    pub query: String,
    /// The least good value.
    #[serde(default)]
    #[schemars(regex(pattern = r"^-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?$"))]
    pub min: Option<String>,
    /// The greatest good value.
    #[serde(default)]
    #[schemars(regex(pattern = r"^-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?$"))]
    pub max: Option<String>,
}

/// A Job that must complete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobCheck {
    /// A Job's spec. Here backoffLimit is 0 and restartPolicy Never, unless they are given.
    #[schemars(schema_with = "schema::object")]
    pub spec: Value,
}

/// Takes over a Deployment's ReplicaSets, with their pods, and then deletes the Deployment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Adopt {
    /// A Deployment in this namespace, with the same selector.
    #[schemars(length(max = 253), pattern(schema::SEGMENT))]
    pub deployment: String,
}

impl Adopt {
    /// The message for a Deployment that exists again after its adoption.
    pub fn conflict(&self) -> String {
        format!(
            "the Deployment {:?} exists again, and runs pods of its own; \
             remove it from what you deploy",
            self.deployment
        )
    }
}
