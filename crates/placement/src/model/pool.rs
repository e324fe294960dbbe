//! Interning: equal values share one allocation, so that a pointer can stand for a value.

use std::{collections::HashSet, hash::Hash, sync::Arc};

use windlass_expr::device::Attribute;

use super::{
    Name,
    device::{Device, Slice},
    labels::Labels,
    node::Node,
    node_selector::NodeSelector,
    pod::{Footprint, Needs, Pod},
    resource_claim::{ClaimSpec, Holding, ResourceClaim},
};

pub(crate) struct Pool<T: ?Sized> {
    // The standard hasher, since tenants choose these values.
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Pool<T> {
    fn default() -> Self {
        Self {
            values: HashSet::default(),
            sweep_at: 0,
        }
    }
}

impl<T: Hash + Eq + ?Sized> Pool<T> {
    /// Values that nobody holds go whenever the pool has doubled.
    fn add(&mut self, value: Arc<T>) -> Arc<T> {
        if self.values.len() >= self.sweep_at {
            self.values.retain(|held| Arc::strong_count(held) > 1);
            self.sweep_at = 64 + 2 * self.values.len();
        }
        self.values.insert(Arc::clone(&value));
        value
    }
}

impl<T: Hash + Eq> Pool<T> {
    pub fn share(&mut self, value: T) -> Arc<T> {
        self.values
            .get(&value)
            .cloned()
            .unwrap_or_else(|| self.add(Arc::new(value)))
    }
}

impl Pool<str> {
    pub fn intern(&mut self, name: &mut Name) {
        *name = self
            .values
            .get(&**name)
            .cloned()
            .unwrap_or_else(|| self.add(name.clone()));
    }
}

#[derive(Default)]
pub(crate) struct Pools {
    pub names: Pool<str>,
    labels: Pool<Labels>,
    pub footprints: Pool<Footprint>,
    pub needs: Pool<Needs>,
    devices: Pool<Device>,
    node_selectors: Pool<NodeSelector>,
    pub claim_specs: Pool<ClaimSpec>,
}

impl Pools {
    pub fn labels(&mut self, mut labels: Labels) -> Arc<Labels> {
        if let Some(known) = self.labels.values.get(&labels) {
            return Arc::clone(known);
        }

        for text in labels.texts_mut() {
            self.names.intern(text);
        }
        self.labels.add(Arc::new(labels))
    }

    pub fn intern_node(&mut self, node: &mut Node) {
        for text in node.labels.texts_mut().chain(&mut node.declared_features) {
            self.names.intern(text);
        }
        for (name, _) in node.images.iter_mut().chain(&mut node.allocatable) {
            self.names.intern(name);
        }
    }

    pub fn intern_slice(&mut self, slice: &mut Slice) {
        self.names.intern(&mut slice.pool.driver);
        self.names.intern(&mut slice.pool.name);

        for device in &mut slice.devices {
            if let Some(known) = self.devices.values.get(device) {
                *device = Arc::clone(known);
                continue;
            }

            let Device {
                name,
                attributes,
                capacity,
                ..
            } = Arc::make_mut(device);
            self.names.intern(name);
            for (name, value) in attributes {
                self.names.intern(name);
                if let Attribute::Text(text) | Attribute::Version(text) = value {
                    self.names.intern(text);
                }
            }
            for (name, _) in capacity {
                self.names.intern(name);
            }
            self.devices.add(Arc::clone(device));
        }
    }

    pub fn intern_claim(&mut self, claim: &mut ResourceClaim) {
        claim.spec = self
            .claim_specs
            .share(Arc::unwrap_or_clone(std::mem::take(&mut claim.spec)));
        for consumer in &mut claim.consumers {
            self.names.intern(&mut consumer.resource);
        }

        if let Some(grant) = claim.grant.as_mut().and_then(Arc::get_mut) {
            for Holding { device, .. } in &mut grant.holdings {
                for name in [
                    &mut device.pool.driver,
                    &mut device.pool.name,
                    &mut device.name,
                ] {
                    self.names.intern(name);
                }
            }
            if let Some(nodes) = grant.nodes.take() {
                grant.nodes = Some(self.node_selectors.share(Arc::unwrap_or_clone(nodes)));
            }
        }
    }

    /// The pod as it will be seen once it is bound.
    pub fn bound(&mut self, pod: &Pod) -> Pod {
        Pod {
            needs: self.needs.share(Needs::default()),
            since: i64::MAX,
            spec_hash: None,
            ..pod.clone()
        }
    }
}
