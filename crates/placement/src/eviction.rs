//! What the Eviction API will say of a pod, by the disruption budgets of its namespace.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use windlass_api::selector::LabelSelector;

use crate::{Key, Pod};

/// The API server refuses evictions while more than this many await the disruption controller.
const MAX_DISRUPTED: usize = 2000;

/// A PodDisruptionBudget.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Budget {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Metadata {
    generation: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    /// An empty one selects every pod, and an absent one none.
    selector: Option<LabelSelector>,
    min_available: Value,
    unhealthy_pod_eviction_policy: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    disrupted_pods: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    /// It is pending, has finished or is being deleted, and no budget protects it.
    NotRunning,
    Unready,
    Ready,
}

#[derive(Debug)]
pub enum Prediction<'a> {
    /// It goes, and uses up nothing.
    Free,
    /// It goes, and uses up one of this budget's disruptions.
    Allowed(&'a Key, &'a Budget),
    /// This budget allows no eviction now.
    Refused(&'a Key, &'a Budget),
    /// The API server evicts no pod that has two budgets, whatever they allow.
    Ambiguous([&'a Key; 2]),
}

impl Health {
    pub fn new(phase: &str, is_ready: bool, is_deleting: bool) -> Self {
        if is_deleting || ["Pending", "Succeeded", "Failed"].contains(&phase) {
            Self::NotRunning
        } else if is_ready {
            Self::Ready
        } else {
            Self::Unready
        }
    }
}

impl Budget {
    /// How many ready pods may be evicted now.
    pub fn allowance(&self) -> usize {
        let is_current = self.status.observed_generation >= self.metadata.generation;
        if !is_current || self.status.disrupted_pods.len() > MAX_DISRUPTED {
            return 0;
        }
        usize::try_from(self.status.disruptions_allowed).unwrap_or(0)
    }

    /// Whether one more ready pod would allow an eviction. A percentage grows with the pods.
    pub fn yields_to_another_pod(&self) -> bool {
        self.spec.min_available.is_number()
            && self.status.current_healthy >= self.status.desired_healthy
    }

    fn lets_unready_pods_go(&self) -> bool {
        let Status {
            current_healthy,
            desired_healthy,
            ..
        } = self.status;
        self.spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
            || desired_healthy > 0 && current_healthy >= desired_healthy
    }
}

/// `budgets` are those of the pod's namespace.
pub fn predict<'a>(
    pod: &Pod,
    health: Health,
    budgets: impl IntoIterator<Item = (&'a Key, &'a Budget)>,
) -> Prediction<'a> {
    if health == Health::NotRunning {
        return Prediction::Free;
    }
    let covers = |budget: &Budget| {
        budget
            .spec
            .selector
            .as_ref()
            .is_some_and(|selector| selector.matches(&*pod.labels))
    };
    let mut covering = budgets.into_iter().filter(|(_, budget)| covers(budget));

    match (covering.next(), covering.next()) {
        (None, _) => Prediction::Free,
        (Some((first, _)), Some((second, _))) => Prediction::Ambiguous([first, second]),
        (Some((_, budget)), None) if health == Health::Unready && budget.lets_unready_pods_go() => {
            Prediction::Free
        }
        (Some((key, budget)), None) if budget.allowance() > 0 => Prediction::Allowed(key, budget),
        (Some((key, budget)), None) => Prediction::Refused(key, budget),
    }
}

impl fmt::Display for Prediction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Free | Self::Allowed(..) => f.write_str("it may be evicted"),
            Self::Refused(key, _) => write!(f, "the PodDisruptionBudget {key} allows no eviction"),
            Self::Ambiguous([first, second]) => {
                write!(
                    f,
                    "the PodDisruptionBudgets {first} and {second} both cover it; \
                     narrow one of their selectors"
                )
            }
        }
    }
}
