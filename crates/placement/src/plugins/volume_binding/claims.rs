//! Matches a pod's claims with the volumes and the free storage that a node can reach.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{
    cluster::storage::Storage,
    model::{
        Key,
        node::{HOSTNAME, Node},
        pod::{ClaimUse, Pod},
        split_key,
        storage::{Capacity, Claim, StorageClass, Volume},
    },
    plugin::MAX_SCORE,
    plugins::curve::percent,
};

const UNREACHABLE: &str = "node(s) didn't match PersistentVolume's node affinity";
const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";
const NO_SPACE: &str = "node(s) did not have enough free storage";
const VOLUME_GONE: &str =
    "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)";

/// What must be written so that one unbound claim gets a volume that a node can reach.
pub(super) struct ClaimPlan {
    pub claim: Key,
    pub claim_uid: String,
    /// An existing PersistentVolume to bind it to; without one, a volume is provisioned.
    pub volume: Option<Key>,
    /// That volume already names the claim, and so must stay its own.
    pub is_promised: bool,
    /// The version of the claim or the volume that is to be written.
    pub resource_version: String,
}

type Choices<'a> = SmallVec<[Option<(&'a Key, &'a Volume)>; 2]>;

/// Why a pod's claims keep it off every node, in kube-scheduler's words.
#[derive(Debug, thiserror::Error)]
pub(super) enum ClaimError<'a> {
    #[error("waiting for ephemeral volume controller to create the persistentvolumeclaim {0:?}")]
    NotCreatedYet(&'a str),
    #[error("persistentvolumeclaim {0:?} not found")]
    NotFound(&'a str),
    #[error("persistentvolumeclaim {claim:?} bound to non-existent persistentvolume {volume:?}")]
    Lost { claim: &'a str, volume: &'a str },
    #[error("persistentvolumeclaim {0:?} is being deleted")]
    BeingDeleted(&'a str),
    #[error("PVC {claim} was not created for pod {pod} (pod is not owner)")]
    NotOwned { claim: &'a str, pod: &'a str },
    #[error("pod has unbound immediate PersistentVolumeClaims")]
    UnboundImmediate,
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

    /// `rivals` is how many claims its pod has, this one included.
    fn new(
        key: &'a Key,
        claim: &'a Claim,
        class: &'a StorageClass,
        rivals: usize,
        storage: &'a Storage,
    ) -> Self {
        let promise = storage.promises.get(key);
        let provisioning = promise
            .filter(|promise| promise.volume.is_none())
            .map(|promise| &*promise.node);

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
            volumes: ByHost::new(
                candidates(key, claim, rivals, storage).into_iter(),
                |(_, volume)| volume.spec.node_affinity.required.as_ref()?.hostnames(),
            ),
            space: reports_space.then(|| ByHost::new(space, host_of)),
        }
    }
}

/// The volume that is promised to the claim, or else the smallest free ones of each node affinity.
/// The pod's other claims may take all but one of those.
fn candidates<'a>(
    key: &Key,
    claim: &Claim,
    rivals: usize,
    storage: &'a Storage,
) -> Vec<(&'a Key, &'a Volume)> {
    let volumes = &storage.volumes;
    let chosen = storage
        .promises
        .get(key)
        .and_then(|promise| volumes.entry(promise.volume.as_ref()?));
    let named = volumes
        .naming(key)
        .filter(|(_, volume)| volume.is_promised_to(split_key(key).0, claim));
    if let Some(promised) = named
        .chain(chosen)
        .find(|(_, volume)| volume.can_hold(claim))
    {
        return vec![promised];
    }

    let is_free = |(name, volume): &(&Key, &Volume)| {
        !storage.promised_volumes.contains(*name)
            && volume.can_hold(claim)
            && volume.is_free_for(claim)
    };
    volumes
        .unclaimed_for(claim)
        .flat_map(|group| group.filter(is_free).take(rivals))
        .collect()
}

/// A pod's claims, ready to be tried on nodes.
pub(super) struct Claims<'a> {
    bound: Vec<Option<&'a Volume>>,
    /// The smallest comes first.
    open: Vec<UnboundClaim<'a>>,
}

fn usable<'a>(
    used: &'a ClaimUse,
    pod: &'a Pod,
    storage: &'a Storage,
) -> Result<&'a Claim, ClaimError<'a>> {
    let name = split_key(&used.key).1;
    let is_owned = |claim: &Claim| {
        claim
            .metadata
            .owner_references
            .iter()
            .any(|owner| owner.controller && *owner.uid == *pod.uid)
    };
    match storage.claims.get(&used.key) {
        None if used.ephemeral => Err(ClaimError::NotCreatedYet(name)),
        None => Err(ClaimError::NotFound(name)),
        Some(claim) if claim.status.phase == "Lost" => Err(ClaimError::Lost {
            claim: name,
            volume: &claim.spec.volume_name,
        }),
        Some(claim) if claim.metadata.deletion_timestamp.is_some() => {
            Err(ClaimError::BeingDeleted(name))
        }
        Some(claim) if used.ephemeral && !is_owned(claim) => Err(ClaimError::NotOwned {
            claim: &used.key,
            pod: &pod.key,
        }),
        Some(claim) => Ok(claim),
    }
}

impl<'a> Claims<'a> {
    pub fn of(pod: &'a Pod, storage: &'a Storage) -> Result<Self, ClaimError<'a>> {
        let found = pod
            .footprint
            .claims
            .iter()
            .map(|used| Ok((&used.key, usable(used, pod, storage)?)));
        let mut claims = Self {
            bound: Vec::new(),
            open: Vec::new(),
        };

        for (key, claim) in found.collect::<Result<Vec<_>, ClaimError<'a>>>()? {
            match storage.classes.get(claim.class()) {
                _ if claim.is_bound() => claims.bound.push(storage.volume_of(claim)),
                _ if claims.open.iter().any(|open| open.key == key) => {}
                Some(class) if class.waits_for_consumer() && claim.spec.volume_name.is_empty() => {
                    claims.open.push(UnboundClaim::new(
                        key,
                        claim,
                        class,
                        pod.footprint.claims.len(),
                        storage,
                    ));
                }
                _ => return Err(ClaimError::UnboundImmediate),
            }
        }

        claims.open.sort_by_key(|open| open.claim.size());
        Ok(claims)
    }

    pub fn check_bound(&self, node: &Node) -> Option<&'static str> {
        self.bound.iter().find_map(|volume| match volume {
            None => Some(VOLUME_GONE),
            Some(volume) => (!volume.is_reachable_from(node)).then_some(UNREACHABLE),
        })
    }

    /// For each open claim, the smallest volume that will do, or else `None` to provision one.
    pub fn choose(&self, node: &Node) -> Result<Choices<'a>, &'static str> {
        let mut choices = Choices::new();
        for open in &self.open {
            let unused = |name: &Key| choices.iter().flatten().all(|(chosen, _)| *chosen != name);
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
            choices.push(volume);
        }
        Ok(choices)
    }

    pub fn plan(&self, node: &Node) -> Result<Vec<ClaimPlan>, &'static str> {
        let plan = |(open, volume): (&UnboundClaim<'_>, Option<(&Key, &Volume)>)| ClaimPlan {
            claim: open.key.clone(),
            claim_uid: open.claim.metadata.uid.clone(),
            volume: volume.map(|(name, _)| name.clone()),
            is_promised: volume.is_some_and(|(_, volume)| volume.spec.claim_ref.is_some()),
            resource_version: volume
                .map_or(&open.claim.metadata, |(_, volume)| &volume.metadata)
                .resource_version
                .clone(),
        };
        Ok(self.open.iter().zip(self.choose(node)?).map(plan).collect())
    }

    /// For each class, the percentage of the volumes that the claims would take. If all are to be
    /// provisioned, it is that of the free space.
    pub fn utilizations(&self, node: &Node) -> Vec<i64> {
        let choices = self.choose(node).unwrap_or_default();
        let takes_volumes = choices.iter().any(Option::is_some);

        let mut by_class = FxHashMap::<&str, (i64, i64)>::default();
        for (open, choice) in self.open.iter().zip(choices) {
            let size = match choice {
                Some((_, volume)) => Some(volume.size()),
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
