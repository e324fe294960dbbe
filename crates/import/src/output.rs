//! The objects that an input becomes, and what its reader should know of them.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use windlass_api::{API_VERSION, json::Lenient};

/// These belong to the tool that applied the input, or tell the other project what to do.
const FOREIGN_KEYS: [&str; 14] = [
    "kubectl.kubernetes.io/",
    "meta.helm.sh/",
    "helm.sh/chart",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/instance",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "kustomize.toolkit.fluxcd.io/name",
    "pod-policies.kyverno.io/",
    "kyverno.io/",
    "policies.kyverno.io/minversion",
    "rollout.argoproj.io/",
    "autoscaling.keda.sh/",
    "scaledobject.keda.sh/",
];

#[derive(Default)]
pub(crate) struct Output {
    pub objects: Vec<Value>,
    /// What is left to do by hand, or is not quite as it was.
    pub notes: BTreeSet<String>,
}

impl Output {
    pub fn note(&mut self, text: impl Into<String>) {
        self.notes.insert(text.into());
    }
}

/// A cluster-scoped object of ours, with the labels and the annotations of `input`.
pub(crate) fn cluster_object(kind: &str, name: &str, input: &Value, spec: Value) -> Value {
    let mut metadata = json!({"name": name});
    for field in ["labels", "annotations"] {
        let kept: Map<String, Value> = input["metadata"][field]
            .entries()
            .filter(|(key, _)| !FOREIGN_KEYS.iter().any(|prefix| key.starts_with(prefix)))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        put(&mut metadata, field, kept);
    }
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
}

/// An object of ours with the name and the namespace of `input`.
pub(crate) fn namespaced_object(kind: &str, input: &Value, spec: Value) -> Value {
    let metadata = &input["metadata"];
    let mut object = cluster_object(kind, metadata["name"].text(), input, spec);
    put(
        &mut object["metadata"],
        "namespace",
        metadata["namespace"].clone(),
    );
    object
}

/// Sets an entry, unless the value is null or empty.
pub(crate) fn put(map: &mut Value, key: &str, value: impl Into<Value>) {
    let value = value.into();
    let is_empty = match &value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => false,
    };
    if !is_empty {
        *map.slot(key) = value;
    }
}

/// Makes a name fit for a rule or an object, and leaves one that is fit as it is.
pub(crate) fn fit_name(written: &str) -> String {
    let is_fit = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let replaced = written.replace(|c| !is_fit(c), "-");
    let trimmed = replaced.trim_matches(|c: char| !c.is_ascii_alphanumeric());

    if trimmed.is_empty() {
        return "unnamed".to_owned();
    }
    format!("{trimmed:.200}")
}

/// A name for an object that is split off from the one called `name`.
pub(crate) fn derived_name(name: &str, part: &str) -> String {
    let part = fit_name(part).to_lowercase().replace(['_', '.'], "-");
    format!("{name:.150}-{part:.100}")
        .trim_end_matches('-')
        .to_owned()
}
