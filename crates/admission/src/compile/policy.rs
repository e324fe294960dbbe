//! From an AdmissionPolicy as it is written to a [`Policy`].

use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    json::Lenient,
    scope::ClusterScoped,
    v1alpha1::AdmissionPolicySpec,
};

use crate::{Policy, parts, policy::out_of_reach, rule::Rule};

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
        let rules = take_rules(&mut spec, &mut faults);

        Ok(Self {
            name: object["metadata"]["name"].text().into(),
            fault: faults.into_iter().next().map(|fault| fault.under("spec")),
            spec,
            parts,
            rules,
        })
    }
}

/// Takes the CEL rules out of `spec`, and compiles them.
fn take_rules(spec: &mut AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (index, written) in std::mem::take(&mut spec.rules).into_iter().enumerate() {
        let mut rule_faults = Vec::new();
        if let Some(rule) = Rule::compile(written, &mut rule_faults) {
            rule_faults.extend(out_of_reach(spec, &rule, &ClusterScoped::default()));
            rules.push(rule);
        }

        for fault in rule_faults {
            faults.push(fault.under(&format!("rules[{index}]")));
        }
    }
    rules
}
