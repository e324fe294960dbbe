//! The devices that were picked for a claim, as the index and the API server are to have them.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use super::search::Pick;
use crate::{
    cluster::devices::{
        Devices,
        stock::{Slot, Stock},
    },
    model::{
        Name,
        device::Access,
        node_selector::NodeSelector,
        resource_claim::{Alternative, ClaimSpec, Grant, Holding},
    },
};

/// What a claim that has no devices yet is to get.
#[derive(Clone)]
pub(super) struct Plan {
    pub grant: Arc<Grant>,
    /// Its `status.allocation`.
    pub allocation: Arc<Value>,
}

pub(super) struct Picked<'p, 's, 'a> {
    pub spec: &'p ClaimSpec,
    pub picks: Vec<&'p Pick<'s, 'a>>,
    pub stock: &'p Stock<'a>,
}

impl Picked<'_, '_, '_> {
    /// `seed` is something that no other claim has.
    pub fn plan(&self, node: &str, devices: &Devices, seed: impl Hash) -> Plan {
        let mut holdings = Vec::new();
        let mut results = Vec::new();
        for (position, pick) in self.picks.iter().enumerate() {
            let slot = self.slot(pick);
            let names = slot.device.capacity.iter().map(|(name, _)| name.clone());
            let share = slot
                .device
                .is_shareable
                .then(|| names.zip(pick.candidate.amounts.clone()).collect());
            let holding = Holding {
                device: slot.id(),
                share,
            };

            results.push(result_of(
                pick.choice.wanted,
                slot,
                &holding,
                (&seed, position),
            ));
            if !pick.choice.wanted.admin_access {
                holdings.push(holding);
            }
        }

        let nodes = self.node_selector(node);
        let mut allocation =
            json!({"devices": {"results": results, "config": self.config(devices)}});
        if let Some(nodes) = &nodes {
            allocation["nodeSelector"] = json!(nodes);
        }
        Plan {
            grant: Arc::new(Grant {
                holdings,
                nodes: nodes.map(Arc::new),
            }),
            allocation: Arc::new(allocation),
        }
    }

    fn slot(&self, pick: &Pick<'_, '_>) -> &Slot<'_> {
        &self.stock.slots[pick.candidate.slot]
    }

    fn node_selector(&self, node: &str) -> Option<NodeSelector> {
        let mut selectors = Vec::new();
        for slot in self.picks.iter().map(|pick| self.slot(pick)) {
            match slot.access() {
                Some(Access::All) if !slot.device.binds_to_node => {}
                Some(Access::Selected(selector)) if !slot.device.binds_to_node => {
                    selectors.push(selector)
                }
                _ => return Some(NodeSelector::of_name(node)),
            }
        }
        NodeSelector::intersection(selectors.into_iter())
    }

    /// The classes' come first, so that a driver lets the claim's own override them.
    fn config(&self, devices: &Devices) -> Vec<Value> {
        let mut by_class = Vec::<(&Name, Vec<&str>)>::new();
        for Alternative {
            name,
            device_class_name: class,
            ..
        } in self.picks.iter().map(|pick| pick.choice.wanted)
        {
            match by_class.iter_mut().find(|(known, _)| *known == class) {
                Some((_, requests)) if requests.contains(&name.as_str()) => {}
                Some((_, requests)) => requests.push(name),
                None => by_class.push((class, vec![name])),
            }
        }

        let mut all = Vec::new();
        for (class, requests) in by_class {
            for config in devices
                .classes
                .get(class)
                .into_iter()
                .flat_map(|class| &class.spec.config)
            {
                all.push(json!({"source": "FromClass", "requests": requests, "opaque": config["opaque"]}));
            }
        }

        let is_met = |name: &Value| {
            self.picks
                .iter()
                .any(|pick| *name == pick.step.request.name || *name == pick.choice.wanted.name)
        };
        for config in &self.spec.config {
            let requests = config["requests"].items();
            if requests.is_empty() || requests.iter().any(is_met) {
                all.push(json!({"source": "FromClaim", "requests": requests, "opaque": config["opaque"]}));
            }
        }
        all
    }
}

fn result_of(wanted: &Alternative, slot: &Slot<'_>, holding: &Holding, seed: impl Hash) -> Value {
    let device = slot.device;
    let pool = slot.pool();
    let mut result = json!({"request": wanted.name, "driver": pool.driver, "pool": pool.name, "device": device.name});

    if wanted.admin_access {
        result["adminAccess"] = true.into();
    }
    if !wanted.tolerations.is_empty() {
        result["tolerations"] = json!(wanted.tolerations);
    }
    if !device.binding_conditions.is_empty() {
        result["bindingConditions"] = json!(device.binding_conditions);
        result["bindingFailureConditions"] = json!(device.binding_failure_conditions);
    }
    if let Some(share) = &holding.share {
        result["shareID"] = uuid_of(seed).into();
        for (name, amount) in share {
            result["consumedCapacity"][&**name] = (*amount).into();
        }
    }
    result
}

/// The engine has no source of randomness, and a share's ID need only be unique.
fn uuid_of(seed: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    let high = hasher.finish();
    seed.hash(&mut hasher);

    let hex = format!("{high:016x}{:016x}", hasher.finish());
    format!(
        "{}-{}-4{}-8{}-{}",
        &hex[..8],
        &hex[8..12],
        &hex[13..16],
        &hex[17..20],
        &hex[20..]
    )
}
