//! The nodes, numbered, and the answers that depend only on their labels and taints.

mod images;

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use serde_json::Value;

use self::images::Images;
use super::cache::Cache;
use crate::model::{
    Name,
    node::Node,
    node_selector::{NodeSelector, NodeTerm},
    pod::Pod,
    taint::Toleration,
};

/// An index into every per-node column. It is reused once the node and its pods are gone.
pub(crate) type NodeId = usize;

/// How many of something each node has. Nodes with none are left out.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeCounts(FxHashMap<NodeId, i64>);

impl NodeCounts {
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, i64)> {
        self.0.iter().map(|(node, count)| (*node, *count))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, node: NodeId, change: i64) {
        let count = self.0.entry(node).or_default();
        *count += change;
        if *count == 0 {
            self.0.remove(&node);
        }
    }
}

/// The values of one label, numbered from 1.
pub(crate) struct Domains {
    /// The number of each node's value, or 0 where the label is absent.
    pub of: Vec<u32>,
    /// One more than the highest number.
    pub count: usize,
    /// The nodes that have the label.
    pub labelled: FixedBitSet,
}

impl Domains {
    pub fn get(&self, node: NodeId) -> Option<usize> {
        Some(self.of[node] as usize).filter(|domain| *domain != 0)
    }

    /// Per-node counts, added up by domain.
    pub fn sum(&self, counts: &NodeCounts, include: impl Fn(NodeId) -> bool) -> Vec<i64> {
        let mut sums = vec![0; self.count];
        for (node, count) in counts.iter().filter(|(node, _)| include(*node)) {
            sums[self.of[node] as usize] += count;
        }
        sums
    }
}

/// Pods can name a node before we have seen it, and after it has gone.
struct Slot {
    name: Name,
    node: Option<Node>,
    pods: Vec<Arc<Pod>>,
    nominees: Vec<Arc<Pod>>,
}

#[derive(Default)]
pub(crate) struct Nodes {
    slots: Vec<Slot>,
    ids: FxHashMap<Name, NodeId>,
    vacant: Vec<NodeId>,
    present: FixedBitSet,
    cordoned: FixedBitSet,
    with_nominees: FixedBitSet,
    count: usize,
    pub images: Images,
    domains: Cache<String, Domains>,
    selected: Cache<NodeSelector, FixedBitSet>,
    preferred: Cache<NodeTerm, FixedBitSet>,
    tolerated: Cache<Vec<Toleration>, FixedBitSet>,
    soft_taints: Cache<Vec<Toleration>, Vec<i64>>,
    judged: Cache<(usize, Arc<Value>), Vec<Option<f64>>>,
}

impl Nodes {
    /// How many nodes exist.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The length of a per-node column.
    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    pub fn present(&self) -> &FixedBitSet {
        &self.present
    }

    pub fn is_cordoned(&self, id: NodeId) -> bool {
        self.cordoned.contains(id)
    }

    pub fn id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    /// The node's number, unless only pods name it.
    pub fn present_id(&self, name: &str) -> Option<NodeId> {
        self.id(name).filter(|id| self.get(*id).is_some())
    }

    /// The given nodes, or else every node.
    pub fn all_or(&self, within: Option<&[NodeId]>) -> Vec<NodeId> {
        match within {
            Some(nodes) => nodes.to_vec(),
            None => self.present.ones().collect(),
        }
    }

    pub fn name(&self, id: NodeId) -> &Name {
        &self.slots[id].name
    }

    pub fn named(&self, name: &str) -> Option<&Node> {
        self.get(self.id(name)?)
    }

    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.slots[id].node.as_ref()
    }

    pub fn pods(&self, id: NodeId) -> &[Arc<Pod>] {
        &self.slots[id].pods
    }

    pub(super) fn pods_mut(&mut self, id: NodeId) -> &mut Vec<Arc<Pod>> {
        &mut self.slots[id].pods
    }

    #[inline]
    pub fn has_nominees(&self, id: NodeId) -> bool {
        self.with_nominees.contains(id)
    }

    /// The pending pods for which room on the node is being cleared or kept.
    pub fn nominees(&self, id: NodeId) -> &[Arc<Pod>] {
        &self.slots[id].nominees
    }

    pub(super) fn add_nominee(&mut self, id: NodeId, pod: Arc<Pod>) {
        self.slots[id].nominees.push(pod);
        self.with_nominees.insert(id);
    }

    pub(super) fn remove_nominee(&mut self, id: NodeId, pod: &Arc<Pod>) {
        let nominees = &mut self.slots[id].nominees;
        nominees.retain(|other| !Arc::ptr_eq(other, pod));
        self.with_nominees.set(id, !nominees.is_empty());
        self.release_if_unused(id);
    }

    pub fn domains(&self, key: &str) -> Arc<Domains> {
        self.domains.get(key, || {
            let mut numbers = FxHashMap::default();
            let mut number = |value| {
                let next = numbers.len() as u32 + 1;
                *numbers.entry(value).or_insert(next)
            };
            let values = self
                .slots
                .iter()
                .map(|slot| slot.node.as_ref()?.labels.get(key));
            let of = values.map(|value| value.map_or(0, &mut number)).collect();
            Domains {
                of,
                count: numbers.len() + 1,
                labelled: self.matching(|node| node.labels.get(key).is_some()),
            }
        })
    }

    pub fn selected_by(&self, selector: &NodeSelector) -> Arc<FixedBitSet> {
        self.selected
            .get(selector, || self.matching(|node| selector.matches(node)))
    }

    pub fn preferred_by(&self, term: &NodeTerm) -> Arc<FixedBitSet> {
        self.preferred
            .get(term, || self.matching(|node| term.matches(node)))
    }

    pub fn tolerated_by(&self, tolerations: &[Toleration]) -> Arc<FixedBitSet> {
        self.tolerated.get(tolerations, || {
            self.matching(|node| node.barring_taint(tolerations).is_none())
        })
    }

    /// By node, the PreferNoSchedule taints that are not tolerated. Empty if no node has one.
    pub fn soft_taints(&self, tolerations: &[Toleration]) -> Arc<Vec<i64>> {
        self.soft_taints.get(tolerations, || {
            let count = |slot: &Slot| {
                let taints = slot.node.iter().flat_map(|node| &node.taints);
                taints
                    .filter(|taint| taint.is_soft() && !taint.is_tolerated(tolerations))
                    .count() as i64
            };
            let counts: Vec<i64> = self.slots.iter().map(count).collect();
            if counts.iter().any(|count| *count > 0) {
                counts
            } else {
                Vec::new()
            }
        })
    }

    /// What `judge` makes of each node's excerpt. The answers are kept under `rule` and `pod`,
    /// which must be all else that the judge depends on.
    pub fn judged_by(
        &self,
        rule: usize,
        pod: &Arc<Value>,
        judge: impl Fn(&Value) -> Option<f64>,
    ) -> Arc<Vec<Option<f64>>> {
        let judge_slot = |slot: &Slot| {
            let node = slot.node.as_ref()?;
            judge(node.excerpt.as_deref().unwrap_or(&Value::Null))
        };
        self.judged.get(&(rule, Arc::clone(pod)), || {
            self.slots.iter().map(judge_slot).collect()
        })
    }

    fn matching(&self, test: impl Fn(&Node) -> bool) -> FixedBitSet {
        let mut set = FixedBitSet::with_capacity(self.slots.len());
        set.extend(
            self.present
                .ones()
                .filter(|id| self.get(*id).is_some_and(&test)),
        );
        set
    }

    pub(super) fn claim(&mut self, name: &str) -> NodeId {
        if let Some(id) = self.id(name) {
            return id;
        }

        let slot = Slot {
            name: name.into(),
            node: None,
            pods: Vec::new(),
            nominees: Vec::new(),
        };
        let id = self.vacant.pop().unwrap_or(self.slots.len());
        self.ids.insert(slot.name.clone(), id);

        match self.slots.get_mut(id) {
            Some(vacant) => *vacant = slot,
            None => {
                self.slots.push(slot);
                self.present.grow(id + 1);
                self.cordoned.grow(id + 1);
                self.with_nominees.grow(id + 1);
                self.update_answers(id);
            }
        }
        id
    }

    pub(super) fn release_if_unused(&mut self, id: NodeId) {
        let slot = &self.slots[id];
        let is_unused = slot.node.is_none() && slot.pods.is_empty() && slot.nominees.is_empty();
        if is_unused && self.ids.remove(&slot.name).is_some() {
            self.vacant.push(id);
        }
    }

    pub(super) fn set(&mut self, id: NodeId, node: Option<Node>) {
        let before = self.slots[id].node.take();
        let [old_images, new_images] =
            [&before, &node].map(|node| node.as_ref().map_or(&[][..], |node| &node.images));
        self.images.replace(id, old_images, new_images);

        let [old, new] = [&before, &node].map(|node| {
            node.as_ref()
                .map(|node| (&node.labels, &node.taints, &node.excerpt))
        });
        let is_relabelled = old != new;

        self.count = self.count + usize::from(node.is_some()) - usize::from(before.is_some());
        self.present.set(id, node.is_some());
        self.cordoned
            .set(id, node.as_ref().is_some_and(|node| node.unschedulable));
        self.slots[id].node = node;
        if is_relabelled {
            self.update_answers(id);
        }
    }

    /// The sets of nodes follow a change of one node, since a trial adds nodes by the hundred. The
    /// other answers are worked out again.
    fn update_answers(&mut self, id: NodeId) {
        let node = self.slots[id].node.as_ref();
        let slots = self.slots.len();
        let mark = |set: &mut Arc<FixedBitSet>, is_member: bool| {
            let set = Arc::make_mut(set);
            set.grow(slots);
            set.set(id, is_member);
        };

        for (selector, set) in self.selected.iter_mut() {
            mark(set, node.is_some_and(|node| selector.matches(node)));
        }
        for (term, set) in self.preferred.iter_mut() {
            mark(set, node.is_some_and(|node| term.matches(node)));
        }
        for (tolerations, set) in self.tolerated.iter_mut() {
            mark(
                set,
                node.is_some_and(|node| node.barring_taint(tolerations).is_none()),
            );
        }

        self.domains.clear();
        self.soft_taints.clear();
        self.judged.clear();
    }
}
