//! The default storage class of a PersistentVolumeClaim.

use serde_json::Value;
use windlass_api::json::Lenient;

use crate::{Violation, applied::Applied};

const RULE: &str = "defaults/storageClassName";

/// Gives a claim its class, if its author chose none. Returns the change that it made.
pub(crate) fn storage_class<'a>(
    policies: &'a [Applied<'a>],
    claim: &mut Value,
) -> Option<Violation> {
    if has_chosen_storage(claim) {
        return None;
    }

    let (applied, class) = policies
        .iter()
        .filter(|applied| !applied.waivers.cover(RULE, &[]))
        .find_map(|applied| {
            let class = applied.policy.spec.defaults.storage_class_name.as_deref()?;
            Some((applied, class))
        })?;
    if claim["spec"]["storageClassName"] == class {
        return None;
    }

    *claim.slot("spec").slot("storageClassName") = class.into();
    let field = "spec.storageClassName".to_owned();
    Some(
        applied
            .part(RULE)
            .change(field, format!("set to {class:?}")),
    )
}

fn has_chosen_storage(claim: &Value) -> bool {
    let metadata = &claim["metadata"];
    let spec = &claim["spec"];

    // The API server fills in the cluster's default class after it has noted who wrote which field.
    let writers = metadata["managedFields"].items();
    let is_class_by_author = writers.is_empty()
        || writers
            .iter()
            .any(|entry| !entry["fieldsV1"]["f:spec"]["f:storageClassName"].is_null());

    (is_class_by_author && !spec["storageClassName"].is_null())
        || !spec["volumeName"].text().is_empty()
        || !spec["selector"].is_null()
        || !metadata["annotations"]["volume.beta.kubernetes.io/storage-class"].is_null()
}
