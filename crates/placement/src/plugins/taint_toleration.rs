//! Keeps pods off nodes whose taints they do not tolerate.

use serde::Deserialize;
use smallvec::smallvec;

use super::Args;
use crate::{
    cluster::{Cluster, NodeId},
    model::{node::Node, pod::Pod, taint::Taint},
    plugin::{KubeletRule, MAX_SCORE, Plugin, Prepared, Reason, Rejection, Scores, predicate},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TaintToleration {}

impl Args for TaintToleration {
    const KUBELET_RULE: Option<KubeletRule> = Some(has_evicting_taint);
}

/// A kubelet heeds only `NoExecute` taints.
fn has_evicting_taint(pod: &Pod, _: &str, node: &Node) -> Option<&'static str> {
    let evicts =
        |taint: &Taint| taint.effect == "NoExecute" && !taint.is_tolerated(&pod.needs.tolerations);
    node.taints
        .iter()
        .any(evicts)
        .then_some("node(s) had untolerated taint(s)")
}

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

    fn remedy(&self, pod: &Pod, node: &Node, _: Reason<'_>) -> Option<Vec<String>> {
        // The rejection names only the first taint, and the pod must tolerate all of them.
        let barring = node
            .taints
            .iter()
            .filter(|taint| taint.is_hard() && !taint.is_tolerated(&pod.needs.tolerations))
            // Uncordoning the node removes this one.
            .filter(|taint| taint.key != "node.kubernetes.io/unschedulable");
        Some(barring.map(tolerate).collect())
    }
}

fn tolerate(Taint { key, value, effect }: &Taint) -> String {
    if value.is_empty() {
        format!("tolerate the taint {key}:{effect}")
    } else {
        format!("tolerate the taint {key}={value}:{effect}")
    }
}
