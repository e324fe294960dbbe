//! What a ResourceQuota reads of a pod, beside its requests.

use super::{
    pod_view::{Container, PodView},
    requests::{CPU, MEMORY, Quantities, STORAGE, amount},
};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Charge {
    /// The limits of the resources in [`LIMITED`].
    pub limits: [i64; 3],
    pub priority_class: String,
    pub has_deadline: bool,
}

pub(super) const LIMITED: [&str; 3] = [CPU, MEMORY, STORAGE];

impl Charge {
    pub(super) fn of(pod: &PodView) -> Self {
        Self {
            limits: LIMITED.map(|resource| total_limit(pod, resource)),
            priority_class: pod.spec.priority_class_name.clone(),
            has_deadline: pod.spec.active_deadline_seconds.is_some(),
        }
    }
}

fn total_limit(pod: &PodView, resource: &str) -> i64 {
    let read = |amounts: &Quantities| {
        amounts
            .get(resource)
            .map(|quantity| amount(resource, *quantity))
    };
    let limit = |container: &Container| read(&container.resources.limits).unwrap_or(0);

    let mut sidecars: i64 = 0;
    let mut peak = 0;
    for container in &pod.spec.init_containers {
        let so_far = sidecars.saturating_add(limit(container));
        peak = peak.max(so_far);
        if container.is_sidecar() {
            sidecars = so_far;
        }
    }

    let running = pod
        .spec
        .containers
        .iter()
        .map(limit)
        .fold(sidecars, i64::saturating_add);
    match read(&pod.spec.resources.limits).unwrap_or(running.max(peak)) {
        0 => 0,
        total => total.saturating_add(read(&pod.spec.overhead).unwrap_or(0)),
    }
}
