//! The smallest changes that would let a pod fit.

use serde::Serialize;

use super::Simulator;
use crate::{
    cluster::NodeId,
    diagnosis::Distance,
    filters::Filters,
    model::{node::Node, pod::Pod},
    plugin::Rejection,
    profile::Enabled,
};

const MAX_REMEDIES: usize = 3;

/// With all of these changes, the pod would fit this node.
#[derive(Debug, PartialEq, Serialize)]
pub struct Remedy {
    pub node: String,
    pub changes: Vec<String>,
}

impl Simulator {
    /// The remedy for the nearest node comes first, and no two are of the same kind.
    pub fn remedies(&self, pod: &Pod) -> Vec<Remedy> {
        let profile = &self.config.profiles[self.profile_of(pod)];
        let Ok(filters) = Filters::prepare(profile, pod, &self.cluster) else {
            return Vec::new();
        };

        let mut kinds = Vec::new();
        let mut remedies = Vec::new();
        for id in nearest_first(&filters) {
            let Some(node) = self.cluster.nodes.get(id) else {
                continue;
            };
            let objections = Vec::from_iter(filters.objections(id, &[]));
            let mut kind = Vec::new();
            for (filter, rejection) in &objections {
                kind.extend(
                    rejection
                        .reasons
                        .iter()
                        .map(|reason| (*filter, reason.to_string())),
                );
            }

            if kind.is_empty() || remedies.len() == MAX_REMEDIES {
                break;
            }
            if kinds.contains(&kind) {
                continue;
            }
            kinds.push(kind);

            let mut changes = Vec::new();
            for (filter, rejection) in &objections {
                let enabled = &profile.filters[*filter];
                match filters.detail(*filter, id) {
                    Some(detail) => changes.push(format!("satisfy {} ({detail})", enabled.name)),
                    None => changes.extend(advice(enabled, pod, node, rejection)),
                }
            }
            changes.dedup();

            let node = self.cluster.nodes.name(id).to_string();
            remedies.push(Remedy { node, changes });
        }
        remedies
    }
}

/// The plugin's own remedy for each of its reasons, or else the reason itself.
fn advice(filter: &Enabled, pod: &Pod, node: &Node, rejection: &Rejection<'_>) -> Vec<String> {
    let mut changes = Vec::new();
    for &reason in &rejection.reasons {
        match filter.plugin.remedy(pod, node, reason) {
            Some(remedy) => changes.extend(remedy),
            None => changes.push(format!("satisfy {} ({reason})", filter.name)),
        }
    }
    changes
}

fn nearest_first(filters: &Filters<'_>) -> Vec<NodeId> {
    let nodes = &filters.cluster.nodes;
    let mut nearest = Vec::from_iter(nodes.present().ones());

    // A DaemonSet's pod is of use on its own node alone.
    if let Some(selector) = &filters.pod.needs.selector
        && let Some(named) = selector.named_nodes()
    {
        let is_named = |node: &NodeId| named.contains(&**nodes.name(*node));
        if nearest.iter().any(is_named) {
            nearest.retain(is_named);
        }
    }

    nearest.sort_by_cached_key(|node| {
        let rejections = filters
            .objections(*node, &[])
            .map(|(_, rejection)| rejection);
        (Distance::of(filters.pod, rejections), nodes.name(*node))
    });
    nearest
}
