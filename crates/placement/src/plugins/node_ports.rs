//! One host port serves one pod.

use serde::Deserialize;

use super::Args;
use crate::{
    cluster::Cluster,
    model::{pod::Pod, pod_view::Port},
    plugin::{Plugin, Prepared, Rejection, predicate},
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
            used.any(|used| wanted.iter().any(|own| clash(own, used)))
                .then(|| {
                    Rejection::resolvable(
                        "node(s) didn't have free ports for the requested pod ports",
                    )
                })
        })
    }

    fn filters_locally(&self) -> bool {
        true
    }
}

fn clash(a: &Port, b: &Port) -> bool {
    let is_tcp = |port: &Port| port.protocol.is_empty() || port.protocol == "TCP";
    let is_everywhere = |port: &Port| port.address.is_empty() || port.address == "0.0.0.0";
    a.number == b.number
        && (a.protocol == b.protocol || is_tcp(a) && is_tcp(b))
        && (a.address == b.address || is_everywhere(a) || is_everywhere(b))
}
