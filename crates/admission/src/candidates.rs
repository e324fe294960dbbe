//! Remembers which policies can concern a resource in a namespace, so that the others cost nothing.

use std::{
    hash::BuildHasher,
    sync::{Arc, PoisonError, RwLock},
};

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::Value;
use windlass_api::{json::Lenient, selector::LabelSelector};

use crate::review::Place;

/// Past this weight, which is a few MiB, all is forgotten.
const MAX_WEIGHT: usize = 200_000;
/// What an entry weighs before its candidates, each of which weighs 1.
const ENTRY_WEIGHT: usize = 40;
/// No real name is longer.
const MAX_NAME_BYTES: usize = 253;

/// A Bloom filter of labels, which rules out most selectors that do not match them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LabelBits(u64);

impl LabelBits {
    /// This rules nothing out.
    pub const ALL: Self = Self(u64::MAX);

    fn of_pairs<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let bits = |hash: u64| 1 << (hash >> 58) | 1 << (hash % 64) | 1 << ((hash >> 26) % 64);
        Self(pairs.fold(0, |all, pair| all | bits(FxBuildHasher.hash_one(pair))))
    }

    pub fn of_objects(objects: &[&Value]) -> Self {
        let labels = objects
            .iter()
            .flat_map(|object| object["metadata"]["labels"].entries());
        Self::of_pairs(labels.map(|(key, value)| (key.as_str(), value.text())))
    }

    pub fn required_by(selector: &LabelSelector) -> Self {
        let labels = selector.match_labels.iter();
        Self::of_pairs(labels.map(|(key, value)| (key.as_str(), value.as_str())))
    }

    pub fn may_have(self, required: Self) -> bool {
        self.0 & required.0 == required.0
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    /// The policy's position in its set.
    pub position: usize,
    pub required_labels: LabelBits,
}

#[derive(Debug)]
struct Remembered {
    /// The answer holds only while the namespace has these labels.
    namespace_labels: Value,
    candidates: Arc<[Candidate]>,
}

#[derive(Debug, Default)]
struct Memory {
    by_resource_and_namespace: FxHashMap<String, FxHashMap<String, Remembered>>,
    weight: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Candidates(RwLock<Memory>);

impl Candidates {
    pub fn get_or_find(
        &self,
        resource: &str,
        place: Place<'_>,
        find: impl FnOnce() -> Arc<[Candidate]>,
    ) -> Arc<[Candidate]> {
        if let Some(candidates) = self.get(resource, place) {
            return candidates;
        }

        let candidates = find();
        if resource.len().max(place.name.len()) <= MAX_NAME_BYTES {
            self.remember(resource, place, &candidates);
        }
        candidates
    }

    fn get(&self, resource: &str, place: Place<'_>) -> Option<Arc<[Candidate]>> {
        let memory = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let remembered = memory
            .by_resource_and_namespace
            .get(resource)?
            .get(place.name)?;
        (remembered.namespace_labels == *place.labels).then(|| Arc::clone(&remembered.candidates))
    }

    fn remember(&self, resource: &str, place: Place<'_>, candidates: &Arc<[Candidate]>) {
        let mut memory = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if memory.weight > MAX_WEIGHT {
            *memory = Memory::default();
        }
        memory.weight += ENTRY_WEIGHT + candidates.len() + 10 * place.labels.entries().count();

        let remembered = Remembered {
            namespace_labels: place.labels.clone(),
            candidates: Arc::clone(candidates),
        };
        let by_namespace = memory
            .by_resource_and_namespace
            .entry(resource.to_owned())
            .or_default();
        by_namespace.insert(place.name.to_owned(), remembered);
    }
}
