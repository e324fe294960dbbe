//! Every pod of the cluster, by its labels. They are followed once an Autoscaler asks.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex},
};

use futures::StreamExt;
use tokio::sync::{Notify, watch};
use windlass_api::{resources, selector::LabelSelector};
use windlass_client::watch::{Key, SharedWatches, split_key, together};

use super::pods::{Pod, SharedParts};
use crate::context::lock;

/// Every pod has this label, for a selector that names none.
const ANY: &str = "";

/// That the pod in a slot has a label. The hash covers the label and the namespace.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Posting {
    hash: u32,
    slot: u32,
}

#[derive(Default)]
struct Index {
    slot_by_key: HashMap<Key, u32>,
    slots: Vec<Option<(Key, Arc<Pod>)>>,
    vacant: Vec<u32>,
    postings: BTreeSet<Posting>,
    parts: SharedParts,
    hasher: RandomState,
}

impl Index {
    fn hash(&self, namespace: &str, label: &str) -> u32 {
        self.hasher.hash_one((namespace, label)) as u32
    }

    fn postings_of(&self, key: &str, pod: &Pod, slot: u32) -> Vec<Posting> {
        let posting = |label| Posting {
            hash: self.hash(split_key(key).0, label),
            slot,
        };
        pod.labels().chain([ANY]).map(posting).collect()
    }

    fn store(&mut self, key: Key, pod: Option<Pod>) {
        if let Some(slot) = self.slot_by_key.remove(&key)
            && let Some((_, old)) = self.slots[slot as usize].take()
        {
            for posting in self.postings_of(&key, &old, slot) {
                self.postings.remove(&posting);
            }
            self.vacant.push(slot);
        }

        let Some(mut pod) = pod else { return };
        pod.share(&mut self.parts);
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            (self.slots.len() - 1) as u32
        });

        self.postings.extend(self.postings_of(&key, &pod, slot));
        self.slot_by_key.insert(key.clone(), slot);
        self.slots[slot as usize] = Some((key, Arc::new(pod)));
    }

    fn carriers(&self, hash: u32) -> impl Iterator<Item = &Posting> {
        self.postings.range(
            Posting { hash, slot: 0 }..=Posting {
                hash,
                slot: u32::MAX,
            },
        )
    }

    /// The label of the selector that the fewest pods have. The pods of all labels are counted in
    /// step, so this costs no more than the fewest for each.
    fn rarest_label(&self, namespace: &str, selector: &LabelSelector) -> u32 {
        let labels = selector
            .match_labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let hashes = labels
            .chain([ANY.to_owned()])
            .map(|label| self.hash(namespace, &label));
        let mut counters = Vec::from_iter(hashes.map(|hash| (hash, self.carriers(hash))));

        loop {
            for (hash, carriers) in &mut counters {
                if carriers.next().is_none() {
                    return *hash;
                }
            }
        }
    }

    /// The pods are in the order of their names.
    fn select(&self, namespace: &str, selector: &LabelSelector) -> Vec<Arc<Pod>> {
        let mut selected = Vec::new();
        for posting in self.carriers(self.rarest_label(namespace, selector)) {
            // Hashes can collide, so the namespace is checked too.
            if let Some((key, pod)) = &self.slots[posting.slot as usize]
                && split_key(key).0 == namespace
                && selector.matches(&**pod)
            {
                selected.push(Arc::clone(pod));
            }
        }

        selected.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        selected
    }
}

#[derive(Default)]
pub struct Pods {
    index: Mutex<Index>,
    wanted: Notify,
    is_loaded: watch::Sender<bool>,
}

impl Pods {
    /// Waits until every pod is known.
    pub async fn select(&self, namespace: &str, selector: &LabelSelector) -> Vec<Arc<Pod>> {
        self.wanted.notify_one();
        let _ = self
            .is_loaded
            .subscribe()
            .wait_for(|is_loaded| *is_loaded)
            .await;
        lock(&self.index).select(namespace, selector)
    }

    pub async fn follow(self: Arc<Self>, watches: SharedWatches) {
        self.wanted.notified().await;
        let mut batches = together([((), watches.watch(resources::PODS))]);
        while let Some(batch) = batches.next().await {
            let mut index = lock(&self.index);
            for change in batch.changes {
                index.store(change.key, change.object);
            }
            self.is_loaded.send_replace(batch.is_loaded);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_finds_the_pods_of_its_namespace_as_they_are_now() {
        let mut index = Index::default();
        let mut store = |key: &str, app: Option<&str>| {
            let metadata = json!({"name": split_key(key).1, "labels": {"app": app, "tier": "web"}});
            index.store(
                key.into(),
                app.map(|_| serde_json::from_value(json!({"metadata": metadata})).unwrap()),
            );
        };
        for key in ["a/4", "a/3", "a/2", "a/1", "b/5"] {
            store(key, Some("x"));
        }
        store("a/2", None);
        store("a/3", Some("xy"));

        let names = |query: &str| {
            let selector = LabelSelector::from_query(query).unwrap();
            String::from_iter(index.select("a", &selector).iter().map(|pod| &*pod.name))
        };
        assert_eq!(names("app=x,tier=web"), "14");
        assert_eq!(names("app!=x"), "3");
        assert_eq!(names("app=z,tier=web"), "");
    }
}
