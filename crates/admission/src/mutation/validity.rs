//! Finds what the API server would refuse in a mutated object, so that the refusal can name the
//! mutation. It runs after them all, since one may complete what another began.
//!
//! It knows the common mistakes. Whatever it misses, the API server still refuses.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashSet;
use serde_json::Value;
use windlass_api::{
    field_path::FieldPath,
    json::Lenient,
    openapi::Type,
    pod::{Container, SIZED_LISTS, amount, containers},
    stored::is_custom,
};

use super::Flaw;
use crate::{Change, Facts, Review, patch::origins};

/// What an update of a pod may change in its spec, beside images.
const UPDATABLE: [&str; 6] = [
    "activeDeadlineSeconds",
    "affinity",
    "nodeSelector",
    "schedulingGates",
    "terminationGracePeriodSeconds",
    "tolerations",
];

const NAME_PART: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
static KEY: LazyLock<Regex> = LazyLock::new(|| {
    whole(&format!(
        "([A-Za-z0-9]([-A-Za-z0-9.]{{0,251}}[A-Za-z0-9])?/)?{NAME_PART}"
    ))
});
static LABEL_VALUE: LazyLock<Regex> = LazyLock::new(|| whole(&format!("({NAME_PART})?")));
static DNS_LABEL: LazyLock<Regex> = LazyLock::new(|| whole("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"));

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("^{pattern}$")).expect("the pattern is valid")
}

/// The first flaw that `after` has and `before` had not.
pub(crate) fn first_flaw(
    review: &Review<'_>,
    before: &Value,
    after: &Value,
    facts: &Facts<'_>,
) -> Option<Flaw> {
    let check = || {
        check_metadata(review, &before["metadata"], &after["metadata"])?;
        if let Some(schema) = facts.schemas.type_of(after) {
            check_values(before, after, schema, is_custom(after["apiVersion"].text()))?;
        }

        if review.creates("pods") {
            check_changed_pod(before, after)?;
        } else if let Some(kind) = review.written_workload() {
            check_changed_pod(kind.template(before), kind.template(after))
                .map_err(|flaw| flaw.under(kind.template_path.into()))?;
        }
        if review.writes_pod() && review.operation == "UPDATE" && review.subresource.is_empty() {
            check_pod_update(&review.old_object["spec"], &before["spec"], &after["spec"])?;
        }
        Ok(())
    };
    check().err()
}

/// What is likely to make a new pod invalid, though only the API server can tell.
pub(crate) fn first_doubt(review: &Review<'_>, before: &Value, after: &Value) -> Option<Flaw> {
    if !review.creates("pods") {
        return None;
    }
    missing_volume(before, after).or_else(|| outdated_priority(&before["spec"], &after["spec"]))
}

/// The API server fills in a pod's priority before any mutation, and checks it against the class
/// afterwards.
fn outdated_priority(before: &Value, after: &Value) -> Option<Flaw> {
    let is_outdated = after["priorityClassName"] != before["priorityClassName"]
        && after["priority"].is_number()
        && after["priority"] == before["priority"];
    let problem = "is new beside the old priority; remove /spec/priority with a JSONPatch";
    is_outdated.then(|| Flaw::at("spec.priorityClassName", problem))
}

/// A sidecar or a later webhook may yet add the volume.
fn missing_volume(before: &Value, after: &Value) -> Option<Flaw> {
    let field = first_mount_without_volume(&after["spec"])?;
    let problem = "names no volume of the pod; add the volume, unless a later webhook does";
    first_mount_without_volume(&before["spec"])
        .is_none()
        .then(|| Flaw::at(field, problem))
}

fn first_mount_without_volume(spec: &Value) -> Option<FieldPath> {
    let volumes = spec["volumes"].items().iter();
    let names = FxHashSet::from_iter(volumes.map(|volume| volume["name"].text()));

    containers(spec).find_map(|container| {
        let mounts = container.value["volumeMounts"].items();
        let index = mounts
            .iter()
            .position(|mount| !names.contains(mount["name"].text()))?;
        Some(container.path("volumeMounts").index(index).join("name"))
    })
}

/// The change that lies nearest to the flaw, and of several such the last.
pub(crate) fn author_of<'a>(flaw: &Flaw, changes: &'a [Change]) -> Option<&'a Change> {
    changes.iter().max_by_key(|change| {
        let pairs = change.field.steps().iter().zip(flaw.field.steps());
        pairs
            .take_while(|(changed, flawed)| changed == flawed)
            .count()
    })
}

fn check_metadata(review: &Review<'_>, before: &Value, after: &Value) -> Result<(), Flaw> {
    let path = |key| FieldPath::from("metadata").join(key);
    for key in ["namespace", "name"] {
        let is_fixed = key == "namespace" || review.operation != "CREATE";
        if is_fixed && before[key] != after[key] {
            return Err(Flaw::at(path(key), "cannot be changed"));
        }
    }

    for map in ["labels", "annotations"] {
        for (key, value) in after[map].entries() {
            let problem = if before[map].get(key) == Some(value) {
                continue;
            } else if !KEY.is_match(key) {
                "has a key that is not allowed; use a name of up to 63 letters, digits, '-', '_' \
                 and '.', with an optional prefix"
            } else if map == "labels" && !LABEL_VALUE.is_match(value.text()) {
                "has a value that no label can have; use up to 63 letters, digits, '-', '_' and \
                 '.', or an annotation"
            } else {
                continue;
            };
            return Err(Flaw::at(path(map).field(key), problem));
        }
    }
    Ok(())
}

/// Only a definition's `required` is enforced as it is written.
fn check_values(
    before: &Value,
    after: &Value,
    schema: Type<'_>,
    is_custom: bool,
) -> Result<(), Flaw> {
    if before == after {
        return Ok(());
    }

    let allowed = schema.allowed_values();
    let is_left_to_default = !is_custom && after == "";
    if !allowed.is_empty() && !allowed.contains(after) && !is_left_to_default {
        let listed = Vec::from_iter(allowed.iter().map(Value::to_string)).join(", ");
        return Err(Flaw::new(format!("is not allowed; use one of {listed}")));
    }

    if is_custom && after.is_object() {
        for name in schema.required_fields() {
            let has_default = schema
                .entry(name)
                .is_some_and(|field| !field.default_value().is_null());
            let was_missing = before.is_object() && before[name].is_null();
            if after[name].is_null() && !has_default && !was_missing {
                return Err(Flaw::new("is required; give it").under_field(name));
            }
        }
    }

    for (name, child) in after.entries() {
        if let Some(schema) = schema.entry(name) {
            check_values(&before[name], child, schema, is_custom)
                .map_err(|flaw| flaw.under_field(name))?;
        }
    }
    for (index, origin) in origins(before.items(), after.items())
        .into_iter()
        .enumerate()
    {
        let old_item = origin.map_or(&Value::Null, |origin| &before[origin]);
        check_values(old_item, &after[index], schema.item(), is_custom)
            .map_err(|flaw| flaw.under_index(index))?;
    }
    Ok(())
}

fn check_changed_pod(before: &Value, after: &Value) -> Result<(), Flaw> {
    if before["spec"] == after["spec"] || check_pod(&before["spec"]).is_err() {
        return Ok(());
    }
    check_pod(&after["spec"])
}

fn check_pod(spec: &Value) -> Result<(), Flaw> {
    if spec["containers"].items().is_empty() {
        return Err(Flaw::at(
            "spec.containers",
            "is empty; a pod needs a container",
        ));
    }

    let mut volumes = FxHashSet::default();
    for (index, volume) in spec["volumes"].items().iter().enumerate() {
        let field = || FieldPath::from("spec.volumes").index(index).join("name");
        check_name(volume["name"].text(), &mut volumes)
            .map_err(|problem| Flaw::at(field(), problem))?;
    }

    let mut names = FxHashSet::default();
    for container in containers(spec) {
        check_name(container.name(), &mut names)
            .map_err(|problem| Flaw::at(container.path("name"), problem))?;
        check_container(container)?;
    }
    Ok(())
}

fn check_name<'a>(name: &'a str, taken: &mut FxHashSet<&'a str>) -> Result<(), &'static str> {
    if !DNS_LABEL.is_match(name) {
        return Err("is no name; use up to 63 lower-case letters, digits and '-'");
    }
    if !taken.insert(name) {
        return Err("is used twice; add the item only if it is missing");
    }
    Ok(())
}

fn check_container(container: Container<'_>) -> Result<(), Flaw> {
    if container.image().is_empty() {
        return Err(Flaw::at(
            container.path("image"),
            "is missing; give the container an image",
        ));
    }

    for (resource, _) in container.value["resources"]["limits"].entries() {
        let limit = amount(container.value, "limits", resource);
        if limit.is_some() && amount(container.value, "requests", resource) > limit {
            let problem = format!("has a {resource} request above its limit; change both");
            return Err(Flaw::at(container.path("resources"), problem));
        }
    }
    Ok(())
}

/// A mutation may put back what the caller has left out of the stored spec.
fn check_pod_update(stored: &Value, before: &Value, after: &Value) -> Result<(), Flaw> {
    for (key, _) in after.entries().chain(before.entries()) {
        if after[key] == before[key] || UPDATABLE.contains(&key.as_str()) {
            continue;
        }

        let is_as_stored = if SIZED_LISTS.contains(&key.as_str()) {
            without_images(&after[key]) == without_images(&stored[key])
        } else {
            after[key] == stored[key]
        };
        if !is_as_stored {
            let problem = "cannot be changed in a pod that exists; match CREATE alone";
            return Err(Flaw::at(FieldPath::from("spec").field(key), problem));
        }
    }
    Ok(())
}

fn without_images(containers: &Value) -> Vec<Value> {
    let mut containers = containers.items().to_vec();
    for container in &mut containers {
        container.unset("image");
    }
    containers
}
