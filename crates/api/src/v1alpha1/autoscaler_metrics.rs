use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ObjectName;
use crate::{quantity::Quantity, schema, selector::LabelSelector};

/// One metric and its target. Set the field that `type` names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "(self.type == 'Resource') == has(self.resource) && (self.type == 'Pods') == has(self.pods) && \
            (self.type == 'ContainerResource') == has(self.containerResource) && (self.type == 'Object') == has(self.object) && \
            (self.type == 'External') == has(self.external) && (self.type == 'Prometheus') == has(self.prometheus)",
        "message": "set the field that type names, and no other",
    },
    {
        "rule": "(!has(self.resource) || has(self.resource.target.averageValue) != has(self.resource.target.averageUtilization)) && \
            (!has(self.containerResource) || has(self.containerResource.target.averageValue) != has(self.containerResource.target.averageUtilization))",
        "message": "set one of target.averageUtilization and target.averageValue",
    },
    {"rule": "!has(self.pods) || has(self.pods.target.averageValue)", "message": "set pods.target.averageValue"},
    {
        "rule": "!has(self.object) || has(self.object.target.value) || has(self.object.target.averageValue)",
        "message": "set object.target.value or object.target.averageValue",
    },
    {
        "rule": "(!has(self.external) || has(self.external.target.value) != has(self.external.target.averageValue)) && \
            (!has(self.prometheus) || has(self.prometheus.target.value) != has(self.prometheus.target.averageValue))",
        "message": "set one of target.value and target.averageValue",
    },
]))]
pub struct Metric {
    /// Where the value comes from.
    pub r#type: MetricType,
    pub resource: Option<ResourceMetric>,
    pub container_resource: Option<ContainerResourceMetric>,
    pub pods: Option<PodsMetric>,
    pub object: Option<ObjectMetric>,
    pub external: Option<ExternalMetric>,
    pub prometheus: Option<PrometheusMetric>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MetricType {
    #[default]
    Resource,
    ContainerResource,
    Pods,
    Object,
    External,
    Prometheus,
}

/// What the target's pods use of a resource, from metrics.k8s.io.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceMetric {
    /// cpu or memory.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    pub target: MetricTarget,
}

/// What one container of the target's pods uses of a resource, from metrics.k8s.io.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerResourceMetric {
    /// cpu or memory.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The container's name.
    #[schemars(length(min = 1, max = 63))]
    pub container: String,
    pub target: MetricTarget,
}

/// A value of each of the target's pods, from custom.metrics.k8s.io.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodsMetric {
    pub metric: MetricName,
    pub target: MetricTarget,
}

/// A value of one object, from custom.metrics.k8s.io.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectMetric {
    pub described_object: ObjectName,
    pub metric: MetricName,
    pub target: MetricTarget,
    /// Above this value the metric is active, and the target has at least one replica; 0 by default.
    pub activation: Option<Quantity>,
}

/// The sum of a metric's series, from external.metrics.k8s.io.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExternalMetric {
    pub metric: MetricName,
    pub target: MetricTarget,
    /// Above this value the metric is active, and the target has at least one replica; 0 by default.
    pub activation: Option<Quantity>,
}

/// The sum of a query's series.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PrometheusMetric {
    /// One of the chart's metricSources; `default` if it is not given.
    pub source: Option<String>,
    /// PromQL that gives an instant vector or a scalar. No result is an error, not zero.
    #[schemars(length(min = 1, max = 16384))]
    pub query: String,
    pub target: MetricTarget,
    /// Above this value the metric is active, and the target has at least one replica; 0 by default.
    pub activation: Option<Quantity>,
}

/// A metric of a metrics API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MetricName {
    /// Its name.
    #[schemars(schema_with = "schema::segment")]
    pub name: String,
    /// Narrows it to the series with these labels.
    #[serde(default)]
    pub selector: LabelSelector,
}

/// The value at which the count is right.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricTarget {
    /// Which of the other fields is meant.
    pub r#type: TargetType,
    /// The metric's whole value.
    pub value: Option<Quantity>,
    /// Its value for each pod.
    pub average_value: Option<Quantity>,
    /// A percentage of what the pods request.
    #[schemars(range(min = 1, max = 2_147_483_647))]
    pub average_utilization: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TargetType {
    #[default]
    Utilization,
    Value,
    AverageValue,
}

impl Metric {
    pub fn target(&self) -> Option<&MetricTarget> {
        Some(match self.r#type {
            MetricType::Resource => &self.resource.as_ref()?.target,
            MetricType::ContainerResource => &self.container_resource.as_ref()?.target,
            MetricType::Pods => &self.pods.as_ref()?.target,
            MetricType::Object => &self.object.as_ref()?.target,
            MetricType::External => &self.external.as_ref()?.target,
            MetricType::Prometheus => &self.prometheus.as_ref()?.target,
        })
    }
}
