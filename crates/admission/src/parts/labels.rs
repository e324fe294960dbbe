//! `require.labels`: the labels that every pod has.

use std::mem;

use windlass_api::{
    decode::FieldError,
    field_path::FieldPath,
    v1alpha1::{AdmissionPolicySpec, LabelRequirement},
};

use crate::{
    Facts,
    findings::Findings,
    part::{Interest, Part},
    review::labels,
};

#[derive(Debug)]
pub(super) struct RequireLabels(Vec<LabelRequirement>);

impl Part for RequireLabels {
    const ADDRESSES: &[&str] = &["require/labels"];
    const CHECKS: &[Interest] = Interest::POD_WRITES;

    fn compile(spec: &mut AdmissionPolicySpec, _: &mut Vec<FieldError>) -> Option<Self> {
        let required = mem::take(&mut spec.require.labels);
        (!required.is_empty()).then_some(Self(required))
    }

    fn check_pod(&self, findings: &mut Findings<'_>, _: &Facts<'_>) {
        for LabelRequirement { key, values } in &self.0 {
            let allows = |value: &str| values.is_empty() || values.iter().any(|one| one == value);
            let fix = || format!("set it to one of {}", values.join(", "));

            let message = match labels(findings.pod)[key].as_str() {
                Some(value) if allows(value) => continue,
                Some(value) => format!("the label {key:?} is {value:?}; {}", fix()),
                None if values.is_empty() => format!("the label {key:?} is missing; add it"),
                None => format!("the label {key:?} is missing; {}", fix()),
            };
            findings.of_pod(FieldPath::from("metadata.labels").field(key), message);
        }
    }
}
