//! `defaults.resources`. They yield to the author, pod-level resources and LimitRanges.

use std::{collections::BTreeMap, mem};

use rustc_hash::FxHashSet;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, suggest},
    json::Lenient,
    pod::{self, EPHEMERAL, amount},
    quantity::Quantity,
    v1alpha1::{AdmissionPolicySpec, ResourceDefaults},
};

use crate::{
    Facts,
    edit::{Author, Edit, Slot},
    part::{Interest, Part, Use},
};

/// Any other resource needs its request and its limit to be equal.
const RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

const RULE: &str = "defaults/resources";

#[derive(Debug)]
pub(super) struct DefaultResources(ResourceDefaults);

impl Part for DefaultResources {
    const ADDRESSES: &[&str] = &[RULE];
    const CHANGES: &[Interest] = &[Interest::NewPod];

    fn compile(spec: &mut AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Option<Self> {
        let defaults = mem::take(&mut spec.defaults.resources);
        if let Err(fault) = check(&defaults) {
            faults.push(fault.under("defaults.resources"));
            return None;
        }
        (defaults != ResourceDefaults::default()).then_some(Self(defaults))
    }

    fn change(uses: &[Use<'_, Self>], edit: &mut Edit<'_>, facts: &Facts<'_>) {
        // Requests come first, since a default limit yields to a request above it.
        for Use { part, authority } in uses {
            fill(
                authority.part(RULE),
                "requests",
                &part.0.requests,
                edit,
                facts,
            );
        }
        for Use { part, authority } in uses {
            fill(authority.part(RULE), "limits", &part.0.limits, edit, facts);
        }
    }
}

fn check(defaults: &ResourceDefaults) -> Result<(), FieldError> {
    for (side, amounts) in [
        ("requests", &defaults.requests),
        ("limits", &defaults.limits),
    ] {
        for (resource, value) in amounts {
            let problem = if !RESOURCES.contains(&resource.as_str()) {
                format!("cannot be defaulted; {}", suggest(resource, RESOURCES))
            } else if *value < Quantity::ZERO {
                "is negative; give zero or more".to_owned()
            } else if let Some(limit) = defaults.limits.get(resource)
                && limit < value
            {
                format!("is above the limit of {limit}; lower it")
            } else {
                continue;
            };
            return Err(FieldError::new(format!("{side}.{resource}"), problem));
        }
    }
    Ok(())
}

fn fill(
    author: Author<'_>,
    side: &'static str,
    amounts: &BTreeMap<String, Quantity>,
    edit: &mut Edit<'_>,
    facts: &Facts<'_>,
) {
    for (resource, &value) in amounts {
        let default = DefaultAmount {
            author,
            side,
            resource,
            value,
        };
        for slot in default.recipients(edit, facts) {
            let path = ["resources", side, resource];
            edit.set(author, Some(slot), &path, value.into());
        }
    }
}

/// One default request or limit.
struct DefaultAmount<'a> {
    author: Author<'a>,
    /// Either `requests` or `limits`.
    side: &'static str,
    resource: &'a str,
    value: Quantity,
}

impl DefaultAmount<'_> {
    /// The containers that are to get this default.
    fn recipients(&self, edit: &Edit<'_>, facts: &Facts<'_>) -> Vec<Slot> {
        let is_set_for_pod = |side| amount(edit.spec(), side, self.resource).is_some();
        if is_set_for_pod("requests") || is_set_for_pod("limits") {
            return Vec::new();
        }
        if facts.limit_ranges.is_empty() {
            return self.containers_with_room(edit, edit.spec());
        }

        // This is what the API server will make of the pod if we do nothing.
        let untouched = with_limit_ranges(edit.spec().clone(), facts);
        let mut recipients = self.containers_with_room(edit, &untouched);
        let changed = with_limit_ranges(self.given_to(&recipients, edit.spec()), facts);

        // The default must not be the cause of a LimitRange's refusal.
        let old_breaches = FxHashSet::from_iter(facts.limit_ranges.breaches(&untouched));
        let mut breaching = FxHashSet::default();
        let breaches = facts.limit_ranges.breaches(&changed);
        for breach in breaches
            .iter()
            .filter(|breach| !old_breaches.contains(breach))
        {
            let Some(container) = breach.container.as_deref() else {
                // The pod as a whole is out of range.
                return Vec::new();
            };
            breaching.insert(container);
        }

        recipients.retain(|slot| !breaching.contains(edit.container(*slot)["name"].text()));
        recipients
    }

    fn containers_with_room(&self, edit: &Edit<'_>, spec: &Value) -> Vec<Slot> {
        let has_room = |slot: &Slot| {
            slot.list != EPHEMERAL
                && self.fits(&spec[slot.list][slot.index])
                && !edit.is_waived(self.author, Some(*slot))
        };
        edit.slots.iter().copied().filter(has_room).collect()
    }

    /// A container with a limit takes no default, since its limit stands for its request too.
    fn fits(&self, container: &Value) -> bool {
        let is_unset = |side: &str| container["resources"][side][self.resource].is_null();
        if !is_unset("limits") {
            return false;
        }

        match self.side {
            "requests" => is_unset("requests"),
            _ => amount(container, "requests", self.resource)
                .is_none_or(|request| request <= self.value),
        }
    }

    /// A copy of `spec` in which these containers have the default.
    fn given_to(&self, slots: &[Slot], spec: &Value) -> Value {
        let mut spec = spec.clone();
        for slot in slots {
            let resources = spec[slot.list][slot.index].slot("resources");
            *resources.slot(self.side).slot(self.resource) = self.value.into();
        }
        spec
    }
}

fn with_limit_ranges(mut spec: Value, facts: &Facts<'_>) -> Value {
    pod::defaults::resources(&mut spec, facts.limit_ranges, facts.version);
    spec
}
