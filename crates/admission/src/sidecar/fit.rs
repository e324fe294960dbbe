//! Keeps a pod valid with a new sidecar in it, or says why it cannot be.

use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::{self, amount, container_total, containers},
    quantity::Quantity,
};

use super::Template;
use crate::{Surroundings, Violation};

/// LimitRanger runs again after us, and may give the sidecar a default limit below its request.
pub(super) fn settle(
    template: &Template,
    spec: &mut Value,
    name: &str,
    around: &Surroundings<'_>,
) -> Vec<Violation> {
    let limit_ranges = around.limit_ranges;
    if limit_ranges.is_empty() && spec["resources"].is_null() {
        return Vec::new();
    }
    let Some(own) = containers(spec).find(|container| container.name() == name) else {
        return Vec::new();
    };
    let (list, index, field) = (own.list, own.index, own.path("resources"));
    let mut settled = spec.clone();
    pod::defaults::resources(&mut settled, limit_ranges, around.platform.version);
    for (resource, request) in settled[list][index]["resources"]["requests"]
        .clone()
        .entries()
    {
        let limit = amount(&settled[list][index], "limits", resource);
        if limit.is_some() && limit < Quantity::from_json(request) {
            for holder in [&mut *spec, &mut settled] {
                holder[list][index]
                    .slot("resources")
                    .slot("limits")
                    .fill(resource, request.clone());
            }
            settled[list][index]["resources"]["limits"][resource] = request.clone();
        }
    }
    let breaches = limit_ranges.breaches(&settled).into_iter();
    let mut causes: Vec<String> = breaches
        .filter(|breach| breach.container.as_deref() == Some(name))
        .map(|breach| breach.message)
        .collect();
    for resource in ["cpu", "memory"] {
        let sidecar = |side| amount(&settled[list][index], side, resource);
        let requested = sidecar("requests").and(container_total(&settled, "requests", resource));
        // A request that the pod leaves open becomes that total, which its limit must cover.
        let open_request = if amount(&settled, "requests", resource).is_none() {
            requested
        } else {
            None
        };
        let needs = [
            ("requests", requested),
            ("limits", sidecar("limits").max(open_request)),
        ];
        for (side, needed) in needs {
            if let (Some(needed), Some(whole)) = (needed, amount(&settled, side, resource))
                && needed > whole
            {
                causes.push(format!(
                    "the pod's spec.resources.{side}.{resource} is {whole} and must be at least {needed}"
                ));
            }
        }
    }
    let refusal = |cause| {
        template.refusal(
            &field,
            format!("the sidecar {name:?} does not fit: {cause}; change that, or the template's resources"),
        )
    };
    causes.into_iter().map(refusal).collect()
}
