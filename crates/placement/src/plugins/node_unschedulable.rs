//! Keeps pods off cordoned nodes.

use serde::Deserialize;

use super::Args;
use crate::{
    cluster::Cluster,
    model::{node::Node, pod::Pod, taint::Taint},
    plugin::{Plugin, Prepared, Reason, Rejection, predicate},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeUnschedulable {}

impl Args for NodeUnschedulable {}

impl Plugin for NodeUnschedulable {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let cordon = Taint {
            key: "node.kubernetes.io/unschedulable".into(),
            value: String::new(),
            effect: "NoSchedule".into(),
        };
        if cordon.is_tolerated(&pod.needs.tolerations) {
            return Ok(None);
        }
        predicate(|node, _| {
            let is_cordoned = cluster.nodes.is_cordoned(node);
            is_cordoned.then(|| Rejection::unresolvable("node(s) were unschedulable"))
        })
    }

    fn filters_locally(&self) -> bool {
        true
    }

    fn remedy(&self, _: &Pod, _: &Node, _: Reason<'_>) -> Option<Vec<String>> {
        Some(vec!["uncordon the node".to_owned()])
    }
}
