//! Which of a state's objects the engines read, and which they ignore.

use std::collections::BTreeMap;

use serde_json::Value;
use windlass_admission::Catalog;
use windlass_api::{
    API_VERSION,
    json::{Lenient, split_api_version},
};
use windlass_placement::Kind;

use crate::{Found, chart};

/// These kinds join the state, beside the kinds of the two engines.
const OTHER_KINDS: [&str; 5] = [
    "CustomResourceDefinition",
    "LimitRange",
    "NodePool",
    "PriorityClass",
    "RuntimeClass",
];

/// The policies of other projects are in these API groups, or in groups below them.
const FOREIGN_POLICY_GROUPS: [&str; 3] = [
    "kyverno.io",
    "gatekeeper.sh",
    "admissionregistration.k8s.io",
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
    let (group, _) = split_api_version(object["apiVersion"].text());
    FOREIGN_POLICY_GROUPS
        .iter()
        .any(|foreign| group.ends_with(foreign))
}

/// How many objects of each kind a state has.
#[derive(Default)]
pub struct Inventory {
    pub loaded: BTreeMap<String, usize>,
    /// Each kind is followed by its API version, which may be why it is ignored.
    pub ignored: BTreeMap<String, usize>,
}

impl Inventory {
    pub fn of(objects: &[Found], purpose: Purpose) -> Self {
        let mut inventory = Self::default();
        for Found { object, .. } in objects {
            let kind = object["kind"].text();
            let is_audited = purpose == Purpose::Audit && !is_foreign_policy(object);

            if is_read(object) || is_audited {
                *inventory.loaded.entry(kind.to_owned()).or_default() += 1;
            } else {
                let label = format!("{kind} ({})", object["apiVersion"].text());
                *inventory.ignored.entry(label).or_default() += 1;
            }
        }
        inventory
    }
}
