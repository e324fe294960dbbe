//! What Cluster API's controllers do with a MachineDeployment, under stand-in definitions.
//!
//! `spec.template.capacity` is its Nodes'. Any change of the template begins a rollout, which surges
//! by one machine; the annotation `sandbox.windlass.dev/stall` stops it there. `status.created`
//! counts the Machines that it has ever made.

use std::{collections::BTreeMap, time::Duration};

use kube::Client;
use serde_json::{Value, json};
use windlass_api::{fingerprint, json::Lenient};
use windlass_service::rest::{Patch, Url};

use crate::{control_plane::until, kubelet::script};

const VERSION: &str = "cluster.x-k8s.io/v1beta2";
const OF_DEPLOYMENT: &str = "cluster.x-k8s.io/deployment-name";
const OF_SET: &str = "cluster.x-k8s.io/set-name";

pub async fn start(client: &Client) -> anyhow::Result<()> {
    for kind in ["Cluster", "MachineDeployment", "MachineSet", "Machine"] {
        let (plural, schema) = (
            kind.to_lowercase() + "s",
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        );
        let version = json!({"name": "v1beta2", "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}});
        let spec = json!({"group": "cluster.x-k8s.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
        let definition =
            json!({"metadata": {"name": format!("{plural}.cluster.x-k8s.io")}, "spec": spec});
        Url::new("apiextensions.k8s.io/v1", "customresourcedefinitions", "")
            .post::<Value>(client, &definition)
            .await?;
        until(kind, async || {
            Url::new(VERSION, &plural, "")
                .require::<Value>(client)
                .await
                .is_ok()
        })
        .await?;
    }
    let client = client.clone();
    tokio::spawn(async move {
        loop {
            let mut all = Vec::new();
            let _ = Url::new(VERSION, "machinedeployments", "")
                .list(&client, |own| all.push(own))
                .await;
            for deployment in &all {
                let _ = reconcile(&client, deployment).await;
            }
            tokio::time::sleep(Duration::from_millis(if all.is_empty() {
                1000
            } else {
                300
            }))
            .await;
        }
    });
    Ok(())
}

async fn reconcile(client: &Client, deployment: &Value) -> kube::Result<()> {
    let (metadata, spec) = (&deployment["metadata"], &deployment["spec"]);
    let (name, url) = (metadata["name"].text(), |resource| {
        Url::new(VERSION, resource, metadata["namespace"].text())
    });
    let current = format!(
        "{name}-{}",
        fingerprint::label(fingerprint::of(&spec["template"]))
    );
    let mut sets = BTreeMap::from([(current.clone(), Vec::new())]);
    let selected =
        |resource| url(resource).query("labelSelector", &format!("{OF_DEPLOYMENT}={name}"));
    selected("machinesets")
        .list(client, |own| {
            _ = sets
                .entry(own["metadata"]["name"].text().to_owned())
                .or_default()
        })
        .await?;
    selected("machines")
        .list(client, |own| {
            sets.entry(own["metadata"]["labels"][OF_SET].text().to_owned())
                .or_default()
                .push(own)
        })
        .await?;
    let (total, wanted) = (
        sets.values().map(Vec::len).sum::<usize>(),
        spec["replicas"].as_u64().unwrap_or(0) as usize,
    );
    let (old, mut created) = (
        total - sets[&current].len(),
        deployment["status"]["created"].as_u64().unwrap_or(0),
    );
    for (set, machines) in &mut sets {
        let size = if *set == current {
            (wanted + usize::from(old > 0))
                .saturating_sub(old)
                .min(wanted)
        } else {
            machines.len().saturating_sub(usize::from(
                total > wanted && script(deployment, "stall").is_empty(),
            ))
        };
        let labels = json!({OF_DEPLOYMENT: name, OF_SET: set});
        let object = json!({"apiVersion": VERSION, "kind": "MachineSet", "metadata": {"name": set, "labels": labels}, "spec": {"replicas": size}});
        url("machinesets")
            .join(set)
            .patch::<Value>(client, Patch::Apply, &object)
            .await?;
        for _ in machines.len()..size {
            created += 1;
            let own = format!("{name}-{created}");
            let metadata = json!({"name": own, "labels": labels, "finalizers": ["machine.cluster.x-k8s.io/sandbox"]});
            let machine = json!({"apiVersion": VERSION, "kind": "Machine", "metadata": metadata, "spec": {"providerID": super::provider_id(&own)}});
            url("machines").post::<Value>(client, &machine).await?;
            super::boot(client, &own, spec["template"]["capacity"].clone()).await?;
        }
        let is_unmarked = |own: &Value| {
            own["metadata"]["annotations"]["cluster.x-k8s.io/delete-machine"].is_null()
        };
        machines.sort_by_key(|own| {
            (
                own["metadata"]["deletionTimestamp"].is_null(),
                is_unmarked(own),
            )
        });
        for (index, machine) in machines.iter().enumerate() {
            let own = machine["metadata"]["name"].text();
            if !machine["metadata"]["deletionTimestamp"].is_null() {
                Url::new("v1", "nodes", "")
                    .join(own)
                    .delete(client, json!({}))
                    .await?;
                url("machines")
                    .join(own)
                    .patch::<Value>(
                        client,
                        Patch::Merge,
                        &json!({"metadata": {"finalizers": null}}),
                    )
                    .await?;
            } else if index + size < machines.len() {
                url("machines").join(own).delete(client, json!({})).await?;
            }
        }
    }
    let status = json!({"observedGeneration": metadata["generation"], "replicas": total, "upToDateReplicas": total - old, "created": created});
    url("machinedeployments")
        .join(name)
        .join("status")
        .patch::<Value>(client, Patch::Merge, &json!({"status": status}))
        .await
        .map(drop)
}
