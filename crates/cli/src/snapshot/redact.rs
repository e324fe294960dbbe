//! Takes out of an object what may be a credential.

use std::collections::HashSet;

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_preview::{chart, version};

/// Neither engine reads these, and people put credentials into them.
const FREE_TEXT: [&str; 14] = [
    "args",
    "command",
    "lifecycle",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
    "state",
    "lastState",
    "volumeAttributes",
    "parameters",
    "options",
    "mountOptions",
    "clientConfig",
    "attachmentMetadata",
];

/// Below these fields, keys are the user's own words.
const OPAQUE: [&str; 8] = [
    "labels",
    "matchLabels",
    "selector",
    "nodeSelector",
    "annotations",
    "rules",
    "mutations",
    "allocatable",
];

/// The annotations that the engines read.
const ANNOTATIONS: [&str; 6] = [
    "windlass.dev/",
    "storageclass.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "pv.kubernetes.io/",
    "storage.alpha.kubernetes.io/",
];

/// Returns `None` for a ConfigMap that holds no scheduler configuration.
pub fn redacted(mut object: Value) -> Option<Value> {
    match object["kind"].text() {
        _ if version::is_record(&object) => {}
        "ConfigMap" => object["data"] = json!({"config.yaml": object["data"].get("config.yaml")?}),
        "ReplicaSet" | "StatefulSet" | "ReplicationController" => {
            if let Some(template) = object.pointer_mut("/spec/template") {
                scrub_annotations(template);
            }
        }
        _ => {}
    }
    scrub_annotations(&mut object);
    scrub(&mut object);
    Some(object)
}

/// Keeps only the annotations that the engines read, which on a Namespace include parameters.
fn scrub_annotations(object: &mut Value) {
    let keeps_params = object["kind"] == "Namespace";

    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| {
            let is_read = ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix));
            is_read || (keeps_params && key.starts_with("params.windlass.dev/"))
        });
    }
}

fn scrub(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => {
            fields.retain(|key, _| !FREE_TEXT.contains(&key.as_str()));
            for (key, child) in fields {
                if OPAQUE.contains(&key.as_str()) {
                    continue;
                }
                if key == "env" {
                    for variable in child.list() {
                        variable.unset("value");
                    }
                }
                scrub(child);
            }
        }
        _ => {}
    }
}

/// Redacts an object that policies look up. It keeps the annotations and the entries of a ConfigMap
/// that are among the policies' `words`, and all the entries of a ConfigMap whose name is.
pub fn redacted_for_lookups(object: &Value, words: &HashSet<String>) -> Value {
    let mut kept = object.clone();
    kept["metadata"].unset("managedFields");
    kept.unset("binaryData");
    for pointer in [
        "",
        "/spec/template",
        "/spec/jobTemplate",
        "/spec/jobTemplate/spec/template",
    ] {
        if let Some(part) = kept.pointer_mut(pointer) {
            scrub_annotations(part);
        }
    }
    scrub(&mut kept);

    for (key, value) in object["metadata"]["annotations"].entries() {
        if words.contains(key) {
            *kept["metadata"].slot("annotations").slot(key) = value.clone();
        }
    }

    if object["kind"] == "ConfigMap" {
        let is_named = words.contains(object["metadata"]["name"].text());
        let is_the_charts = chart::owns(object, "ConfigMap");

        let mut data = json!({});
        for (key, value) in object["data"].entries() {
            if is_named || words.contains(key) || (is_the_charts && key == "config.yaml") {
                *data.slot(key) = value.clone();
            }
        }
        kept["data"] = data;
    }
    kept
}
