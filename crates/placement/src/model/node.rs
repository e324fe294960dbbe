//! A node.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::Value;
use windlass_api::quantity::Quantity;

use super::{
    Name,
    labels::Labels,
    requests::amount,
    taint::{Taint, Toleration},
};

pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";

/// What placement knows of a node. A heartbeat changes none of it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "View")]
pub(crate) struct Node {
    pub name: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    pub allocatable: Vec<(Name, i64)>,
    pub images: Vec<Arc<Image>>,
    pub declared_features: Vec<Name>,
    /// It does not exist yet, and is taken to get the features and the CSI drivers that pods need.
    pub is_planned: bool,
    /// What custom plugins read of it.
    pub excerpt: Option<Arc<Value>>,
}

/// The nodes that have an image share this.
#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Image {
    names: Option<Vec<Name>>,
    pub size_bytes: i64,
}

impl Image {
    pub fn names(&self) -> &[Name] {
        self.names.as_deref().unwrap_or_default()
    }
}

impl Node {
    /// Whether every filter gives the two the same answer. Images count only for scores.
    pub fn filters_like(&self, other: &Self) -> bool {
        self.labels == other.labels
            && self.taints == other.taints
            && self.unschedulable == other.unschedulable
            && self.allocatable == other.allocatable
            && self.declared_features == other.declared_features
            && self.excerpt == other.excerpt
    }

    /// The first taint that keeps a pod with these tolerations away.
    pub fn barring_taint(&self, tolerations: &[Toleration]) -> Option<&Taint> {
        self.taints
            .iter()
            .find(|taint| taint.is_hard() && !taint.is_tolerated(tolerations))
    }
}

/// The scheduler gets only the fields in the client's `protobuf/node.rs`, so a new one goes there too.
#[derive(Default, Deserialize)]
#[serde(default)]
struct View {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    declared_features: Vec<Name>,
    capacity: BTreeMap<Name, Quantity>,
    allocatable: Option<BTreeMap<Name, Quantity>>,
    images: Vec<Arc<Image>>,
}

impl From<View> for Node {
    fn from(view: View) -> Self {
        let View {
            metadata,
            spec,
            status,
        } = view;
        let allocatable = status.allocatable.unwrap_or(status.capacity).into_iter();

        Self {
            name: metadata.name.into(),
            labels: metadata.labels,
            taints: spec.taints,
            unschedulable: spec.unschedulable,
            allocatable: allocatable
                .map(|(name, quantity)| (name.clone(), amount(&name, quantity)))
                .collect(),
            images: status.images,
            declared_features: status.declared_features,
            is_planned: false,
            excerpt: None,
        }
    }
}
