//! Keeps one PolicyReport in each namespace, written only when it changes.

use std::collections::BTreeMap;

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{
    fingerprint,
    json::Lenient,
    resources::{CLUSTER_POLICY_REPORTS, POLICY_REPORTS, Resource},
};
use windlass_client::{
    ApiResult,
    rest::{Patch, Url},
};

use super::findings::Findings;

/// A report can take a megabyte.
const REPORTS_PER_PAGE: &str = "10";
const NAME: &str = "windlass";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

fn content(report: &Value) -> u64 {
    fingerprint::of(&json!([report["summary"], report["results"].items()]))
}

/// Without the PolicyReport definitions there is nothing to write, and no error.
pub async fn write(client: &Client, findings: &Findings) -> ApiResult<()> {
    let mut outcome = Ok(());
    for resource in [POLICY_REPORTS, CLUSTER_POLICY_REPORTS] {
        let Some(mut stored) = stored_contents(client, resource).await? else {
            continue;
        };

        for namespace in findings.namespaces() {
            if resource_for(namespace) != resource {
                continue;
            }

            let body = findings.report(namespace);
            if stored.remove(namespace) != Some(content(&body)) {
                // One namespace that refuses, as a terminating one does, must not hold up the rest.
                outcome = outcome.and(apply(client, namespace, &body).await);
            }
        }

        for unwanted in stored.keys() {
            outcome = outcome.and(url_of(unwanted).delete(client, json!({})).await);
        }
    }
    outcome
}

/// The report on the objects that have no namespace is kept under the empty name.
fn resource_for(namespace: &str) -> Resource {
    if namespace.is_empty() {
        CLUSTER_POLICY_REPORTS
    } else {
        POLICY_REPORTS
    }
}

fn url_of(namespace: &str) -> Url {
    Url::within(resource_for(namespace), namespace).join(NAME)
}

/// Returns a fingerprint of each of our reports by namespace, or `None` if the kind is not defined.
async fn stored_contents(
    client: &Client,
    resource: Resource,
) -> ApiResult<Option<BTreeMap<String, u64>>> {
    let ours = Url::all(resource)
        .query("labelSelector", &format!("{MANAGED_BY}={NAME}"))
        .query("fieldSelector", &format!("metadata.name={NAME}"))
        .query("limit", REPORTS_PER_PAGE);

    let mut contents = BTreeMap::new();
    let note = |report: Value| {
        let namespace = report["metadata"]["namespace"].text().to_owned();
        contents.insert(namespace, content(&report));
    };
    let is_served = ours.list(client, note).await?;
    Ok(is_served.then_some(contents))
}

async fn apply(client: &Client, namespace: &str, body: &Value) -> ApiResult<()> {
    let resource = resource_for(namespace);
    let mut report = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": NAME, "labels": {MANAGED_BY: NAME}},
    });
    json_patch::merge(&mut report, body);

    url_of(namespace)
        .patch::<IgnoredAny>(client, Patch::Apply, &report)
        .await?;
    Ok(())
}
