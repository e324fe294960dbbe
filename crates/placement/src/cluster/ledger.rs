//! What each node has of each resource, and how much of that is requested.

use rustc_hash::FxHashMap;

use super::nodes::{NodeId, Nodes};
use crate::model::{Name, pod::Pod, requests::FLOORS};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stock {
    pub allocatable: i64,
    /// It stops at the largest amount, and is then counted afresh whenever a pod leaves.
    pub requested: i64,
}

impl Stock {
    pub fn free(self) -> i64 {
        self.allocatable - self.requested
    }
}

/// One column for each resource that a node has offered; pods cannot add columns.
#[derive(Default)]
pub(crate) struct Ledger {
    columns: FxHashMap<Name, Vec<Stock>>,
    /// The column of a resource that no node has.
    absent: Vec<Stock>,
}

impl Ledger {
    pub fn column(&self, resource: &str) -> &[Stock] {
        self.columns.get(resource).unwrap_or(&self.absent)
    }

    pub(super) fn grow(&mut self, slots: usize) {
        if self.absent.len() < slots {
            for column in self.columns.values_mut().chain([&mut self.absent]) {
                column.resize(slots, Stock::default());
            }
        }
    }

    /// Takes over what the node now offers.
    pub(super) fn stock(&mut self, id: NodeId, nodes: &Nodes) {
        for column in self.columns.values_mut() {
            column[id].allocatable = 0;
        }

        for (resource, amount) in nodes.get(id).iter().flat_map(|node| &node.allocatable) {
            let floor = FLOORS
                .iter()
                .find(|floor| *floor.resource == **resource)
                .map(|floor| Name::from(floor.column));
            for name in floor.into_iter().chain([resource.clone()]) {
                let column = self.columns.entry(name).or_insert_with_key(|name| {
                    (0..nodes.slots())
                        .map(|id| Stock {
                            allocatable: 0,
                            requested: count(nodes, id, name),
                        })
                        .collect()
                });
                column[id].allocatable = *amount;
            }
        }
    }

    pub(super) fn add(&mut self, id: NodeId, pod: &Pod) {
        for (resource, amount) in pod.footprint.requests.all() {
            if let Some(column) = self.columns.get_mut(resource) {
                column[id].requested = column[id].requested.saturating_add(amount);
            }
        }
    }

    /// `pod` has already left `nodes`.
    pub(super) fn remove(&mut self, id: NodeId, pod: &Pod, nodes: &Nodes) {
        for (resource, amount) in pod.footprint.requests.all() {
            let Some(column) = self.columns.get_mut(resource) else {
                continue;
            };

            let stock = &mut column[id];
            if stock.requested == i64::MAX {
                stock.requested = count(nodes, id, resource);
            } else {
                stock.requested -= amount;
            }
        }
    }
}

fn count(nodes: &Nodes, id: NodeId, resource: &str) -> i64 {
    nodes
        .pods(id)
        .iter()
        .map(|pod| pod.footprint.requests.get(resource))
        .fold(0, i64::saturating_add)
}
