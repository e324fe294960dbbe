//! Keeps a pod valid with a new sidecar in it, or says why it cannot be.

use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::{self, amount, container_total, containers},
    quantity::Quantity,
};

use super::Template;
use crate::{Cause, Facts, Violation, edit::Slot};

/// Fits the sidecar called `name` into the pod. Returns a refusal for each way in which it cannot.
pub(super) fn settle(
    template: &Template,
    spec: &mut Value,
    name: &str,
    facts: &Facts<'_>,
) -> Vec<Violation> {
    let limit_ranges = facts.limit_ranges;
    if limit_ranges.is_empty() && spec["resources"].is_null() {
        return Vec::new();
    }
    let Some(sidecar) = containers(spec).find(|container| container.name() == name) else {
        return Vec::new();
    };
    let slot = Slot::of(sidecar);
    let field = sidecar.path("resources");

    // LimitRanger runs again after us, so the sidecar is judged as it will be by then.
    let mut settled = spec.clone();
    pod::defaults::resources(&mut settled, limit_ranges, facts.version);
    raise_limits_to_requests(
        &mut spec[slot.list][slot.index],
        &mut settled[slot.list][slot.index],
    );

    let mut causes: Vec<String> = limit_ranges
        .breaches(&settled)
        .into_iter()
        .filter(|breach| breach.container.as_deref() == Some(name))
        .map(|breach| breach.message)
        .collect();
    causes.extend(pod_level_shortfalls(&settled, slot));

    let refusal = |cause| {
        let message = format!(
            "the sidecar {name:?} does not fit: {cause}; change that, or the template's resources"
        );
        template.refusal(Cause::SidecarFit, field.clone(), message)
    };
    causes.into_iter().map(refusal).collect()
}

/// A LimitRange's default limit may lie below the sidecar's request, which would make the pod
/// invalid. The sidecar then gets its request as its limit.
fn raise_limits_to_requests(sidecar: &mut Value, settled: &mut Value) {
    let requests = settled["resources"]["requests"].clone();

    for (resource, request) in requests.entries() {
        let limit = amount(settled, "limits", resource);
        if limit.is_some() && limit < Quantity::from_json(request) {
            sidecar
                .slot("resources")
                .slot("limits")
                .fill(resource, request.clone());
            settled["resources"]["limits"][resource] = request.clone();
        }
    }
}

/// Describes each pod-level request or limit that is too small for the sidecar at `slot`.
fn pod_level_shortfalls(spec: &Value, slot: Slot) -> Vec<String> {
    let sidecar = &spec[slot.list][slot.index];
    let mut shortfalls = Vec::new();

    for resource in ["cpu", "memory"] {
        // The containers' total is only this sidecar's concern if it adds to that total.
        let needed_request = match amount(sidecar, "requests", resource) {
            Some(_) => container_total(spec, "requests", resource),
            None => None,
        };

        // A request that the pod leaves open becomes that total, which its limit must cover.
        let mut needed_limit = amount(sidecar, "limits", resource);
        if amount(spec, "requests", resource).is_none() {
            needed_limit = needed_limit.max(needed_request);
        }

        for (side, needed) in [("requests", needed_request), ("limits", needed_limit)] {
            if let Some(needed) = needed
                && let Some(available) = amount(spec, side, resource)
                && needed > available
            {
                shortfalls.push(format!(
                    "the pod's spec.resources.{side}.{resource} is {available} \
                     and must be at least {needed}"
                ));
            }
        }
    }
    shortfalls
}
