use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::SignatureRequirement;
use crate::{condition::Conditions, matching::Match, quantity::Quantity, schema};

/// What is rewritten, defaulted, mutated and required, in that order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "windlass.dev",
    version = "v1alpha1",
    kind = "AdmissionPolicy",
    plural = "admissionpolicies"
)]
#[kube(
    status = "AdmissionPolicyStatus",
    shortname = "wpol",
    category = "windlass"
)]
#[kube(doc = "Defaults and requirements for pods, and CEL mutations and rules for any resource.")]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionPolicySpec {
    /// Enforce mutates and denies. Warn and Audit only report what Enforce would do: Warn to the
    /// caller, and both to the audit log and metrics.
    pub mode: Mode,
    pub r#match: Match,
    /// How a workload whose pods would be denied is treated.
    pub workloads: WorkloadMode,
    /// With Warn, controllers may replace pods that have the violations of their stored template.
    pub existing_workloads: ExistingWorkloads,
    pub rewrite: Rewrite,
    pub defaults: Defaults,
    /// CEL mutations, on any resource. They run after the defaults: by the policy's name, and then
    /// in this order.
    #[schemars(length(max = 256), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub mutations: Vec<Mutation>,
    pub require: Require,
    /// CEL rules, on any resource.
    #[schemars(length(max = 256), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Warn,
    Audit,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Enforce => "Enforce",
            Self::Warn => "Warn",
            Self::Audit => "Audit",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WorkloadMode {
    #[default]
    Enforce,
    Warn,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ExistingWorkloads {
    #[default]
    Deny,
    Warn,
}

/// Changes to what the author wrote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rewrite {
    /// Moves images to another registry. The longest matching `from` wins.
    pub images: Vec<ImageRewrite>,
}

/// One registry move.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageRewrite {
    /// A registry, with or without a path, such as `docker.io`.
    #[schemars(length(min = 1))]
    pub from: String,
    /// What takes its place, such as `mirror.example.com/hub`.
    #[schemars(length(min = 1))]
    pub to: String,
}

/// Fills what is unset, on CREATE. Between policies, the first by name wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Defaults {
    /// Fields of a pod's securityContext.
    #[schemars(schema_with = "schema::object")]
    pub pod_security_context: Map<String, Value>,
    /// Fields of each container's securityContext.
    #[schemars(schema_with = "schema::object")]
    pub container_security_context: Map<String, Value>,
    pub resources: ResourceDefaults,
    /// Pod labels.
    pub labels: BTreeMap<String, String>,
    /// Pod annotations.
    pub annotations: BTreeMap<String, String>,
    /// Node selector entries, for keys that the pod's own placement does not mention.
    pub node_selector: BTreeMap<String, String>,
    /// Tolerations, for keys and effects that the pod does not mention.
    #[schemars(schema_with = "schema::objects")]
    pub tolerations: Vec<Value>,
    /// Pull secrets.
    #[schemars(schema_with = "schema::named")]
    pub image_pull_secrets: Vec<Value>,
    /// The class of PersistentVolumeClaims whose author chose none.
    pub storage_class_name: Option<String>,
    /// For pods bound for default-scheduler that Windlass can place; never a DaemonSet's.
    pub scheduler_name: Option<String>,
}

/// Each container's cpu, memory and ephemeral-storage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResourceDefaults {
    /// Default requests.
    pub requests: BTreeMap<String, Quantity>,
    /// Default limits.
    pub limits: BTreeMap<String, Quantity>,
}

/// What a pod must meet, after mutation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Require {
    pub non_root: Option<NonRoot>,
    pub pod_security: Option<PodSecurity>,
    pub images: Option<ImageRequirement>,
    /// An image must meet every entry that covers it. In Enforce, its pods get its digest.
    #[schemars(length(max = 64))]
    pub signatures: Vec<SignatureRequirement>,
    /// Labels that every pod has.
    pub labels: Vec<LabelRequirement>,
    pub resources: Option<ResourceRequirement>,
    pub exec: Option<ExecRequirement>,
}

/// Every container runs as a user other than root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NonRoot {
    /// Accept an explicit `runAsNonRoot: false`.
    pub allow_opt_out: bool,
}

/// The Pod Security Standards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodSecurity {
    /// The standard to meet.
    pub level: SecurityLevel,
    /// `latest`, which is the default, or a Kubernetes version such as `v1.33`.
    #[serde(default)]
    #[schemars(regex(pattern = r"^(latest|v1\.(0|[1-9][0-9]{0,2}))$"))]
    pub version: Option<String>,
    /// Require only these controls of the level, such as `hostPorts`. None means all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 64)))]
    pub controls: Vec<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum SecurityLevel {
    Privileged,
    Baseline,
    Restricted,
}

/// Which images may run, in containers and as volumes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageRequirement {
    /// Allowed registries, with or without a path. None means any.
    pub registries: Vec<String>,
    /// Refuse the tag `latest`, written or implied, unless a digest pins the image.
    pub forbid_latest: bool,
    /// Require a digest.
    pub digest: bool,
}

/// One label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LabelRequirement {
    /// The label's key.
    #[schemars(length(min = 1))]
    pub key: String,
    /// Its allowed values. None means any.
    #[serde(default)]
    pub values: Vec<String>,
}

/// Resources that every container states, unless the pod states them as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResourceRequirement {
    /// Resources that need a request.
    pub requests: Vec<String>,
    /// Resources that need a limit.
    pub limits: Vec<String>,
}

/// Who may exec, attach and port-forward.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecRequirement {
    /// The groups that may. None means nobody.
    pub allowed_groups: Vec<String>,
}

/// A MutatingAdmissionPolicy and its parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mutation {
    /// Its address is `mutations/<name>`.
    #[schemars(
        length(min = 1, max = 253),
        regex(pattern = r"^[A-Za-z0-9][A-Za-z0-9._-]*$")
    )]
    pub name: String,
    /// Bound to `params`. Required if the spec has a paramKind.
    #[serde(default)]
    #[schemars(schema_with = "schema::any")]
    pub params: Value,
    /// An empty map or list that one patch adds stays for the next to fill, as in Kyverno.
    #[serde(default, rename = "keepEmpty")]
    pub keep_empty: bool,
    /// A MutatingAdmissionPolicy's spec, unchanged, with the stock meaning.
    #[schemars(schema_with = "schema::object")]
    pub spec: Value,
}

/// A ValidatingAdmissionPolicy and its parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    /// Its address is `rules/<name>`.
    #[schemars(
        length(min = 1, max = 253),
        regex(pattern = r"^[A-Za-z0-9][A-Za-z0-9._-]*$")
    )]
    pub name: String,
    /// Bound to `params`. Required if the spec has a paramKind.
    #[serde(default)]
    #[schemars(schema_with = "schema::any")]
    pub params: Value,
    /// A ValidatingAdmissionPolicy's spec, unchanged, with the stock meaning.
    #[schemars(schema_with = "schema::object")]
    pub spec: Value,
}

/// Whether the policy is in effect, and what breaks it today.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionPolicyStatus {
    /// The generation of the spec that the conditions describe.
    pub observed_generation: i64,
    pub conditions: Conditions,
    pub audit: Option<AuditSummary>,
}

/// What the controller's audit of existing objects found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AuditSummary {
    /// The generation of the spec that was audited.
    pub observed_generation: i64,
    /// Objects that meet the policy.
    pub pass: i64,
    /// Objects that break it.
    pub fail: i64,
    /// Of those, the pods that a restart would mend.
    pub restart_mends: i64,
    /// Objects that break it only where an exception waives it.
    pub skip: i64,
    /// What the policy covers and the audit does not, each with the reason.
    pub not_audited: Vec<String>,
}
