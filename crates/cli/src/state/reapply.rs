//! What `kubectl apply` makes of an object that is already stored. Pure.

use serde_json::Value;
use windlass_api::json::{Lenient, contains, drop_nulls};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// `None` if the manifest is as it was last applied and nothing has drifted, so that kubectl sends nothing.
pub fn applied(stored: &Value, manifest: &Value) -> Option<Value> {
    let last: Value =
        serde_json::from_str(stored["metadata"]["annotations"][LAST_APPLIED].text()).unwrap_or_default();
    let mut object = stored.clone();
    merge(&mut object, &last, manifest);
    object["status"] = stored["status"].clone();
    drop_nulls(&mut object);
    for key in ["uid", "creationTimestamp", "resourceVersion"] {
        object["metadata"][key] = stored["metadata"][key].clone();
    }
    if let Some(record) = stored["metadata"]["annotations"].get(LAST_APPLIED) {
        *object["metadata"].slot("annotations").slot(LAST_APPLIED) = record.clone();
    }

    windlass_api::defaults::fill(&mut object);
    windlass_api::stored::respell(&mut object);
    (object != *stored || last.is_null()).then_some(object)
}

/// What has left the manifest goes, and what others have added stays.
fn merge(stored: &mut Value, last: &Value, wanted: &Value) {
    let is_named = |items: &[Value]| items.iter().all(|item| item["name"].is_string());
    match (stored, wanted) {
        (stored @ Value::Object(_), Value::Object(fields)) => {
            last.entries()
                .filter(|(key, _)| !fields.contains_key(*key))
                .for_each(|(key, _)| stored.unset(key));
            fields.iter().for_each(|(key, value)| merge(stored.slot(key), &last[key], value));
        }
        (Value::Array(present), Value::Array(items)) if is_named(present) && is_named(items) => {
            let named =
                |list: &'_ [Value], item: &Value| list.iter().position(|other| other["name"] == item["name"]);
            present.retain(|item| named(items, item).is_some() || named(last.items(), item).is_none());
            for item in items {
                let before = named(last.items(), item).map_or(&Value::Null, |index| &last[index]);
                match named(present, item) {
                    Some(index) => merge(&mut present[index], before, item),
                    None => present.push(item.clone()),
                }
            }
        }
        (stored, _) if wanted.is_array() && last == wanted && contains(stored, wanted) => {}
        (stored, _) => stored.clone_from(wanted),
    }
}
