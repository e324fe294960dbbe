//! JSON patches that touch only what changed.
//!
//! A general diff rewrites every item after one that is inserted into a list. This one follows
//! items by `name`, so a sidecar is one `add`.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};
use windlass_api::json::Lenient;

/// The RFC 6902 operations that turn `before` into `after`.
pub fn diff(before: &Value, after: &Value) -> Vec<Value> {
    let mut differ = Differ::default();
    if before != after {
        differ.compare(before, after);
    }
    differ.operations
}

#[derive(Default)]
struct Differ {
    /// The JSON pointer to the values that are being compared.
    path: String,
    operations: Vec<Value>,
}

impl Differ {
    /// The two must differ. Testing that again here would compare everything twice.
    fn compare(&mut self, before: &Value, after: &Value) {
        match (before, after) {
            (Value::Object(before), Value::Object(after)) => self.compare_maps(before, after),
            (Value::Array(before), Value::Array(after)) => self.compare_lists(before, after),
            _ => {
                let operation = json!({"op": "replace", "path": self.path, "value": after});
                self.operations.push(operation);
            }
        }
    }

    fn compare_maps(&mut self, before: &Map<String, Value>, after: &Map<String, Value>) {
        for (key, value) in before {
            if !after.contains_key(key) {
                self.compare_child(key, Some(value), None);
            }
        }
        for (key, value) in after {
            if before.get(key) != Some(value) {
                self.compare_child(key, before.get(key), Some(value));
            }
        }
    }

    fn compare_lists(&mut self, before: &[Value], after: &[Value]) {
        let origins = origins(before, after);
        let kept: Vec<usize> = origins.iter().flatten().copied().collect();

        // Items are removed from the end, so that the indexes of the others stay valid.
        for (index, item) in before.iter().enumerate().rev() {
            if kept.binary_search(&index).is_err() {
                self.compare_child(&index.to_string(), Some(item), None);
            }
        }
        for (index, (item, origin)) in after.iter().zip(origins).enumerate() {
            let old_item = origin.map(|origin| &before[origin]);
            if old_item != Some(item) {
                self.compare_child(&index.to_string(), old_item, Some(item));
            }
        }
    }

    fn compare_child(&mut self, key: &str, before: Option<&Value>, after: Option<&Value>) {
        let parent_length = self.path.len();
        self.path.push('/');
        self.path
            .push_str(&key.replace('~', "~0").replace('/', "~1"));

        match (before, after) {
            (Some(before), Some(after)) => self.compare(before, after),
            (None, Some(value)) => {
                let operation = json!({"op": "add", "path": self.path, "value": value});
                self.operations.push(operation);
            }
            (_, None) => {
                let operation = json!({"op": "remove", "path": self.path});
                self.operations.push(operation);
            }
        }
        self.path.truncate(parent_length);
    }
}

/// For each item of `after`, the index of the item of `before` that it came from. The indexes only
/// rise, so an item that has moved back counts as new.
pub(crate) fn origins(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let mut by_name = FxHashMap::<&str, VecDeque<usize>>::default();
    for (index, item) in before.iter().enumerate() {
        by_name
            .entry(item["name"].text())
            .or_default()
            .push_back(index);
    }

    let mut origins = Vec::with_capacity(after.len());
    let mut lowest_allowed = 0;
    for item in after {
        let namesake = by_name
            .get_mut(item["name"].text())
            .and_then(VecDeque::pop_front);
        let origin = namesake.filter(|index| *index >= lowest_allowed);
        if let Some(index) = origin {
            lowest_allowed = index + 1;
        }
        origins.push(origin);
    }
    origins
}

/// Makes in `written` the changes that turn `before` into `after`, where `before` is `written`
/// with the API server's defaults, which only ever add keys and append to lists.
pub(crate) fn replay(written: &mut Value, before: &Value, after: &Value) {
    if before == after {
        return;
    }

    match (before, after) {
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys() {
                if !new.contains_key(key) {
                    written.unset(key);
                }
            }
            for (key, value) in new {
                if old.get(key) != Some(value) {
                    replay(written.slot(key), &before[key], value);
                }
            }
        }
        (Value::Array(old), Value::Array(new)) => replay_list(written.list(), old, new),
        _ => *written = after.clone(),
    }
}

fn replay_list(written: &mut Vec<Value>, before: &[Value], after: &[Value]) {
    let mut written_items = std::mem::take(written);

    for (item, origin) in after.iter().zip(origins(before, after)) {
        let Some(origin) = origin else {
            written.push(item.clone());
            continue;
        };

        // An item beyond the written ones is a default of the API server's, and is left out.
        if let Some(kept) = written_items.get_mut(origin) {
            replay(kept, &before[origin], item);
            written.push(kept.take());
        }
    }
}
