//! Reads the settings of the installed chart from its objects.

use anyhow::{Context, ensure};
use serde_json::Value;
use windlass_api::{SYSTEM_NAMESPACES, json::Lenient, manifest};
use windlass_placement::Config;

use crate::files::Found;

/// Every object of the chart has this label, with the value [`NAME`].
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const NAME: &str = "windlass";

/// Whether the object is of this kind, and has the chart's label.
pub fn owns(object: &Value, kind: &str) -> bool {
    object["kind"] == kind && object["metadata"]["labels"][NAME_LABEL] == NAME
}

/// Returns the names and globs that the webhook's registration exempts, if there is a registration.
pub fn exempt_namespaces(objects: &[Found]) -> Option<Vec<String>> {
    let is_registration = |found: &&Found| owns(&found.object, "ValidatingWebhookConfiguration");
    let registration = &objects.iter().rfind(is_registration)?.object;

    let selector = &registration["webhooks"][0]["namespaceSelector"];
    let names = selector["matchExpressions"][0]["values"].items();
    let mut exempt: Vec<String> = names.iter().map(|name| name.text().to_owned()).collect();

    let prefixes = registration["metadata"]["annotations"]["windlass.dev/exempt-prefixes"].text();
    for prefix in prefixes.split_terminator(',') {
        exempt.push(format!("{prefix}*"));
    }
    Some(exempt)
}

pub fn default_exempt_namespaces() -> Vec<String> {
    SYSTEM_NAMESPACES
        .iter()
        .chain(&["windlass-system"])
        .map(ToString::to_string)
        .collect()
}

/// Anyone can label a ConfigMap, so the scheduler's must be in one of the `exempt` namespaces, and
/// no other may contradict it.
pub fn scheduler_config(objects: &[Found], exempt: Option<&[String]>) -> anyhow::Result<Config> {
    let is_trusted = |config_map: &Value| {
        let namespace = &config_map["metadata"]["namespace"];
        exempt.is_none_or(|names| names.iter().any(|name| *namespace == *name))
    };
    let mut candidates = objects
        .iter()
        .filter(|found| owns(&found.object, "ConfigMap") && is_trusted(&found.object))
        .filter_map(|found| Some((&found.place, found.object["data"]["config.yaml"].as_str()?)));

    let Some((place, text)) = candidates.next() else {
        return Ok(Config::standard()?);
    };
    ensure!(
        candidates.all(|(_, other)| other == text),
        "{place} is one of several scheduler configurations; pass --scheduler-config"
    );
    parse_config(text).with_context(|| place.to_string())
}

fn parse_config(text: &str) -> anyhow::Result<Config> {
    let documents = manifest::read(text.as_bytes())?;
    Ok(Config::simulating(&documents)?)
}
