//! What `kubectl apply` makes of an object that is already stored. Pure.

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

/// `None` if the manifest is as it was last applied and nothing has drifted, so that kubectl sends nothing.
pub fn applied(stored: &Value, manifest: &Value) -> Option<Value> {
    let record = &stored["metadata"]["annotations"][LAST_APPLIED];
    let last: Value = serde_json::from_str(record.text()).unwrap_or_default();
    let mut wanted = manifest.clone();
    wanted.unset("status");
    ["uid", "creationTimestamp", "resourceVersion"].iter().for_each(|key| wanted["metadata"].unset(key));
    wanted["metadata"].fill("annotations", json!({}));
    wanted["metadata"]["annotations"].unset(LAST_APPLIED);

    let mut object = stored.clone();
    let merger = Merger { is_built_in: !stored::is_custom(stored["apiVersion"].text()) };
    merger.merge(&mut object, &last, &wanted, "");
    for pointer in ["/status", "/metadata/uid", "/metadata/creationTimestamp", "/metadata/resourceVersion"] {
        let Some((parent, key)) = pointer.rsplit_once('/') else { continue };
        if let Some((parent, value)) = object.pointer_mut(parent).zip(stored.pointer(pointer)) {
            *parent.slot(key) = value.clone();
        }
    }

    let object = as_sent(object);
    (last.is_null() || object != as_sent(stored.clone())).then_some(object)
}

pub fn as_sent(mut object: Value) -> Value {
    drop_nulls(&mut object);
    defaults::fill(&mut object);
    stored::respell(&mut object);
    if object["metadata"]["annotations"] == json!({}) {
        object["metadata"].unset("annotations");
    }
    object
}

struct Merger {
    is_built_in: bool,
}

impl Merger {
    fn key_of(&self, list: &str, items: &[Value]) -> Option<&'static str> {
        let (_, keys) = MERGE_KEYS.iter().find(|(name, _)| self.is_built_in && *name == list)?;
        keys.iter().copied().find(|key| items.iter().all(|item| !item[key].is_null()))
    }

    /// What has left the manifest goes, and what others have added stays.
    fn merge(&self, stored: &mut Value, last: &Value, wanted: &Value, field: &str) {
        match (stored, wanted) {
            (stored @ Value::Object(_), Value::Object(fields)) => {
                last.entries()
                    .filter(|(key, _)| !fields.contains_key(*key))
                    .for_each(|(key, _)| stored.unset(key));
                // A new type of strategy takes the defaults of the old one away.
                if self.is_built_in
                    && field == "strategy"
                    && stored["type"] != wanted["type"]
                    && !wanted["type"].is_null()
                {
                    *stored = json!({});
                }
                fields.iter().for_each(|(key, value)| self.merge(stored.slot(key), &last[key], value, key));
            }
            (Value::Array(present), Value::Array(items)) if let Some(key) = self.key_of(field, items) => {
                let find =
                    |list: &[Value], item: &Value| list.iter().position(|other| other[key] == item[key]);
                present.retain(|item| find(items, item).is_some() || find(last.items(), item).is_none());
                for item in items {
                    let before = find(last.items(), item).map_or(&Value::Null, |index| &last[index]);
                    match find(present, item) {
                        Some(index) => self.merge(&mut present[index], before, item, ""),
                        None => present.push(item.clone()),
                    }
                }
            }
            // The API server has only added its defaults.
            (stored, Value::Array(items))
                if stored.items().len() == items.len() && last == wanted && contains(stored, wanted) => {}
            (stored, _) => stored.clone_from(wanted),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unchanged_manifest_sends_nothing_whatever_others_have_added() {
        let mounts = json!([{"name": "v", "mountPath": "/a", "subPath": "a"}, {"name": "v", "mountPath": "/b", "subPath": "b"}]);
        let spec = json!({"containers": [{"name": "c", "image": "c:1", "volumeMounts": mounts}]});
        let manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec});
        let mut last = manifest.clone();
        last["metadata"]["annotations"] = json!({});
        let mut stored = manifest.clone();
        stored["metadata"]["annotations"] = json!({"owner": "x", LAST_APPLIED: last.to_string()});
        stored["spec"]["containers"].list().push(json!({"name": "sidecar", "image": "s:1"}));
        assert_eq!(applied(&stored, &manifest), None);

        let mut changed = manifest;
        changed["spec"]["containers"][0]["image"] = "c:2".into();
        let mut expected = stored.clone();
        expected["spec"]["containers"][0]["image"] = "c:2".into();
        assert_eq!(applied(&stored, &changed), Some(expected));
    }
}
