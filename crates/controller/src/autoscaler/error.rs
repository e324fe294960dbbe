//! Why an Autoscaler cannot read its target or a metric, or cannot scale. The words go into its
//! status.

use windlass_client::ApiError;
use windlass_server::outside::DEADLINE;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    // Calling the API server or a source.
    #[error(transparent)]
    Request(#[from] ApiError),
    #[error("{0} is too slow for the Autoscalers that use it")]
    Crowded(String),
    #[error("no answer within {:?}", DEADLINE)]
    Timeout,

    // Finding and scaling the target.
    #[error(
        "the cluster has no namespaced kind {kind:?} in {api_version:?}; \
         check apiVersion and kind"
    )]
    UnknownKind { api_version: String, kind: String },
    #[error("there is no {kind} {name:?} that can be scaled")]
    NoTarget { kind: String, name: String },
    #[error("someone else changed the target at the same time")]
    TargetChanged,

    // Finding the target's pods.
    #[error("the target's scale has the selector {0:.64?}, so its pods cannot be found")]
    BadSelector(String),
    #[error("the pods are still being listed")]
    PodsNotListed,
    #[error("there are no pods")]
    NoReplicas,
    #[error("the target has no pods")]
    NoPods,
    #[error(
        "the target of the Autoscaler {0:?} selects some of the same pods; \
         give each workload a selector that matches only its own"
    )]
    Overlap(String),

    // Reading a metric.
    #[error("set the field that type names")]
    NoMetricSource,
    #[error("the cluster does not serve {0}; install a metrics server or adapter")]
    ApiNotServed(&'static str),
    #[error("{0} has no value")]
    NoValue(&'static str),
    #[error("{group} has {count} values for one object; narrow metric.selector")]
    SeveralValues { group: &'static str, count: usize },
    #[error("the value {0:.64} is no number")]
    NotANumber(String),
    #[error("{0}")]
    Query(String),
    #[error("the query's result is not a finite number")]
    NotFinite,

    // Working out a count.
    #[error("set target.value or target.averageValue")]
    NoTargetValue,
    #[error("set target.averageValue")]
    NoAverageValue,
    #[error("no ready pod has a value yet")]
    NoReadySample,
    #[error("the container {container} of the pod {pod} requests no {resource}; add a request")]
    NoRequest {
        pod: String,
        container: String,
        resource: String,
    },
    #[error("the pods request none of it")]
    ZeroRequests,
}
