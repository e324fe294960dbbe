//! The version of Kubernetes among a state's objects.

use serde_json::{Value, json};
use windlass_api::version::KubeVersion;

use super::chart;
use crate::{files::Found, terminal};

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
pub fn choose(asked: Option<KubeVersion>, objects: &[Found]) -> KubeVersion {
    let record = objects.iter().rfind(|found| is_record(&found.object));
    let recorded = record.and_then(|found| {
        found.object["data"][KEY]
            .as_str()?
            .strip_prefix("1.")?
            .parse()
            .ok()
    });
    let version = asked.or(recorded.map(KubeVersion::new)).unwrap_or_default();

    if let Some(caveat) = version.caveat() {
        terminal::warn(&caveat);
    }
    version
}
