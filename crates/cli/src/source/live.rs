//! Reads the state from the current cluster.

use anyhow::bail;
use kube::Client;
use serde_json::Value;
use windlass_admission::Catalog;
use windlass_api::{API_VERSION, json::Lenient};
use windlass_client::{ApiError, rest::Url, watch::LIVE_PODS};
use windlass_placement::Kind;
use windlass_preview::{Found, chart, version};

use crate::terminal;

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

/// Narrows a list to the chart's objects.
pub fn only_ours(url: Url) -> Url {
    let selector = format!("{}={}", chart::NAME_LABEL, chart::NAME);
    url.query("labelSelector", &selector)
}

/// Returns the API version and the resource of each list that is to be read.
fn resources(part: Part) -> Vec<(&'static str, &'static str)> {
    let mut resources = Vec::new();
    for kind in Kind::ALL {
        let resource = kind.resource();
        resources.push((resource.api_version, resource.plural));
    }
    resources.extend(CLASSES);
    if part == Part::Admission {
        resources.retain(|(_, resource)| matches!(*resource, "namespaces" | "deviceclasses"));
    }

    resources.extend(Catalog::KINDS.map(|(_, resource)| (API_VERSION, resource)));
    resources.push(("v1", "limitranges"));
    resources.extend(SETTINGS);
    resources
}

pub async fn read(client: &Client, part: Part) -> anyhow::Result<Vec<Found>> {
    let progress = terminal::progress();
    let mut found = Vec::new();

    for (api_version, resource) in resources(part) {
        progress.set_message(format!("reading {resource}"));
        let is_setting = SETTINGS.contains(&(api_version, resource));
        let url = match Url::discovered(api_version, resource, "") {
            url if resource == "pods" => url.query("fieldSelector", LIVE_PODS),
            url if is_setting => only_ours(url),
            url => url,
        };

        let keep = |mut object: Value| {
            object.slot("metadata").unset("managedFields");
            found.push(Found::live(object));
            progress.inc(1);
        };
        let Err(error) = url.list(client, keep).await else {
            continue;
        };

        // The answer is still of use without a few of the lists.
        let is_forbidden = matches!(error, ApiError::Forbidden(_));
        let consequence = match resource {
            _ if is_forbidden && is_setting => "the chart's default settings are assumed",
            "resourcequotas" | "deviceclasses" if is_forbidden => "none is named as a cause",
            _ => bail!("{resource}: {error}"),
        };
        let warning = format!("you may not list {resource}, so {consequence}");
        progress.suspend(|| terminal::warn(&warning));
    }

    let cluster_version = windlass_client::version::read(client).await?;
    found.push(Found::live(version::record(cluster_version)));
    Ok(found)
}
