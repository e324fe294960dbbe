//! What autoscaling needs to know of pods. The watch begins when an Autoscaler first asks.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex},
};

use futures::StreamExt;
use jiff::Timestamp;
use kube::Client;
use serde::{Deserialize, de::IgnoredAny};
use tokio::sync::{Notify, watch};
use windlass_api::{quantity::Quantity, selector::LabelSelector, workload::TEMPLATE_HASH};
use windlass_service::watch::{Key, Watch, resource, split_key, together};

use crate::context::lock;

type Amounts = BTreeMap<Box<str>, Quantity>;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "View")]
pub struct Pod {
    pub name: String,
    labels: BTreeMap<String, String>,
    pub stage: Stage,
    pub started: Option<Timestamp>,
    /// Its `Ready` condition: the status, and since when.
    pub readiness: Option<(Option<bool>, Timestamp)>,
    /// Sidecars too.
    containers: Vec<(String, Requests)>,
    /// The pod-level requests, with the overhead.
    whole: Requests,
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

/// In thousandths. The metrics API reports no other resources.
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
        self.cpu
            .filter(|_| resource == "cpu")
            .or(self.memory.filter(|_| resource == "memory"))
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
        matches!(
            (self.stage, self.readiness),
            (Stage::Running { .. }, Some((Some(true), _)))
        )
    }

    /// What the pod, or one container of it, requests, in thousandths. As for the HPA, an absent
    /// container requests nothing.
    pub fn request(&self, resource: &str, container: Option<&str>) -> Result<i128, String> {
        if let Some(whole) = self.whole.get(resource).filter(|_| container.is_none()) {
            return Ok(whole.into());
        }
        let counted = self
            .containers
            .iter()
            .filter(|(name, _)| container.is_none_or(|own| own == name));
        let of = |(name, requests): &(String, Requests)| {
            let missing = || {
                format!(
                    "the container {name} of the pod {} requests no {resource}; add a request",
                    self.name
                )
            };
            requests.get(resource).map(i128::from).ok_or_else(missing)
        };
        counted.map(of).sum()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct View {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    labels: BTreeMap<String, String>,
    deletion_timestamp: Option<IgnoredAny>,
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
    fn from(
        View {
            metadata,
            spec,
            status,
        }: View,
    ) -> Self {
        let sidecars = spec
            .init_containers
            .into_iter()
            .filter(|own| own.restart_policy == "Always");
        let sized = |own: Container| {
            (
                own.name,
                Requests::new(&own.resources.requests, &Amounts::new()),
            )
        };
        let (ready, is_leaving) = (
            status.conditions.iter().find(|own| own.r#type == "Ready"),
            metadata.deletion_timestamp.is_some(),
        );
        Self {
            stage: match status.phase.as_str() {
                "Running" => Stage::Running { is_leaving },
                phase if ["Succeeded", "Failed"].contains(&phase) || is_leaving => Stage::Over,
                "Pending" => Stage::Pending,
                _ => Stage::Other,
            },
            readiness: ready.map(|own| {
                (
                    own.status.to_lowercase().parse().ok(),
                    own.last_transition_time.unwrap_or_default(),
                )
            }),
            name: metadata.name,
            labels: metadata.labels,
            started: status.start_time,
            containers: spec
                .containers
                .into_iter()
                .chain(sidecars)
                .map(sized)
                .collect(),
            whole: Requests::new(&spec.resources.requests, &spec.overhead),
        }
    }
}

#[derive(Default)]
struct Index {
    pods: HashMap<Key, Arc<Pod>>,
    /// By the hash of a namespace and a label; with an empty label, the whole namespace.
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
        for hash in self
            .pods
            .remove(&key)
            .map(|old| self.hashes(namespace, &old.labels))
            .unwrap_or_default()
        {
            let others = self.labelled.entry(hash).or_default();
            others.remove(&key);
            if others.is_empty() {
                self.labelled.remove(&hash);
            }
        }
        let Some(pod) = pod else { return };
        for hash in self.hashes(namespace, &pod.labels) {
            self.labelled.entry(hash).or_default().insert(key.clone());
        }
        self.pods.insert(key, Arc::new(pod));
    }

    fn select(&self, namespace: &str, selector: &LabelSelector) -> Vec<Arc<Pod>> {
        let sets = self
            .hashes(namespace, &selector.match_labels)
            .into_iter()
            .map(|hash| self.labelled.get(&hash));
        let fewest = sets
            .min_by_key(|own| own.map_or(0, BTreeSet::len))
            .flatten()
            .into_iter()
            .flatten();
        let near = fewest
            .filter(|key| split_key(key).0 == namespace)
            .filter_map(|key| self.pods.get(key));
        near.filter(|pod| selector.matches(&pod.labels))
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

    pub async fn follow(self: Arc<Self>, client: Client) {
        self.wanted.notified().await;
        let mut batches = together([((), Watch::new(&client, resource("v1", "Pod", "pods")))]);
        while let Some(batch) = batches.next().await {
            let mut index = lock(&self.index);
            batch
                .changes
                .into_iter()
                .for_each(|((), key, pod)| index.store(key, pod));
            self.is_loaded.send_replace(batch.is_loaded);
        }
    }
}
