//! `require.exec`: who may enter a pod.

use windlass_api::{
    decode::FieldError,
    v1alpha1::{AdmissionPolicySpec, ExecRequirement},
};

use crate::{
    Review,
    findings::Findings,
    part::{Interest, Part},
};

#[derive(Debug)]
pub(super) struct RequireExec(ExecRequirement);

impl Part for RequireExec {
    const ADDRESSES: &[&str] = &["require/exec"];
    const CHECKS: &[Interest] = &[Interest::EnteredPod];

    fn compile(spec: &mut AdmissionPolicySpec, _: &mut Vec<FieldError>) -> Option<Self> {
        spec.require.exec.take().map(Self)
    }

    fn check_entry(&self, findings: &mut Findings<'_>, review: &Review<'_>) {
        let groups = &self.0.allowed_groups;
        if groups.iter().any(|group| review.user_is_in(group)) {
            return;
        }

        let fix = if groups.is_empty() {
            "nobody may here".to_owned()
        } else {
            format!("ask someone in {}", groups.join(", "))
        };
        let user = review.user();
        let message = format!("{user:?} may not use pods/{}; {fix}", review.subresource);
        findings.of_pod("userInfo.groups", message);
    }
}
