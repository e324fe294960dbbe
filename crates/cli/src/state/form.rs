//! Whether an object is well formed.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{LazyLock, Mutex, PoisonError},
};

use k8s_openapi::api::core::v1::{Container, PodTemplateSpec, Volume};
use kube::api::ObjectMeta;
use regex::Regex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use windlass_api::{
    API_VERSION, GROUP, crds,
    decode::{FieldError, known_fields, suggest, typed},
    json::{Lenient, split_api_version},
    selector::LabelSelector,
    v1alpha1::{NamespaceTemplateSpec, NodePoolSpec, PodApprovalSpec, RolloutSpec},
    workload::Workload,
};

use super::{built_in, kinds::OUR_DEFINITIONS};

/// The groups in which a misspelt kind would otherwise pass for one that makes no pod.
const BUILT_IN: [(&str, &str); 3] = [
    (
        "v1",
        "Pod Binding ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim PodTemplate \
         ReplicationController ResourceQuota Secret Service ServiceAccount",
    ),
    (
        "apps/v1",
        "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    ),
    ("batch/v1", "CronJob Job"),
];

static SCHEMAS: LazyLock<BTreeMap<&str, Value>> = LazyLock::new(|| {
    OUR_DEFINITIONS
        .iter()
        .map(|own| (own["spec"]["names"]["kind"].text(), crds::schema_of(own)))
        .collect()
});

pub fn is_ours(object: &Value) -> bool {
    split_api_version(object["apiVersion"].text()).0 == GROUP
}

/// Refuses what the API server could not decode, and typos in our own kinds.
pub fn check(object: &Value) -> Result<(), FieldError> {
    let (api_version, kind) = (object["apiVersion"].text(), object["kind"].text());
    typed::<Option<ObjectMeta>>(&object["metadata"]).map_err(|error| error.under("metadata"))?;
    if ["name", "generateName"]
        .iter()
        .all(|key| object["metadata"][key].text().is_empty())
    {
        return Err(FieldError::new(
            "metadata.name",
            "is missing; give the object a name",
        ));
    }
    let group = split_api_version(api_version).0;
    let is_near_miss =
        group.starts_with("windlass") || strsim::damerau_levenshtein(group, GROUP) <= 2;
    if group != GROUP && is_near_miss {
        return Err(FieldError::new("apiVersion", format!("use {API_VERSION}")));
    }
    let lists = |kinds: &str| kinds.split(' ').any(|own| own == kind);
    // A group without a dot is Kubernetes' own, or a typo.
    let may_be_built_in = !split_api_version(api_version).0.contains('.');
    match BUILT_IN
        .iter()
        .find(|(_, kinds)| may_be_built_in && lists(kinds))
    {
        Some((right, _)) if *right != api_version => {
            Err(FieldError::new("apiVersion", format!("use {right}")))
        }
        None if let Some((_, kinds)) = BUILT_IN.iter().find(|(own, _)| *own == api_version) => {
            Err(FieldError::new(
                "kind",
                format!("unknown kind; {}", suggest(kind, kinds.split(' '))),
            ))
        }
        _ if is_ours(object) => check_ours(object),
        _ => Ok(()),
    }
}

fn check_ours(object: &Value) -> Result<(), FieldError> {
    if object["apiVersion"] != API_VERSION {
        return Err(FieldError::new("apiVersion", format!("use {API_VERSION}")));
    }
    let (kind, spec) = (object["kind"].text(), &object["spec"]);
    let unknown = || {
        FieldError::new(
            "kind",
            format!("unknown kind; {}", suggest(kind, SCHEMAS.keys().copied())),
        )
    };
    let schema = SCHEMAS.get(kind).ok_or_else(unknown)?;
    known_fields(object, schema)?;
    no_typo::<ObjectMeta>(&object["metadata"], "metadata")?;
    // The admission engine reads the other kinds.
    let outcome = match kind {
        "NamespaceTemplate" => typed::<NamespaceTemplateSpec>(spec).map(drop),
        "NodePool" => typed::<NodePoolSpec>(spec).map(drop),
        "PodApproval" => typed::<PodApprovalSpec>(spec).map(drop),
        "SidecarTemplate" => no_typo::<Vec<Container>>(&spec["containers"], "containers")
            .and(no_typo::<Vec<Container>>(
                &spec["initContainers"],
                "initContainers",
            ))
            .and(no_typo::<Vec<Volume>>(&spec["volumes"], "volumes")),
        _ => Ok(()),
    };
    outcome
        .and_then(|()| within_bounds(spec, &schema["properties"]["spec"]))
        .map_err(|error| error.under("spec"))
}

/// The numbers, lengths and patterns of an OpenAPI schema. Its CEL rules are left to the API server.
fn within_bounds(value: &Value, schema: &Value) -> Result<(), FieldError> {
    static PATTERNS: LazyLock<Mutex<HashMap<String, Option<Regex>>>> =
        LazyLock::new(Mutex::default);
    let (size, [least, most], unit) = match value {
        Value::Number(number) => (number.as_f64(), ["minimum", "maximum"], ""),
        Value::String(text) => (
            Some(text.chars().count() as f64),
            ["minLength", "maxLength"],
            " characters",
        ),
        Value::Array(items) => (Some(items.len() as f64), ["minItems", "maxItems"], " items"),
        _ => (None, ["", ""], ""),
    };
    if let Some((_, bound)) = size
        .zip(schema[least].as_f64())
        .filter(|(size, bound)| size < bound)
    {
        return Err(FieldError::new(".", format!("give at least {bound}{unit}")));
    }
    if let Some((_, bound)) = size
        .zip(schema[most].as_f64())
        .filter(|(size, bound)| size > bound)
    {
        return Err(FieldError::new(".", format!("give at most {bound}{unit}")));
    }
    if let Some((text, pattern)) = value.as_str().zip(schema["pattern"].as_str()) {
        let mut patterns = PATTERNS.lock().unwrap_or_else(PoisonError::into_inner);
        let regex = patterns
            .entry(pattern.to_owned())
            .or_insert_with(|| Regex::new(pattern).ok());
        if regex.as_ref().is_some_and(|own| !own.is_match(text)) {
            return Err(FieldError::new(
                ".",
                format!("{text:?} is not valid; make it match {pattern}"),
            ));
        }
    }
    for (key, child) in value.entries() {
        let schema = schema["properties"]
            .get(key)
            .unwrap_or(&schema["additionalProperties"]);
        within_bounds(child, schema).map_err(|error| error.under(key))?;
    }
    let mut items = value.items().iter().enumerate();
    items.try_for_each(|(index, item)| {
        within_bounds(item, &schema["items"]).map_err(|error| error.under(&format!("[{index}]")))
    })
}

/// Fields of a pod that came after the types that we decode with.
const NEWER_FIELDS: [&str; 4] = [
    "bindMountOptions",
    "evictionResponders",
    "schedulingGroup",
    "workloadRef",
];

/// Refuses a manifest that the API server could not decode. Returns a warning for each field that we
/// do not know, which may be a typo or newer than we are.
pub fn check_fields(object: &Value) -> Result<Vec<String>, FieldError> {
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

/// For a pod or a workload. Returns the unknown fields of the pod.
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
    if selector.is_some_and(|own| !own.matches(&template["metadata"]["labels"])) {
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
fn no_typo<T: DeserializeOwned + Serialize>(given: &Value, path: &str) -> Result<(), FieldError> {
    let mut unknown = Vec::new();
    if let Ok(known) = T::deserialize(given) {
        unknown_fields(given, &json!(known), &|| path.to_owned(), &mut unknown);
    }
    unknown.first().map_or(Ok(()), |own| {
        Err(FieldError::new(own, "unknown field; check its spelling"))
    })
}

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
