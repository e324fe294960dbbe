//! Dynamic Resource Allocation: what drivers publish, what claims hold, and what pods wish for.

pub(crate) mod claims;
pub(crate) mod extended;
pub(crate) mod inventory;
pub(crate) mod matching;
pub(crate) mod selectors;
pub(crate) mod stock;
pub(crate) mod wishes;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use self::claims::Entry;
use super::{Cluster, NodeId, store};
use crate::model::{
    Key, Name,
    device::{Access, PoolId, Slice},
    device_class::{DeviceClass, TaintRule},
    pod::Pod,
    pod_claims::ClaimRef,
    resource_claim::{ClaimSpec, ResourceClaim},
    split_key,
};

#[derive(Default)]
pub(crate) struct Devices {
    pub classes: FxHashMap<Key, DeviceClass>,
    /// The name of the class that supplies each extended resource.
    suppliers: FxHashMap<Name, Name>,
    templates: FxHashMap<Key, Arc<ClaimSpec>>,
    taint_rules: BTreeMap<Key, TaintRule>,
    pub inventory: inventory::Inventory,
    pub claims: claims::Claims,
    selectors: selectors::Selectors,
    /// Our pods that have claims and no node.
    pub waiting: FxHashMap<Key, Arc<Pod>>,
    /// The keys of those pods, by each claim that they name.
    waiting_by_claim: FxHashMap<Key, FxHashSet<Key>>,
    /// The nodes that have gained devices since a scheduler last took these.
    pub freed: FxHashSet<NodeId>,
    /// A number that grows with every change to a slice, a class or a rule.
    pub revision: u64,
}

fn named_claims(pod: &Pod) -> impl Iterator<Item = &Key> {
    pod.claims().iter().filter_map(|reference| match reference {
        ClaimRef::Named(key) => Some(key),
        ClaimRef::Generated { .. } => None,
    })
}

impl Devices {
    pub fn note_waiting(&mut self, pod: &Arc<Pod>) {
        self.forget_waiting(&pod.key);
        if pod.claims.is_none() {
            return;
        }

        for claim in named_claims(pod) {
            self.waiting_by_claim
                .entry(claim.clone())
                .or_default()
                .insert(pod.key.clone());
        }
        self.waiting.insert(pod.key.clone(), Arc::clone(pod));
    }

    pub fn forget_waiting(&mut self, key: &str) {
        let Some(pod) = self.waiting.remove(key) else {
            return;
        };

        for claim in named_claims(&pod) {
            if let Some(pods) = self.waiting_by_claim.get_mut(claim) {
                pods.remove(key);
                if pods.is_empty() {
                    self.waiting_by_claim.remove(claim);
                }
            }
        }
    }

    pub fn spec_of(&self, reference: &ClaimRef) -> Option<&Arc<ClaimSpec>> {
        match reference.claim() {
            Some(key) => Some(&self.claims.get(key)?.stored.as_ref()?.spec),
            None => self.templates.get(reference.source()),
        }
    }

    /// The pod that owns the claim, and the waiting pods that name it.
    pub fn concerned_by(&self, claim: &str) -> Vec<Key> {
        let stored = self
            .claims
            .get(claim)
            .and_then(|entry| entry.stored.as_ref());
        let owner = stored.and_then(|stored| stored.owner.as_ref());
        let owner = owner.map(|owner| format!("{}/{}", split_key(claim).0, owner.name).into());

        let naming = self.waiting_by_claim.get(claim).into_iter().flatten();
        naming.cloned().chain(owner).collect()
    }
}

impl Cluster {
    /// Returns whether that changed anything.
    pub(super) fn set_device_class(&mut self, key: &Key, class: Option<DeviceClass>) -> bool {
        let devices = &mut self.devices;
        if !store(&mut devices.classes, key, class) {
            return false;
        }

        // Of several classes for one resource the newest counts, and then the first by name.
        let mut classes = Vec::from_iter(&devices.classes);
        classes.sort_unstable_by_key(|(name, class)| {
            (class.metadata.creation_timestamp, Reverse(*name))
        });
        let supplied = |(name, class): (&Key, &DeviceClass)| {
            Some((class.spec.extended_resource_name.clone()?, name.clone()))
        };
        devices.suppliers = classes.into_iter().filter_map(supplied).collect();

        devices.revision += 1;
        self.shares.invalidate();
        self.touch_all();
        true
    }

    /// Returns whether that changed anything.
    pub(super) fn set_taint_rule(&mut self, key: Key, rule: Option<TaintRule>) -> bool {
        let rules = &mut self.devices.taint_rules;
        if rules.get(&key) == rule.as_ref() {
            return false;
        }

        match rule {
            Some(rule) => rules.insert(key, rule),
            None => rules.remove(&key),
        };
        self.devices.revision += 1;
        self.touch_all();
        true
    }

    pub(super) fn set_claim_template(&mut self, key: &Key, spec: Option<ClaimSpec>) {
        let spec = spec.map(|spec| self.pools.claim_specs.share(spec));
        store(&mut self.devices.templates, key, spec);
    }

    /// Returns the slice that had this name.
    pub(super) fn replace_slice(&mut self, key: &Key, slice: Option<Slice>) -> Option<Slice> {
        if let Some(pool) = self
            .devices
            .inventory
            .slice(key)
            .map(|old| old.pool.clone())
        {
            self.touch_pool(&pool, true);
        }
        let old = self.devices.inventory.remove(key);
        let mut owners = Vec::from_iter(old.iter().chain(&slice).flat_map(Slice::owners).cloned());

        if let Some(mut slice) = slice {
            self.pools.intern_slice(&mut slice);
            let pool = slice.pool.clone();
            self.devices.inventory.insert(key, slice);
            self.touch_pool(&pool, true);
        }
        self.devices.revision += 1;

        owners.dedup();
        for node in owners {
            if let Some(id) = self.nodes.id(&node) {
                self.recount_node(id);
            }
        }
        old
    }

    pub(super) fn set_resource_claim(&mut self, key: &Key, mut claim: Option<ResourceClaim>) {
        if let Some(claim) = &mut claim {
            self.pools.intern_claim(claim);
            self.note_fewer_consumers(key, claim);
        }

        self.update_claim(key, |entry| {
            // Pods are alike while their claims have the same grant, by its address.
            if let Some(claim) = &mut claim
                && claim.grant.as_ref() == entry.grant()
            {
                claim.grant = entry.grant().cloned();
            }

            // A pod that has taken the name of one that ended is another consumer.
            if let (Some(old), Some(new)) = (&entry.stored, &claim) {
                let is_unchanged = |pod: &Key| {
                    let mut named = new
                        .consumers
                        .iter()
                        .filter(|consumer| *consumer.name == *split_key(pod).1);
                    named.all(|consumer| old.consumers.contains(consumer))
                };
                entry.gone.retain(is_unchanged);
            }
            entry.stored = claim;
        });
        self.recharge_for_claim(key);
    }

    /// With fewer consumers, an eviction may now free the claim's devices.
    fn note_fewer_consumers(&mut self, key: &str, claim: &ResourceClaim) {
        let old = self
            .devices
            .claims
            .get(key)
            .and_then(|entry| entry.stored.as_ref());
        if old.is_some_and(|old| old.consumers.len() > claim.consumers.len()) {
            for holding in claim.grant.iter().flat_map(|grant| &grant.holdings) {
                self.touch_pool(&holding.device.pool, true);
            }
        }
    }

    pub fn update_claim(&mut self, key: &Key, change: impl FnOnce(&mut Entry)) {
        let moved = self.devices.claims.update(key, change);
        self.version += 1;

        for pool in &moved.taken {
            self.touch_pool(pool, false);
        }
        for pool in &moved.freed {
            self.touch_pool(pool, true);
        }
    }

    /// Notes that a pod has ended. Its claims keep their devices until they say otherwise.
    pub fn note_claims_left(&mut self, pod: &Key) {
        for claim in self.devices.claims.used_by(pod).to_vec() {
            self.update_claim(&claim, |entry| entry.gone.push(pod.clone()));
        }
    }

    /// Whether the pod wants devices, and some that the node can reach are about to be freed.
    pub fn is_freeing_devices_for(&self, pod: &Pod, node: NodeId) -> bool {
        if !self.wants_devices(pod) {
            return false;
        }

        let claims = &self.devices.claims;
        let mut grants = claims
            .lingering()
            .iter()
            .filter_map(|key| claims.get(key)?.grant());
        self.nodes
            .get(node)
            .is_some_and(|node| grants.any(|grant| grant.is_usable_from(node)))
    }

    fn touch_pool(&mut self, id: &PoolId, has_gained: bool) {
        let accesses = self
            .devices
            .inventory
            .pool(id)
            .into_iter()
            .flat_map(|pool| pool.accesses());

        let mut nodes = FxHashSet::default();
        for access in FxHashSet::from_iter(accesses) {
            match access {
                Access::Node(name) => nodes.extend(self.nodes.id(name)),
                Access::Selected(selector) => nodes.extend(self.nodes.selected_by(selector).ones()),
                Access::All => nodes.extend(self.nodes.present().ones()),
            }
        }

        for node in &nodes {
            self.touch(*node);
        }
        if has_gained {
            self.devices.freed.extend(nodes);
        }
    }
}
