//! Reads the conditions in the status of any object.

use serde_json::Value;
use windlass_api::json::Lenient;

pub fn all(object: &Value) -> &[Value] {
    object["status"]["conditions"].items()
}

pub fn find<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    all(object)
        .iter()
        .find(|condition| condition["type"] == kind)
}

pub fn is_true(object: &Value, kind: &str) -> bool {
    all(object)
        .iter()
        .any(|condition| condition["type"] == kind && condition["status"] == "True")
}
