//! The parts of a policy other than its CEL. A new part is one file here, and one line below.

mod default_resources;
mod exec;
mod images;
mod labels;
mod non_root;
mod pod_fields;
mod pod_security;
mod required_resources;
pub(crate) mod rewrite;
mod security_context;
pub(crate) mod signatures;
mod storage_class;

use windlass_api::{decode::FieldError, v1alpha1::AdmissionPolicySpec};

use crate::{
    Facts,
    applied::{Applied, uses},
    edit::Edit,
    part::{AnyPart, Interest, Part},
};

/// Changes are made, and violations are listed, in this order.
const REGISTRY: &[Registered] = &[
    register::<rewrite::RewriteImages>(),
    register::<security_context::SecurityDefaults>(),
    register::<default_resources::DefaultResources>(),
    register::<pod_fields::PodFieldDefaults>(),
    register::<storage_class::DefaultStorageClass>(),
    register::<non_root::RequireNonRoot>(),
    register::<pod_security::RequirePodSecurity>(),
    register::<images::RequireImages>(),
    register::<signatures::RequireSignatures>(),
    register::<labels::RequireLabels>(),
    register::<required_resources::RequireResources>(),
    register::<exec::RequireExec>(),
];

type Compile = fn(&mut AdmissionPolicySpec, &mut Vec<FieldError>) -> Option<Box<dyn AnyPart>>;

struct Registered {
    addresses: &'static [&'static str],
    changes: &'static [Interest],
    compile: Compile,
    change: fn(Phase, &[Applied<'_>], &mut Edit<'_>, &Facts<'_>),
}

#[derive(Clone, Copy)]
pub(crate) enum Phase {
    BeforeMutations,
    AfterMutations,
}

const fn register<P: Part>() -> Registered {
    Registered {
        addresses: P::ADDRESSES,
        changes: P::CHANGES,
        compile: |spec, faults| Some(Box::new(P::compile(spec, faults)?)),
        change: |phase, policies, edit, facts| {
            let uses = uses::<P>(policies);
            match phase {
                _ if uses.is_empty() => {}
                Phase::BeforeMutations => P::change(&uses, edit, facts),
                Phase::AfterMutations => P::finish(&uses, edit, facts),
            }
        },
    }
}

pub(crate) fn addresses() -> impl Iterator<Item = &'static str> {
    REGISTRY.iter().flat_map(|part| part.addresses).copied()
}

/// Takes the parts that a policy uses out of its spec.
pub(crate) fn compile(
    spec: &mut AdmissionPolicySpec,
    faults: &mut Vec<FieldError>,
) -> Vec<Box<dyn AnyPart>> {
    REGISTRY
        .iter()
        .filter_map(|part| (part.compile)(spec, faults))
        .collect()
}

pub(crate) fn change(
    phase: Phase,
    interest: Interest,
    policies: &[Applied<'_>],
    edit: &mut Edit<'_>,
    facts: &Facts<'_>,
) {
    for part in REGISTRY {
        if part.changes.contains(&interest) {
            (part.change)(phase, policies, edit, facts);
        }
    }
}
