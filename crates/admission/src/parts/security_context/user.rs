//! `runAsNonRoot` and `runAsUser`, which only make sense as a pair.
//!
//! A container that says nothing gains both. One with only a non-zero user gains `runAsNonRoot`.
//! Any other has made its choice.

use serde_json::Value;
use windlass_api::pod::is_windows;

use super::{CONTAINER_CONTEXT_RULE, POD_CONTEXT_RULE, SecurityDefaults};
use crate::{
    edit::{Author, Edit, Slot},
    part::Use,
};

const NON_ROOT: &str = "runAsNonRoot";
const USER: &str = "runAsUser";
pub(super) const FIELDS: [&str; 2] = [NON_ROOT, USER];

/// A policy's default for one of the two fields.
#[derive(Clone, Copy)]
struct Offer<'a> {
    author: Author<'a>,
    value: &'a Value,
}

/// The defaults that one container is to gain.
struct Gains<'a> {
    slot: Slot,
    non_root: Option<Offer<'a>>,
    user: Option<Offer<'a>>,
}

pub(super) fn apply<'a>(uses: &[Use<'a, SecurityDefaults>], edit: &mut Edit<'_>) {
    let containers: Vec<Gains<'a>> = edit
        .slots
        .iter()
        .map(|&slot| gains(uses, edit, slot))
        .collect();

    fill(edit, NON_ROOT, &containers, |gains| gains.non_root);
    fill(edit, USER, &containers, |gains| gains.user);
}

/// Sets `field` once for the pod if that is safe, and otherwise for each container that gains it.
fn fill<'a>(
    edit: &mut Edit<'_>,
    field: &str,
    containers: &[Gains<'a>],
    offer_of: fn(&Gains<'a>) -> Option<Offer<'a>>,
) {
    let Some(first) = containers.iter().find_map(offer_of) else {
        return;
    };

    // A field of the pod reaches every container that does not set it, so each must want it.
    let suits_all = containers.iter().all(|gains| match offer_of(gains) {
        Some(offer) => offer.author.rule == POD_CONTEXT_RULE && offer.value == first.value,
        None => !edit.container(gains.slot)["securityContext"][field].is_null(),
    });
    if edit.is_new_pod && suits_all {
        let path = ["spec", "securityContext", field];
        edit.set(first.author, None, &path, first.value.clone());
        return;
    }

    for gains in containers {
        if let Some(Offer { author, value }) = offer_of(gains) {
            let path = ["securityContext", field];
            edit.set(author, Some(gains.slot), &path, value.clone());
        }
    }
}

fn gains<'a>(uses: &[Use<'a, SecurityDefaults>], edit: &Edit<'_>, slot: Slot) -> Gains<'a> {
    let contexts = [
        &edit.container(slot)["securityContext"],
        &edit.spec()["securityContext"],
    ];
    let written = |field: &str| {
        contexts
            .iter()
            .map(|context| &context[field])
            .find(|value| !value.is_null())
    };
    let offer = |field: &str| first_offer(uses, edit, slot, field);

    let mut gains = Gains {
        slot,
        non_root: None,
        user: None,
    };
    if written(NON_ROOT).is_some() {
        return gains;
    }

    if let Some(user) = written(USER) {
        if user != 0 {
            gains.non_root = offer(NON_ROOT);
        }
    } else if is_windows(edit.spec()) {
        let is_administrator = contexts
            .iter()
            .any(|context| context["windowsOptions"]["runAsUserName"] == "ContainerAdministrator");
        if !is_administrator {
            gains.non_root = offer(NON_ROOT);
        }
    } else {
        gains.non_root = offer(NON_ROOT);
        gains.user = offer(USER);

        // The two may come from different policies, and together keep the container from starting.
        let forbids_root = gains.non_root.is_some_and(|offer| offer.value == true);
        if forbids_root && gains.user.is_some_and(|offer| offer.value == 0) {
            gains.user = None;
        }
    }
    gains
}

/// The first default for `field` that is not waived for the container.
fn first_offer<'a>(
    uses: &[Use<'a, SecurityDefaults>],
    edit: &Edit<'_>,
    slot: Slot,
    field: &str,
) -> Option<Offer<'a>> {
    for Use { part, authority } in uses {
        for (rule, context) in [
            (CONTAINER_CONTEXT_RULE, &part.container),
            (POD_CONTEXT_RULE, &part.pod),
        ] {
            let author = authority.part(rule);
            if let Some(value) = context.get(field)
                && !edit.is_waived(author, Some(slot))
            {
                return Some(Offer { author, value });
            }
        }
    }
    None
}
