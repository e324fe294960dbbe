//! Strict readers for parts of the configuration. Some share their type with a pod's. A pod's
//! unknown fields are skipped; here they are typos, and are refused.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use windlass_api::{
    decode::{known_fields, typed},
    matching::Match,
};

use crate::model::{affinity::Spread, node_selector::NodeAffinity};

fn checked<'de, T: DeserializeOwned, D: Deserializer<'de>>(
    deserializer: D,
    schema: &Value,
) -> Result<T, D::Error> {
    let value = Value::deserialize(deserializer)?;
    known_fields(&value, schema)
        .and_then(|()| typed(&value))
        .map_err(serde::de::Error::custom)
}

fn object(fields: &[&str]) -> Value {
    let properties: Map<_, _> = fields
        .iter()
        .map(|name| ((*name).to_owned(), json!({})))
        .collect();
    json!({"properties": properties})
}

pub(crate) fn node_affinity<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<NodeAffinity, D::Error> {
    let requirements = json!({"items": object(&["key", "operator", "values"])});
    let term =
        json!({"properties": {"matchExpressions": requirements, "matchFields": requirements}});
    let required = json!({"properties": {"nodeSelectorTerms": {"items": term}}});
    let preferred = json!({"items": {"properties": {"weight": {}, "preference": term}}});
    let schema = json!({"properties": {
        "requiredDuringSchedulingIgnoredDuringExecution": required,
        "preferredDuringSchedulingIgnoredDuringExecution": preferred,
    }});

    let affinity: NodeAffinity = checked(deserializer, &schema)?;
    match affinity.unknown_operator() {
        Some(operator) => Err(serde::de::Error::custom(format!(
            "unknown operator {operator:?}; use In, NotIn, Exists, DoesNotExist, Gt or Lt"
        ))),
        None => Ok(affinity),
    }
}

pub(crate) fn matching<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Match, D::Error> {
    let requirements = json!({"items": object(&["key", "operator", "values"])});
    let selector = json!({"properties": {"matchLabels": {}, "matchExpressions": requirements}});
    let fields = json!({
        "namespaces": {},
        "excludeNamespaces": {},
        "namespaceSelector": selector,
        "objectSelector": selector,
    });
    checked(deserializer, &json!({"properties": fields}))
}

/// `labelSelector` is refused, since it comes from each pod's Services and controller.
pub(crate) fn spread<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Spread>, D::Error> {
    let fields = [
        "maxSkew",
        "topologyKey",
        "whenUnsatisfiable",
        "minDomains",
        "nodeAffinityPolicy",
        "nodeTaintsPolicy",
        "matchLabelKeys",
    ];
    checked(deserializer, &json!({"items": object(&fields)}))
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    windlass_api::duration::positive(&String::deserialize(deserializer)?)
        .map_err(serde::de::Error::custom)
}
