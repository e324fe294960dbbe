use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{condition::Conditions, fingerprint, json::Lenient, matching::Match, schema};

/// What is injected, and into which pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "windlass.dev", version = "v1alpha1", kind = "SidecarTemplate")]
#[kube(
    status = "SidecarTemplateStatus",
    shortname = "wsc",
    category = "windlass"
)]
#[kube(doc = "Containers that are added to new pods.")]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.containers) || self.containers.all(c, c.name != '')",
    "message": "give every container a name",
}]))]
pub struct SidecarTemplateSpec {
    pub r#match: Match,
    /// OnRequest: only pods that list the template in the annotation `windlass.dev/sidecars`, or
    /// have one of `requestedBy`.
    pub inject: Inject,
    /// Annotations and labels that also ask for this template. One of them is enough.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub requested_by: Vec<SidecarRequest>,
    /// Honour the annotation `windlass.dev/skip-sidecars`.
    pub allow_opt_out: bool,
    /// Native sidecars are init containers with `restartPolicy: Always`. A pod that runs to
    /// completion gets native ones in either case, or it would never finish.
    pub style: SidecarStyle,
    /// Templates are injected in this order, then by name.
    pub order: i32,
    /// What happens to a container or volume of the same name.
    pub on_conflict: OnConflict,
    /// Values for `$(params.<name>)` inside strings.
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub params: Vec<Param>,
    /// The sidecars.
    #[schemars(schema_with = "schema::containers")]
    pub containers: Vec<Value>,
    /// Run to completion before this template's sidecars.
    #[schemars(schema_with = "schema::containers")]
    pub init_containers: Vec<Value>,
    /// Added to the pod's volumes.
    #[schemars(schema_with = "schema::named")]
    pub volumes: Vec<Value>,
    /// Added to the pod's pull secrets.
    #[schemars(schema_with = "schema::named")]
    pub image_pull_secrets: Vec<Value>,
    pub app: AppChanges,
    /// With Restart, the controller rolls workloads whose sidecar is stale, one at a time.
    pub update: SidecarUpdate,
}

impl SidecarTemplateSpec {
    /// Names what is injected. Whom it is injected into, and how it is updated, do not count.
    pub fn revision(&self) -> String {
        let defaults: Vec<_> = self
            .params
            .iter()
            .map(|param| (&param.name, &param.default))
            .collect();
        let parts = [
            &self.containers,
            &self.init_containers,
            &self.volumes,
            &self.image_pull_secrets,
        ];
        let app = (&self.app.containers, &self.app.env, &self.app.volume_mounts);

        // A field counts only where it is used, since the revisions of other templates are stored.
        let mut injected = json!([self.style, defaults, parts, app]);
        if self.app.init_containers {
            injected.list().push("app.initContainers".into());
        }
        fingerprint::label(fingerprint::of(&injected))
    }
}

/// An annotation or a label of a pod. Give one of the two.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SidecarRequest {
    /// The annotation's key.
    #[schemars(length(min = 1, max = 317))]
    pub annotation: Option<String>,
    /// The label's key.
    #[schemars(length(min = 1, max = 317))]
    pub label: Option<String>,
    /// The values that ask for the template. None means any value, even `false`.
    #[schemars(length(max = 64))]
    pub values: Vec<String>,
}

impl SidecarRequest {
    pub fn is_made_by(&self, pod: &Value) -> bool {
        let value = match (&self.annotation, &self.label) {
            (Some(key), _) => &pod["metadata"]["annotations"][key],
            (None, Some(key)) => &pod["metadata"]["labels"][key],
            (None, None) => return false,
        };
        value.is_string()
            && (self.values.is_empty() || self.values.iter().any(|wanted| value == wanted))
    }
}

impl std::fmt::Display for SidecarRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.annotation {
            Some(key) => write!(f, "annotation {key}"),
            None => write!(f, "label {}", self.label.as_deref().unwrap_or_default()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Inject {
    #[default]
    OnRequest,
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SidecarStyle {
    #[default]
    Native,
    Classic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnConflict {
    #[default]
    Keep,
    Replace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SidecarUpdate {
    #[default]
    Manual,
    Restart,
}

/// Its value is the annotation `params.windlass.dev/<template>.<name>` on the pod, else on the
/// pod's namespace, else the default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Param {
    /// The parameter's name.
    #[schemars(
        length(max = 60),
        regex(pattern = r"^[A-Za-z0-9]([A-Za-z0-9_-]*[A-Za-z0-9])?$")
    )]
    pub name: String,
    /// Without one, a pod that gives no value is denied.
    #[serde(default)]
    pub default: Option<String>,
    /// A regular expression that the whole value must match.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub pattern: Option<String>,
}

/// Additions to the pod's own containers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AppChanges {
    /// The names of the containers to change. None means all of the pod's own `containers`.
    pub containers: Vec<String>,
    /// Also change all of the pod's own `initContainers`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub init_containers: bool,
    /// Variables, added unless the container sets them.
    #[schemars(schema_with = "schema::named")]
    pub env: Vec<Value>,
    /// Mounts, added unless the container mounts that path.
    #[schemars(schema_with = "schema::mounts")]
    pub volume_mounts: Vec<Value>,
}

/// Whether the template is in effect, and who has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SidecarTemplateStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: i64,
    pub conditions: Conditions,
    /// The revision that new pods get.
    pub revision: String,
    pub pods: Option<SidecarPods>,
    pub restarting: Option<SidecarRestart>,
    /// Workloads that have not become healthy since their restart. Each holds up its own namespace.
    pub lagging: Vec<SidecarRestart>,
    pub witnesses: Option<SidecarWitnesses>,
}

/// The first namespaces in which the controller has restarted a workload. How their pods fare tells whether the sidecar works.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SidecarWitnesses {
    /// The revision that they were restarted for.
    pub revision: String,
    /// At most 40.
    pub namespaces: Vec<String>,
}

/// The workload that the controller is restarting. The next one waits until it is healthy, or for ten minutes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SidecarRestart {
    /// Deployment, StatefulSet, DaemonSet or Rollout.
    pub kind: String,
    /// The workload's namespace.
    pub namespace: String,
    /// The workload's name.
    pub name: String,
    /// The revision that it is to get.
    pub revision: String,
    /// When the restart began.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub since: jiff::Timestamp,
    /// It goes first because its restart for an earlier revision did not end well, so it says nothing of this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retry: bool,
}

/// Live pods that were injected, counted by the controller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SidecarPods {
    /// With the present revision.
    pub current: i64,
    /// With another revision.
    pub stale: i64,
}

impl std::fmt::Display for SidecarRestart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}
