//! The live pods that have a sidecar of ours.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Deserialize;
use windlass_admission::sidecar::revisions;
use windlass_api::{
    pool::Pool,
    v1alpha1::SidecarPods,
    view::{Condition, Metadata, OwnerReference},
};
use windlass_client::watch::{Key, split_key};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PodView {
    metadata: Metadata<Records>,
    status: Status,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Records {
    #[serde(rename = "windlass.dev/injected")]
    injected: String,
    #[serde(rename = "windlass.dev/restarted-for")]
    restarted_for: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

/// A pod's controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub namespace: String,
    pub reference: OwnerReference,
}

/// The pods of one workload are mostly equal in this, and share it.
#[derive(PartialEq, Eq, Hash)]
struct Pod {
    records: Records,
    owner: Option<Box<Owner>>,
    is_ready: bool,
}

impl Pod {
    /// Returns `None` for a pod that is leaving, or has no sidecar of ours.
    fn read(key: &Key, view: PodView) -> Option<Self> {
        let PodView { metadata, status } = view;
        if metadata.deletion_timestamp.is_some() || metadata.annotations.injected.is_empty() {
            return None;
        }

        let owner = metadata.controller().map(|reference| Owner {
            namespace: split_key(key).0.to_owned(),
            reference: reference.clone(),
        });
        let is_ready = status.conditions.iter().any(Condition::says_ready);
        Some(Self {
            records: metadata.annotations,
            owner: owner.map(Box::new),
            is_ready,
        })
    }
}

#[derive(Default)]
pub struct Census {
    pub counts: SidecarPods,
    pub stale_owners: BTreeSet<Owner>,
    /// The namespaces that have pods which we restarted for this revision, each with one that is
    /// not ready.
    pub restarted: BTreeMap<String, Option<Key>>,
}

#[derive(Default)]
pub struct Injected {
    pods: BTreeMap<Key, Arc<Pod>>,
    shared: Pool<Pod>,
}

impl Injected {
    /// Returns the templates that this concerns.
    pub fn store(&mut self, key: Key, view: Option<PodView>) -> Vec<Key> {
        let pod = view.and_then(|view| Pod::read(&key, view));
        let pod = pod.map(|pod| self.shared.share(pod));
        let before = self.pods.remove(&key);

        let mut concerned = Vec::new();
        if before != pod {
            for version in before.iter().chain(&pod) {
                let templates = revisions(&version.records.injected).into_keys();
                concerned.extend(templates.map(Key::from));
            }
        }

        if let Some(pod) = pod {
            self.pods.insert(key, pod);
        }
        concerned
    }

    pub fn census(&self, template: &str, revision: &str) -> Census {
        let mut census = Census::default();
        for (key, pod) in &self.pods {
            let is_current = |record: &str| {
                revisions(record)
                    .get(template)
                    .map(|recorded| *recorded == revision)
            };
            match is_current(&pod.records.injected) {
                Some(true) => census.counts.current += 1,
                Some(false) => {
                    census.counts.stale += 1;
                    census.stale_owners.extend(pod.owner.as_deref().cloned());
                }
                None => continue,
            }

            if is_current(&pod.records.restarted_for) == Some(true) {
                let unready = census
                    .restarted
                    .entry(split_key(key).0.to_owned())
                    .or_default();
                if unready.is_none() && !pod.is_ready {
                    *unready = Some(key.clone());
                }
            }
        }
        census
    }
}
