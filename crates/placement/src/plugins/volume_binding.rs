//! Finds or provisions a volume, within the node's reach, for each of a pod's claims.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use windlass_api::{decode::FieldError, version::Behavior};

use super::{
    Args,
    curve::{Curve, percent},
};
use crate::{
    cluster::{
        Cluster, NodeId,
        storage::{ClaimPlan, Storage},
    },
    model::{
        Key,
        node::{HOSTNAME, Node},
        pod::{ClaimUse, Pod},
        split_key,
        storage::{Capacity, Claim, StorageClass, Volume},
    },
    plugin::{Event, MAX_SCORE, Plugin, Prepared, Reason, Rejection, Scores, predicate},
};

const UNREACHABLE: &str = "node(s) didn't match PersistentVolume's node affinity";
const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";
const NO_SPACE: &str = "node(s) did not have enough free storage";
const VOLUME_GONE: &str =
    "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct VolumeBinding {
    bind_timeout_seconds: Option<u32>,
    /// Without a shape, the emptiest storage wins. Giving one switches scoring on in every version.
    shape: Curve,
}

impl Args for VolumeBinding {
    fn validate(&self) -> Result<(), FieldError> {
        self.shape.validate("shape")
    }
}

impl VolumeBinding {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.bind_timeout_seconds.unwrap_or(600).into())
    }
}

pub(super) fn concerns(pod: &Pod, claim: &str) -> bool {
    pod.footprint.claims.iter().any(|used| *used.key == *claim)
}

pub(super) fn storage_may_help(pod: &Pod, event: &Event<'_>) -> bool {
    match event {
        Event::Claim(key) => concerns(pod, key),
        event => matches!(event, Event::Storage | Event::Node),
    }
}

/// Things that belong to certain hosts, and things that any host might reach.
struct ByHost<'a, T> {
    pinned: FxHashMap<&'a str, Vec<T>>,
    others: Vec<T>,
}

impl<'a, T: Copy> ByHost<'a, T> {
    fn new<H: IntoIterator<Item = &'a str>>(
        items: impl Iterator<Item = T>,
        hosts: impl Fn(T) -> Option<H>,
    ) -> Self {
        let mut all = Self {
            pinned: FxHashMap::default(),
            others: Vec::new(),
        };
        for item in items {
            match hosts(item) {
                Some(hosts) => {
                    for host in hosts {
                        all.pinned.entry(host).or_default().push(item);
                    }
                }
                None => all.others.push(item),
            }
        }
        all
    }

    fn near(&self, node: &Node) -> impl Iterator<Item = T> {
        let pinned = node
            .labels
            .get(HOSTNAME)
            .and_then(|host| self.pinned.get(host));
        pinned.into_iter().flatten().chain(&self.others).copied()
    }
}

/// A claim that waits for its first consumer.
struct UnboundClaim<'a> {
    key: &'a Key,
    claim: &'a Claim,
    class: &'a StorageClass,
    /// The node for which a volume is being provisioned already.
    selected: Option<&'a str>,
    volumes: ByHost<'a, (&'a Key, &'a Volume)>,
    /// Where there is space for it, if its driver reports that.
    space: Option<ByHost<'a, &'a Capacity>>,
}

impl<'a> UnboundClaim<'a> {
    fn space_for(&self, node: &Node) -> impl Iterator<Item = &'a Capacity> {
        let near = self.space.iter().flat_map(|space| space.near(node));
        near.filter(|space| {
            space
                .node_topology
                .as_ref()
                .is_some_and(|topology| topology.matches(&node.labels))
        })
    }

    fn new(key: &'a Key, claim: &'a Claim, class: &'a StorageClass, storage: &'a Storage) -> Self {
        let promise = storage.promises.get(key);
        let provisioning = promise
            .filter(|promise| promise.volume.is_none())
            .map(|promise| &*promise.node);

        let taken: FxHashSet<&Key> = storage
            .promises
            .values()
            .filter_map(|promise| promise.volume.as_ref())
            .collect();
        let suitable = || {
            storage
                .volumes
                .iter()
                .filter(|(_, volume)| volume.can_hold(claim))
        };
        let promised = suitable().find(|(name, volume)| {
            volume.is_promised_to(split_key(key).0, claim)
                || promise.is_some_and(|promise| promise.volume.as_ref() == Some(name))
        });
        let free = suitable().filter(|(name, volume)| {
            promised.is_none() && volume.is_free_for(claim) && !taken.contains(name)
        });

        let reports_space = storage
            .drivers
            .get(class.driver())
            .is_some_and(|driver| driver.storage_capacity);
        let space = storage
            .capacities
            .values()
            .filter(|capacity| capacity.can_hold(claim));
        let host_of = |capacity: &'a Capacity| {
            let host = capacity
                .node_topology
                .as_ref()?
                .match_labels
                .get(HOSTNAME)?;
            Some([host.as_str()])
        };

        Self {
            key,
            claim,
            class,
            selected: provisioning.or(claim.metadata.annotations.selected_node.as_deref()),
            volumes: ByHost::new(free.chain(promised), |(_, volume)| {
                volume.spec.node_affinity.required.as_ref()?.hostnames()
            }),
            space: reports_space.then(|| ByHost::new(space, host_of)),
        }
    }
}

/// A pod's claims, ready to be tried on nodes.
pub(crate) struct Claims<'a> {
    bound: Vec<Option<&'a Volume>>,
    /// The smallest comes first.
    open: Vec<UnboundClaim<'a>>,
}

fn usable<'a>(used: &ClaimUse, pod: &Pod, storage: &'a Storage) -> Result<&'a Claim, String> {
    let name = split_key(&used.key).1;
    let is_owned = |claim: &Claim| {
        claim
            .metadata
            .owner_references
            .iter()
            .any(|owner| owner.controller && *owner.uid == *pod.uid)
    };
    match storage.claims.get(&used.key) {
        None if used.ephemeral => Err(format!(
            "waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"
        )),
        None => Err(format!("persistentvolumeclaim {name:?} not found")),
        Some(claim) if claim.status.phase == "Lost" => Err(format!(
            "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {:?}",
            claim.spec.volume_name
        )),
        Some(claim) if claim.metadata.deletion_timestamp.is_some() => {
            Err(format!("persistentvolumeclaim {name:?} is being deleted"))
        }
        Some(claim) if used.ephemeral && !is_owned(claim) => Err(format!(
            "PVC {} was not created for pod {} (pod is not owner)",
            used.key, pod.key
        )),
        Some(claim) => Ok(claim),
    }
}

impl<'a> Claims<'a> {
    pub fn of(pod: &'a Pod, storage: &'a Storage) -> Result<Self, String> {
        let found = pod
            .footprint
            .claims
            .iter()
            .map(|used| Ok((&used.key, usable(used, pod, storage)?)));
        let mut claims = Self {
            bound: Vec::new(),
            open: Vec::new(),
        };

        for (key, claim) in found.collect::<Result<Vec<_>, String>>()? {
            match storage.classes.get(claim.class()) {
                _ if claim.is_bound() => claims.bound.push(storage.volume_of(claim)),
                _ if claims.open.iter().any(|open| open.key == key) => {}
                Some(class) if class.waits_for_consumer() && claim.spec.volume_name.is_empty() => {
                    claims
                        .open
                        .push(UnboundClaim::new(key, claim, class, storage));
                }
                _ => return Err("pod has unbound immediate PersistentVolumeClaims".to_owned()),
            }
        }

        claims.open.sort_by_key(|open| open.claim.size());
        Ok(claims)
    }

    fn check_bound(&self, node: &Node) -> Option<&'static str> {
        self.bound.iter().find_map(|volume| match volume {
            None => Some(VOLUME_GONE),
            Some(volume) => (!volume.is_reachable_from(node)).then_some(UNREACHABLE),
        })
    }

    /// For each open claim, the smallest volume that will do, or else one to provision.
    pub fn plan(&self, node: &Node) -> Result<Vec<ClaimPlan>, &'static str> {
        let mut plans: Vec<ClaimPlan> = Vec::new();
        for open in &self.open {
            let unused = |name: &Key| plans.iter().all(|plan| plan.volume.as_ref() != Some(name));
            let near = open.volumes.near(node).filter(|(name, volume)| {
                open.selected.is_none() && unused(name) && volume.is_reachable_from(node)
            });
            let volume = near.min_by_key(|(name, volume)| (volume.size(), *name));

            if volume.is_none() {
                if open.selected.is_some_and(|name| *name != *node.name)
                    || !open.class.can_provision_for(node)
                {
                    return Err(NO_VOLUME);
                }
                if open.space.is_some() && open.space_for(node).next().is_none() {
                    return Err(NO_SPACE);
                }
            }

            plans.push(ClaimPlan {
                claim: open.key.clone(),
                claim_uid: open.claim.metadata.uid.clone(),
                volume: volume.map(|(name, _)| name.clone()),
                is_promised: volume.is_some_and(|(_, volume)| volume.spec.claim_ref.is_some()),
                resource_version: volume
                    .map_or(&open.claim.metadata, |(_, volume)| &volume.metadata)
                    .resource_version
                    .clone(),
            });
        }
        Ok(plans)
    }

    /// For each class, the percentage of the volumes that the claims would take. If all are to be
    /// provisioned, it is that of the free space.
    fn utilizations(&self, node: &Node, storage: &Storage) -> Vec<i64> {
        let plans = self.plan(node).unwrap_or_default();
        let takes_volumes = plans.iter().any(|plan| plan.volume.is_some());

        let mut by_class = FxHashMap::<&str, (i64, i64)>::default();
        for (open, plan) in self.open.iter().zip(&plans) {
            let size = match &plan.volume {
                Some(name) => storage.volumes.get(name).map(Volume::size),
                None if takes_volumes => None,
                None => open
                    .space_for(node)
                    .map(|space| space.capacity.unwrap_or_default())
                    .max(),
            };
            let Some(size) = size else { continue };

            let (requested, capacity) = by_class.entry(open.claim.class()).or_default();
            *requested = requested.saturating_add(open.claim.size().units());
            *capacity = size
                .units()
                .saturating_add(if takes_volumes { *capacity } else { 0 });
        }

        let utilization = |(requested, capacity)| {
            if capacity <= 0 || requested > capacity {
                MAX_SCORE
            } else {
                percent(requested, capacity)
            }
        };
        by_class.into_values().map(utilization).collect()
    }
}

/// Whether the planned claims are all bound. An error means that the pod must be placed again.
pub(crate) fn are_bound(
    plans: &[ClaimPlan],
    node: NodeId,
    cluster: &Cluster,
) -> Result<bool, String> {
    let node = cluster.nodes.get(node).ok_or("the node has been deleted")?;

    // Every claim is looked at, so that one's failure does not wait for another to be bound.
    let mut are_all_bound = true;
    for plan in plans {
        are_all_bound &= is_bound(plan, node, &cluster.storage)?;
    }
    Ok(are_all_bound)
}

fn is_bound(plan: &ClaimPlan, node: &Node, storage: &Storage) -> Result<bool, String> {
    let key = &plan.claim;
    let claim = match storage.claims.get(key) {
        Some(claim) if claim.metadata.uid == plan.claim_uid => claim,
        _ => return Err(format!("the claim {key} has been deleted")),
    };

    if claim.is_bound()
        && let Some(volume) = storage.volume_of(claim)
    {
        if volume.is_reachable_from(node) {
            return Ok(true);
        }
        let node = &node.name;
        return Err(format!(
            "the claim {key} was bound to a volume that {node} cannot reach"
        ));
    }

    // A provisioner that gives up takes the selected node off the claim.
    let was_selected = storage
        .promises
        .get(key)
        .is_some_and(|promise| promise.seen);
    if was_selected && claim.metadata.annotations.selected_node.as_deref() != Some(&node.name) {
        return Err(format!(
            "provisioning failed for PVC {:?}",
            claim.metadata.name
        ));
    }

    if plan
        .volume
        .as_ref()
        .is_some_and(|name| !storage.volumes.contains_key(name))
    {
        return Err(format!("the volume for the claim {key} has been deleted"));
    }
    Ok(false)
}

impl Plugin for VolumeBinding {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        if pod.footprint.claims.is_empty() {
            return Ok(None);
        }

        let claims = Claims::of(pod, &cluster.storage)?;
        predicate(move |node, _| {
            let node = cluster.nodes.get(node)?;
            let reasons = claims
                .check_bound(node)
                .into_iter()
                .chain(claims.plan(node).err())
                .map(Reason::Text);
            let rejection = Rejection {
                reasons: reasons.collect(),
                resolvable: false,
            };
            (!rejection.reasons.is_empty()).then_some(rejection)
        })
    }

    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let is_on = cluster.has(Behavior::StorageCapacityScoring) || !self.shape.is_empty();
        if !is_on || pod.footprint.claims.is_empty() {
            return Scores::Skipped;
        }
        let Ok(claims) = Claims::of(pod, &cluster.storage) else {
            return Scores::Skipped;
        };

        let shaped = |utilization: &i64| {
            if self.shape.is_empty() {
                MAX_SCORE - utilization
            } else {
                self.shape.at(*utilization)
            }
        };
        let score = |node: &NodeId| {
            let node = cluster.nodes.get(*node);
            let utilizations = node
                .map(|node| claims.utilizations(node, &cluster.storage))
                .unwrap_or_default();
            let count = utilizations.len().max(1) as i64;
            (2 * utilizations.iter().map(shaped).sum::<i64>() + count) / (2 * count)
        };
        Scores::Each(nodes.iter().map(score).collect())
    }

    fn may_help(&self, pod: &Pod, event: &Event<'_>, _: &Cluster) -> bool {
        storage_may_help(pod, event)
    }
}

/// What must be written for the claims of a pod that fits the node.
pub(crate) fn plan_claims(pod: &Pod, node: NodeId, cluster: &Cluster) -> Vec<ClaimPlan> {
    let claims = Claims::of(pod, &cluster.storage)
        .ok()
        .zip(cluster.nodes.get(node));
    claims
        .and_then(|(claims, node)| claims.plan(node).ok())
        .unwrap_or_default()
}
