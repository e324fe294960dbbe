//! Recovers an object as its author wrote it, to tell what admission has added.
//!
//! The API server notes in `managedFields` who wrote each field, before admission adds any.

use serde_json::{Map, Value};
use windlass_admission::Change;
use windlass_api::{
    json::{Lenient, contains},
    workload::Workload,
};
use windlass_preview::State;

/// The API server fills these in as empty maps, which then read as the author's.
const DEFAULTED_MAPS: [&str; 2] = ["securityContext", "resources"];

/// Admits a pod or a workload again as it was written, and returns the changes that it has too.
pub fn changes(state: &State, object: &Value, resource: &str) -> Vec<Change> {
    if !object.is_object() || state.is_exempt(object, resource) {
        return Vec::new();
    }

    let facts = state
        .namespaces
        .facts(object["metadata"]["namespace"].text());
    let preview = state
        .policies
        .preview(&as_written(object), resource, &facts);
    let mutated = match &preview.workload {
        Some(workload) => &workload.mutated,
        None if Workload::of(object).is_some() => return Vec::new(),
        None => &preview.mutated,
    };

    let mut changes = preview.verdict.changes;
    changes.retain(|change| {
        // The API server fills in its defaults below what a mutation has added.
        let both = change.field.get(object).zip(change.field.get(mutated));
        change.is_made()
            && both.is_some_and(|(actual, made)| actual == made || contains(actual, made))
    });
    changes
}

/// An object that has no `managedFields` is taken as it is.
fn as_written(object: &Value) -> Value {
    let field_sets: Vec<&Value> = object["metadata"]["managedFields"]
        .items()
        .iter()
        .filter(|manager| manager["subresource"].is_null())
        .map(|manager| &manager["fieldsV1"])
        .collect();
    if field_sets.is_empty() {
        return object.clone();
    }

    let mut written = managed_part(object, &field_sets);
    for key in ["apiVersion", "kind"] {
        written[key] = object[key].clone();
    }
    for key in ["name", "namespace"] {
        *written.slot("metadata").slot(key) = object["metadata"][key].clone();
    }

    // This default always reads as the author's, even after a mutation has overwritten it.
    for list in ["initContainers", "containers"] {
        for container in written.slot("spec").items_mut(list) {
            container.unset("imagePullPolicy");
        }
    }
    written
}

/// Returns the part of `value` that any of the field sets names.
fn managed_part(value: &Value, field_sets: &[&Value]) -> Value {
    match value {
        Value::Object(fields) => managed_fields(fields, field_sets).into(),
        Value::Array(items) => managed_items(items, field_sets).into(),
        scalar => scalar.clone(),
    }
}

fn managed_fields(fields: &Map<String, Value>, field_sets: &[&Value]) -> Map<String, Value> {
    let mut managed = Map::new();
    for (key, child) in fields {
        let set_key = format!("f:{key}");
        let child_sets: Vec<&Value> = field_sets
            .iter()
            .filter_map(|set| set.get(&set_key))
            .collect();
        if child_sets.is_empty() {
            continue;
        }

        let part = if are_leaves(&child_sets) && !DEFAULTED_MAPS.contains(&key.as_str()) {
            child.clone()
        } else {
            managed_part(child, &child_sets)
        };
        managed.insert(key.clone(), part);
    }
    managed
}

fn managed_items(items: &[Value], field_sets: &[&Value]) -> Vec<Value> {
    let mut managed = Vec::new();
    for item in items {
        let item_sets: Vec<&Value> = field_sets
            .iter()
            .flat_map(|set| set.entries())
            .filter(|(set_key, _)| identifies(set_key, item))
            .map(|(_, set)| set)
            .collect();
        if item_sets.is_empty() {
            continue;
        }

        if are_leaves(&item_sets) {
            managed.push(item.clone());
        } else {
            managed.push(managed_part(item, &item_sets));
        }
    }
    managed
}

/// A field set without children stands for the whole value.
fn are_leaves(field_sets: &[&Value]) -> bool {
    field_sets.iter().all(|set| set.entries().next().is_none())
}

/// A field set names an item of a list as `k:{"name":"app"}`, or as `v:"value"`.
fn identifies(set_key: &str, item: &Value) -> bool {
    let json = set_key.get(2..).unwrap_or_default();
    serde_json::from_str(json).is_ok_and(|id: Value| contains(item, &id))
}
