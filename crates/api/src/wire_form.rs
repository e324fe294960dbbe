//! What becomes of a built-in object on its way through the API server's Go types.
//!
//! `e2e/tests/oracle/explain.rs` compares this module with dry runs.

use serde_json::Value;

use crate::quantity;

/// Maps whose keys users choose, and whose values stay as they are.
const TEXT_MAPS: [&str; 10] = [
    "annotations",
    "binaryData",
    "data",
    "labels",
    "matchLabels",
    "nodeSelector",
    "openAPIV3Schema",
    "options",
    "parameters",
    "volumeAttributes",
];
const QUANTITY_MAPS: [&str; 10] = [
    "capacity",
    "default",
    "defaultRequest",
    "hard",
    "limits",
    "max",
    "maxLimitRequestRatio",
    "min",
    "overhead",
    "requests",
];
const QUANTITIES: [&str; 3] = ["averageValue", "divisor", "sizeLimit"];

/// Fields that are no pointers, so that their `false` or `0` is left out.
const ZERO_IS_ABSENT: [&str; 16] = [
    "globalDefault",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialDelaySeconds",
    "minReadySeconds",
    "nodePort",
    "paused",
    "publishNotReadyAddresses",
    "readOnly",
    "start",
    "stdin",
    "stdinOnce",
    "timeoutSeconds",
    "tty",
];
/// Fields that are written even when they are empty.
const ALWAYS: [&str; 5] = [
    "containers",
    "serviceName",
    "storageClassName",
    "service",
    "ingressClassName",
];

pub fn normalize(object: &mut Value) {
    let is_service = object["kind"] == "Service";
    walk(object, "", is_service);
}

fn walk(value: &mut Value, key: &str, is_service: bool) {
    let is_text_map = |key: &str| TEXT_MAPS.contains(&key) || is_service && key == "selector";
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, "", is_service)),
        Value::Object(_) if is_text_map(key) => {}
        Value::Object(amounts) if QUANTITY_MAPS.contains(&key) => {
            amounts.values_mut().for_each(respell)
        }
        Value::Object(fields) => fields.retain(|name, child| {
            let is_kept = ALWAYS.contains(&name.as_str()) || key == "roleRef" || key == "hostPath";
            walk(child, name, is_service);
            match child {
                Value::Null => false,
                _ if is_kept => true,
                Value::String(text) => !text.is_empty(),
                Value::Array(items) => !items.is_empty(),
                Value::Object(map) => {
                    !map.is_empty()
                        || !(is_text_map(name) || QUANTITY_MAPS.contains(&name.as_str()))
                }
                _ => !(ZERO_IS_ABSENT.contains(&name.as_str()) && (*child == false || *child == 0)),
            }
        }),
        _ if QUANTITIES.contains(&key) => respell(value),
        _ => {}
    }
}

fn respell(amount: &mut Value) {
    if let Some(canonical) = quantity::canonical(amount) {
        *amount = canonical.into();
    }
}
