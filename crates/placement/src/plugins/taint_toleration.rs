//! Keeps pods off nodes whose taints they do not tolerate.

use serde::Deserialize;
use smallvec::smallvec;

use super::Args;
use crate::{
    cluster::{Cluster, NodeId},
    model::pod::Pod,
    plugin::{MAX_SCORE, Plugin, Prepared, Reason, Rejection, Scores, predicate},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TaintToleration {}

impl Args for TaintToleration {}

impl Plugin for TaintToleration {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let tolerated = cluster.nodes.tolerated_by(&pod.needs.tolerations);
        predicate(move |node, _| {
            if tolerated.contains(node) {
                return None;
            }
            let taint = cluster
                .nodes
                .get(node)?
                .barring_taint(&pod.needs.tolerations)?;
            Some(Rejection {
                reasons: smallvec![Reason::Taint(taint)],
                resolvable: false,
            })
        })
    }

    fn filters_locally(&self) -> bool {
        true
    }

    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let counts = cluster.nodes.soft_taints(&pod.needs.tolerations);
        if counts.is_empty() {
            return Scores::Same(MAX_SCORE);
        }
        Scores::normalized(nodes.iter().map(|node| counts[*node]).collect(), true)
    }
}
