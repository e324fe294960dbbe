//! Node selectors and node affinity, the pod's own and the profile's.

use serde::Deserialize;
use windlass_api::decode::FieldError;

use super::{Args, within};
use crate::{
    cluster::{Cluster, NodeId},
    model::{node::Node, node_selector, pod::Pod},
    plugin::{Plugin, Prepared, Reason, Rejection, Scores, Unschedulable, predicate},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct NodeAffinity {
    #[serde(deserialize_with = "crate::strict::node_affinity")]
    added_affinity: node_selector::NodeAffinity,
}

impl Args for NodeAffinity {
    fn validate(&self) -> Result<(), FieldError> {
        let field = "addedAffinity.preferredDuringSchedulingIgnoredDuringExecution.weight";
        self.added_affinity
            .preferred
            .iter()
            .try_for_each(|weighted| within(field, weighted.weight.into(), 1..=100))
    }
}

impl Plugin for NodeAffinity {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let selector = pod.needs.selector.as_ref();
        let named = selector.and_then(|selector| selector.named_nodes());
        if named.is_some_and(|names| names.is_empty()) {
            return Err(Unschedulable("pod affinity terms conflict".to_owned()));
        }

        let added = self.added_affinity.required.as_ref();
        let by_profile = added.map(|selector| cluster.nodes.selected_by(selector));
        let by_pod = selector.map(|selector| cluster.nodes.selected_by(selector));
        if by_profile.is_none() && by_pod.is_none() {
            return Ok(None);
        }

        predicate(move |node, _| {
            let reason = if by_profile
                .as_ref()
                .is_some_and(|nodes| !nodes.contains(node))
            {
                "node(s) didn't match scheduler-enforced node affinity"
            } else if by_pod.as_ref().is_some_and(|nodes| !nodes.contains(node)) {
                "node(s) didn't match Pod's node affinity/selector"
            } else {
                return None;
            };
            Some(Rejection::unresolvable(reason))
        })
    }

    fn filters_locally(&self) -> bool {
        true
    }

    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        if self.added_affinity.preferred.is_empty() && pod.needs.preferences.is_empty() {
            return Scores::Skipped;
        }

        let mut sums = vec![0; nodes.len()];
        for wish in self
            .added_affinity
            .preferred
            .iter()
            .chain(&pod.needs.preferences)
        {
            let preferred = cluster.nodes.preferred_by(&wish.preference);
            for (sum, node) in sums.iter_mut().zip(nodes) {
                *sum += i64::from(wish.weight) * i64::from(preferred.contains(*node));
            }
        }
        Scores::normalized(sums, false)
    }

    fn is_kubelet_check(&self) -> bool {
        true
    }

    fn remedy(&self, _: &Pod, _: &Node, _: Reason<'_>) -> Option<Vec<String>> {
        let change = "relax its nodeSelector or node affinity, or label the node to match";
        Some(vec![change.to_owned()])
    }

    fn reason_for_unnamed_nodes(&self) -> Option<&'static str> {
        Some("node(s) didn't satisfy plugin(s) [NodeAffinity]")
    }
}
