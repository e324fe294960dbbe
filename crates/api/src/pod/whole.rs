//! How the API server defaults a pod's own `spec.resources`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{amount, container_total, sized_containers};
use crate::{
    json::Lenient,
    version::{Behavior, KubeVersion},
};

fn resource_names(holder: &Value, side: &str) -> Vec<String> {
    holder["resources"][side]
        .entries()
        .map(|(name, _)| name.clone())
        .collect()
}

/// Defaults the pod-level resources. It fills only what is absent, so it is safe to run again.
pub fn fill_resources(spec: &mut Value, version: KubeVersion) {
    if resource_names(spec, "requests").is_empty() && resource_names(spec, "limits").is_empty() {
        return;
    }
    limit_huge_pages(spec);

    let is_late = version.has(Behavior::LatePodDefaults);
    if is_late || !resource_names(spec, "limits").is_empty() {
        fill_requests(spec);
    }
    if is_late {
        fill_limits(spec);
    }
}

fn limit_huge_pages(spec: &mut Value) {
    let limited: BTreeSet<String> = sized_containers(spec)
        .flat_map(|container| resource_names(container, "limits"))
        .collect();

    for name in limited.iter().filter(|name| name.starts_with("hugepages-")) {
        if amount(spec, "requests", name).is_none()
            && let Some(total) = container_total(spec, "limits", name)
        {
            spec["resources"].slot("limits").fill(name, total);
        }
    }
}

fn fill_requests(spec: &mut Value) {
    for name in ["cpu", "memory"] {
        if let Some(total) = container_total(spec, "requests", name) {
            spec["resources"].slot("requests").fill(name, total);
        }
    }

    for (name, limit) in spec["resources"]["limits"].clone().entries() {
        spec["resources"].slot("requests").fill(name, limit.clone());
    }
}

fn fill_limits(spec: &mut Value) {
    for name in resource_names(spec, "requests") {
        let all_are_limited =
            sized_containers(spec).all(|container| amount(container, "limits", &name).is_some());
        if !all_are_limited {
            continue;
        }

        let total = container_total(spec, "limits", &name);
        let request = amount(spec, "requests", &name);
        if let Some(limit) = total.max(request) {
            spec["resources"].slot("limits").fill(&name, limit);
        }
    }
}
