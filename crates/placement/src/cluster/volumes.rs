//! The PersistentVolumes, filed so that a claim meets only those that it might get.

use std::collections::{BTreeSet, HashMap};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use windlass_api::quantity::Quantity;

use crate::model::{
    Key,
    node_selector::NodeSelector,
    storage::{Claim, Volume},
};

/// Volumes that the same nodes reach, by size and then by name.
type Group = BTreeSet<(Quantity, Key)>;

#[derive(Default)]
pub(crate) struct Volumes {
    all: FxHashMap<Key, Volume>,
    /// By a claim's key, the volumes that name it.
    by_claim: HashMap<Key, SmallVec<[Key; 1]>>,
    /// The volumes that name no claim, by class and then by node affinity.
    unclaimed: HashMap<String, HashMap<Option<NodeSelector>, Group>>,
}

impl Volumes {
    pub fn get(&self, name: &str) -> Option<&Volume> {
        self.all.get(name)
    }

    pub fn entry(&self, name: &str) -> Option<(&Key, &Volume)> {
        self.all.get_key_value(name)
    }

    pub fn naming(&self, claim: &str) -> impl Iterator<Item = (&Key, &Volume)> {
        let names = self.by_claim.get(claim).into_iter().flatten();
        names.filter_map(|name| self.entry(name))
    }

    /// For each node affinity, the unclaimed volumes of the claim's class that are large enough for
    /// it. The smallest comes first.
    pub fn unclaimed_for(
        &self,
        claim: &Claim,
    ) -> impl Iterator<Item = impl Iterator<Item = (&Key, &Volume)>> {
        let smallest = (claim.size(), Key::default());
        let groups = self
            .unclaimed
            .get(claim.class())
            .into_iter()
            .flat_map(HashMap::values);

        groups.map(move |group| {
            group
                .range(&smallest..)
                .filter_map(|(_, name)| self.entry(name))
        })
    }

    /// Returns whether that changed anything.
    pub(super) fn set(&mut self, name: &Key, volume: Option<Volume>) -> bool {
        if self.all.get(name) == volume.as_ref() {
            return false;
        }

        if let Some(old) = self.all.remove(name) {
            self.unfile(name, &old);
        }
        if let Some(new) = volume {
            self.file(name, &new);
            self.all.insert(name.clone(), new);
        }
        true
    }

    fn file(&mut self, name: &Key, volume: &Volume) {
        if let Some(claim) = volume.claim_key() {
            self.by_claim.entry(claim).or_default().push(name.clone());
            return;
        }

        let groups = self.unclaimed.entry(volume.class().to_owned()).or_default();
        let group = groups
            .entry(volume.spec.node_affinity.required.clone())
            .or_default();
        group.insert((volume.size(), name.clone()));
    }

    fn unfile(&mut self, name: &Key, volume: &Volume) {
        if let Some(claim) = volume.claim_key() {
            let mut names = self.by_claim.remove(&claim).unwrap_or_default();
            names.retain(|other| other != name);
            if !names.is_empty() {
                self.by_claim.insert(claim, names);
            }
            return;
        }

        let affinity = &volume.spec.node_affinity.required;
        let Some(groups) = self.unclaimed.get_mut(volume.class()) else {
            return;
        };
        let Some(group) = groups.get_mut(affinity) else {
            return;
        };

        group.remove(&(volume.size(), name.clone()));
        if group.is_empty() {
            groups.remove(affinity);
        }
        if groups.is_empty() {
            self.unclaimed.remove(volume.class());
        }
    }
}
