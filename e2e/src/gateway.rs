//! Stands in for the Gateway API: definitions of its routes, and a gateway that reports on them.

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use windlass_api::{json::Lenient, resources};
use windlass_client::{
    rest::Patch,
    watch::{Watch, together},
};

use crate::{
    cluster::{Cluster, url},
    eventually,
};

const API_VERSION: &str = "gateway.networking.k8s.io/v1";
const KINDS: [(&str, &str); 2] = [("HTTPRoute", "httproutes"), ("GRPCRoute", "grpcroutes")];

/// A route with this annotation gets `Accepted=False`.
pub const REFUSE: &str = "gateway.example.com/refuse";

/// It runs until it is dropped.
pub struct Gateway(JoinHandle<()>);

/// As in the real definitions, `rules` is one field to server-side apply.
fn definition(kind: &str, plural: &str) -> Value {
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let list = json!({"type": "array", "items": open, "x-kubernetes-list-type": "atomic"});
    let spec = json!({"type": "object", "properties": {"parentRefs": list, "rules": list}});
    let schema = json!({"type": "object", "properties": {"spec": spec, "status": open}});
    let version = json!({
        "name": "v1",
        "served": true,
        "storage": true,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.gateway.networking.k8s.io"),
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": "gateway.networking.k8s.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    })
}

fn status(route: &Value) -> Value {
    let is_refused = route["metadata"]["annotations"][REFUSE].is_string();
    let accepted = json!({
        "type": "Accepted",
        "status": if is_refused { "False" } else { "True" },
        "reason": if is_refused { "NotAllowedByListeners" } else { "Accepted" },
        "message": "",
        "observedGeneration": route["metadata"]["generation"],
        "lastTransitionTime": route["metadata"]["creationTimestamp"],
    });
    let report = |parent| {
        json!({
            "parentRef": parent,
            "controllerName": "example.com/gateway",
            "conditions": [accepted],
        })
    };
    json!({"parents": Value::from_iter(route["spec"]["parentRefs"].items().iter().map(report))})
}

impl Gateway {
    /// Adds the definitions that the cluster lacks.
    pub fn start(cluster: &Cluster) -> Self {
        for (kind, plural) in KINDS {
            let definition = definition(kind, plural);
            if cluster.get(&definition).is_null() {
                cluster.create(&definition);
            }
            eventually(|| cluster.run("kubectl", &["get", plural], ""));
        }

        let client = cluster.client.clone();
        let watches = KINDS.map(|(kind, plural)| {
            (
                (),
                Watch::new(&client, resources::discovered(API_VERSION, kind, plural)),
            )
        });
        Self(cluster.runtime.spawn(async move {
            let mut batches = together::<(), Value>(watches);
            while let Some(batch) = batches.next().await {
                for route in batch.changes.into_iter().filter_map(|change| change.object) {
                    let patch = json!({"status": status(&route)});
                    // A route that has gone needs no status.
                    let _ = url(&route)
                        .join("status")
                        .patch::<Value>(&client, Patch::Merge, &patch)
                        .await;
                }
            }
        }))
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.0.abort();
    }
}
