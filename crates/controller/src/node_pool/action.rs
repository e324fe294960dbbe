//! The writes that a pool's plan is made of.

use serde_json::Value;
use windlass_client::watch::Key;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// A merge patch that names the node's resourceVersion.
    PatchNode(Key, Value),
    /// Asks a Rollout's ReplicaSet for a second pod while a node is drained.
    Replace {
        replica_set: Key,
        node: String,
    },
    /// Evicts `now`, if the API server would evict both those and `later`.
    Evict {
        now: Vec<Eviction>,
        later: Vec<Eviction>,
    },
    /// Deletes the node of this name, if it still has this UID.
    DeleteNode(Key, String),
    DeleteMachine(String),
    /// Asks the provider for one machine for each key.
    Ensure(Vec<String>),
}

#[derive(Debug, PartialEq)]
pub struct Eviction {
    pub pod: Key,
    pub uid: Key,
    /// The ReplicaSet that has a second pod in its place.
    pub replica_set: Option<Key>,
}
