//! What autoscaling needs to know of a pod.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use windlass_api::{
    pool::Pool, quantity::Quantity, selector::Labels, view::Metadata, workload::TEMPLATE_HASH,
};

use super::error::Error;

type Amounts = BTreeMap<Box<str>, Quantity>;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "View")]
pub struct Pod {
    pub name: String,
    /// Each is `key=value`.
    labels: Box<[Arc<str>]>,
    pub stage: Stage,
    pub started: Option<Timestamp>,
    pub readiness: Option<Readiness>,
    demand: Arc<Demand>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Demand {
    /// The requests of each container and sidecar, by its name.
    containers: Vec<(String, Requests)>,
    /// The pod-level requests, with the overhead.
    whole: Requests,
}

/// The parts that the pods of one workload have in common.
#[derive(Default)]
pub struct SharedParts {
    labels: Pool<str>,
    demands: Pool<Demand>,
}

impl Labels for Pod {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels()
            .find_map(|label| label.strip_prefix(key)?.strip_prefix('='))
    }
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
        self.label(TEMPLATE_HASH)
    }

    /// Each is `key=value`.
    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.labels.iter().map(|label| &**label)
    }

    pub fn share(&mut self, parts: &mut SharedParts) {
        for label in &mut self.labels {
            parts.labels.intern(label);
        }
        parts.demands.intern(&mut self.demand);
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
            && let Some(whole) = self.demand.whole.get(resource)
        {
            return Ok(whole.into());
        }

        let mut total = 0;
        for (name, requests) in &self.demand.containers {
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
            labels: metadata
                .labels
                .iter()
                .map(|(key, value)| format!("{key}={value}").into())
                .collect(),
            stage,
            started: status.start_time,
            readiness,
            demand: Arc::new(Demand {
                containers: containers.collect(),
                whole: Requests::new(&spec.resources.requests, &spec.overhead),
            }),
        }
    }
}
