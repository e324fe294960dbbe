//! A kubelet's own count of what its pods request, by which it refuses one that does not fit.

use std::{cell::RefCell, collections::HashMap};

use serde_json::Value;
use windlass_api::{json::Lenient, pod::container_total, quantity::Quantity};

/// By UID: the node, and the pod's spec.
#[derive(Default)]
pub struct Ledger(RefCell<HashMap<String, (String, Value)>>);

/// A pod's room, which is free again when this is dropped.
pub struct Room<'a>(&'a Ledger, String);

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.0.0.borrow_mut().remove(&self.1);
    }
}

fn request(spec: &Value, resource: &str) -> Quantity {
    let whole = Quantity::from_json(&spec["resources"]["requests"][resource])
        .or_else(|| container_total(spec, "requests", resource));
    if resource == "pods" {
        Quantity::from_units(1)
    } else {
        whole.unwrap_or_default()
    }
}

impl Ledger {
    /// The error is the resource that has run out.
    pub fn admit(&self, pod: &Value, node: &Value) -> Result<Room<'_>, String> {
        let (spec, uid, mut admitted) = (
            &pod["spec"],
            pod["metadata"]["uid"].text(),
            self.0.borrow_mut(),
        );
        for (resource, allocatable) in node["status"]["allocatable"].entries() {
            let neighbours = admitted
                .values()
                .filter(|(own, _)| spec["nodeName"] == *own);
            let used = neighbours.fold(request(spec, resource), |sum, (_, other)| {
                sum + request(other, resource)
            });
            if request(spec, resource) > Quantity::ZERO
                && Some(used) > Quantity::from_json(allocatable)
            {
                return Err(resource.clone());
            }
        }
        admitted.insert(
            uid.to_owned(),
            (spec["nodeName"].text().to_owned(), spec.clone()),
        );
        Ok(Room(self, uid.to_owned()))
    }
}
