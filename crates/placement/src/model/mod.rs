//! Slim, lenient views of the objects that placement reads. Fields that we do not know are skipped.

pub(crate) mod affinity;
pub(crate) mod excerpt;
pub(crate) mod group;
pub(crate) mod labels;
pub(crate) mod node;
pub(crate) mod node_selector;
pub(crate) mod pod;
pub(crate) mod pod_view;
pub(crate) mod requests;
pub(crate) mod storage;
pub(crate) mod taint;

use std::sync::Arc;

use serde::Deserialize;

/// Text that many objects share.
pub(crate) type Name = Arc<str>;

/// `namespace/name`, or the name of a cluster-scoped object.
pub type Key = Arc<str>;

/// The namespace, which may be empty, and the name in a key.
pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}
