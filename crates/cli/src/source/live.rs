//! Reads the state from the current cluster.

use std::collections::BTreeSet;

use anyhow::bail;
use indicatif::ProgressBar;
use kube::Client;
use serde_json::Value;
use windlass_admission::{Catalog, bare_namespace};
use windlass_api::{
    API_VERSION,
    json::Lenient,
    packed::{Packer, Packing},
    resources::{self, Resource},
};
use windlass_client::{ApiError, rest::Url, watch::LIVE_PODS};
use windlass_placement::Kind;
use windlass_preview::{Cluster, Found, Hidden, State, chart, inventory, version};

use crate::{session::Session, terminal};

pub const LOOKUP_FORBIDDEN: &str = "you may not list them; ask for that right";

/// Where the chart says which namespaces are exempt, and how the scheduler is configured.
const SETTINGS: [Resource; 2] = [resources::VALIDATING_WEBHOOKS, resources::CONFIG_MAPS];

/// How much of the cluster is read.
#[derive(Clone, Copy, PartialEq)]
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
        wanted.retain(|resource| *resource == resources::NAMESPACES);
    }

    for (kind, plural) in Catalog::KINDS {
        wanted.push(Resource::custom(API_VERSION, kind, plural));
    }
    wanted.push(resources::LIMIT_RANGES);
    wanted.extend(SETTINGS);
    wanted
}

/// An empty `namespace` stands for the whole cluster.
fn url_of(resource: Resource, namespace: &str) -> Url {
    let url = Url::within(resource, namespace);
    if resource == resources::PODS {
        url.query("fieldSelector", LIVE_PODS)
    } else if SETTINGS.contains(&resource) {
        only_ours(url)
    } else {
        url
    }
}

/// Reads what the user may. What is forbidden in the whole cluster is read in the session's
/// namespace and in those of the `manifests`.
pub async fn read(
    session: &Session,
    part: Part,
    packing: Packing,
    manifests: &[Found],
) -> anyhow::Result<Cluster> {
    let mut reader = Reader {
        client: &session.client,
        progress: terminal::progress(),
        objects: Vec::new(),
        packer: Packer::new(packing),
    };
    let mut own_namespaces = BTreeSet::from([session.namespace.as_str()]);
    for Found { object, .. } in manifests {
        own_namespaces.extend(object["metadata"]["namespace"].as_str());
    }
    own_namespaces.remove("");

    let mut hidden = Hidden {
        policies: false,
        placement: part == Part::Admission,
    };
    let mut warnings = Vec::new();
    for resource in resources_of(part) {
        let plural = resource.plural;
        reader.progress.set_message(format!("reading {plural}"));
        if reader.list(resource, "").await? {
            continue;
        }

        if SETTINGS.contains(&resource) {
            warnings.push(format!(
                "you may not list {plural}, so the chart's default settings are assumed"
            ));
        } else if Catalog::KINDS
            .iter()
            .any(|(kind, _)| *kind == resource.kind)
        {
            hidden.policies = true;
        } else {
            let has_own = reader.read_own(resource, &own_namespaces).await?;
            match resource.kind {
                "ResourceQuota" if has_own => {}
                "ResourceQuota" => {
                    warnings.push(format!(
                        "you may not list {plural}, so none is named as a cause"
                    ));
                }
                // A cluster need not serve these, and then nobody has the right.
                "DeviceTaintRule" => {}
                "DeviceClass" | "ResourceSlice" | "ResourceClaim" | "ResourceClaimTemplate" => {
                    warnings.push(format!("you may not list {plural}, so the answer for a pod with devices may be wrong"));
                }
                "Namespace" | "LimitRange" if !has_own => hidden.policies = true,
                "LimitRange" => {}
                _ => hidden.placement = true,
            }
        }
    }

    let mut objects = reader.objects;
    reader.progress.finish_and_clear();
    if hidden.policies {
        // A policy without its exceptions would deny too much, and a pod without its sidecars
        // would fit too well.
        objects.retain(|found| !inventory::is_policy(&found.object));
        hidden.placement = true;
    } else {
        warnings.iter().for_each(|warning| terminal::warn(warning));
    }

    let cluster_version = windlass_client::version::read(&session.client).await?;
    objects.push(Found::live(version::record(cluster_version)));
    Ok(Cluster {
        objects,
        namespace: session.namespace.clone(),
        is_live: true,
        hidden,
    })
}

/// Lists what the state's policies look up.
pub async fn read_lookups(client: &Client, state: &mut State) -> anyhow::Result<()> {
    let wanted = &state.policies.lookups;
    let lookups = windlass_audit::lookups::list(client, wanted, LOOKUP_FORBIDDEN).await?;
    for unavailable in lookups.unavailable(wanted) {
        terminal::warn(&unavailable.to_string());
    }

    state.set_lookups(lookups);
    Ok(())
}

/// Its methods return false for what the user may not read.
struct Reader<'a> {
    client: &'a Client,
    progress: ProgressBar,
    objects: Vec<Found>,
    packer: Packer,
}

impl Reader<'_> {
    async fn list(&mut self, resource: Resource, namespace: &str) -> anyhow::Result<bool> {
        let keep = |mut object: Value| {
            object.slot("metadata").unset("managedFields");
            self.objects.push(Found::listed(object, &mut self.packer));
            self.progress.inc(1);
        };

        match url_of(resource, namespace).list(self.client, keep).await {
            Ok(is_served) => Ok(is_served || namespace.is_empty()),
            Err(ApiError::Forbidden(_)) => Ok(false),
            Err(error) => bail!("{}: {error}", resource.plural),
        }
    }

    async fn read_own(
        &mut self,
        resource: Resource,
        namespaces: &BTreeSet<&str>,
    ) -> anyhow::Result<bool> {
        let mut has_all = true;
        for namespace in namespaces {
            has_all &= if resource == resources::NAMESPACES {
                self.get_namespace(namespace).await?
            } else {
                self.list(resource, namespace).await?
            };
        }
        Ok(has_all)
    }

    async fn get_namespace(&mut self, name: &str) -> anyhow::Result<bool> {
        let url = Url::all(resources::NAMESPACES).join(name);
        match url.get(self.client).await {
            Ok(namespace) => {
                self.objects.extend(namespace.map(Found::live));
                Ok(true)
            }
            // A namespace that cannot be seen is not known to be missing.
            Err(ApiError::Forbidden(_)) => {
                self.objects.push(Found::live(bare_namespace(name)));
                Ok(false)
            }
            Err(error) => bail!("namespaces: {error}"),
        }
    }
}
