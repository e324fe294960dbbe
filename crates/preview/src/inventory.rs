//! Which of a state's objects the engines read, and which they ignore.

use std::{cell::LazyCell, collections::BTreeMap};

use serde_json::Value;
use windlass_admission::Catalog;
use windlass_api::{
    API_VERSION,
    json::{Lenient, split_api_version},
};
use windlass_expr::lookup::Wanted;
use windlass_placement::Kind;

use crate::{Found, Kinds, chart};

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

/// What the policies among these objects look up.
pub fn wanted_by<'a>(objects: impl Iterator<Item = &'a Found>) -> Wanted {
    let mut catalog = Catalog::default();
    for Found { object, .. } in objects.filter(|found| is_policy(&found.object)) {
        catalog.apply(object["kind"].text(), object.clone());
    }
    catalog.set().lookups
}

/// Whether a lookup reads objects of this kind, in this version or in another.
pub(crate) fn is_looked_up(object: &Value, kinds: &Kinds, wanted: &Wanted) -> bool {
    let (group, _) = split_api_version(object["apiVersion"].text());
    wanted.0.keys().any(|source| {
        split_api_version(&source.api_version).0 == group && source.resource == kinds.plural(object)
    })
}

/// How many objects of each kind a state has.
#[derive(Default)]
pub struct Inventory {
    pub loaded: BTreeMap<String, usize>,
    /// Each kind is followed by its API version, which may be why it is ignored.
    pub ignored: BTreeMap<String, usize>,
}

impl Inventory {
    /// The policies and definitions among the `manifests` count too, since they join the state.
    pub fn of(objects: &[Found], manifests: &[Found], purpose: Purpose) -> Self {
        let mut kinds = Kinds::new();
        for Found { object, .. } in objects.iter().chain(manifests) {
            if object["kind"] == "CustomResourceDefinition" {
                kinds.define(object);
            }
        }
        let wanted = LazyCell::new(|| wanted_by(objects.iter().chain(manifests)));

        let mut inventory = Self::default();
        for found in objects {
            let object = &found.object;
            let kind = found.kind();
            let is_audited = purpose == Purpose::Audit && !is_foreign_policy(object);

            if found.packed.is_some()
                || is_read(object)
                || is_audited
                || is_looked_up(object, &kinds, &wanted)
            {
                *inventory.loaded.entry(kind.to_owned()).or_default() += 1;
            } else {
                let label = format!("{kind} ({})", object["apiVersion"].text());
                *inventory.ignored.entry(label).or_default() += 1;
            }
        }
        inventory
    }
}
