//! Reads the state from the current cluster.

use anyhow::bail;
use kube::Client;
use serde_json::Value;
use windlass_admission::Catalog;
use windlass_api::{
    API_VERSION,
    json::Lenient,
    resources::{self, Resource},
};
use windlass_client::{ApiError, rest::Url, watch::LIVE_PODS};
use windlass_placement::Kind;
use windlass_preview::{Found, chart, version};

use crate::terminal;

/// Where the chart says which namespaces are exempt, and how the scheduler is configured.
const SETTINGS: [Resource; 2] = [resources::VALIDATING_WEBHOOKS, resources::CONFIG_MAPS];

/// How much of the cluster is read.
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

fn resources_of(part: Part) -> Vec<Resource> {
    let mut wanted = Vec::new();
    for kind in Kind::ALL {
        wanted.push(kind.resource());
    }
    wanted.extend([resources::PRIORITY_CLASSES, resources::RUNTIME_CLASSES]);
    if part == Part::Admission {
        wanted.retain(|resource| {
            [resources::NAMESPACES, resources::DEVICE_CLASSES].contains(resource)
        });
    }

    for (kind, plural) in Catalog::KINDS {
        wanted.push(Resource::custom(API_VERSION, kind, plural));
    }
    wanted.push(resources::LIMIT_RANGES);
    wanted.extend(SETTINGS);
    wanted
}

fn url_of(resource: Resource) -> Url {
    let url = Url::all(resource);
    if resource == resources::PODS {
        url.query("fieldSelector", LIVE_PODS)
    } else if SETTINGS.contains(&resource) {
        only_ours(url)
    } else {
        url
    }
}

/// Says what the answer lacks without this list, or `None` if it is of no use then.
fn consequence_of_missing(resource: Resource) -> Option<&'static str> {
    if SETTINGS.contains(&resource) {
        Some("the chart's default settings are assumed")
    } else if [resources::RESOURCE_QUOTAS, resources::DEVICE_CLASSES].contains(&resource) {
        Some("none is named as a cause")
    } else {
        None
    }
}

pub async fn read(client: &Client, part: Part) -> anyhow::Result<Vec<Found>> {
    let progress = terminal::progress();
    let mut found = Vec::new();

    for resource in resources_of(part) {
        let plural = resource.plural;
        progress.set_message(format!("reading {plural}"));

        let keep = |mut object: Value| {
            object.slot("metadata").unset("managedFields");
            found.push(Found::live(object));
            progress.inc(1);
        };
        match url_of(resource).list(client, keep).await {
            Ok(_) => {}
            Err(ApiError::Forbidden(_))
                if let Some(consequence) = consequence_of_missing(resource) =>
            {
                let warning = format!("you may not list {plural}, so {consequence}");
                progress.suspend(|| terminal::warn(&warning));
            }
            Err(error) => bail!("{plural}: {error}"),
        }
    }

    let cluster_version = windlass_client::version::read(client).await?;
    found.push(Found::live(version::record(cluster_version)));
    Ok(found)
}
