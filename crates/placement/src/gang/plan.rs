//! What planning a gang gives: a node for each member, and the pods that must make way.

use std::sync::Arc;

use crate::model::{Key, Name, pod::Pod};

/// Where a gang's room may come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Means {
    /// Only room that is free now counts.
    FreeRoom,
    /// Pods of lower priority may be evicted.
    Eviction,
    /// The gang may wait for pods to end by themselves.
    Waiting,
}

/// A pod, and the node that it is on or is to go to.
pub(crate) struct Placement {
    pub pod: Arc<Pod>,
    pub node: Name,
}

#[derive(Default)]
pub(crate) struct Plan {
    /// The members that found room, in the order in which they fit.
    pub placements: Vec<Placement>,
    pub victims: Vec<Placement>,
    /// Whether the gang can start now, whatever means the search had.
    pub is_ready: bool,
    pub(super) broken_budgets: usize,
}

impl Plan {
    pub fn victim_keys(&self) -> Vec<Key> {
        self.victims
            .iter()
            .map(|victim| victim.pod.key.clone())
            .collect()
    }
}
