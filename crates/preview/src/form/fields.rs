//! Checks an object's fields against Kubernetes' own types.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use windlass_api::{
    decode::{FieldError, typed},
    json::Lenient,
    selector::LabelSelector,
    v1alpha1::RolloutSpec,
    workload::Workload,
};

use super::built_in;

/// Fields of a pod that came after the types that we decode with.
const NEWER_FIELDS: [&str; 4] = [
    "bindMountOptions",
    "evictionResponders",
    "schedulingGroup",
    "workloadRef",
];

/// Refuses a manifest that the API server could not decode. Returns a warning for each field that
/// we do not know, which may be a typo or newer than we are.
pub fn check(object: &Value) -> Result<Vec<String>, FieldError> {
    let mut unknown = check_pod(object)?;
    if let Some(known) = built_in::decode(object).transpose()? {
        unknown.clear();
        unknown_fields(object, &known, &String::new, &mut unknown);
    }

    unknown.retain(|field| !NEWER_FIELDS.contains(&field.rsplit('.').next().unwrap_or_default()));

    let warning = |field: &String| {
        format!(
            "{} is no field that we know, and is ignored; kubectl refuses a typo",
            field.trim_start_matches('.')
        )
    };
    Ok(unknown.iter().map(warning).collect())
}

/// Checks a pod, or the template of a workload. Returns the unknown fields of the pod.
fn check_pod(object: &Value) -> Result<Vec<String>, FieldError> {
    let (template, path) = match Workload::of(object) {
        Some(kind) => (kind.template(object), format!("{}.", kind.template_path)),
        None if object["apiVersion"] == "v1" && object["kind"] == "Pod" => (object, String::new()),
        None => return Ok(Vec::new()),
    };
    if template["spec"]["containers"].items().is_empty() {
        return Err(FieldError::new(
            format!("{path}spec.containers"),
            "is missing; list at least one container",
        ));
    }

    let known: PodTemplateSpec = typed(template).map_err(|error| FieldError {
        field: format!("{path}{}", error.field),
        ..error
    })?;

    let spec = &object["spec"];
    typed::<Option<u32>>(&spec["replicas"]).map_err(|error| error.under("spec.replicas"))?;
    if object["kind"] == "Rollout" {
        typed::<RolloutSpec>(spec).map_err(|error| error.under("spec"))?;
    }

    let selector: Option<LabelSelector> =
        typed(&spec["selector"]).map_err(|error| error.under("spec.selector"))?;
    if selector.is_some_and(|selector| !selector.matches(&template["metadata"]["labels"])) {
        return Err(FieldError::new(
            "spec.selector",
            "does not match the template; add its labels to spec.template.metadata.labels",
        ));
    }

    let mut unknown = Vec::new();
    unknown_fields(
        &template["spec"],
        &json!(known.spec),
        &|| format!("{path}spec"),
        &mut unknown,
    );
    Ok(unknown)
}

/// Refuses a field that Kubernetes' type `T` lacks.
pub fn refuse_unknown<T: DeserializeOwned + Serialize>(
    given: &Value,
    path: &str,
) -> Result<(), FieldError> {
    let mut unknown = Vec::new();
    if let Ok(known) = T::deserialize(given) {
        unknown_fields(given, &json!(known), &|| path.to_owned(), &mut unknown);
    }

    match unknown.first() {
        Some(field) => Err(FieldError::new(field, "unknown field; check its spelling")),
        None => Ok(()),
    }
}

/// Adds to `unknown` the path of each field that `given` has and `known` lacks. The path is a
/// function, so that no text is built for the many fields that are known.
fn unknown_fields(
    given: &Value,
    known: &Value,
    path: &dyn Fn() -> String,
    unknown: &mut Vec<String>,
) {
    for (key, child) in given.entries() {
        let path = || format!("{}.{key}", path());
        match known.get(key) {
            Some(known) => unknown_fields(child, known, &path, unknown),
            None if child.is_null() => {}
            None => unknown.push(path()),
        }
    }
    for (index, (item, known)) in given.items().iter().zip(known.items()).enumerate() {
        unknown_fields(item, known, &|| format!("{}[{index}]", path()), unknown);
    }
}
