//! What quotas are counted in: one resource or device class, on some of the nodes.

use std::collections::BTreeMap;

use windlass_api::v1alpha1::{Portion, QueueQuota};

use crate::{
    cluster::{
        Cluster,
        devices::{selectors::SelectorBudget, stock::Stock},
    },
    model::{
        Name,
        device::Access,
        node::Node,
        pod::Pod,
        requests::{CPU, MEMORY, STORAGE},
        resource_claim::{Alternative, ClaimSpec, Mode},
    },
};

/// Thousandths of a core, a byte or a device.
pub(crate) type Milli = i128;

/// A resource that a DeviceClass supplies is both, so that neither gets round a quota on the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Measure {
    resource: Option<Name>,
    class: Option<Name>,
}

impl Measure {
    pub fn of(quota: &QueueQuota, cluster: &Cluster) -> Self {
        let resource = quota.resource.as_deref();
        let class = match &quota.device_class {
            Some(class) => Some(Name::from(class.as_str())),
            None => resource.and_then(|name| cluster.class_supplying(name).cloned()),
        };
        let supplied = class.as_ref().and_then(|class| {
            let class = cluster.devices.classes.get(class)?;
            class.spec.extended_resource_name.clone()
        });

        Self {
            resource: resource.map(Name::from).or(supplied),
            class,
        }
    }

    pub fn is_of_devices(&self) -> bool {
        self.class.is_some()
            || self
                .resource
                .as_ref()
                .is_some_and(|name| name.contains('/'))
    }

    fn in_milli(resource: &str, amount: i64) -> Milli {
        Milli::from(amount) * if resource == CPU { 1 } else { 1000 }
    }

    /// Devices that more than one node can reach do not count.
    pub fn capacity(&self, node: &Node, cluster: &Cluster) -> Milli {
        let mut offers = node.allocatable.iter();
        if let Some((name, amount)) = offers.find(|(name, _)| Some(name) == self.resource.as_ref())
            && *amount > 0
        {
            return Self::in_milli(name, *amount);
        }
        let Some(class) = &self.class else {
            return 0;
        };

        let mut stock = Stock::of(node, cluster, &[]);
        for slot in &mut stock.slots {
            slot.is_reachable &= matches!(slot.access(), Some(Access::Node(_)));
        }
        let any = Alternative {
            device_class_name: class.clone(),
            ..Alternative::default()
        };
        let matches = cluster
            .devices
            .matches(&any, &stock, &SelectorBudget::default());
        1000 * matches.map_or(0, |matches| matches.in_class as Milli)
    }

    /// What a pod requests, with these of its claims. Without a node, a part of a device counts as
    /// nothing, and `All` as one.
    pub fn demand(
        &self,
        pod: &Pod,
        claims: &[&ClaimSpec],
        node: Option<&Node>,
        cluster: &Cluster,
    ) -> Milli {
        let is_meant = |name: &str| {
            self.resource.as_deref() == Some(name)
                || (self.class.is_some() && cluster.class_supplying(name) == self.class.as_ref())
        };
        let requests = pod
            .footprint
            .requests
            .real()
            .filter(|(name, _)| is_meant(name));
        let mut total = requests
            .map(|(name, amount)| Self::in_milli(name, amount))
            .sum();

        // Which alternative a request gets may change, so the largest counts.
        for request in claims.iter().flat_map(|claim| &claim.requests) {
            let of_class = request.alternatives.iter().filter(|wanted| {
                !wanted.admin_access && Some(&wanted.device_class_name) == self.class.as_ref()
            });
            let amounts = of_class.map(|wanted| devices_taken(wanted, node, cluster));
            total += amounts.max().unwrap_or(0);
        }
        total
    }

    /// An amount as a quantity that people can read.
    pub fn describe(&self, amount: Milli) -> String {
        let resource = self.resource.as_deref().unwrap_or_default();
        if [MEMORY, STORAGE].contains(&resource) || resource.starts_with("hugepages-") {
            let mebibytes = (amount / 1000 + (1 << 20) - 1) >> 20;
            return match mebibytes {
                0 => "0".to_owned(),
                _ if mebibytes % 1024 == 0 => format!("{}Gi", mebibytes >> 10),
                _ => format!("{mebibytes}Mi"),
            };
        }
        (amount as f64 / 1000.0).to_string()
    }
}

fn devices_taken(wanted: &Alternative, node: Option<&Node>, cluster: &Cluster) -> Milli {
    let count = wanted.count.unwrap_or(1) as Milli;
    let is_whole = wanted.capacity.requests.is_empty();
    if is_whole && wanted.allocation_mode != Mode::All {
        return 1000 * count;
    }
    let Some(node) = node else {
        return if is_whole { 1000 } else { 1 };
    };

    let stock = Stock::of(node, cluster, &[]);
    let matches = cluster
        .devices
        .matches(wanted, &stock, &SelectorBudget::default());
    let candidates = matches.unwrap_or_default().candidates;
    let shares =
        candidates.iter().map(
            |candidate| match stock.slots[candidate.slot].device.is_shareable {
                true => (stock.share_taken(candidate.slot, &candidate.amounts) * 1000.0)
                    .round()
                    .max(1.0) as Milli,
                false => 1000,
            },
        );
    match wanted.allocation_mode {
        Mode::All => shares.sum(),
        _ => count * shares.max().unwrap_or(1000),
    }
}

pub(crate) struct Dimension {
    /// What the first quota in it is called.
    pub name: String,
    pub measure: Measure,
    pub labels: BTreeMap<String, String>,
    pub capacity: Milli,
    /// What the guarantees on its nodes add up to, each within its limit, before it scales them.
    pub promised: Milli,
    /// Whether some team has a guarantee in it.
    pub is_guaranteed: bool,
}

impl Dimension {
    pub fn new(quota: &QueueQuota, measure: Measure) -> Self {
        Self {
            name: quota.name(),
            measure,
            labels: quota.node_selector.clone(),
            capacity: 0,
            promised: 0,
            is_guaranteed: false,
        }
    }

    /// Whether all that counts in this dimension counts in the other too.
    pub fn is_part_of(&self, other: &Self) -> bool {
        let mut labels = other.labels.iter();
        self.measure == other.measure
            && labels.all(|(key, value)| self.labels.get(key) == Some(value))
    }

    /// A node that we have not seen has no labels.
    pub fn covers(&self, node: Option<&Node>) -> bool {
        let mut labels = self.labels.iter();
        labels.all(|(key, value)| node.is_some_and(|node| node.labels.get(key) == Some(value)))
    }

    pub fn exact(&self, portion: Portion) -> Milli {
        match portion {
            Portion::Fixed(amount) => amount.milli().into(),
            Portion::Percent(percent) => Milli::from(percent.milli()) * self.capacity / 100_000,
        }
    }

    pub fn resolve(&self, portion: Portion) -> Milli {
        match portion {
            Portion::Fixed(_) => self.exact(portion),
            Portion::Percent(_) => self.whole(self.exact(portion)),
        }
    }

    /// A computed number of devices is rounded down, so that all can have theirs at once.
    pub fn whole(&self, amount: Milli) -> Milli {
        if self.measure.is_of_devices() {
            return amount / 1000 * 1000;
        }
        amount
    }
}
