//! The securityContext fields other than the user's.

use k8s_openapi::api::core::v1::{PodSecurityContext, SecurityContext};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use windlass_api::{
    decode::{FieldError, typed},
    json::Lenient,
    pod::is_windows,
    v1alpha1::Defaults,
};

use super::user;
use crate::{
    edit::{Edit, Slot},
    set::Applied,
};

pub(super) const POD_RULE: &str = "defaults/podSecurityContext";
pub(super) const CONTAINER_RULE: &str = "defaults/containerSecurityContext";

/// Fields that must agree with the annotations that came before them.
const ANNOTATED: [(&str, &str); 2] = [
    ("appArmorProfile", "apparmor.security.beta.kubernetes.io/"),
    ("seccompProfile", "seccomp.security.alpha.kubernetes.io/"),
];

pub(super) fn check(defaults: &Defaults) -> Result<(), FieldError> {
    check_context::<PodSecurityContext>(&defaults.pod_security_context)
        .map_err(|error| error.under("podSecurityContext"))?;
    check_context::<SecurityContext>(&defaults.container_security_context)
        .map_err(|error| error.under("containerSecurityContext"))
}

fn check_context<T: DeserializeOwned + Serialize>(
    context: &Map<String, Value>,
) -> Result<(), FieldError> {
    let context = Value::Object(context.clone());
    let understood = json!(typed::<T>(&context)?);
    if let Some((key, _)) = context
        .entries()
        .find(|(key, value)| !windlass_api::json::contains(&understood[key], value))
    {
        return Err(FieldError::new(
            key,
            "is or holds an unknown field; check the spelling, and whether it belongs to pods or containers",
        ));
    }
    if context["runAsNonRoot"] == true && context["runAsUser"] == 0 {
        return Err(FieldError::new(
            "runAsUser",
            "is 0, which runAsNonRoot forbids; choose another user",
        ));
    }
    Ok(())
}

pub(super) fn apply<'a>(policies: &'a [Applied<'a>], edit: &mut Edit<'_>) {
    let is_annotated = |mark: &str| {
        edit.pod["metadata"]["annotations"]
            .entries()
            .any(|(key, _)| key.contains(mark))
    };
    let annotated = Vec::from_iter(
        ANNOTATED
            .into_iter()
            .filter(|(_, mark)| is_annotated(mark))
            .map(|(field, _)| field),
    );
    // A container's default must not override what is said for the whole pod.
    for applied in policies {
        let (defaults, author) = (&applied.policy.spec.defaults, applied.part(POD_RULE));
        for (field, value) in defaults
            .pod_security_context
            .iter()
            .filter(|_| edit.whole)
            .collect::<Vec<_>>()
        {
            if edit.spec()["securityContext"][field].is_null()
                && !annotated.contains(&field.as_str())
                && suits(edit, None, field, value)
                && !edit.is_waived(author, None)
            {
                edit.set(
                    author,
                    None,
                    &["spec", "securityContext", field],
                    value.clone(),
                );
            }
        }
        for slot in edit.slots.clone() {
            container(applied, edit, slot, &annotated);
        }
    }
}

fn container<'a>(applied: &'a Applied<'a>, edit: &mut Edit<'_>, slot: Slot, annotated: &[&str]) {
    let author = applied.part(CONTAINER_RULE);
    if edit.is_waived(author, Some(slot)) {
        return;
    }
    for (field, value) in &applied.policy.spec.defaults.container_security_context {
        let own = &edit.container(slot)["securityContext"][field];
        if annotated.contains(&field.as_str()) || !suits(edit, Some(slot), field, value) {
            continue;
        }
        if own.is_null() && edit.spec()["securityContext"][field].is_null() {
            edit.set(
                author,
                Some(slot),
                &["securityContext", field],
                value.clone(),
            );
        } else if field == "capabilities" && own["drop"].items().is_empty() {
            // Dropping ALL leaves what the author adds; dropping one of those by name would not.
            let kept: Vec<_> = value["drop"]
                .items()
                .iter()
                .filter(|name| !own["add"].items().contains(name))
                .collect();
            if !kept.is_empty() {
                edit.set(
                    author,
                    Some(slot),
                    &["securityContext", field, "drop"],
                    json!(kept),
                );
            }
        }
    }
}

/// Whether the pod stays valid, and means what its author meant, with this field.
fn suits(edit: &Edit<'_>, slot: Option<Slot>, field: &str, value: &Value) -> bool {
    let spec = edit.spec();
    let own = slot.map_or(
        &Value::Null,
        |slot| &edit.container(slot)["securityContext"],
    );
    let adds_admin = |capabilities: &Value| {
        capabilities["add"]
            .items()
            .iter()
            .any(|name| ["SYS_ADMIN", "CAP_SYS_ADMIN"].contains(&name.text()))
    };
    let shares = |namespace: &str| spec[namespace] == true;
    match field {
        _ if user::FIELDS.contains(&field) || value.is_null() => false,
        "windowsOptions" => is_windows(spec),
        _ if is_windows(spec) => false,
        "allowPrivilegeEscalation" => {
            value == true || !(own["privileged"] == true || adds_admin(&own["capabilities"]))
        }
        "privileged" => value == false || own["allowPrivilegeEscalation"] != false,
        "capabilities" => {
            own["privileged"] != true
                && !(adds_admin(value) && own["allowPrivilegeEscalation"] == false)
        }
        "procMount" => value == "Default" || spec["hostUsers"] == false,
        "sysctls" => !shares("hostNetwork") && !shares("hostIPC"),
        _ => true,
    }
}
