//! Makes a ReplicaSet of a Rollout's template.

use serde_json::{Value, json};
use windlass_api::{API_VERSION, fingerprint, json::Lenient, workload::TEMPLATE_HASH};

use super::observed::{Rollout, SOURCE};

pub fn owner_reference(rollout: &Rollout) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "Rollout",
        "name": rollout.metadata.name,
        "uid": rollout.metadata.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

/// The ReplicaSet for the present template, without its size and number.
pub fn of(rollout: &Rollout) -> Value {
    let hash = fingerprint::label(fingerprint::of(&json!([
        rollout.spec.template,
        rollout.status.collision_count
    ])));

    let mut template = rollout.spec.template.to_value();
    let mut selector = json!(rollout.spec.selector);
    *template.slot("metadata").slot("labels").slot(TEMPLATE_HASH) = hash.as_str().into();
    *selector.slot("matchLabels").slot(TEMPLATE_HASH) = hash.as_str().into();

    let name = &rollout.metadata.name;
    let stem = name[..name.floor_char_boundary(242)].trim_end_matches('.');

    json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {
            "name": format!("{stem}-{hash}"),
            "labels": template["metadata"]["labels"],
            "annotations": {SOURCE: rollout.source()},
            "ownerReferences": [owner_reference(rollout)],
        },
        "spec": {"selector": selector, "template": template},
    })
}
