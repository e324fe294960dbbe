//! A volume that is labelled with a zone or region is used only there.

use serde::Deserialize;

use super::{Args, volume_binding::storage_may_help};
use crate::{
    cluster::Cluster,
    model::pod::Pod,
    plugin::{Event, Plugin, Prepared, Rejection, Unschedulable, predicate},
};

const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";

/// Each label, with the one that has replaced it.
const LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
    (ZONE, ZONE),
    (REGION, REGION),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct VolumeZone {}

impl Args for VolumeZone {}

impl Plugin for VolumeZone {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let claims = pod.footprint.claims.iter().filter(|used| !used.ephemeral);
        let mut places = Vec::new();
        for claim in claims.filter_map(|used| cluster.storage.claims.get(&used.key)) {
            if claim.spec.volume_name.is_empty() {
                continue;
            }
            let missing = || {
                let name = &claim.spec.volume_name;
                Unschedulable(format!("persistentvolume {name:?} not found"))
            };
            let labels = &cluster
                .storage
                .volume_of(claim)
                .ok_or_else(missing)?
                .metadata
                .labels;
            places.extend(
                LABELS
                    .iter()
                    .filter_map(|keys| Some((keys, labels.get(keys.0)?))),
            );
        }

        if places.is_empty() {
            return Ok(None);
        }

        predicate(move |node, _| {
            let labels = &cluster.nodes.get(node)?.labels;
            // A node with none of these labels is in a cluster with one zone.
            if LABELS.iter().all(|(key, _)| labels.get(key).is_none()) {
                return None;
            }

            let is_there = places.iter().all(|((key, successor), values)| {
                let of_node = labels.get(key).or_else(|| labels.get(successor));
                values
                    .split("__")
                    .any(|value| Some(value.trim()) == of_node)
            });
            (!is_there).then(|| Rejection::unresolvable("node(s) had no available volume zone"))
        })
    }

    fn may_help(&self, pod: &Pod, event: &Event<'_>, _: &Cluster) -> bool {
        storage_may_help(pod, event)
    }
}
