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
    /// Values for `$(params.<name>)` inside the strings of `resources`. In a template that has
    /// none, such text is left as it is.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 64),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"])
    )]
    pub params: Vec<NamespaceParam>,
    /// ServiceAccounts, ResourceQuotas, LimitRanges, NetworkPolicies, ConfigMaps, Roles and
    /// RoleBindings, each with apiVersion, kind and a name, and no namespace.
    #[schemars(schema_with = "schema::namespace_resources")]
    pub resources: Vec<Value>,
    /// Secrets and ConfigMaps of Windlass's own namespace, which are copied and kept current.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 64),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["kind", "name"])
    )]
    pub copies: Vec<NamespaceCopy>,
}

/// A value that is read from each namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceParam {
    /// The parameter's name.
    #[schemars(
        length(max = 60),
        regex(pattern = r"^[A-Za-z0-9]([A-Za-z0-9_-]*[A-Za-z0-9])?$")
    )]
    pub name: String,
    /// `metadata.name`, `metadata.labels['KEY']` or `metadata.annotations['KEY']`.
    #[schemars(
        length(max = 350),
        regex(pattern = r"^metadata\.(name|(labels|annotations)\['[^']+'\])$")
    )]
    pub field_path: String,
    /// Without one, a namespace that lacks the value is reported, and what uses it is not written.
    #[serde(default)]
    pub default: Option<String>,
    /// A regular expression that the whole value must match.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub pattern: Option<String>,
}

/// An object to copy. The copy has the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceCopy {
    /// Its kind.
    pub kind: CopiedKind,
    /// Its name, which the chart's `controller.copyableSecrets` or `copyableConfigMaps` must list.
    #[schemars(schema_with = "schema::segment")]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum CopiedKind {
    Secret,
    ConfigMap,
}

impl CopiedKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
        }
    }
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
