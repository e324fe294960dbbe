//! Checks the CustomResourceDefinitions: ours, and those that we share with other projects.

use serde_json::Value;
use windlass_api::{crds, json::Lenient};
use windlass_client::ApiResult;

use super::{Doctor, Finding, VERSION};
use crate::definitions::{Feature, collection, is_established};

impl Doctor<'_> {
    pub(super) async fn definitions(&self) -> ApiResult<Finding> {
        let fix = "upgrade the chart with crds.install=true, \
                   or apply this version's manifests/crds.yaml";
        let definitions = crds::all();
        let mut findings = Vec::new();

        for wanted in &definitions {
            let name = wanted["metadata"]["name"].text();
            let stored = self.get(collection().join(name)).await?;

            if !is_established(&stored) {
                return Ok(Finding::failed(format!("{name} is not installed"), fix));
            }
            if !has_all_fields(&crds::schema_of(&stored), &crds::schema_of(wanted)) {
                let message = format!("{name} lacks fields of version {VERSION}");
                findings.push(Finding::warning(message, fix));
            }
        }

        let all_installed = Finding::ok(format!("all {} are installed", definitions.len()));
        Ok(Finding::worst(findings).unwrap_or(all_installed))
    }

    pub(super) async fn shared_definitions(
        &self,
        feature: Feature,
        feature_name: &str,
    ) -> ApiResult<Finding> {
        for wanted in feature.definitions() {
            let name = wanted["metadata"]["name"].text();
            let version = wanted["spec"]["versions"][0]["name"].text();
            let stored = self.get(collection().join(name)).await?;

            if !is_established(&stored) {
                let command = format!("kubectl windlass add-definitions {feature_name}");
                return Ok(Finding::warning(
                    format!("{name} is not installed"),
                    format!("to use {feature_name}, run `{command}`"),
                ));
            }

            let is_served = |served: &Value| served["name"] == version && served["served"] == true;
            if !stored["spec"]["versions"].items().iter().any(is_served) {
                return Ok(Finding::warning(
                    format!("{name} does not serve {version}"),
                    "install a release of its project that does",
                ));
            }
        }
        Ok(Finding::ok("what they need is defined"))
    }
}

/// Whether the stored schema has every field of the wanted one, at any depth.
fn has_all_fields(stored: &Value, wanted: &Value) -> bool {
    for (key, wanted_field) in wanted["properties"].entries() {
        match stored["properties"].get(key) {
            Some(stored_field) if has_all_fields(stored_field, wanted_field) => {}
            _ => return false,
        }
    }
    wanted
        .get("items")
        .is_none_or(|items| has_all_fields(&stored["items"], items))
}
