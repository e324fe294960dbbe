//! Slim, lenient views of the objects that placement reads. Fields that we do not know are skipped.

pub(crate) mod affinity;
mod charge;
pub(crate) mod device;
pub(crate) mod device_class;
pub(crate) mod excerpt;
pub(crate) mod gang_sources;
pub(crate) mod group;
pub(crate) mod json;
pub(crate) mod labels;
pub(crate) mod node;
pub(crate) mod node_selector;
pub(crate) mod pod;
pub(crate) mod pod_claims;
mod pod_reader;
pub(crate) mod pod_view;
pub(crate) mod pool;
pub(crate) mod quota;
pub(crate) mod requests;
pub(crate) mod resource_claim;
pub(crate) mod storage;
pub(crate) mod taint;
mod tally;
pub(crate) mod team;

use std::sync::Arc;

use serde::Deserialize;
pub use windlass_api::key::Key;
pub(crate) use windlass_api::key::split_key;

/// Text that many objects share.
pub(crate) type Name = Arc<str>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}
