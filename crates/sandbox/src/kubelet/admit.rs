//! A kubelet counts what its pods request, and refuses a pod that does not fit.

use std::{cell::RefCell, collections::HashMap};

use serde_json::Value;
use windlass_api::{json::Lenient, pod::container_total, quantity::Quantity};

/// The admitted pods of all nodes.
#[derive(Default)]
pub struct Ledger {
    specs_by_uid: RefCell<HashMap<String, Value>>,
}

/// A pod's share of its node, which is free again when this is dropped.
pub struct Reservation<'a> {
    ledger: &'a Ledger,
    uid: String,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.ledger.specs_by_uid.borrow_mut().remove(&self.uid);
    }
}

pub struct OutOfResource {
    pub resource: String,
}

impl Ledger {
    pub fn admit(&self, pod: &Value, node: &Value) -> Result<Reservation<'_>, OutOfResource> {
        let spec = &pod["spec"];
        let mut admitted = self.specs_by_uid.borrow_mut();

        for (resource, allocatable) in node["status"]["allocatable"].entries() {
            let requested = request(spec, resource);
            let total = admitted
                .values()
                .filter(|other| other["nodeName"] == spec["nodeName"])
                .fold(requested, |sum, other| sum + request(other, resource));

            let fits = Quantity::from_json(allocatable).is_some_and(|limit| total <= limit);
            if requested > Quantity::ZERO && !fits {
                return Err(OutOfResource {
                    resource: resource.clone(),
                });
            }
        }

        let uid = pod["metadata"]["uid"].text().to_owned();
        admitted.insert(uid.clone(), spec.clone());
        Ok(Reservation { ledger: self, uid })
    }
}

/// A request of the whole pod takes the place of its containers' requests.
fn request(spec: &Value, resource: &str) -> Quantity {
    if resource == "pods" {
        return Quantity::from_units(1);
    }

    Quantity::from_json(&spec["resources"]["requests"][resource])
        .or_else(|| container_total(spec, "requests", resource))
        .unwrap_or_default()
}
