//! The claims, with what we have assumed about them, and the devices that they hold.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::Value;
use smallvec::SmallVec;
use windlass_api::quantity::Quantity;

use crate::model::{
    Key, Name,
    device::PoolId,
    resource_claim::{Grant, Holding, ResourceClaim},
    split_key,
};

#[derive(Clone, Default)]
pub(crate) struct Entry {
    /// It is `None` for a claim that is yet to be made.
    pub stored: Option<ResourceClaim>,
    /// What we have chosen for it. It stands for as long as there is a holder.
    pub assumed: Option<Arc<Grant>>,
    /// The same, as the claim's `status.allocation` is to have it.
    pub allocation: Option<Arc<Value>>,
    /// The pods that hold room on a node, and are yet to be bound with this claim.
    pub holders: Vec<Key>,
    /// The consumers that have ended, and that the claim still lists.
    pub gone: Vec<Key>,
    /// A trial takes the stored allocation to have been given up.
    pub is_released: bool,
}

impl Entry {
    fn stored_grant(&self) -> Option<&Arc<Grant>> {
        if self.is_released {
            return None;
        }
        self.stored.as_ref()?.grant.as_ref()
    }

    pub fn grant(&self) -> Option<&Arc<Grant>> {
        self.stored_grant().or(self.assumed.as_ref())
    }

    /// There are two while somebody else's allocation has overtaken ours.
    pub fn grants(&self) -> impl Iterator<Item = &Arc<Grant>> {
        let stored = self.stored_grant();
        let is_stored = move |assumed: &&Arc<Grant>| {
            stored.is_some_and(|grant| grant.holdings == assumed.holdings)
        };
        stored.into_iter().chain(
            self.assumed
                .iter()
                .filter(move |assumed| !is_stored(assumed)),
        )
    }

    /// The keys of all that it is reserved for. One that is no pod has a key that no pod can have.
    fn listed(&self, claim: &str) -> impl Iterator<Item = Key> {
        let namespace = split_key(claim).0;
        let consumers = self.stored.iter().flat_map(|stored| &stored.consumers);
        consumers.map(move |consumer| match &*consumer.resource {
            "pods" => format!("{namespace}/{}", consumer.name).into(),
            other => format!("{namespace}/{other}/{}", consumer.name).into(),
        })
    }

    /// Those that use it or are about to, each once.
    pub fn users(&self, claim: &str) -> Vec<Key> {
        let listed = self.listed(claim).filter(|key| !self.gone.contains(key));
        let mut users = Vec::from_iter(listed.chain(self.holders.iter().cloned()));
        users.sort_unstable();
        users.dedup();
        users
    }

    /// Whether its pods have ended, so that the controller manager is about to free its devices.
    pub fn is_lingering(&self, claim: &str) -> bool {
        !self.gone.is_empty() && self.grant().is_some() && self.users(claim).is_empty()
    }
}

/// How much of one device is taken.
#[derive(Default)]
pub(crate) struct Usage {
    /// More than one holder of the whole device is a conflict.
    pub exclusive: i32,
    pub shares: i32,
    pub consumed: Vec<(Name, Quantity)>,
}

#[derive(Default)]
pub(crate) struct Claims {
    entries: FxHashMap<Key, Box<Entry>>,
    usage: FxHashMap<PoolId, FxHashMap<Name, Usage>>,
    /// The claims that list or are held by each pod.
    by_user: FxHashMap<Key, SmallVec<[Key; 1]>>,
    lingering: Vec<Key>,
}

/// The pools in which devices have changed hands.
#[derive(Default)]
pub(crate) struct Moved {
    pub taken: Vec<PoolId>,
    pub freed: Vec<PoolId>,
}

impl Claims {
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key).map(Box::as_ref)
    }

    pub fn usage_in(&self, pool: &PoolId) -> Option<&FxHashMap<Name, Usage>> {
        self.usage.get(pool)
    }

    pub fn used_by(&self, pod: &str) -> &[Key] {
        self.by_user.get(pod).map_or(&[], SmallVec::as_slice)
    }

    pub fn lingering(&self) -> &[Key] {
        &self.lingering
    }

    /// The one way in which an entry changes.
    pub(super) fn update(&mut self, key: &Key, change: impl FnOnce(&mut Entry)) -> Moved {
        let (key, mut entry) = self
            .entries
            .remove_entry(key)
            .unwrap_or_else(|| (key.clone(), Box::default()));
        let grants_before = Vec::from_iter(entry.grants().cloned());
        self.unlist(&key, &entry);

        change(&mut entry);
        if entry.holders.is_empty() {
            entry.assumed = None;
            entry.allocation = None;
        }
        if !entry.gone.is_empty() {
            let listed = Vec::from_iter(entry.listed(&key));
            entry.gone.retain(|pod| listed.contains(pod));
        }

        let grants = Vec::from_iter(entry.grants().cloned());
        let mut moved = Moved::default();
        if !grants
            .iter()
            .map(|grant| &grant.holdings)
            .eq(grants_before.iter().map(|grant| &grant.holdings))
        {
            moved.freed = self.count(&grants_before, -1);
            moved.taken = self.count(&grants, 1);
        }

        self.list(&key, &entry);
        if entry.stored.is_some() || !entry.holders.is_empty() {
            self.entries.insert(key, entry);
        }
        moved
    }

    fn list(&mut self, key: &Key, entry: &Entry) {
        for user in entry.listed(key).chain(entry.holders.iter().cloned()) {
            let claims = self.by_user.entry(user).or_default();
            if !claims.contains(key) {
                claims.push(key.clone());
            }
        }
        if entry.is_lingering(key) {
            self.lingering.push(key.clone());
        }
    }

    fn unlist(&mut self, key: &Key, entry: &Entry) {
        for user in entry.listed(key).chain(entry.holders.iter().cloned()) {
            if let Some(claims) = self.by_user.get_mut(&user) {
                claims.retain(|other| other != key);
                if claims.is_empty() {
                    self.by_user.remove(&user);
                }
            }
        }
        if !entry.gone.is_empty() {
            self.lingering.retain(|other| other != key);
        }
    }

    /// Adds the holdings to the usage, or takes them off. Returns their pools.
    fn count(&mut self, grants: &[Arc<Grant>], sign: i32) -> Vec<PoolId> {
        let mut pools = Vec::new();
        for holding in grants.iter().flat_map(|grant| &grant.holdings) {
            let id = &holding.device;
            let of_pool = self.usage.entry(id.pool.clone()).or_default();
            let usage = of_pool.entry(id.name.clone()).or_default();
            usage.count(holding, sign);

            if usage.exclusive == 0 && usage.shares == 0 {
                of_pool.remove(&id.name);
            }
            if of_pool.is_empty() {
                self.usage.remove(&id.pool);
            }
            pools.push(id.pool.clone());
        }
        pools.dedup();
        pools
    }
}

impl Usage {
    fn count(&mut self, holding: &Holding, sign: i32) {
        let Some(share) = &holding.share else {
            self.exclusive += sign;
            return;
        };

        self.shares += sign;
        for (name, amount) in share {
            let change = if sign > 0 {
                *amount
            } else {
                Quantity::ZERO.minus(*amount)
            };
            match self.consumed.iter_mut().find(|(known, _)| known == name) {
                Some((_, total)) => *total = *total + change,
                None => self.consumed.push((name.clone(), change)),
            }
        }
    }
}
