//! Disks that two pods cannot share, and claims that only one pod may use.

use serde::Deserialize;

use super::{Args, volume_binding::concerns};
use crate::{
    cluster::Cluster,
    model::{pod::Pod, split_key},
    plugin::{Event, Plugin, Prepared, Rejection, Unschedulable, predicate},
};

const IN_USE: &str = "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod \
    access mode already in-use by another pod";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct VolumeRestrictions {}

impl Args for VolumeRestrictions {}

impl Plugin for VolumeRestrictions {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let disks = &pod.footprint.disks;
        let mut exclusive = Vec::new();
        for used in pod.footprint.claims.iter().filter(|used| !used.ephemeral) {
            let missing = || {
                let name = split_key(&used.key).1;
                Unschedulable(format!("persistentvolumeclaim {name:?} not found"))
            };
            let claim = cluster.storage.claims.get(&used.key).ok_or_else(missing)?;
            if claim
                .spec
                .access_modes
                .iter()
                .any(|mode| mode == "ReadWriteOncePod")
            {
                exclusive.push(&used.key);
            }
        }

        if disks.is_empty() && exclusive.is_empty() {
            return Ok(None);
        }
        predicate(move |node, what_if| {
            let mut held = what_if
                .pods(cluster, node)
                .flat_map(|other| &other.footprint.disks);
            if !disks.is_empty()
                && held.any(|held| disks.iter().any(|disk| disk.conflicts_with(held)))
            {
                return Some(Rejection::resolvable("node(s) had no available disk"));
            }

            let taken = exclusive.iter().any(|key| {
                let uses = |other: &Pod| {
                    other
                        .footprint
                        .claims
                        .iter()
                        .filter(|used| used.key == **key)
                        .count() as i64
                };
                cluster.storage.users(key) + what_if.change(uses) > 0
            });
            taken.then(|| Rejection::resolvable(IN_USE))
        })
    }

    fn may_help(&self, pod: &Pod, event: &Event<'_>, _: &Cluster) -> bool {
        match event {
            Event::PodLeft(other) => {
                !other.footprint.disks.is_empty()
                    || other
                        .footprint
                        .claims
                        .iter()
                        .any(|used| concerns(pod, &used.key))
            }
            Event::Claim(key) => concerns(pod, key),
            _ => false,
        }
    }
}
