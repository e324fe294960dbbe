//! Total accessors for raw JSON: what is absent or of another type reads as empty.

use serde_json::{Map, Value};

/// Lenient reads and writes on a [`Value`].
pub trait Lenient {
    /// The string, or `""`.
    fn text(&self) -> &str;
    /// The list's items, or none.
    fn items(&self) -> &[Value];
    /// The map's entries, or none.
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// The child `key`, created as null if it is absent. `self` becomes a map if it is not one.
    fn slot(&mut self, key: &str) -> &mut Value;
    /// `self` as a list, which it becomes if it is not one.
    fn list(&mut self) -> &mut Vec<Value>;
    /// The items of the child list `key`. Nothing is created.
    fn items_mut(&mut self, key: &str) -> &mut [Value];
    /// Sets the child `key` unless it already has a value.
    fn fill(&mut self, key: &str, value: impl Into<Value>);
    /// Removes the child `key`.
    fn unset(&mut self, key: &str);
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn slot(&mut self, key: &str) -> &mut Value {
        if !self.is_object() {
            *self = Value::Object(Map::new());
        }
        &mut self[key]
    }

    fn list(&mut self) -> &mut Vec<Value> {
        match self {
            Value::Array(items) => items,
            other => {
                *other = Value::Array(Vec::new());
                other.list()
            }
        }
    }

    fn items_mut(&mut self, key: &str) -> &mut [Value] {
        self.get_mut(key)
            .and_then(Value::as_array_mut)
            .map_or(&mut [], Vec::as_mut_slice)
    }

    fn fill(&mut self, key: &str, value: impl Into<Value>) {
        if self[key].is_null() {
            *self.slot(key) = value.into();
        }
    }

    fn unset(&mut self, key: &str) {
        if let Value::Object(map) = self {
            map.remove(key);
        }
    }
}

/// Whether `whole` says everything that `part` says. Lists may hold more items, in any order.
pub fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Null => true,
        Value::Object(map) => map.iter().all(|(key, value)| contains(&whole[key], value)),
        Value::Array(items) => items.iter().all(|item| {
            let candidates = whole.items();
            candidates.iter().any(|candidate| contains(candidate, item))
        }),
        scalar => whole == scalar,
    }
}

/// Drops null map entries, as the API server does when it decodes an object.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, child| !child.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The ownerReference that controls `object`.
pub fn controller_of(object: &Value) -> Option<&Value> {
    object["metadata"]["ownerReferences"]
        .items()
        .iter()
        .find(|owner| owner["controller"] == true)
}

/// The group and the version in an `apiVersion`.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}
