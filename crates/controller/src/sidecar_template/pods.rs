//! The live pods that have a sidecar of ours.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, de::IgnoredAny};
use windlass_admission::sidecar::revisions;
use windlass_api::v1alpha1::SidecarPods;
use windlass_service::watch::{Key, split_key};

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

#[derive(Default)]
pub struct Census {
    pub counts: SidecarPods,
    pub stale_owners: BTreeSet<Owner>,
    /// The namespaces that have pods which we restarted for this revision, each with one that is not ready.
    pub restarted: BTreeMap<String, Option<Key>>,
}

#[derive(Default)]
pub struct Injected(BTreeMap<Key, Pod>);

impl Injected {
    /// Returns the templates that this concerns.
    pub fn store(&mut self, key: Key, view: Option<PodView>) -> Vec<Key> {
        let live = view.filter(|own| {
            own.metadata.deletion_timestamp.is_none()
                && !own.metadata.annotations.injected.is_empty()
        });
        let pod = live.map(|PodView { metadata, status }| {
            let owner = metadata
                .owner_references
                .into_iter()
                .find(|own| own.controller);
            Pod {
                records: metadata.annotations,
                owner: owner.map(|own| {
                    Box::new(Owner {
                        namespace: split_key(&key).0.to_owned(),
                        ..own
                    })
                }),
                is_ready: status
                    .conditions
                    .iter()
                    .any(|own| own.r#type == "Ready" && own.status == "True"),
            }
        });
        let before = self.0.remove(&key);
        let changed = before.iter().chain(&pod).filter(|_| before != pod);
        let concerned = changed
            .flat_map(|own| revisions(&own.records.injected).into_keys())
            .map(Key::from)
            .collect();
        self.0.extend(pod.map(|pod| (key, pod)));
        concerned
    }

    pub fn census(&self, template: &str, revision: &str) -> Census {
        let mut census = Census::default();
        for (key, pod) in &self.0 {
            let is_current =
                |record: &str| revisions(record).get(template).map(|own| *own == revision);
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
                *unready = unready
                    .take()
                    .or_else(|| (!pod.is_ready).then(|| key.clone()));
            }
        }
        census
    }
}
