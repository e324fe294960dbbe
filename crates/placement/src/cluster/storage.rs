//! The cluster's storage objects, and the choices that we have made among them and not yet seen.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{NodeId, volumes::Volumes};
use crate::model::{
    Key, Name,
    pod::Pod,
    storage::{Attachment, Capacity, Claim, Driver, NodeDrivers, StorageClass, Volume},
};

/// A plan that reserved pods depend on.
pub(crate) struct Promise {
    pub volume: Option<Key>,
    pub node: Name,
    /// The claim has been seen with our choice of node.
    pub seen: bool,
    holders: usize,
}

#[derive(Default)]
pub(crate) struct Storage {
    pub claims: FxHashMap<Key, Claim>,
    pub volumes: Volumes,
    pub classes: FxHashMap<Key, StorageClass>,
    pub drivers: FxHashMap<Key, Driver>,
    pub node_drivers: FxHashMap<Key, NodeDrivers>,
    pub capacities: FxHashMap<Key, Capacity>,
    attachments: FxHashMap<Key, Attachment>,
    /// The keys of the attachments, by the node's name.
    attached: FxHashMap<String, FxHashSet<Key>>,
    /// By node, how many claims and disks its pods name.
    mounts: Vec<i64>,
    /// How many placed pods use each claim.
    users: FxHashMap<Key, i64>,
    /// The plans under way, by their claim's key.
    pub promises: FxHashMap<Key, Promise>,
    /// The volumes of those plans.
    pub promised_volumes: FxHashSet<Key>,
}

impl Storage {
    pub fn users(&self, claim: &str) -> i64 {
        self.users.get(claim).copied().unwrap_or(0)
    }

    pub fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes.get(claim.spec.volume_name.as_str())
    }

    pub fn attachments_on(&self, node: &str) -> impl Iterator<Item = &Attachment> {
        self.attached
            .get(node)
            .into_iter()
            .flatten()
            .filter_map(|key| self.attachments.get(key))
    }

    /// No more volumes than this are attached to the node, or will be for its pods.
    pub fn most_attached(&self, node: NodeId, name: &str) -> usize {
        self.mounts.get(node).map_or(0, |count| *count as usize)
            + self.attached.get(name).map_or(0, FxHashSet::len)
    }

    pub(super) fn set_attachment(&mut self, key: &Key, attachment: Option<Attachment>) -> bool {
        if let Some(old) = self.attachments.get(key)
            && let Some(keys) = self.attached.get_mut(&old.node_name)
        {
            keys.remove(key);
            if keys.is_empty() {
                self.attached.remove(&old.node_name);
            }
        }

        if let Some(new) = &attachment {
            self.attached
                .entry(new.node_name.clone())
                .or_default()
                .insert(key.clone());
        }
        super::store(&mut self.attachments, key, attachment)
    }

    pub(super) fn record(&mut self, pod: &Pod, node: NodeId, change: i64) {
        self.mounts.resize(self.mounts.len().max(node + 1), 0);
        self.mounts[node] +=
            change * (pod.footprint.claims.len() + pod.footprint.disks.len()) as i64;

        for claim in &pod.footprint.claims {
            let users = self.users.entry(claim.key.clone()).or_default();
            *users += change;
            if *users == 0 {
                self.users.remove(&claim.key);
            }
        }
    }

    pub(super) fn set_claim(&mut self, key: &Key, claim: Option<Claim>) -> bool {
        if let Some((promise, claim)) = self.promises.get_mut(key).zip(claim.as_ref()) {
            promise.seen |=
                claim.metadata.annotations.selected_node.as_deref() == Some(&promise.node);
        }
        super::store(&mut self.claims, key, claim)
    }

    /// Keeps `volume` for the claim, or without one notes that one is to be provisioned for `node`.
    pub fn promise(&mut self, key: &Key, volume: Option<&Key>, node: &Name) {
        let claim = self.claims.get(key);
        let selected = claim.and_then(|claim| claim.metadata.annotations.selected_node.as_deref());
        let new = Promise {
            volume: volume.cloned(),
            node: node.clone(),
            seen: selected == Some(node),
            holders: 0,
        };

        let promise = self.promises.entry(key.clone()).or_insert(new);
        promise.holders += 1;
        self.promised_volumes.extend(promise.volume.clone());
    }

    pub fn release(&mut self, key: &Key) {
        match self.promises.get_mut(key) {
            Some(promise) if promise.holders > 1 => promise.holders -= 1,
            _ => {
                if let Some(volume) = self.promises.remove(key).and_then(|promise| promise.volume) {
                    self.promised_volumes.remove(&volume);
                }
            }
        }
    }
}
