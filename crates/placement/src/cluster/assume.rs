//! Changes that the API server has not seen, and the log by which they are undone.
//!
//! Pods, gangs and trials all go through here. Each takes a mark, assumes, and then either rewinds
//! to the mark or keeps what it has assumed.

use std::sync::Arc;

use super::{Allocated, Cluster, NodeId, devices::claims::Entry};
use crate::model::{Key, Name, device::Slice, node::Node, pod::Pod};

/// A point to which the index can go back.
#[derive(Clone, Copy)]
pub struct Mark(usize);

pub(super) enum Undo {
    Forget {
        pod: Key,
        allocations: Vec<Allocated>,
    },
    PutBack {
        pod: Arc<Pod>,
        node: Name,
    },
    RestoreNode {
        name: Name,
        node: Option<Box<Node>>,
    },
    RestoreSlice {
        name: Key,
        slice: Option<Box<Slice>>,
    },
    RestoreClaim {
        key: Key,
        entry: Box<Entry>,
    },
}

impl Cluster {
    pub fn mark(&self) -> Mark {
        Mark(self.undo_log.len())
    }

    /// Undoes all that was assumed after the mark, the latest first.
    pub fn rewind(&mut self, Mark(length): Mark) {
        while self.undo_log.len() > length
            && let Some(undo) = self.undo_log.pop()
        {
            match undo {
                Undo::Forget { pod, allocations } => {
                    self.remove(&pod);
                    self.forget(&allocations);
                }
                Undo::PutBack { pod, node } => {
                    self.place(pod, &node);
                }
                Undo::RestoreNode { name, node } => {
                    self.set_node(&name, node.map(|node| *node));
                }
                Undo::RestoreSlice { name, slice } => {
                    self.replace_slice(&name, slice.map(|slice| *slice));
                }
                Undo::RestoreClaim { key, entry } => self.update_claim(&key, |now| *now = *entry),
            }
        }

        // No waiting pod gains by what is only undone.
        self.devices.freed.clear();
    }

    /// Lets what was assumed after the mark stand. The caller must `forget` its allocations later.
    pub fn keep(&mut self, Mark(length): Mark) {
        self.undo_log.truncate(length);
    }

    /// Counts a pod that is not placed yet as on the node, and its allocations as taken.
    pub fn assume(&mut self, pod: Arc<Pod>, node: NodeId, allocations: Vec<Allocated>) {
        for allocated in &allocations {
            allocated.allocation.assume(self);
        }

        let name = self.nodes.name(node).clone();
        self.undo_log.push(Undo::Forget {
            pod: pod.key.clone(),
            allocations,
        });
        self.place(pod, &name);
    }

    /// Drops allocations that were assumed. Their pod stays, since it may have been bound.
    pub fn forget(&mut self, allocations: &[Allocated]) {
        for allocated in allocations {
            allocated.allocation.forget(self);
            self.version += 1;
        }
    }

    /// Takes a pod off its node, if it has one, and frees the devices that only it has.
    pub fn assume_gone(&mut self, key: &str) {
        let Some((_, id)) = self.placed(key) else {
            return;
        };

        let node = self.nodes.name(*id).clone();
        let Some((pod, _)) = self.remove(key) else {
            return;
        };

        for claim in self.devices.claims.used_by(key).to_vec() {
            self.assume_of_claim(&claim, |entry| {
                entry.gone.push(pod.key.clone());
                entry.holders.retain(|holder| *holder != pod.key);
                entry.is_released |= entry.users(&claim).is_empty();
            });
        }
        self.undo_log.push(Undo::PutBack { pod, node });
    }

    /// Frees the devices of pods that have ended. Returns whether there were any.
    pub fn assume_devices_freed(&mut self) -> bool {
        let lingering = self.devices.claims.lingering().to_vec();
        for claim in &lingering {
            self.assume_of_claim(claim, |entry| entry.is_released = true);
        }
        !lingering.is_empty()
    }

    fn assume_of_claim(&mut self, key: &Key, change: impl FnOnce(&mut Entry)) {
        let before = self.devices.claims.get(key).cloned().unwrap_or_default();
        self.undo_log.push(Undo::RestoreClaim {
            key: key.clone(),
            entry: Box::new(before),
        });
        self.update_claim(key, change);
    }

    pub fn assume_slice(&mut self, name: Key, slice: Slice) {
        let before = self.replace_slice(&name, Some(slice)).map(Box::new);
        self.undo_log.push(Undo::RestoreSlice {
            name,
            slice: before,
        });
    }

    /// Adds or replaces a node, or without `node` takes it away. Its pods stay.
    pub fn assume_node(&mut self, name: &str, node: Option<Node>) {
        let before = self.nodes.named(name).cloned().map(Box::new);
        self.undo_log.push(Undo::RestoreNode {
            name: name.into(),
            node: before,
        });
        self.set_node(name, node);
    }
}
