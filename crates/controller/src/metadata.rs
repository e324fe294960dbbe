//! What we read of the metadata of our own objects.

use serde::Deserialize;
use windlass_api::view;

pub type Metadata = view::Metadata<Annotations>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "kubernetes.io/change-cause")]
    pub change_cause: Option<String>,
}

/// An object with a typed spec and status.
#[derive(Clone, Debug, Deserialize)]
pub struct Object<Spec, Status> {
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}
