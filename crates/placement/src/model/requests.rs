//! Resources, and the amounts of them that a pod requests.

use std::collections::BTreeMap;

use serde::Deserialize;
use windlass_api::quantity::Quantity;

use super::Name;

pub(crate) const PODS: &str = "pods";
pub(crate) const CPU: &str = "cpu";
pub(crate) const MEMORY: &str = "memory";
pub(crate) const STORAGE: &str = "ephemeral-storage";

/// For scoring, a container that names no CPU or memory counts as asking for these amounts. Their
/// sums are kept under names that no resource can have.
pub(crate) const FLOORS: [Floor; 2] = [
    Floor {
        resource: CPU,
        column: "cpu with floors",
        amount: 100,
    },
    Floor {
        resource: MEMORY,
        column: "memory with floors",
        amount: 200 << 20,
    },
];

pub(crate) struct Floor {
    pub resource: &'static str,
    pub column: &'static str,
    pub amount: i64,
}

pub(super) type Quantities = BTreeMap<Name, Quantity>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Resources {
    pub requests: Quantities,
    pub limits: Quantities,
}

/// Millicores of CPU, and whole units of anything else.
pub(crate) fn amount(resource: &str, quantity: Quantity) -> i64 {
    let amount = if resource == CPU {
        quantity.milli()
    } else {
        quantity.units()
    };
    amount.max(0)
}

/// An amount as people write it, with its resource: "250m cpu".
pub(crate) fn describe(resource: &str, amount: i64) -> String {
    let in_bytes = resource == MEMORY || resource == STORAGE || resource.starts_with("hugepages-");
    match amount {
        _ if resource == PODS => "a pod slot".to_owned(),
        _ if resource == CPU && amount % 1000 != 0 => format!("{amount}m cpu"),
        _ if resource == CPU => format!("{} cpu", amount / 1000),
        1.. if in_bytes && amount % (1 << 30) == 0 => format!("{}Gi {resource}", amount >> 30),
        1.. if in_bytes => format!("{}Mi {resource}", amount.unsigned_abs().div_ceil(1 << 20)),
        _ => format!("{amount} {resource}"),
    }
}

/// The amounts above zero, in this order: the pod's slot, CPU, memory, storage, the rest by name,
/// and then the floors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Requests {
    pub(super) amounts: Box<[(Name, i64)]>,
    /// CPU and memory with floors, while the pod is being scored. kube-scheduler 1.34 leaves
    /// pod-level requests out of these, and counts them once the pod is placed.
    pub incoming: [i64; 2],
}

impl Requests {
    pub fn get(&self, resource: &str) -> i64 {
        self.all()
            .find(|(name, _)| *name == resource)
            .map_or(0, |(_, amount)| amount)
    }

    /// Every amount, the floors included.
    pub fn all(&self) -> impl Iterator<Item = (&str, i64)> {
        self.amounts.iter().map(|(name, amount)| (&**name, *amount))
    }

    /// The amounts of real resources, without the floors.
    pub fn real(&self) -> impl Iterator<Item = (&str, i64)> {
        self.all()
            .take(self.amounts.len().saturating_sub(FLOORS.len()))
    }
}
