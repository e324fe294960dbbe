//! From an AdmissionPolicy as it is written to a [`Policy`].

use std::mem;

use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    json::Lenient,
    scope::ClusterScoped,
    v1alpha1::AdmissionPolicySpec,
};
use windlass_expr::lookup::Wanted;

use crate::{
    Policy,
    cel::Head,
    mutation::Mutation,
    parts::{self, signatures::RequireSignatures},
    rule::Rule,
};

/// The webhook keeps a watch for each source.
const MAX_SOURCES: usize = 32;

impl Policy {
    /// Compiles a policy that is being applied. Any fault refuses it.
    pub fn compile(object: &Value) -> Result<Self, FieldError> {
        let policy = Self::salvage(object)?;
        match policy.fault {
            Some(fault) => Err(fault),
            None => Ok(policy),
        }
    }

    /// Compiles a stored policy. The parts that compile are in force, even if others do not.
    pub fn salvage(object: &Value) -> Result<Self, FieldError> {
        let spec: Option<AdmissionPolicySpec> =
            typed(&object["spec"]).map_err(|error| error.under("spec"))?;
        let mut spec = spec.unwrap_or_default();
        let mut faults = Vec::new();

        let parts = parts::compile(&mut spec, &mut faults);
        let mutations = mem::take(&mut spec.mutations);
        let mutations = compile_each(
            "mutations",
            mutations,
            Mutation::compile,
            |mutation| &mut mutation.head,
            &mut faults,
        );
        let rules = mem::take(&mut spec.rules);
        let rules = compile_each(
            "rules",
            rules,
            Rule::compile,
            |rule| &mut rule.head,
            &mut faults,
        );

        let mut policy = Self {
            name: object["metadata"]["name"].text().into(),
            fault: faults.into_iter().next().map(|fault| fault.under("spec")),
            spec,
            parts,
            signatures: Vec::new(),
            mutations,
            rules,
            lookups: Wanted::default(),
        };

        if let Some(RequireSignatures(requirements)) = policy.part() {
            policy.signatures = requirements.clone();
        }

        let mut lookups = Wanted::default();
        for head in policy.heads() {
            lookups.add(&head.lookups);
        }
        policy.lookups = lookups;
        policy.fault = policy.fault.take().or_else(|| policy.fault_of_the_whole());
        Ok(policy)
    }

    fn fault_of_the_whole(&self) -> Option<FieldError> {
        if self.lookups.0.len() > MAX_SOURCES {
            let fix =
                format!("looks up more than {MAX_SOURCES} resources or namespaces; look up fewer");
            return Some(FieldError::new("spec", fix));
        }
        self.unreachable_rule(&ClusterScoped::default())
    }
}

/// Compiles the rules, or the mutations, that stand in the list `field`.
fn compile_each<Written, Compiled>(
    field: &str,
    list: Vec<Written>,
    compile: fn(Written, &mut Vec<FieldError>) -> Option<Compiled>,
    head_of: fn(&mut Compiled) -> &mut Head,
    faults: &mut Vec<FieldError>,
) -> Vec<Compiled> {
    let mut all = Vec::new();
    for (index, written) in list.into_iter().enumerate() {
        let field = format!("{field}[{index}]");
        let mut found = Vec::new();
        if let Some(mut compiled) = compile(written, &mut found) {
            head_of(&mut compiled).field = format!("spec.{field}");
            all.push(compiled);
        }
        faults.extend(found.into_iter().map(|fault| fault.under(&field)));
    }
    all
}
