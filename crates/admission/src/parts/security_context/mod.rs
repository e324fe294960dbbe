//! `defaults.podSecurityContext` and `defaults.containerSecurityContext`.

mod user;

use std::mem;

use k8s_openapi::api::core::v1::{PodSecurityContext, SecurityContext};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use windlass_api::{
    decode::{FieldError, typed},
    json::{Lenient, contains},
    pod::is_windows,
    v1alpha1::AdmissionPolicySpec,
};

use crate::{
    Facts,
    edit::{Edit, Slot},
    part::{Interest, Part, Use},
};

const POD_CONTEXT_RULE: &str = "defaults/podSecurityContext";
const CONTAINER_CONTEXT_RULE: &str = "defaults/containerSecurityContext";

/// Fields that must agree with the annotations that came before them.
const ANNOTATED: [(&str, &str); 2] = [
    ("appArmorProfile", "apparmor.security.beta.kubernetes.io/"),
    ("seccompProfile", "seccomp.security.alpha.kubernetes.io/"),
];

#[derive(Debug)]
pub(super) struct SecurityDefaults {
    pod: Map<String, Value>,
    container: Map<String, Value>,
}

impl Part for SecurityDefaults {
    const ADDRESSES: &[&str] = &[POD_CONTEXT_RULE, CONTAINER_CONTEXT_RULE];
    const CHANGES: &[Interest] = &[Interest::NewPod, Interest::NewEphemeralContainer];

    fn compile(spec: &mut AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Option<Self> {
        let mut pod = mem::take(&mut spec.defaults.pod_security_context);
        if let Err(fault) = check::<PodSecurityContext>(&pod) {
            faults.push(fault.under("defaults.podSecurityContext"));
            pod.clear();
        }

        let mut container = mem::take(&mut spec.defaults.container_security_context);
        if let Err(fault) = check::<SecurityContext>(&container) {
            faults.push(fault.under("defaults.containerSecurityContext"));
            container.clear();
        }

        let is_used = !pod.is_empty() || !container.is_empty();
        is_used.then_some(Self { pod, container })
    }

    fn change(uses: &[Use<'_, Self>], edit: &mut Edit<'_>, _: &Facts<'_>) {
        user::apply(uses, edit);
        fill_other_fields(uses, edit);
    }
}

/// Checks a default securityContext against `T`, the Kubernetes type that it must fit.
fn check<T: DeserializeOwned + Serialize>(context: &Map<String, Value>) -> Result<(), FieldError> {
    let context = Value::Object(context.clone());
    let understood = json!(typed::<T>(&context)?);

    for (key, value) in context.entries() {
        if !contains(&understood[key], value) {
            let fix = "is or holds an unknown field; \
                check the spelling, and whether it belongs to pods or containers";
            return Err(FieldError::new(key, fix));
        }
    }

    if context["runAsNonRoot"] == true && context["runAsUser"] == 0 {
        return Err(FieldError::new(
            "runAsUser",
            "is 0, which runAsNonRoot forbids; choose another user",
        ));
    }
    Ok(())
}

fn fill_other_fields(uses: &[Use<'_, SecurityDefaults>], edit: &mut Edit<'_>) {
    let is_annotated = |mark: &str| {
        edit.object["metadata"]["annotations"]
            .entries()
            .any(|(key, _)| key.contains(mark))
    };
    let annotated: Vec<&str> = ANNOTATED
        .into_iter()
        .filter(|(_, mark)| is_annotated(mark))
        .map(|(field, _)| field)
        .collect();

    // The pod comes first, since a container's default must not override what is set for the pod.
    for used in uses {
        if edit.is_new_pod {
            fill_pod(used, edit, &annotated);
        }
        for slot in edit.slots.clone() {
            fill_container(used, edit, slot, &annotated);
        }
    }
}

fn fill_pod(used: &Use<'_, SecurityDefaults>, edit: &mut Edit<'_>, annotated: &[&str]) {
    let author = used.authority.part(POD_CONTEXT_RULE);

    for (field, value) in &used.part.pod {
        if edit.spec()["securityContext"][field].is_null()
            && !annotated.contains(&field.as_str())
            && suits(edit.spec(), &Value::Null, field, value)
            && !edit.is_waived(author, None)
        {
            let path = ["spec", "securityContext", field];
            edit.set(author, None, &path, value.clone());
        }
    }
}

fn fill_container(
    used: &Use<'_, SecurityDefaults>,
    edit: &mut Edit<'_>,
    slot: Slot,
    annotated: &[&str],
) {
    let author = used.authority.part(CONTAINER_CONTEXT_RULE);
    if edit.is_waived(author, Some(slot)) {
        return;
    }

    for (field, value) in &used.part.container {
        let context = &edit.container(slot)["securityContext"];
        if annotated.contains(&field.as_str()) || !suits(edit.spec(), context, field, value) {
            continue;
        }

        let written = &context[field];
        if written.is_null() && edit.spec()["securityContext"][field].is_null() {
            let path = ["securityContext", field];
            edit.set(author, Some(slot), &path, value.clone());
        } else if field == "capabilities" && written["drop"].items().is_empty() {
            // Dropping ALL leaves what the author adds; dropping one of those by name would not.
            let added = written["add"].items();
            let dropped: Vec<_> = value["drop"]
                .items()
                .iter()
                .filter(|name| !added.contains(name))
                .collect();
            if !dropped.is_empty() {
                let path = ["securityContext", field, "drop"];
                edit.set(author, Some(slot), &path, json!(dropped));
            }
        }
    }
}

/// Whether the pod stays valid, and means what its author meant, with this field. `context` is the
/// container's securityContext, or null for a field of the pod's.
fn suits(spec: &Value, context: &Value, field: &str, value: &Value) -> bool {
    if user::FIELDS.contains(&field) || value.is_null() {
        return false;
    }
    if is_windows(spec) {
        return field == "windowsOptions";
    }

    let is_privileged = context["privileged"] == true;
    let forbids_escalation = context["allowPrivilegeEscalation"] == false;
    match field {
        "windowsOptions" => false,
        "allowPrivilegeEscalation" => {
            value == true || !(is_privileged || adds_sys_admin(&context["capabilities"]))
        }
        "privileged" => value == false || !forbids_escalation,
        "capabilities" => !(is_privileged || (forbids_escalation && adds_sys_admin(value))),
        "procMount" => value == "Default" || spec["hostUsers"] == false,
        "sysctls" => spec["hostNetwork"] != true && spec["hostIPC"] != true,
        _ => true,
    }
}

fn adds_sys_admin(capabilities: &Value) -> bool {
    let added = capabilities["add"].items();
    added
        .iter()
        .any(|name| ["SYS_ADMIN", "CAP_SYS_ADMIN"].contains(&name.text()))
}
