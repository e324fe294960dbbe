//! The few fields of a pod that its group's status depends on.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use windlass_placement::NO_CONTROLLER;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct MemberView {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub labels: Labels,
    owner_references: Vec<Owner>,
    pub creation_timestamp: Option<Timestamp>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Owner {
    uid: String,
    controller: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Labels {
    #[serde(rename = "scheduling.x-k8s.io/pod-group")]
    pub group: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub scheduler_name: String,
    pub node_name: Option<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    pub start_time: Option<Timestamp>,
}

impl MemberView {
    pub fn is_bound(&self) -> bool {
        self.spec.node_name.is_some()
    }

    pub fn controller_uid(&self) -> &str {
        let owners = &self.metadata.owner_references;
        match owners.iter().find(|owner| owner.controller) {
            Some(controller) => &controller.uid,
            None => NO_CONTROLLER,
        }
    }
}
