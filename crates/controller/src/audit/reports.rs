//! Keeps one PolicyReport in each namespace, written only when it changes.

use std::collections::BTreeMap;

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{fingerprint, json::Lenient};
use windlass_client::{
    ApiResult,
    rest::{Patch, Url},
};

const API_VERSION: &str = "wgpolicyk8s.io/v1alpha2";
const NAME: &str = "windlass";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

fn kind_and_resource(is_cluster: bool) -> (&'static str, &'static str) {
    if is_cluster {
        ("ClusterPolicyReport", "clusterpolicyreports")
    } else {
        ("PolicyReport", "policyreports")
    }
}

fn content(report: &Value) -> u64 {
    fingerprint::of(&json!([report["summary"], report["results"].items()]))
}

/// Without the PolicyReport definitions there is nothing to write, and no error.
pub async fn write(client: &Client, wanted: BTreeMap<String, Value>) -> ApiResult<()> {
    let mut outcome = Ok(());
    for is_cluster in [false, true] {
        let (kind, resource) = kind_and_resource(is_cluster);
        let url = |namespace: &str| Url::discovered(API_VERSION, resource, namespace).join(NAME);
        let ours = Url::discovered(API_VERSION, resource, "")
            .query("labelSelector", &format!("{MANAGED_BY}={NAME}"));
        let ours = ours.query("fieldSelector", &format!("metadata.name={NAME}"));

        let mut stored = BTreeMap::new();
        let note = |report: Value| {
            let namespace = report["metadata"]["namespace"].text().to_owned();
            stored.insert(namespace, content(&report));
        };
        let is_served = ours.list(client, note).await?;
        if !is_served {
            continue;
        }

        for (namespace, body) in &wanted {
            if namespace.is_empty() != is_cluster {
                continue;
            }
            if stored.remove(namespace) == Some(content(body)) {
                continue;
            }

            let mut report = json!({
                "apiVersion": API_VERSION,
                "kind": kind,
                "metadata": {"name": NAME, "labels": {MANAGED_BY: NAME}},
            });
            json_patch::merge(&mut report, body);
            let applied = url(namespace)
                .patch::<IgnoredAny>(client, Patch::Apply, &report)
                .await;
            // One namespace that refuses, as a terminating one does, must not hold up the rest.
            outcome = outcome.and(applied.map(|_| ()));
        }

        for unwanted in stored.keys() {
            outcome = outcome.and(url(unwanted).delete(client, json!({})).await);
        }
    }
    outcome
}
