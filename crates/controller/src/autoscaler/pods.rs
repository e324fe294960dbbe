//! What autoscaling needs to know of pods. They are followed once an Autoscaler asks.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex},
};

use futures::StreamExt;
use jiff::Timestamp;

use serde::{Deserialize, de::IgnoredAny};
use tokio::sync::{Notify, watch};
use windlass_api::{
    quantity::Quantity, resources, selector::LabelSelector, view::Metadata, workload::TEMPLATE_HASH,
};
use windlass_client::watch::{Key, SharedWatches, split_key, together};

use super::error::Error;
use crate::context::lock;

type Amounts = BTreeMap<Box<str>, Quantity>;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "View")]
pub struct Pod {
    pub name: String,
    labels: BTreeMap<String, String>,
    pub stage: Stage,
    pub started: Option<Timestamp>,
    pub readiness: Option<Readiness>,
    /// The requests of each container and sidecar, by its name.
    containers: Vec<(String, Requests)>,
    /// The pod-level requests, with the overhead.
    whole: Requests,
}

/// A pod's `Ready` condition.
#[derive(Clone, Copy, Debug)]
pub struct Readiness {
    /// This is `None` while the status is Unknown.
    pub is_ready: Option<bool>,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Pending,
    Running {
        is_leaving: bool,
    },
    /// It has succeeded or failed, or is being deleted before it ever ran.
    Over,
    Other,
}

/// Amounts are in thousandths. The metrics API reports no other resources.
#[derive(Clone, Copy, Debug, Default)]
struct Requests {
    cpu: Option<i64>,
    memory: Option<i64>,
}

impl Requests {
    fn new(amounts: &Amounts, overhead: &Amounts) -> Self {
        let of = |name| {
            Some((*amounts.get(name)? + overhead.get(name).copied().unwrap_or_default()).milli())
        };
        Self {
            cpu: of("cpu"),
            memory: of("memory"),
        }
    }

    fn get(self, resource: &str) -> Option<i64> {
        match resource {
            "cpu" => self.cpu,
            "memory" => self.memory,
            _ => None,
        }
    }
}

impl Pod {
    pub fn revision(&self) -> Option<&str> {
        self.labels.get(TEMPLATE_HASH).map(String::as_str)
    }

    /// Whether it takes load, or will.
    pub fn is_at_work(&self) -> bool {
        !matches!(
            self.stage,
            Stage::Over | Stage::Running { is_leaving: true }
        )
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.stage, Stage::Running { .. })
            && self
                .readiness
                .is_some_and(|readiness| readiness.is_ready == Some(true))
    }

    /// What the pod, or one container of it, requests, in thousandths. As for the HPA, an absent
    /// container requests nothing.
    pub fn request(&self, resource: &str, container: Option<&str>) -> Result<i128, Error> {
        if container.is_none()
            && let Some(whole) = self.whole.get(resource)
        {
            return Ok(whole.into());
        }

        let mut total = 0;
        for (name, requests) in &self.containers {
            if container.is_some_and(|wanted| wanted != name) {
                continue;
            }
            let Some(amount) = requests.get(resource) else {
                return Err(Error::NoRequest {
                    pod: self.name.clone(),
                    container: name.clone(),
                    resource: resource.to_owned(),
                });
            };
            total += i128::from(amount);
        }
        Ok(total)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct View {
    metadata: Metadata<IgnoredAny, BTreeMap<String, String>>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    restart_policy: String,
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    start_time: Option<Timestamp>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<Timestamp>,
}

impl From<View> for Pod {
    fn from(view: View) -> Self {
        let View {
            metadata,
            spec,
            status,
        } = view;

        let is_leaving = metadata.deletion_timestamp.is_some();
        let stage = match status.phase.as_str() {
            "Running" => Stage::Running { is_leaving },
            "Succeeded" | "Failed" => Stage::Over,
            _ if is_leaving => Stage::Over,
            "Pending" => Stage::Pending,
            _ => Stage::Other,
        };

        let ready = status
            .conditions
            .iter()
            .find(|condition| condition.r#type == "Ready");
        let readiness = ready.map(|condition| Readiness {
            is_ready: condition.status.to_lowercase().parse().ok(),
            since: condition.last_transition_time.unwrap_or_default(),
        });

        let sidecars = spec
            .init_containers
            .into_iter()
            .filter(|container| container.restart_policy == "Always");
        let containers = spec
            .containers
            .into_iter()
            .chain(sidecars)
            .map(|container| {
                let requests = Requests::new(&container.resources.requests, &Amounts::new());
                (container.name, requests)
            });

        Self {
            name: metadata.name,
            labels: metadata.labels,
            stage,
            started: status.start_time,
            readiness,
            containers: containers.collect(),
            whole: Requests::new(&spec.resources.requests, &spec.overhead),
        }
    }
}

#[derive(Default)]
struct Index {
    pods: HashMap<Key, Arc<Pod>>,
    /// The pods by the hash of their namespace and each label. The empty label stands for the whole
    /// namespace.
    labelled: HashMap<u64, BTreeSet<Key>>,
    hasher: RandomState,
}

impl Index {
    fn hashes(&self, namespace: &str, labels: &BTreeMap<String, String>) -> Vec<u64> {
        let pairs = labels
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
            .chain([("", "")]);
        pairs
            .map(|pair| self.hasher.hash_one((namespace, pair)))
            .collect()
    }

    fn store(&mut self, key: Key, pod: Option<Pod>) {
        let namespace = split_key(&key).0;
        if let Some(old) = self.pods.remove(&key) {
            for hash in self.hashes(namespace, &old.labels) {
                let others = self.labelled.entry(hash).or_default();
                others.remove(&key);
                if others.is_empty() {
                    self.labelled.remove(&hash);
                }
            }
        }

        let Some(pod) = pod else { return };
        for hash in self.hashes(namespace, &pod.labels) {
            self.labelled.entry(hash).or_default().insert(key.clone());
        }
        self.pods.insert(key, Arc::new(pod));
    }

    fn select(&self, namespace: &str, selector: &LabelSelector) -> Vec<Arc<Pod>> {
        let rarest_label = self
            .hashes(namespace, &selector.match_labels)
            .into_iter()
            .map(|hash| self.labelled.get(&hash))
            .min_by_key(|keys| keys.map_or(0, BTreeSet::len));
        let Some(candidates) = rarest_label.flatten() else {
            return Vec::new();
        };

        // Hashes can collide, so the namespace is checked too.
        candidates
            .iter()
            .filter(|key| split_key(key).0 == namespace)
            .filter_map(|key| self.pods.get(key))
            .filter(|pod| selector.matches(&pod.labels))
            .cloned()
            .collect()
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
