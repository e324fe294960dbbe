//! What the API server fills in on common objects other than pods, before any policy sees them.

use serde_json::{Value, json};

use crate::json::Lenient;

/// Every namespace has this label, with its name.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

pub fn fill(object: &mut Value) {
    let name = object["metadata"]["name"].clone();
    match (object["apiVersion"].text(), object["kind"].text()) {
        ("v1", "Namespace") => *object.slot("metadata").slot("labels").slot(NAME_LABEL) = name,
        ("v1", "Secret") => object.fill("type", "Opaque"),
        ("v1", "PersistentVolumeClaim") => object.slot("spec").fill("volumeMode", "Filesystem"),
        ("v1", "Service") => {
            let spec = object.slot("spec");
            spec.fill("type", "ClusterIP");
            spec.fill("sessionAffinity", "None");
            for port in spec.items_mut("ports") {
                port.fill("protocol", "TCP");
                port.fill("targetPort", port["port"].clone());
            }
        }
        ("apps/v1", "Deployment") => {
            let spec = object.slot("spec");
            spec.fill("revisionHistoryLimit", 10);
            spec.fill("progressDeadlineSeconds", 600);
            let strategy = spec.slot("strategy");
            strategy.fill("type", "RollingUpdate");
            if strategy["type"] == "RollingUpdate" {
                ["maxSurge", "maxUnavailable"]
                    .into_iter()
                    .for_each(|key| strategy.slot("rollingUpdate").fill(key, json!("25%")));
            }
        }
        _ => {}
    }
}
