//! A patch is applied to a copy of only the fields that it can reach, since copying and comparing
//! the whole object for each patch would cost more than all else that a mutation does.

use serde_json::{Map, Value};
use windlass_api::json::Lenient;

/// These are taken field by field. Any other part of an object is taken whole.
const DIVIDED: [&str; 2] = ["metadata", "spec"];

/// The copy for an apply configuration.
pub(super) fn for_configuration(object: &Value, configuration: &Value) -> Value {
    let mut excerpt = head_of(object);
    for (part, wanted) in configuration.entries() {
        match wanted {
            Value::Object(fields) if DIVIDED.contains(&part.as_str()) && !fields.is_empty() => {
                for field in fields.keys() {
                    copy(object, &mut excerpt, part, Some(field));
                }
            }
            _ => copy(object, &mut excerpt, part, None),
        }
    }
    excerpt
}

/// The copy for the operations of a JSONPatch.
pub(super) fn for_operations(object: &Value, operations: &Value) -> Value {
    let pointers = operations
        .items()
        .iter()
        .flat_map(|operation| [operation.get("path"), operation.get("from")])
        .flatten();

    let mut excerpt = head_of(object);
    for pointer in pointers {
        let mut tokens = pointer.text().split('/').skip(1).map(unescape);
        let Some(part) = tokens.next() else {
            return object.clone();
        };
        copy(object, &mut excerpt, &part, tokens.next().as_deref());
    }
    excerpt
}

/// Makes in `object` the changes that turned the excerpt `before` into `after`.
pub(super) fn write_back(object: &mut Value, before: &Value, after: Value) {
    for (part, _) in before.entries() {
        if after.get(part).is_none() {
            object.unset(part);
        }
    }

    let Value::Object(parts) = after else { return };
    for (part, value) in parts {
        match value {
            Value::Object(fields) if before[&part].is_object() => {
                let stored = object.slot(&part);
                for (field, _) in before[&part].entries() {
                    stored.unset(field);
                }
                for (field, value) in fields {
                    *stored.slot(&field) = value;
                }
            }
            value => *object.slot(&part) = value,
        }
    }
}

/// One step of a JSON pointer as the key that it stands for.
pub(super) fn unescape(token: &str) -> String {
    token.replace("~1", "/").replace("~0", "~")
}

fn head_of(object: &Value) -> Value {
    let mut excerpt = Value::Object(Map::new());
    for part in ["apiVersion", "kind"] {
        copy(object, &mut excerpt, part, None);
    }
    excerpt
}

fn copy(object: &Value, excerpt: &mut Value, part: &str, field: Option<&str>) {
    match (object.get(part), field) {
        (Some(Value::Object(fields)), Some(field)) if DIVIDED.contains(&part) => {
            excerpt.fill(part, Map::new());
            if let Some(value) = fields.get(field)
                && excerpt[part].get(field).is_none()
            {
                excerpt[part][field] = value.clone();
            }
        }
        (Some(whole), _) if excerpt.get(part) != Some(whole) => excerpt[part] = whole.clone(),
        _ => {}
    }
}
