//! The version of Kubernetes among a state's objects.

use serde_json::{Value, json};
use windlass_api::{json::Lenient, version::KubeVersion};

use crate::{Found, chart};

const NAME: &str = "windlass-snapshot";
const KEY: &str = "kubeVersion";

/// Returns a ConfigMap that holds the version. It is no object of the cluster, and so has no UID.
pub fn record(version: KubeVersion) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": NAME, "labels": {chart::NAME_LABEL: chart::NAME}},
        "data": {KEY: version.to_string()},
    })
}

pub fn is_record(object: &Value) -> bool {
    chart::owns(object, "ConfigMap")
        && object["metadata"]["name"] == NAME
        && object["metadata"]["uid"].is_null()
}

/// Returns the version that is asked for, or else the recorded one, or else the newest.
pub(crate) fn choose(asked: Option<KubeVersion>, objects: &[Found]) -> KubeVersion {
    asked.or_else(|| recorded(objects)).unwrap_or_default()
}

fn recorded(objects: &[Found]) -> Option<KubeVersion> {
    let record = objects.iter().rfind(|found| is_record(&found.object))?;
    let minor = record.object["data"][KEY].text().strip_prefix("1.")?;
    minor.parse().ok().map(KubeVersion::new)
}
