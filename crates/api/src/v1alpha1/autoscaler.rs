use jiff::{SignedDuration, Timestamp};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Metric, ObjectName, Schedule, number};
use crate::{condition::Conditions, decode::FieldError, quantity::Quantity, schema};

/// A HorizontalPodAutoscaler's spec, with Prometheus queries, schedules and scaling to zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "windlass.dev",
    version = "v1alpha1",
    kind = "Autoscaler",
    namespaced
)]
#[kube(status = "AutoscalerStatus", shortname = "was", category = "windlass")]
#[kube(
    doc = "Sets the replicas of anything that has a scale subresource, from metrics and schedules."
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.minReplicas <= self.maxReplicas", "message": "minReplicas is above maxReplicas; lower it"},
    {
        "rule": "self.minReplicas > 0 || has(self.schedules) && size(self.schedules) > 0 || \
            has(self.metrics) && self.metrics.exists(m, m.type in ['Object', 'External', 'Prometheus'])",
        "message": "with minReplicas 0 nothing would bring a pod back; add a schedule, or an Object, External or Prometheus metric",
    },
    {
        "rule": "!has(self.schedules) || self.schedules.all(s, s.minReplicas <= self.maxReplicas)",
        "message": "a schedule's minReplicas is above maxReplicas; lower it",
    },
    {
        "rule": "!has(self.fallback) || self.fallback.replicas <= self.maxReplicas",
        "message": "fallback.replicas is above maxReplicas; lower it",
    },
]))]
pub struct AutoscalerSpec {
    pub scale_target_ref: ObjectName,
    /// Recommend writes only the status: to pause, or to try it beside a HorizontalPodAutoscaler.
    #[serde(default)]
    pub mode: AutoscalerMode,
    /// The fewest replicas. 0 needs a schedule, or a metric that exists without pods.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 0, max = 2_147_483_647))]
    pub min_replicas: i32,
    /// The most replicas.
    #[schemars(range(min = 1, max = 2_147_483_647))]
    pub max_replicas: i32,
    /// The one that asks for the most replicas wins. With no metric and no schedule, CPU at 80%.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub metrics: Vec<Metric>,
    pub behavior: Option<Behavior>,
    /// With minReplicas 0: how long no metric may be active before the last replica goes; 5m by default.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub idle_after: Option<SignedDuration>,
    /// Times at which there are at least so many replicas.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub schedules: Vec<Schedule>,
    pub fallback: Option<Fallback>,
}

impl AutoscalerSpec {
    /// Returns the most replicas that an active schedule asks for, or 0 if none is active. It also
    /// refuses the mistakes in metrics and schedules that the schema cannot catch.
    pub fn scheduled_minimum(&self, now: Timestamp) -> Result<i32, FieldError> {
        self.validate_metrics()?;

        let mut minimum = 0;
        for (index, schedule) in self.schedules.iter().enumerate() {
            let is_active = schedule
                .is_active(now)
                .map_err(|error| error.under(&format!("spec.schedules[{index}]")))?;
            if is_active {
                minimum = minimum.max(schedule.min_replicas);
            }
        }
        Ok(minimum)
    }

    fn validate_metrics(&self) -> Result<(), FieldError> {
        for (index, metric) in self.metrics.iter().enumerate() {
            let field = format!("spec.metrics[{index}]");
            let Some(target) = metric.target() else {
                return Err(FieldError::new(field, "set the field that type names"));
            };

            let mut amounts = [target.value, target.average_value].into_iter().flatten();
            if amounts.any(|amount| amount <= Quantity::ZERO) {
                return Err(FieldError::new(field, "its target is 0; make it positive"));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AutoscalerMode {
    #[default]
    Scale,
    Recommend,
}

/// How fast the count may change in each direction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Behavior {
    /// By default at once, by 4 pods or 100% in 15 s, whichever is more.
    pub scale_up: ScalingRules,
    /// By default to the highest count of the last 300 s.
    pub scale_down: ScalingRules,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScalingRules {
    /// How long the metrics must ask for a change before it is made.
    #[schemars(range(min = 0, max = 3600))]
    pub stabilization_window_seconds: Option<i32>,
    /// Which policy applies: the one that allows the most change, the least, or no change at all.
    pub select_policy: SelectPolicy,
    /// Limits on the change within a period.
    #[schemars(length(max = 16))]
    pub policies: Vec<ScalingPolicy>,
    /// How far a metric may be from its target, as a share of it, without a change; 0.1 by default.
    #[schemars(schema_with = "schema::share")]
    pub tolerance: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SelectPolicy {
    #[default]
    Max,
    Min,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingPolicy {
    /// What `value` counts.
    pub r#type: ScalingUnit,
    /// The most change.
    #[schemars(range(min = 1, max = 2_147_483_647))]
    pub value: i32,
    /// The period.
    #[schemars(range(min = 1, max = 1800))]
    pub period_seconds: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ScalingUnit {
    Pods,
    Percent,
}

/// A floor while a metric cannot be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fallback {
    /// The fewest replicas during that time.
    #[schemars(range(min = 1, max = 2_147_483_647))]
    pub replicas: i32,
    /// How long a metric must have been unknown; 2m by default.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub after: Option<SignedDuration>,
}

/// The last decision, and what the next one must remember.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoscalerStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: i64,
    /// The target's replicas before the decision.
    pub current_replicas: i32,
    /// The replicas that it should have.
    pub desired_replicas: i32,
    /// The arithmetic behind desiredReplicas.
    pub explanation: String,
    /// When the target was last scaled.
    #[schemars(schema_with = "schema::time")]
    pub last_scale_time: Option<Timestamp>,
    /// The metrics that could be read, as a HorizontalPodAutoscaler reports them.
    #[schemars(schema_with = "schema::objects")]
    pub current_metrics: Vec<Value>,
    pub history: ScalingHistory,
    pub conditions: Conditions,
}

/// What windows, policies and timers look back on. It is kept here so that a restart loses none of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScalingHistory {
    /// What the metrics have asked for, oldest first.
    pub recommendations: Vec<Recommendation>,
    /// The changes that a policy's period still covers.
    pub changes: Vec<ReplicaChange>,
    /// Since when no metric and no schedule has been active.
    #[schemars(schema_with = "schema::time")]
    pub idle_since: Option<Timestamp>,
    /// Since when a metric could not be read.
    #[schemars(schema_with = "schema::time")]
    pub unknown_since: Option<Timestamp>,
    /// Whether the target has no replicas by this Autoscaler's doing.
    pub scaled_to_zero: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recommendation {
    /// The count.
    pub replicas: i32,
    /// When it was last asked for; absent while it still is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::time")]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplicaChange {
    /// The replicas added; negative if they were removed.
    pub replicas: i32,
    /// When.
    #[schemars(schema_with = "schema::time")]
    pub time: Timestamp,
}
