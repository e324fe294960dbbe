//! Which nodes have each image.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::NodeId;
use crate::model::{Name, node::Image};

/// The nodes that give one size for an image.
pub(crate) struct Holders {
    pub size: i64,
    /// They are sorted. A cluster has a hundred such entries for each node, so they are kept small.
    nodes: Vec<u32>,
}

impl Holders {
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = NodeId> {
        self.nodes.iter().map(|node| *node as NodeId)
    }
}

#[derive(Default)]
pub(crate) struct Images(FxHashMap<Name, SmallVec<[Holders; 1]>>);

impl Images {
    pub fn holders(&self, name: &str) -> Option<&[Holders]> {
        self.0.get(name).map(SmallVec::as_slice)
    }

    pub(super) fn replace(&mut self, node: NodeId, old: &[Arc<Image>], new: &[Arc<Image>]) {
        if old == new {
            return;
        }

        for name in old.iter().flat_map(|image| image.names()) {
            self.remove(name, node as u32);
        }
        for image in new {
            for name in image.names() {
                self.add(name, image.size_bytes, node as u32);
            }
        }
    }

    /// If a node lists a name twice, the first size counts.
    fn add(&mut self, name: &Name, size: i64, node: u32) {
        let all = self.0.entry(name.clone()).or_default();
        if all
            .iter()
            .any(|holders| holders.nodes.binary_search(&node).is_ok())
        {
            return;
        }

        match all.iter_mut().find(|holders| holders.size == size) {
            Some(Holders { nodes, .. }) => {
                let position = nodes.partition_point(|other| *other < node);
                nodes.insert(position, node);
            }
            None => all.push(Holders {
                size,
                nodes: vec![node],
            }),
        }
    }

    fn remove(&mut self, name: &str, node: u32) {
        let Some(all) = self.0.get_mut(name) else {
            return;
        };

        all.retain(|Holders { nodes, .. }| {
            if let Ok(position) = nodes.binary_search(&node) {
                nodes.remove(position);
            }
            !nodes.is_empty()
        });
        if all.is_empty() {
            self.0.remove(name);
        }
    }
}
