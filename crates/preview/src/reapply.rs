//! What `kubectl apply` makes of an object that is already stored.

use serde_json::{Value, json};
use windlass_api::{
    defaults,
    json::{Lenient, contains, drop_nulls},
    stored,
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The lists of built-in kinds whose items are merged, each with the fields that may identify one.
const MERGE_KEYS: [(&str, &[&str]); 10] = [
    ("containers", &["name"]),
    ("env", &["name"]),
    ("hostAliases", &["ip"]),
    ("imagePullSecrets", &["name"]),
    ("initContainers", &["name"]),
    ("ownerReferences", &["uid"]),
    ("ports", &["containerPort", "port"]),
    ("volumeDevices", &["devicePath"]),
    ("volumeMounts", &["mountPath"]),
    ("volumes", &["name"]),
];

/// Returns the manifest as kubectl records it in the object.
fn recorded(manifest: &Value) -> Value {
    let mut record = manifest.clone();
    record["metadata"].fill("annotations", json!({}));
    record["metadata"]["annotations"].unset(LAST_APPLIED);
    record
}

/// Adds the record that kubectl adds, which counts towards the limit on annotations.
pub fn with_record(mut object: Value, manifest: &Value) -> Value {
    *object
        .slot("metadata")
        .slot("annotations")
        .slot(LAST_APPLIED) = recorded(manifest).to_string().into();
    object
}

/// Applies kubectl's patch, and no default. A null in the manifest removes a field.
///
/// Returns `None` if the manifest is as it was last applied and nothing has drifted, so that
/// kubectl sends nothing.
pub fn patched(stored: &Value, manifest: &Value) -> Option<Value> {
    let record = &stored["metadata"]["annotations"][LAST_APPLIED];
    let mut last: Value = serde_json::from_str(record.text()).unwrap_or_default();
    let mut wanted = recorded(manifest);
    for written in [&mut last, &mut wanted] {
        written.unset("status");
        if let Some(metadata) = written.get_mut("metadata") {
            for key in ["uid", "creationTimestamp", "resourceVersion"] {
                metadata.unset(key);
            }
        }
    }

    let mut object = stored.clone();
    Merger { object: stored }.merge(&mut object, &last, &wanted, "");
    drop_nulls(&mut object);

    if !last.is_null() && as_sent(object.clone()) == as_sent(stored.clone()) {
        return None;
    }
    Some(object)
}

/// Does what `patched` does, and returns the form in which a webhook gets the object.
pub fn applied(stored: &Value, manifest: &Value) -> Option<Value> {
    patched(stored, manifest).map(as_sent)
}

/// Gives an object the defaults and the spelling with which the API server sends it to a webhook.
pub fn as_sent(mut object: Value) -> Value {
    drop_nulls(&mut object);
    defaults::fill(&mut object);
    stored::respell(&mut object);
    if object["metadata"]["annotations"] == json!({}) {
        object["metadata"].unset("annotations");
    }
    object
}

struct Merger<'a> {
    /// The kind of this object decides how its lists are merged.
    object: &'a Value,
}

/// Finds the position in `list` of the item that is the same as `items[index]`. Of several with one
/// key, such as a port that has two protocols, the first goes with the first.
fn counterpart(list: &[Value], items: &[Value], index: usize, key: &str) -> Option<usize> {
    let is_same = |other: &Value| other[key] == items[index][key];
    let earlier = items[..index].iter().filter(|other| is_same(other)).count();
    (0..list.len())
        .filter(|position| is_same(&list[*position]))
        .nth(earlier)
}

impl Merger<'_> {
    fn is_built_in(&self) -> bool {
        !stored::is_custom(self.object["apiVersion"].text())
    }

    /// Returns the field that identifies the items of a list, or `None` if it is replaced whole.
    fn key_of(&self, list: &str, items: &[Value]) -> Option<&'static str> {
        let has_atomic_lists =
            ["NetworkPolicy", "EndpointSlice", "Endpoints"].contains(&self.object["kind"].text());
        if !self.is_built_in() || has_atomic_lists {
            return None;
        }

        let (_, keys) = MERGE_KEYS.iter().find(|(name, _)| *name == list)?;
        keys.iter()
            .copied()
            .find(|key| items.iter().all(|item| !item[key].is_null()))
    }

    fn merge_list(
        &self,
        present: &mut Vec<Value>,
        last: &[Value],
        items: &[Value],
        field: &str,
        key: &str,
    ) {
        // An item goes only if the last manifest had it and this one does not.
        let is_kept = |index: &usize| {
            counterpart(items, present, *index, key).is_some()
                || counterpart(last, present, *index, key).is_none()
        };
        *present = (0..present.len())
            .filter(is_kept)
            .map(|index| present[index].clone())
            .collect();

        for (index, item) in items.iter().enumerate() {
            let before = counterpart(last, items, index, key)
                .map_or(&Value::Null, |position| &last[position]);
            let Some(position) = counterpart(present, items, index, key) else {
                present.push(item.clone());
                continue;
            };
            // A volume has one source, so a new one takes the old one away.
            if field == "volumes"
                && item.entries().count() > 1
                && let Value::Object(fields) = &mut present[position]
            {
                fields.retain(|name, _| item.get(name).is_some());
            }
            self.merge(&mut present[position], before, item, "");
        }
    }

    /// What has left the manifest goes, and what others have added stays.
    fn merge(&self, stored: &mut Value, last: &Value, wanted: &Value, field: &str) {
        match (stored, wanted) {
            (stored @ Value::Object(_), Value::Object(fields)) => {
                for (key, _) in last.entries() {
                    if !fields.contains_key(key) {
                        stored.unset(key);
                    }
                }

                // A new type of strategy takes the defaults of the old one away.
                if self.is_built_in()
                    && field == "strategy"
                    && stored["type"] != wanted["type"]
                    && !wanted["type"].is_null()
                {
                    *stored = json!({});
                }

                for (key, value) in fields {
                    self.merge(stored.slot(key), &last[key], value, key);
                }
            }
            (Value::Array(present), Value::Array(items))
                if let Some(key) = self.key_of(field, items) =>
            {
                self.merge_list(present, last.items(), items, field, key);
            }
            // The API server has only added its defaults.
            (stored, Value::Array(items))
                if stored.items().len() == items.len()
                    && last == wanted
                    && contains(stored, wanted) => {}
            (stored, _) => stored.clone_from(wanted),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unchanged_manifest_sends_nothing_whatever_others_have_added() {
        let mounts = json!([
            {"name": "v", "mountPath": "/a", "subPath": "a"},
            {"name": "v", "mountPath": "/b", "subPath": "b"},
        ]);
        let spec = json!({"containers": [{"name": "c", "image": "c:1", "volumeMounts": mounts}]});
        let manifest =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec});
        let mut last = manifest.clone();
        last["metadata"]["annotations"] = json!({});
        let mut stored = manifest.clone();
        stored["metadata"]["annotations"] = json!({"owner": "x", LAST_APPLIED: last.to_string()});
        stored["spec"]["containers"]
            .list()
            .push(json!({"name": "sidecar", "image": "s:1"}));
        assert_eq!(applied(&stored, &manifest), None);

        let mut changed = manifest;
        changed["spec"]["containers"][0]["image"] = "c:2".into();
        let mut expected = stored.clone();
        expected["spec"]["containers"][0]["image"] = "c:2".into();
        assert_eq!(applied(&stored, &changed), Some(expected));
    }
}
