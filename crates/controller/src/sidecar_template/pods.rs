//! The live pods that have a sidecar of ours.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, de::IgnoredAny};
use windlass_admission::sidecar::revisions;
use windlass_api::v1alpha1::SidecarPods;
use windlass_client::watch::{Key, split_key};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PodView {
    metadata: Metadata,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    annotations: Records,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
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

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub namespace: String,
    pub name: String,
    pub kind: String,
    pub api_version: String,
    pub uid: String,
    controller: bool,
}

#[derive(PartialEq)]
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

        let controller = metadata
            .owner_references
            .into_iter()
            .find(|owner| owner.controller);
        let owner = controller.map(|owner| Owner {
            namespace: split_key(key).0.to_owned(),
            ..owner
        });
        let is_ready = status
            .conditions
            .iter()
            .any(|condition| condition.r#type == "Ready" && condition.status == "True");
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
pub struct Injected(BTreeMap<Key, Pod>);

impl Injected {
    /// Returns the templates that this concerns.
    pub fn store(&mut self, key: Key, view: Option<PodView>) -> Vec<Key> {
        let pod = view.and_then(|view| Pod::read(&key, view));
        let before = self.0.remove(&key);

        let mut concerned = Vec::new();
        if before != pod {
            for version in before.iter().chain(&pod) {
                let templates = revisions(&version.records.injected).into_keys();
                concerned.extend(templates.map(Key::from));
            }
        }

        if let Some(pod) = pod {
            self.0.insert(key, pod);
        }
        concerned
    }

    pub fn census(&self, template: &str, revision: &str) -> Census {
        let mut census = Census::default();
        for (key, pod) in &self.0 {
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
