use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{condition::Conditions, matching::Match, schema};

/// Which namespaces get which objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "windlass.dev",
    version = "v1alpha1",
    kind = "NamespaceTemplate"
)]
#[kube(
    status = "NamespaceTemplateStatus",
    shortname = "wns",
    category = "windlass"
)]
#[kube(doc = "Objects that every matching namespace has.")]
#[serde(default)]
pub struct NamespaceTemplateSpec {
    /// The namespaces. Here `objectSelector` too is tested against the namespace's labels.
    pub r#match: Match,
    /// ServiceAccounts, ResourceQuotas, LimitRanges, NetworkPolicies, ConfigMaps and RoleBindings,
    /// each with apiVersion, kind and a name, and no namespace.
    #[schemars(schema_with = "schema::namespace_resources")]
    pub resources: Vec<Value>,
}

/// Whether every matching namespace has the objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NamespaceTemplateStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: i64,
    pub conditions: Conditions,
    /// How many namespaces match.
    pub namespaces: i64,
}
