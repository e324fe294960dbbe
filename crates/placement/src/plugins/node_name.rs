//! A pod that names its node runs nowhere else. No scheduler sees it, so there is no filter.

use serde::Deserialize;

use super::Args;
use crate::{
    model::{node::Node, pod::Pod},
    plugin::{KubeletRule, Plugin},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeName {}

impl Plugin for NodeName {}

impl Args for NodeName {
    const KUBELET_RULE: Option<KubeletRule> = Some(is_another_node);
}

fn is_another_node(_: &Pod, node_name: &str, node: &Node) -> Option<&'static str> {
    (*node.name != *node_name).then_some("node(s) didn't match the requested node name")
}
