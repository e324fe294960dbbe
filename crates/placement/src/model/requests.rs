//! What a pod requests, counted as kube-scheduler counts it.

use std::collections::BTreeMap;

use serde::Deserialize;
use windlass_api::{
    quantity::Quantity,
    version::{Behavior, KubeVersion},
};

use super::{
    Name,
    pod_view::{Container, ContainerStatus, PodView},
};

pub(crate) const PODS: &str = "pods";
pub(crate) const CPU: &str = "cpu";
pub(crate) const MEMORY: &str = "memory";
pub(crate) const STORAGE: &str = "ephemeral-storage";

/// For scoring, a container that names no CPU or memory counts as asking for these amounts. Their
/// sums are kept under names that no resource can have.
pub(crate) const FLOORS: [(&str, &str, i64); 2] = [
    (CPU, "cpu with floors", 100),
    (MEMORY, "memory with floors", 200 << 20),
];

pub(super) type Quantities = BTreeMap<Name, Quantity>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Resources {
    requests: Quantities,
    pub limits: Quantities,
}

/// Millicores of CPU, and whole units of anything else.
pub(crate) fn amount(resource: &str, quantity: Quantity) -> i64 {
    if resource == CPU {
        quantity.milli()
    } else {
        quantity.units()
    }
    .max(0)
}

fn quantity(resource: &str, amount: i64) -> Quantity {
    if resource == CPU {
        Quantity::from_milli(amount)
    } else {
        Quantity::from_units(amount)
    }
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

/// Amounts above zero: the pod's slot, CPU, memory, storage, the rest by name, and then the floors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Requests {
    amounts: Box<[(Name, i64)]>,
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

    /// With the floors.
    pub fn all(&self) -> impl Iterator<Item = (&str, i64)> {
        self.amounts.iter().map(|(name, amount)| (&**name, *amount))
    }

    /// Without the floors.
    pub fn real(&self) -> impl Iterator<Item = (&str, i64)> {
        self.all()
            .take(self.amounts.len().saturating_sub(FLOORS.len()))
    }

    pub(super) fn of(pod: &PodView, version: KubeVersion) -> Self {
        let spec = &pod.spec;
        let total = |resource: &str, floor| Tally::new(pod, resource, floor).total(version);
        let statuses = pod
            .status
            .container_statuses
            .iter()
            .chain(&pod.status.init_container_statuses);
        let actual = statuses
            .map(|status| &status.resources)
            .chain([&pod.status.resources]);
        let actual = actual.flatten().flat_map(|held| held.requests.keys());
        let asked = spec
            .containers
            .iter()
            .chain(&spec.init_containers)
            .map(|own| &own.resources);
        let asked = asked
            .chain([&spec.resources])
            .flat_map(|own| own.requests.keys());
        let mut names: Vec<&Name> = asked.chain(actual).chain(spec.overhead.keys()).collect();
        let rank = |name: &str| {
            [CPU, MEMORY, STORAGE]
                .iter()
                .position(|own| *own == name)
                .unwrap_or(3)
        };
        names.sort_unstable_by_key(|name| (rank(name), *name));
        names.dedup();

        let mut amounts = vec![(Name::from(PODS), 1)];
        let real = names
            .into_iter()
            .map(|name| (name.clone(), total(name, None).unwrap_or(0)));
        amounts.extend(real.filter(|(name, amount)| *amount > 0 && **name != *PODS));
        let incoming = FLOORS.map(|(resource, name, floor)| {
            let floored = total(resource, Some(quantity(resource, floor))).unwrap_or(0);
            let plain = total(resource, None).filter(|_| !spec.resources.requests.is_empty());
            amounts.push((name.into(), plain.unwrap_or(floored)));
            floored
        });
        Self {
            amounts: amounts.into(),
            incoming,
        }
    }
}

/// `None` where nothing names the resource.
type Amount = Option<Quantity>;

fn plus(one: Amount, other: Amount) -> Amount {
    one.into_iter()
        .chain(other)
        .reduce(|sum, amount| sum + amount)
}

/// Counts one resource of one pod. During a resize, the pod holds the most of what it asks for, was
/// granted and has.
struct Tally<'a> {
    pod: &'a PodView,
    resource: &'a str,
    /// What a container that does not name the resource counts as.
    floor: Amount,
    /// Its kubelet has refused the resize for good, so the spec does not count.
    is_infeasible: bool,
}

impl<'a> Tally<'a> {
    fn new(pod: &'a PodView, resource: &'a str, floor: Amount) -> Self {
        let pending = pod
            .status
            .conditions
            .iter()
            .find(|condition| condition.r#type == "PodResizePending");
        Self {
            pod,
            resource,
            floor,
            is_infeasible: pending.is_some_and(|pending| pending.reason == "Infeasible"),
        }
    }

    fn among(&self, amounts: &Quantities) -> Amount {
        amounts.get(self.resource).copied()
    }

    fn with_asked(&self, held: Amount, asked: Amount) -> Amount {
        if self.is_infeasible {
            held
        } else {
            held.max(asked)
        }
    }

    /// The most that the containers need at one time.
    fn peak(&self, amount_of: impl Fn(&Container, Option<&ContainerStatus>) -> Amount) -> Amount {
        let PodView { spec, status, .. } = self.pod;
        let floored = |container: &Container, statuses: &[ContainerStatus]| {
            amount_of(
                container,
                statuses.iter().find(|status| status.name == container.name),
            )
            .or(self.floor)
        };

        let mut sidecars = None;
        let mut peak = None;
        for container in &spec.init_containers {
            let so_far = plus(
                sidecars,
                floored(container, &status.init_container_statuses),
            );
            peak = peak.max(so_far);
            if container.is_sidecar() {
                sidecars = so_far;
            }
        }
        let running = spec
            .containers
            .iter()
            .map(|container| floored(container, &status.container_statuses));
        peak.max(running.fold(sidecars, plus))
    }

    fn sum_of_largest(&self) -> Amount {
        let is_resizable = |container: &Container| {
            container.is_sidecar()
                || self
                    .pod
                    .spec
                    .init_containers
                    .iter()
                    .all(|init| init.name != container.name)
        };
        self.peak(|container, status| {
            let asked = self.among(&container.resources.requests);
            match status {
                Some(ContainerStatus {
                    resources: Some(actual),
                    allocated_resources,
                    ..
                }) if is_resizable(container) => self.with_asked(
                    self.among(&actual.requests)
                        .max(self.among(allocated_resources)),
                    asked,
                ),
                _ => asked,
            }
        })
    }

    fn largest_of_sums(&self) -> Amount {
        let asked = self.peak(|container, _| self.among(&container.resources.requests));
        let status = &self.pod.status;
        if status.allocated_resources.is_some()
            && status
                .resources
                .as_ref()
                .is_some_and(|actual| !actual.requests.is_empty())
        {
            return self.with_asked(self.held_by_pod(), asked);
        }

        let granted = |container: &Container, status: Option<&ContainerStatus>| match status {
            Some(status) if !status.allocated_resources.is_empty() => {
                self.among(&status.allocated_resources)
            }
            _ => self.with_asked(None, self.among(&container.resources.requests)),
        };
        let actual = self.peak(|container, status| {
            match status.and_then(|status| status.resources.as_ref()) {
                Some(actual) if !actual.requests.is_empty() => self.among(&actual.requests),
                _ => granted(container, status),
            }
        });
        self.with_asked(actual.max(self.peak(granted)), asked)
    }

    fn held_by_pod(&self) -> Amount {
        let status = &self.pod.status;
        let actual = status
            .resources
            .as_ref()
            .and_then(|actual| self.among(&actual.requests));
        actual.max(
            status
                .allocated_resources
                .as_ref()
                .and_then(|granted| self.among(granted)),
        )
    }

    /// What the pod has for itself, in place of the sum over its containers.
    fn pod_level(&self, version: KubeVersion) -> Amount {
        let requests = &self.pod.spec.resources.requests;
        let asked = self.among(requests);
        if self.pod.status.resources.is_none() {
            return asked;
        }

        let can_be_pod_level =
            [CPU, MEMORY].contains(&self.resource) || self.resource.starts_with("hugepages-");
        let counts = asked.is_some()
            || version.has(Behavior::LargestOfSums) && can_be_pod_level && !requests.is_empty();
        if counts {
            self.with_asked(self.held_by_pod(), asked)
        } else {
            None
        }
    }

    fn total(&self, version: KubeVersion) -> Option<i64> {
        let of_containers = || {
            if version.has(Behavior::LargestOfSums) {
                self.largest_of_sums()
            } else {
                self.sum_of_largest()
            }
        };
        let of_pod = if self.floor.is_none() {
            self.pod_level(version)
        } else {
            None
        };
        plus(
            of_pod.or_else(of_containers),
            self.among(&self.pod.spec.overhead),
        )
        .map(|sum| amount(self.resource, sum))
    }
}
