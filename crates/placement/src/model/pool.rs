//! Interning: equal values share one allocation, so that a pointer can stand for a value.

use std::sync::Arc;

use windlass_api::pool::Pool;
use windlass_expr::device::Attribute;

use super::{
    device::{Device, Slice},
    labels::{Label, Labels},
    node::{Image, Node},
    node_selector::NodeSelector,
    pod::{Footprint, Needs, Pod},
    resource_claim::{ClaimSpec, Holding, ResourceClaim},
};

#[derive(Default)]
pub(crate) struct Pools {
    pub names: Pool<str>,
    label_pairs: Pool<Label>,
    labels: Pool<Labels>,
    pub footprints: Pool<Footprint>,
    pub needs: Pool<Needs>,
    images: Pool<Image>,
    devices: Pool<Device>,
    node_selectors: Pool<NodeSelector>,
    pub claim_specs: Pool<ClaimSpec>,
}

impl Pools {
    pub fn labels(&mut self, mut labels: Labels) -> Arc<Labels> {
        if let Some(known) = self.labels.get(&labels) {
            return Arc::clone(known);
        }

        self.intern_pairs(&mut labels);
        self.labels.add(Arc::new(labels))
    }

    fn intern_pairs(&mut self, labels: &mut Labels) {
        for label in labels.iter_mut() {
            if let Some(known) = self.label_pairs.get(label) {
                *label = Arc::clone(known);
                continue;
            }

            self.names.intern(&mut Arc::make_mut(label).key);
            self.label_pairs.add(Arc::clone(label));
        }
    }

    pub fn intern_node(&mut self, node: &mut Node) {
        self.intern_pairs(&mut node.labels);
        for feature in &mut node.declared_features {
            self.names.intern(feature);
        }
        for (name, _) in &mut node.allocatable {
            self.names.intern(name);
        }
        for image in &mut node.images {
            self.images.intern(image);
        }
    }

    pub fn intern_slice(&mut self, slice: &mut Slice) {
        self.names.intern(&mut slice.pool.driver);
        self.names.intern(&mut slice.pool.name);

        for device in &mut slice.devices {
            if let Some(known) = self.devices.get(device) {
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
