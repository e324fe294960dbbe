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
const ALWAYS_WRITTEN: [&str; 5] = [
    "containers",
    "serviceName",
    "storageClassName",
    "service",
    "ingressClassName",
];
/// Objects whose fields are all written, even when they are empty.
const WRITTEN_WHOLE: [&str; 2] = ["hostPath", "roleRef"];

pub fn normalize(object: &mut Value) {
    let normalizer = Normalizer {
        is_service: object["kind"] == "Service",
    };
    normalizer.walk(object, None);
}

struct Normalizer {
    /// A Service's `selector` is a map of labels, where other kinds have a label selector.
    is_service: bool,
}

impl Normalizer {
    /// Normalizes a value that stands under `key`. The root and the items of lists have no key.
    fn walk(&self, value: &mut Value, key: Option<&str>) {
        let key_is_in = |names: &[&str]| key.is_some_and(|key| names.contains(&key));

        match value {
            Value::Array(items) => {
                for item in items {
                    self.walk(item, None);
                }
            }
            Value::Object(_) if key.is_some_and(|key| self.is_text_map(key)) => {}
            Value::Object(amounts) if key_is_in(&QUANTITY_MAPS) => {
                amounts.values_mut().for_each(respell);
            }
            Value::Object(fields) => fields.retain(|name, child| {
                self.walk(child, Some(name));

                let keeps_empty =
                    key_is_in(&WRITTEN_WHOLE) || ALWAYS_WRITTEN.contains(&name.as_str());
                !child.is_null() && (keeps_empty || !self.is_empty(name, child))
            }),
            _ if key_is_in(&QUANTITIES) => respell(value),
            _ => {}
        }
    }

    fn is_text_map(&self, key: &str) -> bool {
        TEXT_MAPS.contains(&key) || (self.is_service && key == "selector")
    }

    /// Whether Go's `omitempty` leaves this field out. It drops an empty map, but keeps an empty
    /// struct.
    fn is_empty(&self, key: &str, value: &Value) -> bool {
        match value {
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(map) => {
                map.is_empty() && (self.is_text_map(key) || QUANTITY_MAPS.contains(&key))
            }
            _ => ZERO_IS_ABSENT.contains(&key) && (*value == false || *value == 0),
        }
    }
}

fn respell(amount: &mut Value) {
    if let Some(canonical) = quantity::canonical(amount) {
        *amount = canonical.into();
    }
}
