//! Puts what a patch did to an object into words.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{field_path::FieldPath, json::Lenient};

use super::excerpt::unescape;
use crate::{Change, patch, remark::Origin};

const MAX_CHANGES: usize = 100;
const MAX_VALUE_BYTES: usize = 256;

pub(super) fn between(
    origin: Origin<'_>,
    address: &Arc<str>,
    before: &Value,
    after: &Value,
) -> Vec<Change> {
    // Changes reach the API server's audit log.
    let shows_values = before["kind"] != "Secret";

    let change = |operation: &Value| {
        let what = match operation.get("value") {
            None => "removed".to_owned(),
            Some(value) if shows_values => format!("set to {}", clipped(value.to_string())),
            Some(_) => "set".to_owned(),
        };
        origin.change(
            address.clone(),
            path_of(operation["path"].text(), after),
            what,
        )
    };
    patch::diff(before, after)
        .iter()
        .take(MAX_CHANGES)
        .map(change)
        .collect()
}

fn clipped(mut text: String) -> String {
    if text.len() > MAX_VALUE_BYTES {
        text.truncate(text.floor_char_boundary(MAX_VALUE_BYTES));
        text.push_str("...");
    }
    text
}

/// Only the object can tell whether a number in a JSON pointer is an index or a key.
fn path_of(pointer: &str, object: &Value) -> FieldPath {
    let mut path = FieldPath::default();
    let mut parent = object;

    for token in pointer.split('/').skip(1) {
        if parent.is_array()
            && let Ok(index) = token.parse::<usize>()
        {
            path = path.index(index);
            parent = &parent[index];
        } else {
            let name = unescape(token);
            path = path.field(&name);
            parent = &parent[&name];
        }
    }
    path
}
