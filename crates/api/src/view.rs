//! The parts that most views of other people's objects share.
//!
//! These are for reading an object. An index that keeps one entry for each pod should copy out the
//! few fields that it needs.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

/// An object's `metadata`. Its annotations and labels are skipped unless a type is given for them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata<Annotations = IgnoredAny, Labels = IgnoredAny> {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub annotations: Annotations,
    pub labels: Labels,
    pub owner_references: Vec<OwnerReference>,
}

impl<Annotations, Labels> Metadata<Annotations, Labels> {
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub name: String,
    pub kind: String,
    pub api_version: String,
    pub uid: String,
    pub controller: bool,
}

/// A condition of a pod or a node. It has no times, so a heartbeat does not change it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
}

impl Condition {
    /// Whether this is the condition `Ready`, and it is true.
    pub fn says_ready(&self) -> bool {
        self.r#type == "Ready" && self.status == "True"
    }
}
