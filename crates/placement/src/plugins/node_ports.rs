//! One host port serves one pod.

use serde::Deserialize;

use super::Args;
use crate::{
    cluster::Cluster,
    model::{node::Node, pod::Pod, pod_view::Port},
    plugin::{Plugin, Prepared, Reason, Rejection, predicate},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NodePorts {}

impl Args for NodePorts {}

impl Plugin for NodePorts {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let wanted = &pod.footprint.ports;
        if wanted.is_empty() {
            return Ok(None);
        }

        predicate(move |node, what_if| {
            let mut used = what_if
                .pods(cluster, node)
                .flat_map(|other| &other.footprint.ports);
            let is_taken = used.any(|used| wanted.iter().any(|port| clash(port, used)));
            let reason = "node(s) didn't have free ports for the requested pod ports";
            is_taken.then(|| Rejection::resolvable(reason))
        })
    }

    fn filters_locally(&self) -> bool {
        true
    }

    fn is_kubelet_check(&self) -> bool {
        true
    }

    fn remedy(&self, _: &Pod, _: &Node, _: Reason<'_>) -> Option<Vec<String>> {
        Some(vec!["use another hostPort".to_owned()])
    }
}

fn clash(a: &Port, b: &Port) -> bool {
    let is_tcp = |port: &Port| port.protocol.is_empty() || port.protocol == "TCP";
    let is_everywhere = |port: &Port| port.address.is_empty() || port.address == "0.0.0.0";
    a.number == b.number
        && (a.protocol == b.protocol || is_tcp(a) && is_tcp(b))
        && (a.address == b.address || is_everywhere(a) || is_everywhere(b))
}
