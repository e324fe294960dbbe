use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{condition::Conditions, matching::Match};

/// Which parts of which policy are waived, for whom, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "windlass.dev",
    version = "v1alpha1",
    kind = "AdmissionException"
)]
#[kube(
    status = "AdmissionExceptionStatus",
    shortname = "wex",
    category = "windlass"
)]
#[kube(doc = "Waives parts of one AdmissionPolicy for chosen namespaces, objects or callers.")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.callers) || (has(self.clusterObjects) && size(self.clusterObjects) > 0) || has(self.match) && (\
        (has(self.match.namespaces) && size(self.match.namespaces) > 0 \
        && self.match.namespaces.all(n, !n.matches('^[*?]+$'))) || (has(self.match.namespaceSelector) && (\
        (has(self.match.namespaceSelector.matchLabels) && size(self.match.namespaceSelector.matchLabels) > 0) || \
        (has(self.match.namespaceSelector.matchExpressions) && size(self.match.namespaceSelector.matchExpressions) > 0))))",
    "message": "match must limit the namespaces: set match.namespaces or match.namespaceSelector, or for objects that lie in no namespace clusterObjects",
}]))]
#[serde(rename_all = "camelCase")]
pub struct AdmissionExceptionSpec {
    /// The name of the AdmissionPolicy.
    #[schemars(length(min = 1, max = 253))]
    pub policy: String,
    /// The addresses of the waived parts, such as `require/podSecurity/hostPorts`. An address
    /// also covers those below it.
    #[schemars(length(min = 1, max = 256))]
    pub rules: Vec<String>,
    /// Whom the exception is for. It must limit the namespaces, unless `clusterObjects` or
    /// `callers` is given.
    #[serde(default)]
    pub r#match: Match,
    /// Waive only for the objects with these names or globs, in the matching namespaces. A pod has
    /// a name of its own, so a workload needs two entries, such as `web` and `web-*`.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(min = 1, max = 253)))]
    pub objects: Vec<String>,
    /// The names or globs of objects that lie in no namespace, such as ClusterRoleBindings.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(min = 1, max = 253)))]
    pub cluster_objects: Vec<String>,
    #[serde(default)]
    pub callers: Option<Callers>,
    /// Waive only for containers with these images, which may be globs. A finding about the whole
    /// pod is waived only if every container's image is listed.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(min = 1, max = 512)))]
    pub images: Vec<String>,
    /// Why this is needed.
    #[schemars(length(min = 1))]
    pub reason: String,
    /// When the exception stops working.
    #[serde(default)]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub expires: Option<Timestamp>,
}

/// Waive only for requests from one of these. A workload's pods are requested by its controller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Callers {
    /// User names or globs, such as `system:serviceaccount:ci:*`.
    #[schemars(length(max = 256), inner(length(min = 1, max = 512)))]
    pub users: Vec<String>,
    /// Group names or globs.
    #[schemars(length(max = 256), inner(length(min = 1, max = 512)))]
    pub groups: Vec<String>,
}

/// Whether the exception is in effect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionExceptionStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: i64,
    pub conditions: Conditions,
}
