//! Reads the state from the current cluster.

use anyhow::anyhow;
use kube::Client;
use windlass_admission::Catalog;
use windlass_api::{API_VERSION, json::Lenient};
use windlass_placement::Kind;
use windlass_service::{
    client::{describe, refusal},
    rest::Url,
    watch::LIVE_PODS,
};

use super::state::OURS;
use crate::files::Found;

const OTHERS: [(&str, &str); 3] = [
    ("v1", "limitranges"),
    ("scheduling.k8s.io/v1", "priorityclasses"),
    ("node.k8s.io/v1", "runtimeclasses"),
];

/// Where the chart says which namespaces are exempt, and how the scheduler is configured.
const SETTINGS: [(&str, &str); 2] =
    [("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations"), ("v1", "configmaps")];

pub async fn read(client: &Client) -> anyhow::Result<Vec<Found>> {
    let placement = Kind::ALL.iter().map(|(_, api_version, _, resource)| (*api_version, *resource));
    let admission = Catalog::KINDS.map(|(_, resource)| (API_VERSION, resource));
    let mut found = Vec::new();
    for (api_version, resource) in placement.chain(admission).chain(OTHERS).chain(SETTINGS) {
        let is_setting = SETTINGS.contains(&(api_version, resource));
        let url = match Url::new(api_version, resource, "") {
            url if resource == "pods" => url.query("fieldSelector", LIVE_PODS),
            url if is_setting => url.query("labelSelector", &format!("{}={}", OURS.0, OURS.1)),
            url => url,
        };
        let keep = |mut object: serde_json::Value| {
            object.slot("metadata").unset("managedFields");
            found.push(Found::new("the cluster", object));
        };
        match url.list(client, keep).await {
            Err(error) if is_setting && refusal(&error) == Some(403) => {
                eprintln!(
                    "warning: you may not list {resource}, so the chart's default settings are assumed"
                );
            }
            outcome => drop(outcome.map_err(|error| anyhow!("{resource}: {}", describe(&error)))?),
        }
    }
    Ok(found)
}
