//! Keeps a pod off nodes whose kubelet lacks a feature that the pod uses.

use serde::Deserialize;
use windlass_api::version::Behavior;

use super::Args;
use crate::{
    cluster::Cluster,
    model::pod::Pod,
    plugin::{Plugin, Prepared, Rejection, predicate},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeDeclaredFeatures {}

impl Args for NodeDeclaredFeatures {}

impl Plugin for NodeDeclaredFeatures {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let needed = &pod.needs.features;
        if needed.is_empty() || !cluster.has(Behavior::DeclaredFeatures) {
            return Ok(None);
        }

        predicate(move |node, _| {
            let node = cluster.nodes.get(node).filter(|node| !node.is_planned)?;
            let is_declared = |feature: &&str| {
                node.declared_features
                    .iter()
                    .any(|name| **name == **feature)
            };
            (!needed.iter().all(is_declared))
                .then(|| Rejection::unresolvable("node(s) didn't match Pod's required features"))
        })
    }

    fn filters_locally(&self) -> bool {
        true
    }

    fn is_kubelet_check(&self) -> bool {
        true
    }
}
