//! The objects that group pods: Services and controllers for default spreading, and disruption
//! budgets.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, de::IgnoredAny};
use windlass_api::selector::{LabelSelector, Operator, Requirement};

use crate::model::{Key, pod::Pod, split_key};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Selecting<S: Default> {
    pub selector: S,
}

/// What preemption reads of a PodDisruptionBudget.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct PeerBudget {
    spec: Selecting<Option<LabelSelector>>,
    pub status: BudgetStatus,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BudgetStatus {
    pub disruptions_allowed: i32,
    disrupted_pods: BTreeMap<String, IgnoredAny>,
}

/// Objects by namespace, then by key.
pub(crate) struct ByNamespace<T>(FxHashMap<String, FxHashMap<Key, T>>);

impl<T> Default for ByNamespace<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: PartialEq> ByNamespace<T> {
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(FxHashMap::values)
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = (&Key, &T)> {
        self.0.get(namespace).into_iter().flatten()
    }

    /// Returns whether anything changed.
    pub fn store(&mut self, key: &Key, object: Option<T>) -> bool {
        let namespace = split_key(key).0;
        let objects = self.0.entry(namespace.to_owned()).or_default();
        let changed = super::store(objects, key, object);
        if objects.is_empty() {
            self.0.remove(namespace);
        }
        changed
    }
}

#[derive(Default)]
pub(crate) struct Peers {
    pub services: ByNamespace<LabelSelector>,
    pub replication_controllers: FxHashMap<Key, LabelSelector>,
    pub replica_sets: FxHashMap<Key, LabelSelector>,
    pub stateful_sets: FxHashMap<Key, LabelSelector>,
    pub budgets: ByNamespace<PeerBudget>,
}

impl Peers {
    /// Selects the pods that share all of this pod's Services and its controller.
    pub fn selector_for(&self, pod: &Pod) -> LabelSelector {
        let mut merged = LabelSelector::default();
        for (_, service) in self.services.within(pod.namespace()) {
            if service.matches(&*pod.labels) {
                merged.match_labels.extend(service.match_labels.clone());
            }
        }

        let controller = pod.needs.controller.as_ref().and_then(|owner| {
            let known = match (owner.api_version.as_str(), owner.kind.as_str()) {
                ("v1", "ReplicationController") => &self.replication_controllers,
                ("apps/v1", "ReplicaSet") => &self.replica_sets,
                ("apps/v1", "StatefulSet") => &self.stateful_sets,
                _ => return None,
            };
            known.get(format!("{}/{}", pod.namespace(), owner.name).as_str())
        });

        if let Some(selector) = controller.cloned() {
            let equal = |(key, value)| Requirement {
                key,
                operator: Operator::In,
                values: vec![value],
            };
            merged.match_expressions = selector
                .match_labels
                .into_iter()
                .map(equal)
                .chain(selector.match_expressions)
                .collect();
        }
        merged
    }

    /// The budgets that evicting this pod would draw on.
    pub fn budgets_of<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = (&'a Key, &'a PeerBudget)> {
        self.budgets.within(pod.namespace()).filter(|(_, budget)| {
            budget
                .spec
                .selector
                .as_ref()
                .is_some_and(|selector| selector.matches(&*pod.labels))
                && !budget.status.disrupted_pods.contains_key(pod.name())
        })
    }
}
