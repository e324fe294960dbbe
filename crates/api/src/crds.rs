//! The CustomResourceDefinitions of our kinds.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{
    json::Lenient,
    v1alpha1::{
        AdmissionException, AdmissionPolicy, Autoscaler, NamespaceTemplate, NodePool, PodApproval,
        Rollout, SidecarTemplate,
    },
};

/// Every definition, as JSON.
pub fn all() -> Vec<Value> {
    let ready = (
        "Ready",
        "string",
        r#".status.conditions[?(@.type=="Ready")].status"#,
    );
    let derived = [
        (
            AdmissionException::crd(),
            vec![
                ("Policy", "string", ".spec.policy"),
                ("Expires", "string", ".spec.expires"),
            ],
        ),
        (
            AdmissionPolicy::crd(),
            vec![
                ("Mode", "string", ".spec.mode"),
                ("Failing", "integer", ".status.audit.fail"),
            ],
        ),
        (
            Autoscaler::crd(),
            vec![
                ("Target", "string", ".spec.scaleTargetRef.name"),
                ("Min", "integer", ".spec.minReplicas"),
                ("Max", "integer", ".spec.maxReplicas"),
                ("Desired", "integer", ".status.desiredReplicas"),
                ("Why", "string", ".status.explanation"),
            ],
        ),
        (
            NamespaceTemplate::crd(),
            vec![("Namespaces", "integer", ".status.namespaces")],
        ),
        (
            NodePool::crd(),
            vec![
                ("Min", "integer", ".spec.minNodes"),
                ("Max", "integer", ".spec.maxNodes"),
                ("Nodes", "integer", ".status.nodes"),
                ("Ready nodes", "integer", ".status.readyNodes"),
                (
                    "State",
                    "string",
                    r#".status.conditions[?(@.type=="Ready")].reason"#,
                ),
            ],
        ),
        (
            PodApproval::crd(),
            vec![
                ("Pod", "string", ".spec.pod.name"),
                ("Decision", "string", ".spec.decision"),
            ],
        ),
        (
            Rollout::crd(),
            vec![
                ("Desired", "integer", ".spec.replicas"),
                ("Up-to-date", "integer", ".status.updatedReplicas"),
                ("Available", "integer", ".status.availableReplicas"),
                ("Revision", "integer", ".status.revision"),
                (
                    "State",
                    "string",
                    r#".status.conditions[?(@.type=="Ready")].reason"#,
                ),
            ],
        ),
        (
            SidecarTemplate::crd(),
            vec![
                ("Inject", "string", ".spec.inject"),
                ("Current", "integer", ".status.pods.current"),
                ("Stale", "integer", ".status.pods.stale"),
            ],
        ),
    ];
    let finish = |(crd, mut columns): (_, Vec<_>)| {
        let mut crd = json!(crd);
        columns.extend([ready, ("Age", "date", ".metadata.creationTimestamp")]);
        let version = &mut crd["spec"]["versions"][0];
        let column = |(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path});
        version["additionalPrinterColumns"] = columns.into_iter().map(column).collect();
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
    };
    derived.into_iter().map(finish).collect()
}

/// The schema of a whole object, from its definition.
pub fn schema_of(definition: &Value) -> Value {
    let mut schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
    ["apiVersion", "kind", "metadata"]
        .into_iter()
        .for_each(|key| schema["properties"][key] = json!({}));
    schema
}

/// Keeps only the defaults that say something, so that stored objects stay as they were written.
fn tidy(schema: &mut Value) {
    let default = &schema["default"];
    if !(default == true
        || !default.text().is_empty()
        || default.as_i64().is_some_and(|number| number != 0))
    {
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
        schema.get_mut(key).into_iter().for_each(tidy);
    }
}
