//! A CSI driver can attach only so many volumes to a node.

use rustc_hash::FxHashSet;
use serde::Deserialize;
use smallvec::smallvec;

use super::Args;
use crate::{
    cluster::{Cluster, storage::Storage},
    model::{node::Node, pod::Pod},
    plugin::{Event, Plugin, Prepared, Reason, Rejection, predicate},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeVolumeLimits {}

impl Args for NodeVolumeLimits {}

/// The driver and a name for each volume that a pod attaches, or will once it is provisioned.
fn handles<'a>(pod: &'a Pod, storage: &'a Storage) -> impl Iterator<Item = (&'a str, &'a str)> {
    let claimed = pod.footprint.claims.iter().filter_map(|used| {
        let claim = storage.claims.get(&used.key)?;
        match storage.volume_of(claim) {
            Some(volume) => volume.handle(),
            None => Some((storage.classes.get(claim.class())?.driver(), &*used.key)),
        }
    });
    claimed.chain(
        pod.footprint
            .disks
            .iter()
            .map(|disk| (disk.driver, disk.id.as_str())),
    )
}

impl Plugin for NodeVolumeLimits {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let storage = &cluster.storage;
        let wanted: FxHashSet<_> = handles(pod, storage).collect();
        if wanted.is_empty() {
            return Ok(None);
        }
        let insists = |driver: &&str| {
            storage
                .drivers
                .get(*driver)
                .is_some_and(|driver| driver.prevent_pod_scheduling_if_missing)
        };
        let required = Vec::from_iter(
            handles(pod, storage)
                .map(|(driver, _)| driver)
                .filter(insists),
        );

        predicate(move |node, what_if| {
            let name = cluster.nodes.name(node);
            let is_installed = |driver: &str| {
                storage
                    .node_drivers
                    .get(name)
                    .is_some_and(|drivers| drivers.has(driver))
            };
            if let Some(missing) = required.iter().find(|driver| !is_installed(driver))
                && !cluster.nodes.get(node)?.is_planned
            {
                return Some(Rejection {
                    reasons: smallvec![Reason::NoDriver(missing)],
                    resolvable: true,
                });
            }

            let drivers = storage.node_drivers.get(name)?;
            let lowest = wanted
                .iter()
                .filter_map(|(driver, _)| drivers.limit(driver))
                .min()?;
            if what_if.added.is_empty()
                && storage.most_attached(node, name) + wanted.len() <= lowest
            {
                return None;
            }

            let used: FxHashSet<_> = what_if
                .pods(cluster, node)
                .flat_map(|other| handles(other, storage))
                .collect();
            let mut all: FxHashSet<_> = used.union(&wanted).copied().collect();
            // A volume stays attached for a while after its pod has gone.
            all.extend(storage.attachments_on(name).filter_map(|attachment| {
                storage
                    .volumes
                    .get(attachment.source.persistent_volume_name.as_str())?
                    .handle()
            }));

            let is_full = |driver: &str| {
                drivers.limit(driver).is_some_and(|limit| {
                    all.iter().filter(|(other, _)| *other == driver).count() > limit
                })
            };
            let exceeded = wanted.difference(&used).any(|(driver, _)| is_full(driver));
            exceeded.then(|| Rejection::resolvable("node(s) exceed max volume count"))
        })
    }

    fn may_help(&self, _: &Pod, event: &Event<'_>, _: &Cluster) -> bool {
        match event {
            Event::PodLeft(other) => {
                !other.footprint.claims.is_empty() || !other.footprint.disks.is_empty()
            }
            event => matches!(event, Event::Storage | Event::Claim(_)),
        }
    }

    fn remedy(&self, _: &Pod, _: &Node, reason: Reason<'_>) -> Option<Vec<String>> {
        let Reason::NoDriver(driver) = reason else {
            return None;
        };
        Some(vec![format!("install the CSI driver {driver} on the node")])
    }
}
