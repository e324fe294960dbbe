//! How an object is named among those of its kind.

use std::sync::Arc;

use serde_json::Value;

use crate::json::Lenient;

/// `namespace/name`, or the name of a cluster-scoped object.
pub type Key = Arc<str>;

/// The namespace, which may be empty, and the name in a key.
pub fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

pub fn key_of(object: &Value) -> Key {
    let namespace = object["metadata"]["namespace"].text();
    let name = object["metadata"]["name"].text();

    if namespace.is_empty() {
        name.into()
    } else {
        format!("{namespace}/{name}").into()
    }
}
