//! JSON patches that touch only what changed.
//!
//! A general diff rewrites every item after one that is inserted into a list. This one follows
//! items by `name`, so a sidecar is one `add`.

use serde_json::{Value, json};
use windlass_api::json::Lenient;

/// The RFC 6902 operations that turn `before` into `after`.
pub fn diff(before: &Value, after: &Value) -> Vec<Value> {
    let mut operations = Vec::new();
    walk(before, after, &mut String::new(), &mut operations);
    operations
}

/// For each item of `after`, the item of `before` that it came from. Those keep their order.
fn origins(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let mut places = rustc_hash::FxHashMap::<&str, std::collections::VecDeque<usize>>::default();
    before.iter().enumerate().for_each(|(index, item)| {
        places
            .entry(item["name"].text())
            .or_default()
            .push_back(index)
    });
    let mut next = 0;
    let origin = |item: &Value| {
        let index = places
            .get_mut(item["name"].text())?
            .pop_front()
            .filter(|index| *index >= next)?;
        next = index + 1;
        Some(index)
    };
    after.iter().map(origin).collect()
}

fn walk(before: &Value, after: &Value, path: &mut String, operations: &mut Vec<Value>) {
    if before == after {
        return;
    }
    let mut step = |key: &str, before: Option<&Value>, after: Option<&Value>| {
        let length = path.len();
        path.extend(["/", &key.replace('~', "~0").replace('/', "~1")]);
        match (before, after) {
            (Some(before), Some(after)) => walk(before, after, path, operations),
            (None, Some(value)) => {
                operations.push(json!({"op": "add", "path": path, "value": value}))
            }
            (_, None) => operations.push(json!({"op": "remove", "path": path})),
        }
        path.truncate(length);
    };
    match (before, after) {
        (Value::Object(before), Value::Object(after)) => {
            before
                .keys()
                .filter(|key| !after.contains_key(*key))
                .for_each(|key| step(key, None, None));
            after
                .iter()
                .filter(|(key, value)| before.get(*key) != Some(value))
                .for_each(|(key, value)| step(key, before.get(key), Some(value)));
        }
        (Value::Array(before), Value::Array(after)) => {
            let origins = origins(before, after);
            let kept: Vec<usize> = origins.iter().flatten().copied().collect();
            for gone in (0..before.len())
                .rev()
                .filter(|index| kept.binary_search(index).is_err())
            {
                step(&gone.to_string(), None, None);
            }
            for (index, (item, origin)) in after.iter().zip(origins).enumerate() {
                step(
                    &index.to_string(),
                    origin.map(|origin| &before[origin]),
                    Some(item),
                );
            }
        }
        _ => operations.push(json!({"op": "replace", "path": path, "value": after})),
    }
}

/// Makes in `written` the changes that turn `before` into `after`, where `before` is `written`
/// with the API server's defaults, which only ever add keys and append to lists.
pub(crate) fn replay(written: &mut Value, before: &Value, after: &Value) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) => {
            old.keys()
                .filter(|key| !new.contains_key(*key))
                .for_each(|key| written.unset(key));
            for (key, value) in new
                .iter()
                .filter(|(key, value)| old.get(*key) != Some(value))
            {
                replay(written.slot(key), &before[key], value);
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            let mut own = std::mem::take(written.list());
            for (item, origin) in new.iter().zip(origins(old, new)) {
                match origin.map(|origin| (own.get_mut(origin), &old[origin])) {
                    None => written.list().push(item.clone()),
                    Some((Some(kept), old)) => {
                        replay(kept, old, item);
                        written.list().push(kept.take());
                    }
                    Some((None, _)) => {}
                }
            }
        }
        _ => *written = after.clone(),
    }
}
