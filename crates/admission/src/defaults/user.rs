//! `runAsNonRoot` and `runAsUser`, which only make sense as a pair.
//!
//! A container that says nothing gains both. One with only a non-zero user gains `runAsNonRoot`.
//! Any other has made its choice.

use serde_json::Value;
use windlass_api::pod::is_windows;

use super::security::{CONTAINER_RULE, POD_RULE};
use crate::{
    edit::{Author, Edit, Slot},
    set::Applied,
};

pub(super) const FIELDS: [&str; 2] = ["runAsNonRoot", "runAsUser"];

type Offer<'a> = Option<(Author<'a>, &'a Value)>;

pub(super) fn apply<'a>(policies: &'a [Applied<'a>], edit: &mut Edit<'_>) {
    let wishes: Vec<(Slot, [Offer<'a>; 2])> = edit
        .slots
        .iter()
        .map(|&slot| (slot, wanted(policies, edit, slot)))
        .collect();
    for (position, field) in FIELDS.into_iter().enumerate() {
        let offers = || {
            wishes
                .iter()
                .filter_map(|(slot, offers)| Some((*slot, offers[position]?)))
        };
        let Some((_, (author, value))) = offers().next() else {
            continue;
        };
        // At the pod's level it also reaches containers that must not have it.
        let harmless = wishes.iter().all(|(slot, offers)| match offers[position] {
            Some((other, its)) => other.rule == POD_RULE && its == value,
            None => !edit.container(*slot)["securityContext"][field].is_null(),
        });
        if edit.whole && harmless {
            edit.set(
                author,
                None,
                &["spec", "securityContext", field],
                value.clone(),
            );
            continue;
        }
        for (slot, (author, value)) in offers() {
            edit.set(
                author,
                Some(slot),
                &["securityContext", field],
                value.clone(),
            );
        }
    }
}

fn wanted<'a>(policies: &'a [Applied<'a>], edit: &Edit<'_>, slot: Slot) -> [Offer<'a>; 2] {
    let contexts = [
        &edit.container(slot)["securityContext"],
        &edit.spec()["securityContext"],
    ];
    let [said_non_root, said_user] = FIELDS.map(|field| {
        contexts
            .iter()
            .map(|context| &context[field])
            .find(|value| !value.is_null())
    });
    let [non_root, user] = FIELDS.map(|field| {
        let sources = policies.iter().flat_map(|applied| {
            let defaults = &applied.policy.spec.defaults;
            [
                (CONTAINER_RULE, &defaults.container_security_context),
                (POD_RULE, &defaults.pod_security_context),
            ]
            .map(|(rule, context)| Some((applied.part(rule), context.get(field)?)))
        });
        sources
            .flatten()
            .find(|(author, _)| !edit.is_waived(*author, Some(slot)))
    });
    let administrator = contexts
        .iter()
        .any(|context| context["windowsOptions"]["runAsUserName"] == "ContainerAdministrator");
    match (said_non_root, said_user) {
        (Some(_), _) => [None, None],
        (None, Some(id)) => [non_root.filter(|_| id != 0), None],
        (None, None) if is_windows(edit.spec()) => [non_root.filter(|_| !administrator), None],
        (None, None) => [
            non_root,
            user.filter(|(_, id)| *id != 0 || non_root.is_none_or(|(_, on)| on != true)),
        ],
    }
}
