//! Counts a pod's requests as kube-scheduler counts them.

use windlass_api::{
    quantity::Quantity,
    version::{Behavior, KubeVersion},
};

use super::{
    Name,
    pod_view::{Container, ContainerStatus, PodView},
    requests::{CPU, FLOORS, MEMORY, PODS, Quantities, Requests, STORAGE, amount},
};

pub(super) fn requests_of(pod: &PodView, version: KubeVersion) -> Requests {
    let total = |resource: &str, floor| Tally::new(pod, resource, floor).total(version);

    let mut amounts = vec![(Name::from(PODS), 1)];
    for resource in resource_names(pod) {
        let amount = total(resource, None).unwrap_or(0);
        if amount > 0 && **resource != *PODS {
            amounts.push((resource.clone(), amount));
        }
    }

    let has_pod_level_requests = !pod.spec.resources.requests.is_empty();
    let mut incoming = [0; FLOORS.len()];
    for (index, floor) in FLOORS.iter().enumerate() {
        let resource = floor.resource;
        let floored = total(resource, Some(quantity(resource, floor.amount))).unwrap_or(0);
        let once_placed = if has_pod_level_requests {
            total(resource, None).unwrap_or(floored)
        } else {
            floored
        };
        amounts.push((floor.column.into(), once_placed));
        incoming[index] = floored;
    }

    Requests {
        amounts: amounts.into(),
        incoming,
    }
}

/// The resources that the spec or the status names: CPU, memory, storage, and the rest by name.
fn resource_names(pod: &PodView) -> Vec<&Name> {
    let PodView { spec, status, .. } = pod;
    let containers = spec.containers.iter().chain(&spec.init_containers);
    let asked = containers
        .map(|container| &container.resources)
        .chain([&spec.resources]);
    let statuses = status
        .container_statuses
        .iter()
        .chain(&status.init_container_statuses);
    let held = statuses
        .map(|status| &status.resources)
        .chain([&status.resources])
        .flatten();

    let mut names: Vec<&Name> = asked
        .chain(held)
        .flat_map(|resources| resources.requests.keys())
        .chain(spec.overhead.keys())
        .collect();
    let rank = |name: &str| match name {
        CPU => 0,
        MEMORY => 1,
        STORAGE => 2,
        _ => 3,
    };
    names.sort_unstable_by_key(|name| (rank(name), *name));
    names.dedup();
    names
}

fn quantity(resource: &str, amount: i64) -> Quantity {
    if resource == CPU {
        Quantity::from_milli(amount)
    } else {
        Quantity::from_units(amount)
    }
}

/// `None` where nothing names the resource.
type Amount = Option<Quantity>;

fn plus(one: Amount, other: Amount) -> Amount {
    one.into_iter()
        .chain(other)
        .reduce(|sum, amount| sum + amount)
}

/// Counts one resource of one pod. During a resize, the pod holds the most of what it asks for,
/// was granted and has.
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
        let pending = pod.status.condition("PodResizePending");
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
            if let Some(status) = status
                && let Some(actual) = &status.resources
                && is_resizable(container)
            {
                let granted = self.among(&status.allocated_resources);
                return self.with_asked(self.among(&actual.requests).max(granted), asked);
            }
            asked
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
        let granted = status
            .allocated_resources
            .as_ref()
            .and_then(|granted| self.among(granted));
        actual.max(granted)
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

        let overhead = self.among(&self.pod.spec.overhead);
        let sum = plus(of_pod.or_else(of_containers), overhead)?;
        Some(amount(self.resource, sum))
    }
}
