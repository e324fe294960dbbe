//! An object that a template makes: where it is, and what we decide about it. Pure.

use std::fmt;

use serde_json::{Value, json};
use windlass_api::{
    API_VERSION, fingerprint,
    json::{Lenient, controller_of},
    v1alpha1::NAMESPACE_KINDS,
};

/// This label is on every object that a template makes, so that we watch no other.
pub const LABEL: &str = "windlass.dev/templated";

/// Lists what the template has set where others may set things too, so that it can take it back.
const TEMPLATED_KEYS: &str = "windlass.dev/templated-keys";

/// Fields of a ServiceAccount that other controllers fill in.
const SHARED: [&str; 2] = ["secrets", "imagePullSecrets"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub namespace: String,
    /// A position in `NAMESPACE_KINDS`.
    pub kind: usize,
    pub name: String,
}

/// The position of a kind in `NAMESPACE_KINDS`.
pub fn position_of(kind: &str) -> Option<usize> {
    NAMESPACE_KINDS
        .iter()
        .position(|(_, known, _)| *known == kind)
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}/{}",
            NAMESPACE_KINDS[self.kind].1, self.namespace, self.name
        )
    }
}

/// The UID of the template that made an object.
pub fn owner_of(object: &Value) -> Option<&str> {
    let owner = controller_of(object)?;
    if owner["kind"] != "NamespaceTemplate" {
        return None;
    }
    owner["uid"].as_str()
}

/// A fingerprint of everything that a template decides about an object. It covers a Secret's
/// values, so it must stay in memory.
pub fn fingerprint_of(object: &Value) -> u64 {
    let mut decided = object.clone();
    for key in ["apiVersion", "kind", "status"] {
        decided.unset(key);
    }
    *decided.slot("metadata") = json!({
        "labels": object["metadata"]["labels"],
        "annotations": object["metadata"]["annotations"],
    });
    fingerprint::of(&decided)
}

/// What a template's resource sets where others may set things too.
fn templated_keys(resource: &Value) -> Vec<String> {
    let mut keys = Vec::new();
    for map in ["labels", "annotations"] {
        for (key, _) in resource["metadata"][map].entries() {
            keys.push(format!("{map}/{key}"));
        }
    }
    for field in SHARED {
        if resource.get(field).is_some() {
            keys.push(field.to_owned());
        }
    }
    keys
}

/// One of a template's resources, as it is created.
pub struct Wanted {
    pub object: Value,
    pub fingerprint: u64,
}

impl Wanted {
    /// `owner` is the template's metadata.
    pub fn new(mut object: Value, owner: &Value) -> Self {
        let keys = templated_keys(&object);

        let metadata = object.slot("metadata");
        metadata.unset("namespace");
        if !keys.is_empty() {
            *metadata.slot("annotations").slot(TEMPLATED_KEYS) = keys.join(",").into();
        }
        *metadata.slot("labels").slot(LABEL) = "true".into();
        metadata["ownerReferences"] = json!([{
            "apiVersion": API_VERSION,
            "kind": "NamespaceTemplate",
            "name": owner["name"],
            "uid": owner["uid"],
            "controller": true,
        }]);

        Self {
            fingerprint: fingerprint_of(&object),
            object,
        }
    }

    /// Whether `live` can only be made anew, since it differs in a field that cannot change.
    pub fn needs_a_new_object(&self, live: &Value) -> bool {
        let fixed = [
            "/roleRef/kind",
            "/roleRef/name",
            "/type",
            "/spec/scopes",
            "/spec/scopeSelector",
        ];
        let differs = |pointer: &&str| self.object.pointer(pointer) != live.pointer(pointer);
        live["immutable"] == true || fixed.iter().any(differs)
    }

    /// The object that replaces `live`, so that rules added to it go too. Other people's labels and
    /// annotations stay.
    pub fn onto(&self, live: &Value) -> Value {
        let earlier_keys: Vec<&str> = live["metadata"]["annotations"][TEMPLATED_KEYS]
            .text()
            .split(',')
            .collect();

        let mut metadata = live["metadata"].clone();
        let earlier_entries = earlier_keys.iter().filter_map(|key| key.split_once('/'));
        for (map, key) in earlier_entries.chain([("annotations", TEMPLATED_KEYS)]) {
            if let Some(entries) = metadata.get_mut(map) {
                entries.unset(key);
            }
        }
        for map in ["labels", "annotations"] {
            let entries = &self.object["metadata"][map];
            if entries.is_object() {
                json_patch::merge(metadata.slot(map), entries);
            }
        }

        let mut object = self.object.clone();
        object["metadata"] = metadata;
        for field in SHARED {
            if let Some(value) = live.get(field)
                && !earlier_keys.contains(&field)
            {
                object.fill(field, value.clone());
            }
        }
        object
    }
}
