//! Default requests and limits, which yield to the author, to pod-level resources and to LimitRanges.

use rustc_hash::FxHashSet;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, suggest},
    json::Lenient,
    pod::{self, EPHEMERAL, amount},
    quantity::Quantity,
    v1alpha1::ResourceDefaults,
};

use crate::{
    Surroundings,
    edit::{Author, Edit, Slot},
    set::Applied,
};

/// Any other resource needs its request and its limit to be equal.
const RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

pub(super) fn check(defaults: &ResourceDefaults) -> Result<(), FieldError> {
    for (side, amounts) in [
        ("requests", &defaults.requests),
        ("limits", &defaults.limits),
    ] {
        for (resource, value) in amounts {
            let problem = match defaults.limits.get(resource) {
                _ if !RESOURCES.contains(&resource.as_str()) => {
                    format!("cannot be defaulted; {}", suggest(resource, RESOURCES))
                }
                _ if *value < Quantity::ZERO => "is negative; give zero or more".to_owned(),
                Some(limit) if limit < value => format!("is above the limit of {limit}; lower it"),
                _ => continue,
            };
            return Err(FieldError::new(format!("{side}.{resource}"), problem));
        }
    }
    Ok(())
}

pub(super) fn apply<'a>(
    policies: &'a [Applied<'a>],
    edit: &mut Edit<'_>,
    around: &Surroundings<'_>,
) {
    for side in ["requests", "limits"] {
        for applied in policies {
            let defaults = &applied.policy.spec.defaults.resources;
            for (resource, value) in if side == "requests" {
                &defaults.requests
            } else {
                &defaults.limits
            } {
                let default = Amount {
                    author: applied.part("defaults/resources"),
                    side,
                    resource,
                    value: *value,
                };
                for slot in default.takers(edit, around) {
                    edit.set(
                        default.author,
                        Some(slot),
                        &["resources", side, resource],
                        (*value).into(),
                    );
                }
            }
        }
    }
}

struct Amount<'a> {
    author: Author<'a>,
    side: &'static str,
    resource: &'a str,
    value: Quantity,
}

impl Amount<'_> {
    fn takers(&self, edit: &Edit<'_>, around: &Surroundings<'_>) -> Vec<Slot> {
        let limit_ranges = around.limit_ranges;
        let Self { side, resource, .. } = *self;
        if ["requests", "limits"]
            .iter()
            .any(|side| amount(edit.spec(), side, resource).is_some())
        {
            return Vec::new();
        }
        let settle = |mut spec: Value| {
            pod::defaults::resources(&mut spec, limit_ranges, around.platform.version);
            spec
        };
        // What the API server will make of the pod if we do nothing.
        let settled = (!limit_ranges.is_empty()).then(|| settle(edit.spec().clone()));
        let open = |slot: &Slot| {
            let container = &settled.as_ref().unwrap_or(edit.spec())[slot.list][slot.index];
            let unset = |side: &str| container["resources"][side][resource].is_null();
            let fits = match side {
                "requests" => unset("requests"),
                _ => amount(container, "requests", resource)
                    .is_none_or(|request| request <= self.value),
            };
            slot.list != EPHEMERAL
                && unset("limits")
                && fits
                && !edit.is_waived(self.author, Some(*slot))
        };
        let mut takers: Vec<Slot> = edit.slots.iter().copied().filter(open).collect();
        if let Some(settled) = &settled {
            let mut trial = edit.spec().clone();
            for slot in &takers {
                *trial[slot.list][slot.index]
                    .slot("resources")
                    .slot(side)
                    .slot(resource) = self.value.into();
            }
            let (before, after) = (
                FxHashSet::from_iter(limit_ranges.breaches(settled)),
                limit_ranges.breaches(&settle(trial)),
            );
            let spoilt = FxHashSet::from_iter(
                after
                    .iter()
                    .filter(|own| !before.contains(own))
                    .map(|own| own.container.as_deref()),
            );
            takers.retain(|slot| {
                !spoilt.contains(&None)
                    && !spoilt.contains(&Some(edit.container(*slot)["name"].text()))
            });
        }
        takers
    }
}
