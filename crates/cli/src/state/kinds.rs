//! What discovery would say of a kind, and whether an object of it is well formed.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;
use windlass_api::{
    API_VERSION, GROUP, crds,
    decode::{FieldError, known_fields, suggest, typed},
    json::{Lenient, split_api_version},
    selector::LabelSelector,
    v1alpha1::{NamespaceTemplateSpec, NodePoolSpec, PodApprovalSpec, RolloutSpec},
    workload::Workload,
};

const CLUSTER_SCOPED: [&str; 22] = [
    "APIService",
    "CSIDriver",
    "CSINode",
    "CertificateSigningRequest",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "DeviceClass",
    "FlowSchema",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "RuntimeClass",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeAttachment",
];

/// The groups in which a misspelt kind would otherwise pass for one that makes no pod.
const BUILT_IN: [(&str, &str); 3] = [
    (
        "v1",
        "Pod Binding ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim PodTemplate \
         ReplicationController ResourceQuota Secret Service ServiceAccount",
    ),
    ("apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet"),
    ("batch/v1", "CronJob Job"),
];

pub struct Kinds {
    /// By group and kind: the resource, and whether it is namespaced.
    defined: HashMap<(String, String), (String, bool)>,
    /// Of our own kinds.
    schemas: HashMap<String, Value>,
}

impl Kinds {
    pub fn new() -> Self {
        let mut kinds = Self { defined: HashMap::new(), schemas: HashMap::new() };
        for definition in crds::all() {
            kinds.define(&definition);
            kinds
                .schemas
                .insert(definition["spec"]["names"]["kind"].text().to_owned(), crds::schema_of(&definition));
        }
        kinds
    }

    pub fn define(&mut self, definition: &Value) {
        let (spec, names) = (&definition["spec"], &definition["spec"]["names"]);
        let kind = (spec["group"].text().to_owned(), names["kind"].text().to_owned());
        self.defined.insert(kind, (names["plural"].text().to_owned(), spec["scope"] != "Cluster"));
    }

    /// The object's resource. The object gains `namespace` if it needs one, and loses one that it cannot have.
    pub fn locate(&self, object: &mut Value, namespace: &str) -> String {
        let ((group, version), kind) =
            (split_api_version(object["apiVersion"].text()), object["kind"].text());
        let guess = || {
            (
                ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural,
                !CLUSTER_SCOPED.contains(&kind),
            )
        };
        let (resource, is_namespaced) =
            self.defined.get(&(group.to_owned(), kind.to_owned())).cloned().unwrap_or_else(guess);
        let metadata = object.slot("metadata");
        if !is_namespaced {
            metadata.unset("namespace");
        } else if metadata["namespace"].text().is_empty() {
            *metadata.slot("namespace") = namespace.into();
        }
        resource
    }

    /// Refuses what the API server could not decode, and typos in our own kinds.
    pub fn check(&self, object: &Value) -> Result<(), FieldError> {
        let (api_version, kind) = (object["apiVersion"].text(), object["kind"].text());
        typed::<kube::api::ObjectMeta>(object.get("metadata").unwrap_or(&Value::Object(Default::default())))
            .map_err(|error| error.under("metadata"))?;
        if ["name", "generateName"].iter().all(|key| object["metadata"][key].text().is_empty()) {
            return Err(FieldError::new("metadata.name", "is missing; give the object a name"));
        }
        let lists = |kinds: &str| kinds.split(' ').any(|own| own == kind);
        if let Some((_, kinds)) = BUILT_IN.iter().find(|(own, kinds)| *own == api_version && !lists(kinds)) {
            return Err(match BUILT_IN.iter().find(|(_, kinds)| lists(kinds)) {
                Some((right, _)) => FieldError::new("apiVersion", format!("use {right}")),
                None => FieldError::new("kind", format!("unknown kind; {}", suggest(kind, kinds.split(' ')))),
            });
        }
        if split_api_version(api_version).0 == GROUP {
            if api_version != API_VERSION {
                return Err(FieldError::new("apiVersion", format!("use {API_VERSION}")));
            }
            let mut known: Vec<&str> = self.schemas.keys().map(String::as_str).collect();
            known.sort_unstable();
            let unknown = || FieldError::new("kind", format!("unknown kind; {}", suggest(kind, known)));
            known_fields(object, self.schemas.get(kind).ok_or_else(unknown)?)?;
            // The admission engine reads the other kinds.
            let problem = match kind {
                "NamespaceTemplate" => typed::<NamespaceTemplateSpec>(&object["spec"]).err(),
                "NodePool" => typed::<NodePoolSpec>(&object["spec"]).err(),
                "PodApproval" => typed::<PodApprovalSpec>(&object["spec"]).err(),
                _ => None,
            };
            problem.map_or(Ok(()), |error| Err(error.under("spec")))?;
        }
        Ok(())
    }
}

/// Refuses a pod or a workload that the API server would. Returns a warning for each field of the pod
/// that we do not know, which may be a typo or newer than we are.
pub fn check_pod(object: &Value) -> Result<Vec<String>, FieldError> {
    let (template, path) = match Workload::of(object) {
        Some(kind) => (kind.template(object), format!("{}.", kind.template_path)),
        None if object["apiVersion"] == "v1" && object["kind"] == "Pod" => (object, String::new()),
        None => return Ok(Vec::new()),
    };
    if template["spec"]["containers"].items().is_empty() {
        return Err(FieldError::new(
            format!("{path}spec.containers"),
            "is missing; list at least one container",
        ));
    }
    let known: PodTemplateSpec = typed(&with_text_amounts(template))
        .map_err(|error| FieldError { field: format!("{path}{}", error.field), ..error })?;
    let spec = &object["spec"];
    typed::<Option<u32>>(&spec["replicas"]).map_err(|error| error.under("spec.replicas"))?;
    if object["kind"] == "Rollout" {
        typed::<RolloutSpec>(spec).map_err(|error| error.under("spec"))?;
    }
    let selector: Option<LabelSelector> =
        typed(&spec["selector"]).map_err(|error| error.under("spec.selector"))?;
    if selector.is_some_and(|own| !own.matches(&template["metadata"]["labels"])) {
        return Err(FieldError::new(
            "spec.selector",
            "does not match the template; add its labels to spec.template.metadata.labels",
        ));
    }
    let mut warnings = Vec::new();
    unknown_fields(&template["spec"], &serde_json::json!(known.spec), &format!("{path}spec"), &mut warnings);
    Ok(warnings)
}

fn unknown_fields(given: &Value, known: &Value, path: &str, warnings: &mut Vec<String>) {
    for (key, child) in given.entries() {
        match known.get(key) {
            Some(known) => unknown_fields(child, known, &format!("{path}.{key}"), warnings),
            None => warnings.push(format!(
                "{path}.{key} is no field that we know, and is ignored; kubectl refuses a typo"
            )),
        }
    }
    for (index, (item, known)) in given.items().iter().zip(known.items()).enumerate() {
        unknown_fields(item, known, &format!("{path}[{index}]"), warnings);
    }
}

/// YAML may give a quantity as a number, which the typed structs do not take.
fn with_text_amounts(value: &Value) -> Value {
    fn rewrite(value: &mut Value, is_amount: bool) {
        match value {
            Value::Number(number) if is_amount => *value = number.to_string().into(),
            Value::Array(items) => items.iter_mut().for_each(|item| rewrite(item, false)),
            Value::Object(fields) => {
                for (key, child) in fields {
                    rewrite(
                        child,
                        is_amount
                            || ["requests", "limits", "overhead", "sizeLimit", "divisor"]
                                .contains(&key.as_str()),
                    );
                }
            }
            _ => {}
        }
    }
    let mut copy = value.clone();
    rewrite(&mut copy, false);
    copy
}
