//! Node selectors and node affinity, the pod's own and the profile's.

use serde::Deserialize;
use windlass_api::decode::FieldError;

use super::{Args, within};
use crate::{
    cluster::{Cluster, NodeId},
    model::{node_selector, pod::Pod},
    plugin::{Plugin, Prepared, Rejection, Scores, predicate},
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
            .try_for_each(|own| within(field, own.weight.into(), 1..=100))
    }
}

impl Plugin for NodeAffinity {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let own = pod.needs.selector.as_ref();
        if own
            .and_then(|own| own.named_nodes())
            .is_some_and(|names| names.is_empty())
        {
            return Err("pod affinity terms conflict".to_owned());
        }
        let [added, own] = [self.added_affinity.required.as_ref(), own]
            .map(|selector| Some(cluster.nodes.selected_by(selector?)));
        if added.is_none() && own.is_none() {
            return Ok(None);
        }
        predicate(move |node, _| {
            if added.as_ref().is_some_and(|set| !set.contains(node)) {
                return Some(Rejection::unresolvable(
                    "node(s) didn't match scheduler-enforced node affinity",
                ));
            }
            (!own.as_ref()?.contains(node)).then(|| {
                Rejection::unresolvable("node(s) didn't match Pod's node affinity/selector")
            })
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
}
