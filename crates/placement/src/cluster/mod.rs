//! The index of the cluster. Typed views of objects go in; plugins read the parts.

mod allocation;
pub(crate) mod approvals;
mod assume;
mod cache;
pub(crate) mod census;
mod classes;
mod demand;
pub(crate) mod devices;
mod edit;
mod event;
pub(crate) mod groups;
mod kind;
pub(crate) mod ledger;
pub(crate) mod nodes;
mod objects;
pub(crate) mod peers;
pub(crate) mod shares;
pub(crate) mod storage;
mod volumes;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};
use windlass_api::version::{Behavior, KubeVersion};

pub(crate) use self::{
    allocation::Allocation,
    census::Query,
    classes::Class,
    event::Event,
    nodes::{NodeCounts, NodeId},
    objects::Object,
};
pub use self::{
    allocation::{Allocated, Preparation},
    assume::Mark,
    edit::{AllocationError, Edit, ObjectEdit, Seen, Write},
    kind::Kind,
};
use crate::model::{Key, Name, group::PodGroup, node::Node, pod::Pod, pool::Pools, quota::Quota};

const RECENT_CHANGES: usize = 1024;

/// The selectors are read afresh when their labels have doubled, and grown by this many.
const SPARE_LABELS: usize = 1024;

#[derive(Default)]
pub(crate) struct Cluster {
    pub kube_version: KubeVersion,
    pub nodes: nodes::Nodes,
    pub ledger: ledger::Ledger,
    pub census: census::Census,
    pub classes: classes::Classes,
    pub storage: storage::Storage,
    pub devices: devices::Devices,
    pub peers: peers::Peers,
    pub groups: FxHashMap<Key, PodGroup>,
    pub quotas: peers::ByNamespace<Quota>,
    pub demand: demand::Demand,
    pub pools: Pools,
    pub approvals: approvals::Approvals,
    pub shares: shares::Shares,
    /// The victims whose eviction we have asked for.
    evicting: FxHashSet<Key>,
    /// How to undo what has been assumed, oldest first. It is empty between decisions.
    undo_log: Vec<assume::Undo>,
    /// How many labels were read when the selectors were last read afresh.
    labels_in_use: usize,
    /// The pods that are bound, or for which room is reserved.
    placed: FxHashMap<Key, (Arc<Pod>, NodeId)>,
    /// Pending pods for which a node is being cleared.
    nominees: FxHashMap<Key, (Arc<Pod>, Name)>,
    /// While a gang is planned, these are the nominations that its members had.
    pub hints: FxHashMap<Key, Name>,
    /// How many placed pods have each priority.
    priorities: BTreeMap<i32, usize>,
    /// A number that grows with every change.
    version: u64,
    /// For each node, the version at which it or its pods last changed.
    changed: Vec<u64>,
    /// The latest of those changes, oldest first.
    recent: VecDeque<(u64, NodeId)>,
}

/// Stores or removes an object, and returns whether that changed anything.
fn store<T: PartialEq>(map: &mut FxHashMap<Key, T>, key: &Key, object: Option<T>) -> bool {
    let changed = map.get(key) != object.as_ref();
    match object {
        Some(object) => map.insert(key.clone(), object),
        None => map.remove(key),
    };
    changed
}

impl Cluster {
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn has(&self, behavior: Behavior) -> bool {
        self.kube_version.has(behavior)
    }

    /// What was found for a waiting pod must be worked out again, though no node has changed.
    pub fn outdate_failures(&mut self) {
        self.version += 1;
    }

    /// No answer that was worked out before holds any more.
    pub fn touch_all(&mut self) {
        self.version += 1;
        for id in 0..self.changed.len() {
            self.touch(id);
        }
    }

    /// The version at which the node, its pods or its devices last changed.
    pub fn version_of(&self, node: NodeId) -> u64 {
        self.changed[node]
    }

    pub fn class_of(&self, pod: &Pod) -> Class {
        self.classes.of(pod, self.claims_id(pod))
    }

    /// The nodes, gone ones too, that have changed after a version.
    pub fn changed_since(&self, version: u64) -> Vec<NodeId> {
        if self
            .recent
            .front()
            .is_some_and(|(oldest, _)| *oldest <= version)
        {
            let newer = self.recent.iter().rev().take_while(|(at, _)| *at > version);
            return newer
                .filter(|(at, id)| self.changed[*id] == *at)
                .map(|(_, id)| *id)
                .collect();
        }

        let mut nodes = Vec::from_iter(0..self.changed.len());
        if version > 0 {
            nodes.retain(|id| self.changed[*id] > version);
        }
        nodes
    }

    pub fn placed(&self, key: &str) -> Option<&(Arc<Pod>, NodeId)> {
        self.placed.get(key)
    }

    pub fn placed_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.placed.values().map(|(pod, _)| pod)
    }

    pub fn placed_count(&self) -> usize {
        self.placed.len()
    }

    pub fn lowest_priority(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }

    pub fn count(&self, query: &Query) -> Arc<NodeCounts> {
        self.census.count(query, &self.placed)
    }

    /// Forgets the selectors of objects that have gone, once enough may have piled up.
    pub fn forget_unused_selectors<'a>(&mut self, waiting: impl Iterator<Item = &'a Arc<Pod>>) {
        if self.classes.size() <= 2 * self.labels_in_use + SPARE_LABELS {
            return;
        }

        self.classes = classes::Classes::default();
        for pod in waiting {
            self.classes.note_pod(pod);
        }
        for (pod, _) in self.placed.values() {
            self.classes.note_pod(pod);
        }
        for (pod, _) in self.nominees.values() {
            self.classes.note_pod(pod);
        }
        for selector in self.peers.services.values() {
            self.classes.note_selector(selector);
        }
        self.labels_in_use = self.classes.size();
    }

    fn claim(&mut self, name: &str) -> NodeId {
        let id = self.nodes.claim(name);
        self.ledger.grow(self.nodes.slots());
        self.changed.resize(self.nodes.slots(), 0);
        id
    }

    fn touch(&mut self, id: NodeId) {
        self.version += 1;
        self.changed[id] = self.version;
        if self.recent.len() == RECENT_CHANGES {
            self.recent.pop_front();
        }
        self.recent.push_back((self.version, id));
    }

    /// Returns the node's number if anything but its images changed.
    pub fn set_node(&mut self, name: &str, mut node: Option<Node>) -> Option<NodeId> {
        if self.nodes.named(name) == node.as_ref() {
            return None;
        }
        if let Some(node) = &mut node {
            self.pools.intern_node(node);
        }

        let id = self.claim(name);
        let matters = match (self.nodes.get(id), &node) {
            (Some(old), Some(new)) => !old.filters_like(new),
            _ => true,
        };

        self.nodes.set(id, node);
        self.ledger.stock(id, &self.nodes);
        if matters {
            self.recount_node(id);
        }
        self.touch(id);
        self.nodes.release_if_unused(id);
        matters.then_some(id)
    }

    /// The pod must not be placed already.
    pub fn place(&mut self, pod: Arc<Pod>, node: &str) -> NodeId {
        let id = self.claim(node);
        self.ledger.add(id, &pod);
        self.census.record(&pod, id, 1);
        self.storage.record(&pod, id, 1);
        *self.priorities.entry(pod.priority).or_default() += 1;

        self.nodes.pods_mut(id).push(Arc::clone(&pod));
        self.placed.insert(pod.key.clone(), (Arc::clone(&pod), id));
        self.charge_placed(&pod);
        self.touch(id);
        id
    }

    pub fn remove(&mut self, key: &str) -> Option<(Arc<Pod>, NodeId)> {
        let (pod, id) = self.placed.remove(key)?;
        self.nodes
            .pods_mut(id)
            .retain(|other| !Arc::ptr_eq(other, &pod));
        self.ledger.remove(id, &pod, &self.nodes);
        self.census.record(&pod, id, -1);
        self.storage.record(&pod, id, -1);
        self.discharge_removed(&pod);

        match self.priorities.get_mut(&pod.priority) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.priorities.remove(&pod.priority);
            }
        }

        self.touch(id);
        self.nodes.release_if_unused(id);
        Some((pod, id))
    }

    pub fn nomination(&self, key: &str) -> Option<&Name> {
        self.nominees.get(key).map(|(_, node)| node)
    }

    pub fn node_cleared_for(&self, pod: &Pod) -> Option<&Name> {
        self.nomination(&pod.key).or(self.hints.get(&pod.key))
    }

    /// Sets or clears a pod's nomination, and returns the one that it had.
    pub fn nominate(&mut self, pod: &Arc<Pod>, node: Option<Name>) -> Option<Name> {
        let before = self.withdraw(&pod.key).map(|(_, node)| node);
        if let Some(node) = node {
            self.version += 1;
            let id = self.claim(&node);
            self.nodes.add_nominee(id, Arc::clone(pod));
            self.nominees
                .insert(pod.key.clone(), (Arc::clone(pod), node));
            self.recharge_nominee(&pod.key);
        }
        before
    }

    pub fn withdraw(&mut self, key: &str) -> Option<(Arc<Pod>, Name)> {
        let (pod, node) = self.nominees.remove(key)?;
        self.version += 1;
        if let Some(id) = self.nodes.id(&node) {
            self.nodes.remove_nominee(id, &pod);
        }
        self.recharge_nominee(&pod.key);
        Some((pod, node))
    }

    /// Whether some scheduler is evicting a placed pod.
    pub fn is_being_evicted(&self, pod: &Pod) -> bool {
        pod.preempted || self.evicting.contains(&pod.key)
    }

    /// Returns false if we have asked for that already.
    pub fn begin_eviction(&mut self, key: &Key) -> bool {
        let is_new = self.evicting.insert(key.clone());
        self.recharge(key);
        is_new
    }

    pub fn end_eviction(&mut self, key: &Key) {
        if self.evicting.remove(key) {
            self.recharge(key);
        }
    }

    pub fn end_all_evictions(&mut self) {
        for key in std::mem::take(&mut self.evicting) {
            self.recharge(&key);
        }
    }

    pub fn nominees(&self) -> impl ExactSizeIterator<Item = (&Arc<Pod>, &Name)> {
        self.nominees.values().map(|(pod, node)| (pod, node))
    }
}
