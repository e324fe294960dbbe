//! `require.nonRoot`: no container runs as root.

use serde_json::Value;
use windlass_api::{
    decode::FieldError,
    field_path::FieldPath,
    pod::{Container, is_windows},
    v1alpha1::{AdmissionPolicySpec, NonRoot},
};

use crate::{
    Facts,
    findings::Findings,
    part::{Interest, Part},
};

#[derive(Debug)]
pub(super) struct RequireNonRoot(NonRoot);

impl Part for RequireNonRoot {
    const ADDRESSES: &[&str] = &["require/nonRoot"];
    const CHECKS: &[Interest] = Interest::POD_WRITES;

    fn compile(spec: &mut AdmissionPolicySpec, _: &mut Vec<FieldError>) -> Option<Self> {
        spec.require.non_root.take().map(Self)
    }

    fn check_pod(&self, findings: &mut Findings<'_>, _: &Facts<'_>) {
        let opt_out = if self.0.allow_opt_out {
            ", or opt out with runAsNonRoot: false"
        } else {
            ""
        };

        for container in findings.containers() {
            let non_root = Effective::of("runAsNonRoot", container, findings.spec);
            let user = Effective::of("runAsUser", container, findings.spec);

            let (field, problem) = match (non_root.value.as_bool(), user.value.as_i64()) {
                (Some(false), _) if self.0.allow_opt_out => continue,
                (Some(true), Some(0)) => (
                    user.field(container),
                    "has runAsUser 0 with runAsNonRoot, and would never start; \
                     set a non-zero runAsUser",
                ),
                (_, Some(0)) => (
                    user.field(container),
                    "runs as root; set a non-zero runAsUser",
                ),
                (Some(false), _) => (
                    non_root.field(container),
                    "sets runAsNonRoot to false; set it to true",
                ),
                (None, id) if id.is_none() || is_windows(findings.spec) => (
                    container.path("securityContext.runAsNonRoot"),
                    "may run as root; set runAsNonRoot: true",
                ),
                _ => continue,
            };

            let message = format!("container {:?} {problem}{opt_out}", container.name());
            findings.add(&[container.image()], field, message);
        }
    }
}

/// A securityContext field as it holds for one container.
struct Effective<'a> {
    key: &'static str,
    value: &'a Value,
    /// Whether the value comes from the pod's securityContext.
    is_inherited: bool,
}

impl<'a> Effective<'a> {
    fn of(key: &'static str, container: Container<'a>, spec: &'a Value) -> Self {
        let of_container = &container.security_context()[key];
        let of_pod = &spec["securityContext"][key];
        let is_inherited = of_container.is_null() && !of_pod.is_null();

        Self {
            key,
            value: if is_inherited { of_pod } else { of_container },
            is_inherited,
        }
    }

    /// The path at which the value is to be changed.
    fn field(&self, container: Container<'_>) -> FieldPath {
        if self.is_inherited {
            FieldPath::from("spec.securityContext").join(self.key)
        } else {
            container.path(FieldPath::from("securityContext").join(self.key))
        }
    }
}
