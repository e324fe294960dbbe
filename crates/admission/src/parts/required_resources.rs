//! `require.resources`: the requests and limits that every container states.

use serde_json::Value;
use windlass_api::{
    decode::FieldError,
    field_path::FieldPath,
    pod::{EPHEMERAL, amount},
    quantity::Quantity,
    v1alpha1::{AdmissionPolicySpec, ResourceRequirement},
};

use crate::{
    Facts,
    findings::Findings,
    part::{Interest, Part},
};

#[derive(Debug)]
pub(super) struct RequireResources(ResourceRequirement);

impl Part for RequireResources {
    const ADDRESSES: &[&str] = &["require/resources"];
    const CHECKS: &[Interest] = &[
        Interest::NewPod,
        Interest::UpdatedPod,
        Interest::NewEphemeralContainer,
        Interest::ResizedPod,
    ];

    fn compile(spec: &mut AdmissionPolicySpec, _: &mut Vec<FieldError>) -> Option<Self> {
        spec.require.resources.take().map(Self)
    }

    fn check_pod(&self, findings: &mut Findings<'_>, _: &Facts<'_>) {
        for resource in &self.0.requests {
            demand_amount(findings, "requests", "request", resource);
        }
        for resource in &self.0.limits {
            demand_amount(findings, "limits", "limit", resource);
        }
    }
}

fn demand_amount(findings: &mut Findings<'_>, side: &'static str, noun: &str, resource: &str) {
    if has_amount(findings.spec, side, resource) {
        return;
    }

    for container in findings.containers() {
        if container.list != EPHEMERAL && !has_amount(container.value, side, resource) {
            findings.of_container(
                container,
                FieldPath::from("resources").join(side).field(resource),
                format_args!("has no {resource} {noun}; set one"),
            );
        }
    }
}

/// Whether a container or a pod's spec has a request or a limit. A limit alone stands for the
/// request too, but to a kubelet a limit of 0 is none.
fn has_amount(holder: &Value, side: &str, resource: &str) -> bool {
    let has_limit = amount(holder, "limits", resource).is_some_and(|limit| limit > Quantity::ZERO);
    has_limit || (side == "requests" && !holder["resources"][side][resource].is_null())
}
