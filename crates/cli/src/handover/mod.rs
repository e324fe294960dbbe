//! `adopt` and `release`. Each step can be repeated, so running a command again finishes it.

mod adopt;
mod release;

use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, drop_nulls},
    resources::Resource,
};

pub use self::{adopt::adopt, release::release};

/// This annotation marks a Deployment that is being given its pods. Its value, `paused` or
/// `running`, says how the Deployment is to be left.
const RELEASING: &str = "windlass.dev/releasing";

/// A Deployment and a Rollout have these fields of the spec in common.
const SHARED_FIELDS: [&str; 7] = [
    "replicas",
    "selector",
    "template",
    "minReadySeconds",
    "revisionHistoryLimit",
    "progressDeadlineSeconds",
    "paused",
];

#[derive(clap::Args)]
pub struct Args {
    /// deployment/NAME to adopt, or rollout/NAME to release
    target: String,
    /// Only show the steps
    #[arg(long)]
    dry_run: bool,
}

/// Annotations that speak of one object, and would be false on another.
const UNCOPIED_ANNOTATIONS: [&str; 4] = [
    "deployment.kubernetes.io/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "argocd.argoproj.io/tracking-id",
    RELEASING,
];

/// The same workload, as another kind.
fn counterpart(object: &Value, resource: Resource) -> Value {
    let mut spec: Value = SHARED_FIELDS
        .into_iter()
        .map(|field| (field, object["spec"][field].clone()))
        .collect();
    let strategy = &object["spec"]["strategy"];
    spec["strategy"] = match strategy["type"].text() {
        "Recreate" => json!({"type": "Recreate"}),
        _ => json!({"type": "RollingUpdate", "rollingUpdate": strategy["rollingUpdate"]}),
    };

    let metadata = &object["metadata"];
    let is_copied = |key: &str| {
        !UNCOPIED_ANNOTATIONS
            .iter()
            .any(|prefix| key.starts_with(prefix))
    };
    let annotations: Value = metadata["annotations"]
        .entries()
        .filter(|(key, _)| is_copied(key))
        .map(|(key, value)| (key, value.clone()))
        .collect();

    let mut copy = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {
            "name": metadata["name"],
            "labels": metadata["labels"],
            "annotations": annotations,
        },
        "spec": spec,
    });
    drop_nulls(&mut copy);
    copy
}
