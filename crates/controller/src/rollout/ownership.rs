//! Gives a route's rules back to the field managers that had them. Pure.
//!
//! `spec.rules` is one field to the API server, and whoever changes a weight takes all of it. Were
//! that left so, the next server-side apply by Helm or kubectl would end in a conflict.

use serde_json::{Value, json};
use windlass_api::{FIELD_MANAGER, json::Lenient};

fn entries(route: &Value) -> &[Value] {
    route["metadata"]["managedFields"].items()
}

fn rules_of(entry: &Value) -> &Value {
    &entry["fieldsV1"]["f:spec"]["f:rules"]
}

fn is_our_hold(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER
        && entry["operation"] == "Update"
        && !rules_of(entry).is_null()
}

pub fn is_ours(route: &Value) -> bool {
    entries(route).iter().any(is_our_hold)
}

/// The merge patch that ends our ownership, and restores that of the managers in `before`. If those
/// are no longer known, the rules have no owner until the next apply.
pub fn handing_back(route: &Value, before: &Value) -> Option<Value> {
    let mut managers = entries(route).to_vec();
    let ours = managers.iter().position(is_our_hold)?;
    managers[ours]["fieldsV1"].unset("f:spec");
    if managers[ours]["fieldsV1"].entries().next().is_none() {
        managers.remove(ours);
    }

    for owner in entries(before)
        .iter()
        .filter(|entry| !rules_of(entry).is_null() && !is_our_hold(entry))
    {
        let is_same = |entry: &Value| {
            ["manager", "operation", "apiVersion", "subresource"]
                .iter()
                .all(|key| entry[key] == owner[key])
        };
        let fields = json!({"f:spec": {"f:rules": rules_of(owner)}});
        match managers.iter_mut().find(|entry| is_same(entry)) {
            Some(entry) => json_patch::merge(entry.slot("fieldsV1"), &fields),
            None => {
                let mut entry = owner.clone();
                entry["fieldsV1"] = fields;
                managers.push(entry);
            }
        }
    }

    // The API server takes an empty list to mean "no change", and one empty entry to mean "none".
    if managers.is_empty() {
        managers.push(json!({}));
    }
    Some(json!({
        "metadata": {
            "resourceVersion": route["metadata"]["resourceVersion"],
            "managedFields": managers,
        },
    }))
}
