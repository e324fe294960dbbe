//! Schemas for the parts of our kinds that schemars cannot derive.
//!
//! Embedded Kubernetes objects get a skeleton: enough for server-side apply to merge their lists
//! by name, while every other field is kept as written.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{namespace_kinds::NAMESPACE_KINDS, quantity::Quantity};

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern =
            r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$";
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": pattern})
    }
}

/// A quantity that is usually a fraction. Schemas cannot say "a string or any number".
pub(crate) fn share(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-preserve-unknown-fields": true,
        "pattern": r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)m?$",
        "minimum": 0,
    })
}

pub(crate) fn object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(crate) fn objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": object(generator)})
}

pub(crate) fn any(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

pub(crate) fn count_or_percent(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "pattern": "^[0-9]{1,9}%$",
        "minimum": 0,
        "maximum": i32::MAX,
    })
}

pub(crate) fn quantity_or_percent(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "pattern": r"^([0-9]{1,18}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?|(100|[0-9]{1,2}(\.[0-9]{1,3})?)%)$",
        "minimum": 0,
    })
}

/// A Go duration, such as `90s`, `1h30m` or `1.5h`.
pub(crate) fn duration(_: &mut SchemaGenerator) -> Schema {
    let with_fraction = r"[0-9]{1,5}\.[0-9]{1,3}[hms]";
    let whole_units = "([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?";
    let pattern = format!("^({with_fraction}|{whole_units})$");
    json_schema!({"type": "string", "minLength": 2, "pattern": pattern})
}

/// A name that goes into a URL of the API server, and must stay one segment of it.
pub(crate) const SEGMENT: &str = "^[^/%]*[^/%.][^/%]*$";

pub(crate) fn segment(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 253, "pattern": SEGMENT})
}

pub(crate) fn time(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "format": "date-time"})
}

/// A list of objects that server-side apply merges by `key`.
fn keyed(key: &str, children: &[(&str, Schema)]) -> Schema {
    let mut properties = serde_json::json!({key: {"type": "string"}});
    for (name, schema) in children {
        properties[name] = schema.clone().into();
    }

    json_schema!({
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": [key],
        "items": {
            "type": "object",
            "required": [key],
            "properties": properties,
            "x-kubernetes-preserve-unknown-fields": true,
        },
    })
}

pub(crate) fn named(_: &mut SchemaGenerator) -> Schema {
    keyed("name", &[])
}

pub(crate) fn mounts(_: &mut SchemaGenerator) -> Schema {
    keyed("mountPath", &[])
}

/// Server-side apply leaves null where it removes the last item of a list that two writers share.
fn optional(mut list: Schema) -> Schema {
    list.insert("nullable".to_owned(), true.into());
    list
}

pub(crate) fn containers(generator: &mut SchemaGenerator) -> Schema {
    keyed(
        "name",
        &[
            ("env", optional(named(generator))),
            ("volumeMounts", optional(mounts(generator))),
        ],
    )
}

pub(crate) fn pod_template(generator: &mut SchemaGenerator) -> Schema {
    let strings = json_schema!({"type": "object", "additionalProperties": {"type": "string"}});
    json_schema!({
        "type": "object",
        "required": ["spec"],
        "properties": {
            "metadata": {
                "type": "object",
                "properties": {"labels": strings, "annotations": strings},
                "x-kubernetes-preserve-unknown-fields": true,
            },
            "spec": {
                "type": "object",
                "required": ["containers"],
                "properties": {
                    "containers": containers(generator),
                    "initContainers": optional(containers(generator)),
                    "volumes": optional(named(generator)),
                },
                "x-kubernetes-preserve-unknown-fields": true,
            },
        },
    })
}

pub(crate) fn namespace_resources(_: &mut SchemaGenerator) -> Schema {
    // Anyone who may read a template could read a Secret that is written in it.
    let mut kinds = NAMESPACE_KINDS.map(|(_, kind, _)| kind).to_vec();
    kinds.retain(|kind| *kind != "Secret");

    let names_are_unique = "self.all(a, self.exists_one(b, \
        a.kind == b.kind && a.metadata.name == b.metadata.name))";

    json_schema!({
        "type": "array",
        "maxItems": 128,
        "x-kubernetes-validations": [{
            "rule": names_are_unique,
            "message": "two resources have the same kind and name; rename or remove one",
        }],
        "items": {
            "type": "object",
            "required": ["apiVersion", "kind", "metadata"],
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": {
                "apiVersion": {"type": "string"},
                "kind": {"type": "string", "enum": kinds, "maxLength": 16},
                "metadata": {
                    "type": "object",
                    "required": ["name"],
                    "properties": {"name": {"type": "string", "minLength": 1, "maxLength": 253}},
                    "x-kubernetes-preserve-unknown-fields": true,
                },
            },
        },
    })
}
