//! How the API server defaults a pod's own `spec.resources`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{SIZED_LISTS, amount, container_total};
use crate::{
    json::Lenient,
    version::{Behavior, KubeVersion},
};

fn names(holder: &Value, side: &str) -> Vec<String> {
    holder["resources"][side]
        .entries()
        .map(|(name, _)| name.clone())
        .collect()
}

fn sized(spec: &Value) -> impl Iterator<Item = &Value> {
    SIZED_LISTS.into_iter().flat_map(|list| spec[list].items())
}

/// It fills only what is absent, so it may run again.
pub fn fill_resources(spec: &mut Value, version: KubeVersion) {
    if names(spec, "requests").is_empty() && names(spec, "limits").is_empty() {
        return;
    }
    limit_huge_pages(spec);

    let is_late = version.has(Behavior::LatePodDefaults);
    if is_late || !names(spec, "limits").is_empty() {
        fill_requests(spec);
    }
    if is_late {
        fill_limits(spec);
    }
}

fn limit_huge_pages(spec: &mut Value) {
    let limited = BTreeSet::from_iter(sized(spec).flat_map(|container| names(container, "limits")));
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
    for name in names(spec, "requests") {
        if sized(spec).all(|container| amount(container, "limits", &name).is_some())
            && let Some(limit) =
                container_total(spec, "limits", &name).max(amount(spec, "requests", &name))
        {
            spec["resources"].slot("limits").fill(&name, limit);
        }
    }
}
