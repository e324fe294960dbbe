//! Reads the settings of the installed chart from its objects.

use serde_json::Value;
use windlass_api::{SYSTEM_NAMESPACES, json::Lenient, manifest};
use windlass_placement::Config;

use crate::{Error, Found};

/// Every object of the chart has this label, with the value [`NAME`].
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const NAME: &str = "windlass";

/// Whether the object is of this kind, and has the chart's label.
pub fn owns(object: &Value, kind: &str) -> bool {
    object["kind"] == kind && object["metadata"]["labels"][NAME_LABEL] == NAME
}

/// Returns the names and globs that the webhook's registration exempts, if there is a registration.
pub(crate) fn exempt_namespaces(objects: &[Found]) -> Option<Vec<String>> {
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

pub(crate) fn default_exempt_namespaces() -> Vec<String> {
    SYSTEM_NAMESPACES
        .iter()
        .chain(&["windlass-system"])
        .map(ToString::to_string)
        .collect()
}

/// Anyone can label a ConfigMap, so the chart's must be in one of the `exempt` namespaces.
fn config_maps<'a>(
    objects: &'a [Found],
    exempt: Option<&[String]>,
) -> impl Iterator<Item = &'a Found> {
    objects.iter().filter(move |Found { object, .. }| {
        let namespace = &object["metadata"]["namespace"];
        owns(object, "ConfigMap")
            && exempt.is_none_or(|names| names.iter().any(|name| *namespace == *name))
    })
}

/// The chart's `registries` and `trustedRoot`, as JSON.
#[derive(Clone)]
pub struct RegistrySettings {
    pub registries: String,
    pub trusted_root: Option<String>,
}

pub(crate) fn registry_settings(
    objects: &[Found],
    exempt: Option<&[String]>,
) -> Option<RegistrySettings> {
    config_maps(objects, exempt).find_map(|found| {
        let data = &found.object["data"];
        Some(RegistrySettings {
            registries: data["registries.json"].as_str()?.to_owned(),
            trusted_root: data["trusted-root.json"].as_str().map(str::to_owned),
        })
    })
}

/// No other ConfigMap may contradict the scheduler's.
pub(crate) fn scheduler_config(
    objects: &[Found],
    exempt: Option<&[String]>,
) -> Result<Config, Error> {
    let mut candidates = config_maps(objects, exempt)
        .filter_map(|found| Some((&found.place, found.object["data"]["config.yaml"].as_str()?)));

    let Some((place, text)) = candidates.next() else {
        return Config::standard().map_err(|error| bad_config("the stock profile", error));
    };
    if candidates.any(|(_, other)| other != text) {
        return Err(Error::SeveralConfigs {
            place: place.to_string(),
        });
    }

    let documents = manifest::read(text.as_bytes()).map_err(|error| bad_config(place, error))?;
    Config::simulating(&documents).map_err(|error| bad_config(place, error))
}

fn bad_config(place: impl ToString, reason: impl ToString) -> Error {
    Error::BadConfig {
        place: place.to_string(),
        reason: reason.to_string(),
    }
}
