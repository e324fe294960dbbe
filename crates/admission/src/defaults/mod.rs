//! Fills what the author left unset, without contradicting them or making the pod invalid.

mod claim;
mod pod_fields;
mod resources;
mod security;
mod user;

use k8s_openapi::api::core::v1::{PodSecurityContext, SecurityContext};
use serde_json::Value;
use windlass_api::{decode::FieldError, json::Lenient, v1alpha1::Defaults};

pub(crate) use self::claim::storage_class;
use crate::{Surroundings, applied::Applied, edit::Edit};

const POD_CONTEXT_RULE: &str = "defaults/podSecurityContext";
const CONTAINER_CONTEXT_RULE: &str = "defaults/containerSecurityContext";

/// Takes out the parts that are wrong, and says what was wrong with each.
pub(crate) fn drop_faulty(defaults: &mut Defaults) -> Vec<FieldError> {
    let mut faults = Vec::new();

    if let Err(fault) = security::check::<PodSecurityContext>(&defaults.pod_security_context) {
        faults.push(fault.under("podSecurityContext"));
        defaults.pod_security_context.clear();
    }
    if let Err(fault) = security::check::<SecurityContext>(&defaults.container_security_context) {
        faults.push(fault.under("containerSecurityContext"));
        defaults.container_security_context.clear();
    }

    if let Some(index) = defaults.tolerations.iter().position(is_given_by_api_server) {
        faults.push(FieldError::new(
            format!("tolerations[{index}]"),
            "would have no effect, since the API server gives every pod this one first; set its \
             --default-not-ready-toleration-seconds and --default-unreachable-toleration-seconds",
        ));
        defaults
            .tolerations
            .retain(|toleration| !is_given_by_api_server(toleration));
    }

    if let Err(fault) = resources::check(&defaults.resources) {
        faults.push(fault.under("resources"));
        defaults.resources = Default::default();
    }
    faults
}

fn is_given_by_api_server(toleration: &Value) -> bool {
    let keys = [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
    ];
    keys.contains(&toleration["key"].text()) && toleration["effect"] == "NoExecute"
}

/// `policies` are in order of name, so that the first to fill a field wins.
pub(crate) fn apply<'a>(
    policies: &'a [Applied<'a>],
    edit: &mut Edit<'_>,
    around: &Surroundings<'_>,
) {
    user::apply(policies, edit);
    security::apply(policies, edit);

    if edit.is_new_pod {
        resources::apply(policies, edit, around);
        for applied in policies {
            pod_fields::apply(applied, edit, around.platform);
        }
    }
}
