//! What a pod requests, counted as kube-scheduler counts it.

use std::collections::BTreeMap;

use serde::Deserialize;
use windlass_api::quantity::Quantity;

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
pub(crate) const FLOORS: [(&str, &str, i64); 2] =
    [(CPU, "cpu with floors", 100), (MEMORY, "memory with floors", 200 << 20)];

pub(super) type Quantities = BTreeMap<Name, Quantity>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Resources {
    requests: Quantities,
    pub limits: Quantities,
}

/// Millicores of CPU, and whole units of anything else.
pub(crate) fn amount(resource: &str, quantity: Quantity) -> i64 {
    if resource == CPU { quantity.milli() } else { quantity.units() }.max(0)
}

fn quantity(resource: &str, amount: i64) -> Quantity {
    if resource == CPU { Quantity::from_milli(amount) } else { Quantity::from_units(amount) }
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
        self.all().find(|(name, _)| *name == resource).map_or(0, |(_, amount)| amount)
    }

    /// With the floors.
    pub fn all(&self) -> impl Iterator<Item = (&str, i64)> {
        self.amounts.iter().map(|(name, amount)| (&**name, *amount))
    }

    /// Without the floors.
    pub fn real(&self) -> impl Iterator<Item = (&str, i64)> {
        self.all().take(self.amounts.len().saturating_sub(FLOORS.len()))
    }

    pub(super) fn of(pod: &PodView) -> Self {
        let spec = &pod.spec;
        let statuses = pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
        let actual = statuses.flat_map(|own| own.resources.iter().flat_map(|held| held.requests.keys()));
        let asked = spec.containers.iter().chain(&spec.init_containers).map(|own| &own.resources);
        let asked = asked.chain([&spec.resources]).flat_map(|own| own.requests.keys());
        let mut names: Vec<&Name> = asked.chain(actual).chain(spec.overhead.keys()).collect();
        let rank = |name: &str| [CPU, MEMORY, STORAGE].iter().position(|own| *own == name).unwrap_or(3);
        names.sort_unstable_by_key(|name| (rank(name), *name));
        names.dedup();

        let mut amounts = vec![(Name::from(PODS), 1)];
        let real = names.into_iter().map(|name| (name.clone(), total(pod, name, None).unwrap_or(0)));
        amounts.extend(real.filter(|(name, amount)| *amount > 0 && **name != *PODS));
        let incoming = FLOORS.map(|(resource, name, floor)| {
            let floored = total(pod, resource, Some(quantity(resource, floor))).unwrap_or(0);
            let plain = total(pod, resource, None).filter(|_| !spec.resources.requests.is_empty());
            amounts.push((name.into(), plain.unwrap_or(floored)));
            floored
        });
        Self { amounts: amounts.into(), incoming }
    }
}

/// The most that the pod needs at one time; `None` if nothing in it names the resource.
fn total(pod: &PodView, resource: &str, floor: Option<Quantity>) -> Option<i64> {
    let (spec, status) = (&pod.spec, &pod.status);
    let infeasible =
        status.conditions.iter().any(|own| own.r#type == "PodResizePending" && own.reason == "Infeasible");
    // During a resize, a container holds the most of what it asks for, was granted and has.
    let of = |container: &Container, statuses: &[ContainerStatus]| {
        let asked = container.resources.requests.get(resource).copied();
        let status = statuses.iter().find(|own| own.name == container.name);
        let held = status.and_then(|own| Some([&own.resources.as_ref()?.requests, &own.allocated_resources]));
        let Some(held) = held else { return asked.or(floor) };
        let held = held.into_iter().filter_map(|amounts| amounts.get(resource).copied()).max();
        held.max(asked.filter(|_| !infeasible)).or(floor)
    };
    let plus = |a: Option<Quantity>, b: Option<Quantity>| a.into_iter().chain(b).reduce(|a, b| a + b);
    let (mut sidecars, mut peak) = (None, None);
    for container in &spec.init_containers {
        if container.is_sidecar() {
            sidecars = plus(sidecars, of(container, &status.init_container_statuses));
        } else {
            peak = peak.max(plus(sidecars, of(container, &[])));
        }
    }
    let running = spec.containers.iter().map(|own| of(own, &status.container_statuses)).fold(sidecars, plus);
    let whole =
        spec.resources.requests.get(resource).copied().filter(|_| floor.is_none()).or(peak.max(running));
    plus(whole, spec.overhead.get(resource).copied()).map(|sum| amount(resource, sum))
}
