//! The pod as its author wrote it. The API server notes who wrote each field before admission adds any.

use serde_json::{Map, Value, json};
use windlass_api::json::{Lenient, contains};

/// The API server fills these in as empty maps, which then read as the author's.
const MAPS: [&str; 2] = ["securityContext", "resources"];

/// A pod that has no `managedFields` is taken as it is.
pub fn as_written(pod: &Value) -> Value {
    let writers = pod["metadata"]["managedFields"]
        .items()
        .iter()
        .filter(|own| own["subresource"].is_null());
    let sets = Vec::from_iter(writers.map(|own| &own["fieldsV1"]));
    if sets.is_empty() {
        return pod.clone();
    }
    let mut written = owned(pod, &sets);
    (written["apiVersion"], written["kind"]) = (json!("v1"), json!("Pod"));
    ["name", "namespace"]
        .into_iter()
        .for_each(|key| *written.slot("metadata").slot(key) = pod["metadata"][key].clone());
    written
}

fn owned(value: &Value, sets: &[&Value]) -> Value {
    let child = |(key, child): (&String, &Value)| {
        let inner = Vec::from_iter(sets.iter().filter_map(|set| set.get(format!("f:{key}"))));
        let is_whole =
            inner.iter().all(|own| own.entries().next().is_none()) && !MAPS.contains(&key.as_str());
        (!inner.is_empty()).then(|| {
            (
                key.clone(),
                if is_whole {
                    child.clone()
                } else {
                    owned(child, &inner)
                },
            )
        })
    };
    let item = |item: &Value| {
        let names_it = |key: &str| {
            key.get(2..)
                .and_then(|id| serde_json::from_str(id).ok())
                .is_some_and(|id: Value| contains(item, &id))
        };
        let inner = Vec::from_iter(
            sets.iter()
                .flat_map(|set| set.entries())
                .filter(|(key, _)| names_it(key))
                .map(|(_, own)| own),
        );
        (!inner.is_empty()).then(|| {
            if inner.iter().all(|own| own.entries().next().is_none()) {
                item.clone()
            } else {
                owned(item, &inner)
            }
        })
    };
    match value {
        Value::Object(fields) => Map::from_iter(fields.iter().filter_map(child)).into(),
        Value::Array(items) => items.iter().filter_map(item).collect(),
        scalar => scalar.clone(),
    }
}
