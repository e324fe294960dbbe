//! The CustomResourceDefinitions of our kinds.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{
    json::Lenient,
    v1alpha1::{
        AdmissionException, AdmissionPolicy, Autoscaler, NamespaceTemplate, NodePool, PodApproval,
        Queue, Rollout, SidecarTemplate,
    },
};

const READY_STATUS: &str = r#".status.conditions[?(@.type=="Ready")].status"#;
const READY_REASON: &str = r#".status.conditions[?(@.type=="Ready")].reason"#;

/// A column that `kubectl get` prints.
fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

/// Every definition, as JSON.
pub fn all() -> Vec<Value> {
    vec![
        definition::<AdmissionException>(vec![
            column("Policy", "string", ".spec.policy"),
            column("Expires", "string", ".spec.expires"),
        ]),
        definition::<AdmissionPolicy>(vec![
            column("Mode", "string", ".spec.mode"),
            column("Failing", "integer", ".status.audit.fail"),
        ]),
        definition::<Autoscaler>(vec![
            column("Target", "string", ".spec.scaleTargetRef.name"),
            column("Min", "integer", ".spec.minReplicas"),
            column("Max", "integer", ".spec.maxReplicas"),
            column("Desired", "integer", ".status.desiredReplicas"),
            column("Why", "string", ".status.explanation"),
        ]),
        definition::<NamespaceTemplate>(vec![column(
            "Namespaces",
            "integer",
            ".status.namespaces",
        )]),
        definition::<NodePool>(vec![
            column("Min", "integer", ".spec.minNodes"),
            column("Max", "integer", ".spec.maxNodes"),
            column("Nodes", "integer", ".status.nodes"),
            column("Ready nodes", "integer", ".status.readyNodes"),
            column("State", "string", READY_REASON),
        ]),
        definition::<PodApproval>(vec![
            column("Pod", "string", ".spec.pod.name"),
            column("Decision", "string", ".spec.decision"),
        ]),
        definition::<Queue>(vec![
            column("Guaranteed", "string", ".status.guaranteed"),
            column("Used", "string", ".status.used"),
            column("Borrowed", "string", ".status.borrowed"),
            column("Waiting", "integer", ".status.waiting"),
        ]),
        definition::<Rollout>(vec![
            column("Desired", "integer", ".spec.replicas"),
            column("Up-to-date", "integer", ".status.updatedReplicas"),
            column("Available", "integer", ".status.availableReplicas"),
            column("Revision", "integer", ".status.revision"),
            column("State", "string", READY_REASON),
        ]),
        definition::<SidecarTemplate>(vec![
            column("Inject", "string", ".spec.inject"),
            column("Current", "integer", ".status.pods.current"),
            column("Stale", "integer", ".status.pods.stale"),
        ]),
    ]
}

/// Takes the definition that kube derives for a kind, and adds what all of our kinds have.
fn definition<Kind: CustomResourceExt>(mut columns: Vec<Value>) -> Value {
    let mut crd = json!(Kind::crd());
    let version = &mut crd["spec"]["versions"][0];

    columns.push(column("Ready", "string", READY_STATUS));
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));
    version["additionalPrinterColumns"] = columns.into();

    let schema = &mut version["schema"]["openAPIV3Schema"];
    tidy(schema);
    // Helm and Flux take an object without a status for one that is ready.
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});

    // Deleting a definition deletes its objects, and with a Rollout its pods.
    crd["metadata"]["annotations"] = json!({
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    });
    crd
}

/// The schema of a whole object, from its definition.
pub fn schema_of(definition: &Value) -> Value {
    let mut schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
    for key in ["apiVersion", "kind", "metadata"] {
        schema["properties"][key] = json!({});
    }
    schema
}

/// Keeps only the defaults that say something, so that stored objects stay as they were written.
fn tidy(schema: &mut Value) {
    if !is_nonzero_scalar(&schema["default"]) {
        schema.unset("default");
    }
    if schema["items"]["x-kubernetes-preserve-unknown-fields"] != true {
        schema.unset("nullable");
    }
    if let Some(description) = schema["description"].as_str() {
        schema["description"] = description.replace('\n', " ").into();
    }

    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(tidy);
    }
    for key in ["items", "additionalProperties"] {
        if let Some(child) = schema.get_mut(key) {
            tidy(child);
        }
    }
}

fn is_nonzero_scalar(value: &Value) -> bool {
    match value {
        Value::Bool(flag) => *flag,
        Value::String(text) => !text.is_empty(),
        Value::Number(number) => number.as_i64().is_some_and(|integer| integer != 0),
        _ => false,
    }
}
