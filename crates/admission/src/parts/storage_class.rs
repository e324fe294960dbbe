//! `defaults.storageClassName`: the class of a claim whose author chose none.

use serde_json::Value;
use windlass_api::{decode::FieldError, json::Lenient, v1alpha1::AdmissionPolicySpec};

use crate::{
    Facts,
    edit::Edit,
    part::{Interest, Part, Use},
};

const RULE: &str = "defaults/storageClassName";

#[derive(Debug)]
pub(super) struct DefaultStorageClass(String);

impl Part for DefaultStorageClass {
    const ADDRESSES: &[&str] = &[RULE];
    const CHANGES: &[Interest] = &[Interest::NewClaim];

    fn compile(spec: &mut AdmissionPolicySpec, _: &mut Vec<FieldError>) -> Option<Self> {
        spec.defaults.storage_class_name.take().map(Self)
    }

    fn change(uses: &[Use<'_, Self>], edit: &mut Edit<'_>, _: &Facts<'_>) {
        let is_in_force = |used: &&Use<'_, Self>| !used.authority.waivers.cover(RULE, &[]);
        let Some(first) = uses.iter().find(is_in_force) else {
            return;
        };

        let class = first.part.0.as_str();
        if !has_chosen_storage(edit.object) && edit.spec()["storageClassName"] != class {
            let author = first.authority.part(RULE);
            edit.set(author, None, &["spec", "storageClassName"], class.into());
        }
    }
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
