//! Reads the state from the current cluster.

use anyhow::anyhow;
use kube::Client;
use serde_json::Value;
use windlass_admission::Catalog;
use windlass_api::{API_VERSION, json::Lenient};
use windlass_placement::Kind;
use windlass_service::{
    client::{describe, refusal},
    rest::Url,
    watch::LIVE_PODS,
};

use super::{OURS, version};
use crate::{files::Found, session::words, terminal};

const CLASSES: [(&str, &str); 2] = [
    ("scheduling.k8s.io/v1", "priorityclasses"),
    ("node.k8s.io/v1", "runtimeclasses"),
];

/// Where the chart says which namespaces are exempt, and how the scheduler is configured.
const SETTINGS: [(&str, &str); 2] = [
    (
        "admissionregistration.k8s.io/v1",
        "validatingwebhookconfigurations",
    ),
    ("v1", "configmaps"),
];

#[derive(PartialEq)]
pub enum Part {
    Admission,
    All,
}

pub fn ours(url: Url) -> Url {
    url.query("labelSelector", &format!("{}={}", OURS.0, OURS.1))
}

pub async fn read(client: &Client, part: Part) -> anyhow::Result<Vec<Found>> {
    let placement = Kind::ALL
        .iter()
        .map(|(_, api_version, _, resource)| (*api_version, *resource))
        .chain(CLASSES);
    let placement = placement.filter(|(_, resource)| {
        part == Part::All || ["namespaces", "deviceclasses"].contains(resource)
    });
    let admission = Catalog::KINDS
        .map(|(_, resource)| (API_VERSION, resource))
        .into_iter()
        .chain([("v1", "limitranges")]);
    let (mut found, progress) = (Vec::new(), terminal::progress());
    for (api_version, resource) in placement.chain(admission).chain(SETTINGS) {
        progress.set_message(format!("reading {resource}"));
        let is_setting = SETTINGS.contains(&(api_version, resource));
        let url = match Url::new(api_version, resource, "") {
            url if resource == "pods" => url.query("fieldSelector", LIVE_PODS),
            url if is_setting => ours(url),
            url => url,
        };
        let keep = |mut object: Value| {
            object.slot("metadata").unset("managedFields");
            found.push(Found::live(object));
            progress.inc(1);
        };
        match url.list(client, keep).await {
            Err(error) if is_setting && refusal(&error) == Some(403) => {
                progress.suspend(|| {
                    terminal::warn(&format!(
                        "you may not list {resource}, so the chart's default settings are assumed"
                    ))
                });
            }
            Err(error)
                if ["resourcequotas", "deviceclasses"].contains(&resource)
                    && refusal(&error) == Some(403) =>
            {
                progress.suspend(|| {
                    terminal::warn(&format!(
                        "you may not list {resource}, so none is named as a cause"
                    ))
                });
            }
            outcome => drop(outcome.map_err(|error| anyhow!("{resource}: {}", describe(&error)))?),
        }
    }
    let cluster_version = windlass_service::version::read(client)
        .await
        .map_err(words)?;
    found.push(Found::live(version::record(cluster_version)));
    Ok(found)
}
