//! Says what the files of a state hold, so that a wrong path or kind is never a quiet pass.

use std::collections::BTreeMap;

use serde_json::Value;
use windlass_admission::Catalog;
use windlass_api::{API_VERSION, json::Lenient};
use windlass_placement::Kind;

use super::chart;
use crate::{files::Found, terminal};

/// These kinds join the state, beside the kinds of the two engines.
const OTHER_KINDS: [&str; 5] = [
    "CustomResourceDefinition",
    "LimitRange",
    "NodePool",
    "PriorityClass",
    "RuntimeClass",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Preview,
    /// Any object may be audited, so only other projects' policies are ignored.
    Audit,
}

pub fn is_policy(object: &Value) -> bool {
    object["apiVersion"] == API_VERSION
        && Catalog::KINDS
            .iter()
            .any(|(kind, _)| object["kind"] == *kind)
}

/// Whether an object bears on what becomes of others.
pub fn is_read(object: &Value) -> bool {
    let kind = object["kind"].text();
    is_policy(object)
        || OTHER_KINDS.contains(&kind)
        || Kind::named(object["apiVersion"].text(), kind).is_some()
        || chart::owns(object, "ConfigMap")
        || chart::owns(object, "ValidatingWebhookConfiguration")
}

fn is_foreign_policy(object: &Value) -> bool {
    let api_version = object["apiVersion"].text();
    [
        "kyverno.io/",
        "gatekeeper.sh/",
        "admissionregistration.k8s.io/",
    ]
    .iter()
    .any(|group| api_version.contains(group))
}

fn tally<'a>(objects: impl Iterator<Item = &'a Value>, label: fn(&Value) -> String) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    for object in objects {
        *counts.entry(label(object)).or_default() += 1;
    }
    Vec::from_iter(counts.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", ")
}

pub fn report(objects: &[Found], purpose: Purpose) {
    let is_used = |object: &&Value| {
        is_read(object) || (purpose == Purpose::Audit && !is_foreign_policy(object))
    };
    let all = || objects.iter().map(|found| &found.object);
    let loaded = tally(all().filter(is_used), |object| {
        object["kind"].text().to_owned()
    });
    let ignored = tally(all().filter(|object| !is_used(object)), |object| {
        format!(
            "{} ({})",
            object["kind"].text(),
            object["apiVersion"].text()
        )
    });

    if loaded.is_empty() {
        terminal::note("the state has nothing");
    } else {
        terminal::note(&format!("the state has {loaded}"));
    }
    if !ignored.is_empty() {
        terminal::warn(&format!("ignored in the state: {ignored}"));
    }
}
