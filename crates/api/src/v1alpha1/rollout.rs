use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Adopt, BlueGreen, Canary, Check, Claims, Failover, HeldReplicas, Route, RouteClaim, Routed,
    Traffic, Update, number,
};
use crate::{compact::CompactJson, condition::Conditions, schema, selector::LabelSelector};

/// A Deployment's spec, with more strategies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "windlass.dev",
    version = "v1alpha1",
    kind = "Rollout",
    namespaced
)]
#[kube(status = "RolloutStatus", shortname = "wro", category = "windlass")]
#[kube(doc = "Runs replicas of a pod, and replaces them when the pod changes.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.selectedReplicas",
    label_selector_path = ".status.selector"
))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.selector == oldSelf.selector", "message": "selector cannot change; create another Rollout"},
    {
        "rule": "(has(self.selector.matchLabels) && size(self.selector.matchLabels) > 0) || \
            (has(self.selector.matchExpressions) && size(self.selector.matchExpressions) > 0)",
        "message": "selector is empty; set selector.matchLabels to the template's labels",
    },
    {
        "rule": "!has(self.selector.matchLabels) || self.selector.matchLabels.all(k, \
            has(self.template.metadata) && has(self.template.metadata.labels) && \
            k in self.template.metadata.labels && self.template.metadata.labels[k] == self.selector.matchLabels[k])",
        "message": "selector does not match the template; add its labels to template.metadata.labels",
    },
    {
        "rule": "self.progressDeadlineSeconds > self.?minReadySeconds.orValue(0)",
        "message": "progressDeadlineSeconds must be greater than minReadySeconds",
    },
    {
        "rule": "!has(self.strategy) || !has(self.strategy.canary) || !has(self.strategy.canary.steps) || \
            self.strategy.canary.steps.all(s, !has(s.check) || has(self.checks) && self.checks.exists(c, c.name == s.check.name))",
        "message": "a step names a check that is not in spec.checks; add it there",
    },
    {
        "rule": "!has(self.strategy) || !has(self.strategy.canary) || !has(self.strategy.canary.backgroundChecks) || \
            self.strategy.canary.backgroundChecks.all(s, has(self.checks) && self.checks.exists(c, c.name == s.name))",
        "message": "canary.backgroundChecks names a check that is not in spec.checks; add it there",
    },
    {
        "rule": "!has(self.strategy) || !has(self.strategy.blueGreen) || !has(self.strategy.blueGreen.checks) || \
            self.strategy.blueGreen.checks.all(s, has(self.checks) && self.checks.exists(c, c.name == s.name))",
        "message": "blueGreen.checks names a check that is not in spec.checks; add it there",
    },
]))]
pub struct RolloutSpec {
    /// How many pods to run.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 0, max = 2_147_483_647))]
    pub replicas: i32,
    /// Selects the pods. It must match the template's labels, and cannot change.
    pub selector: LabelSelector,
    /// The pod to run.
    #[schemars(schema_with = "schema::pod_template")]
    pub template: CompactJson,
    #[serde(default)]
    pub strategy: Strategy,
    /// How long a new pod must be ready before it counts as available.
    #[serde(default)]
    #[schemars(range(min = 0, max = 2_147_483_647))]
    pub min_ready_seconds: i32,
    /// How many old revisions are kept.
    #[serde(default = "number::<10>")]
    #[schemars(range(min = 0, max = 2_147_483_647))]
    pub revision_history_limit: i32,
    /// How long an update may make no progress. Canary and BlueGreen then go back; the others say so.
    #[serde(default = "number::<600>")]
    #[schemars(range(min = 1, max = 2_147_483_647))]
    pub progress_deadline_seconds: i32,
    /// Holds updates. Scaling goes on.
    #[serde(default)]
    pub paused: bool,
    /// The checks that the strategy names.
    #[serde(default)]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub checks: Vec<Check>,
    #[serde(default)]
    pub adopt: Option<Adopt>,
}

impl RolloutSpec {
    pub fn canary(&self) -> Option<&Canary> {
        match self.strategy.r#type {
            StrategyType::Canary => self.strategy.canary.as_ref(),
            _ => None,
        }
    }

    pub fn blue_green(&self) -> Option<&BlueGreen> {
        match self.strategy.r#type {
            StrategyType::BlueGreen => self.strategy.blue_green.as_ref(),
            _ => None,
        }
    }

    fn canary_traffic(&self) -> Option<&Traffic> {
        self.canary()?.traffic.as_ref()
    }

    pub fn check(&self, name: &str) -> Option<&Check> {
        self.checks.iter().find(|check| check.name == name)
    }

    /// Returns the Service that users reach, and then the Service of the new revision.
    pub fn services(&self) -> [Option<&str>; 2] {
        if let Some(traffic) = self.canary_traffic() {
            [Some(&traffic.stable_service), Some(&traffic.canary_service)]
        } else if let Some(blue_green) = self.blue_green() {
            [
                Some(&blue_green.active_service),
                blue_green.preview_service.as_deref(),
            ]
        } else {
            [None, None]
        }
    }

    /// The Service that users reach.
    pub fn active_service(&self) -> Option<&str> {
        let [active, _] = self.services();
        active
    }

    /// The Service of the new revision: a preview, or a canary.
    pub fn preview_service(&self) -> Option<&str> {
        let [_, preview] = self.services();
        preview
    }

    pub fn routes(&self) -> &[Route] {
        self.canary_traffic().map_or(&[], |traffic| &traffic.routes)
    }

    /// Returns the selector with which a Service reaches every revision. A Service cannot have
    /// expressions, so without `matchLabels` the template's labels must do.
    pub fn service_selector(&self) -> Value {
        if self.selector.match_labels.is_empty() {
            self.template.to_value()["metadata"]["labels"].clone()
        } else {
            json!(self.selector.match_labels)
        }
    }

    /// Returns the Services and routes that the spec names.
    pub fn claims(&self) -> Claims {
        let services = self.services().into_iter().flatten();
        let mut claims = Claims {
            services: services.map(str::to_owned).collect(),
            routes: Vec::new(),
        };

        if let Some(traffic) = self.canary_traffic() {
            for route in &traffic.routes {
                claims.routes.push(RouteClaim {
                    kind: route.kind,
                    name: route.name.clone(),
                    stable_service: traffic.stable_service.clone(),
                    canary_service: traffic.canary_service.clone(),
                });
            }
        }
        claims
    }
}

/// How old pods are replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.type != 'Recreate' || !has(self.rollingUpdate)",
    "message": "remove rollingUpdate, or set type to RollingUpdate",
}, {
    "rule": "(self.type == 'Canary') == has(self.canary) && (self.type == 'BlueGreen') == has(self.blueGreen)",
    "message": "give canary exactly if type is Canary, and blueGreen exactly if it is BlueGreen",
}]))]
pub struct Strategy {
    /// RollingUpdate replaces a few pods at a time; Recreate stops all of them first; Canary and
    /// BlueGreen have fields of their own.
    pub r#type: StrategyType,
    pub rolling_update: RollingUpdate,
    pub canary: Option<Canary>,
    pub blue_green: Option<BlueGreen>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StrategyType {
    #[default]
    RollingUpdate,
    Recreate,
    Canary,
    BlueGreen,
}

/// The bounds of a rolling update, and of a canary that goes by pod count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(string(self.maxSurge) in ['0', '0%'] && string(self.maxUnavailable) in ['0', '0%'])",
    "message": "maxSurge and maxUnavailable cannot both be 0; raise one of them",
}]))]
pub struct RollingUpdate {
    /// How many pods may exist above `replicas`: a count, or a percentage that is rounded up.
    #[schemars(schema_with = "schema::count_or_percent")]
    pub max_surge: IntOrString,
    /// How many of `replicas` may be unavailable: a count, or a percentage that is rounded down.
    #[schemars(schema_with = "schema::count_or_percent")]
    pub max_unavailable: IntOrString,
}

impl Default for RollingUpdate {
    fn default() -> Self {
        let quarter = || IntOrString::String("25%".to_owned());
        Self {
            max_surge: quarter(),
            max_unavailable: quarter(),
        }
    }
}

/// The pods that exist, and how the latest update is going.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: i64,
    /// Pods of every revision.
    pub replicas: i32,
    /// Pods of the present template.
    pub updated_replicas: i32,
    /// Pods that are ready.
    pub ready_replicas: i32,
    /// Pods that have been ready for minReadySeconds.
    pub available_replicas: i32,
    /// Pods that are wanted and not available.
    pub unavailable_replicas: i32,
    /// The pods that an HPA measures, through the scale subresource. Where two revisions together
    /// have more pods than `replicas`, it selects one of them.
    pub selector: String,
    /// Pods that `selector` selects.
    pub selected_replicas: i32,
    /// The pods that get users' traffic. An Autoscaler measures these.
    pub serving_selector: String,
    /// The number of the present template's revision.
    pub revision: i64,
    /// How often a ReplicaSet's name was taken; it changes the next name.
    pub collision_count: i32,
    /// When the update under way last made progress.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_progress_time: Option<Timestamp>,
    /// The ReplicaSet that an abort goes back to.
    pub stable_replica_set: String,
    /// The hash of its template. If that ReplicaSet is deleted while the spec has that template, it is made again.
    pub stable_template_hash: String,
    /// The one that was stable before it.
    pub previous_replica_set: String,
    pub update: Option<Update>,
    /// The percentage of traffic that the gateway has agreed to give the canary Service.
    pub weight: Option<i32>,
    /// The revisions that may be getting traffic.
    pub routed: Vec<Routed>,
    pub claims: Claims,
    pub failover: Option<Failover>,
    pub held: Option<HeldReplicas>,
    /// The UID of the Deployment that `spec.adopt` has claimed. No later one of its name is touched.
    #[serde(rename = "adoptedUID")]
    pub adopted_uid: Option<String>,
    pub conditions: Conditions,
}
