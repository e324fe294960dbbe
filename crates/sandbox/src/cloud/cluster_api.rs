//! What Cluster API's controllers do with a MachineDeployment, under stand-in definitions.
//!
//! `spec.template.capacity` is the capacity of its Nodes. Any change of the template begins a
//! rollout, which surges by one machine; the annotation `sandbox.windlass.dev/stall` stops it
//! there. `status.created` counts the Machines that it has ever made.

use std::{collections::BTreeMap, time::Duration};

use kube::Client;
use serde_json::{Value, json};
use windlass_api::{fingerprint, json::Lenient, resources};
use windlass_client::{
    ApiResult,
    rest::{Patch, Url},
};

use crate::{script, wait::until};

const API_VERSION: &str = "cluster.x-k8s.io/v1beta2";
const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";
const SET_LABEL: &str = "cluster.x-k8s.io/set-name";
const DELETE_ANNOTATION: &str = "cluster.x-k8s.io/delete-machine";

const BUSY_PERIOD: Duration = Duration::from_millis(300);
const IDLE_PERIOD: Duration = Duration::from_secs(1);

pub async fn start(client: &Client) -> anyhow::Result<()> {
    for kind in ["Cluster", "MachineDeployment", "MachineSet", "Machine"] {
        define(client, kind).await?;
    }

    tokio::spawn(run(client.clone()));
    Ok(())
}

/// Creates a CRD that takes any fields, and waits until it is served.
async fn define(client: &Client, kind: &str) -> anyhow::Result<()> {
    let plural = kind.to_lowercase() + "s";
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let definition = json!({
        "metadata": {"name": format!("{plural}.cluster.x-k8s.io")},
        "spec": {
            "group": "cluster.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1beta2",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    });
    Url::all(resources::DEFINITIONS)
        .post::<Value>(client, &definition)
        .await?;

    let is_served = async || {
        let url = Url::discovered(API_VERSION, &plural, "");
        url.require::<Value>(client).await.is_ok()
    };
    until(kind, is_served).await
}

/// Errors are ignored, since the next round tries again.
async fn run(client: Client) {
    loop {
        let mut objects = Vec::new();
        let _ = Url::discovered(API_VERSION, "machinedeployments", "")
            .list(&client, |object| objects.push(object))
            .await;

        for object in &objects {
            let deployment = Deployment {
                client: &client,
                object,
            };
            let _ = deployment.reconcile().await;
        }

        let period = if objects.is_empty() {
            IDLE_PERIOD
        } else {
            BUSY_PERIOD
        };
        tokio::time::sleep(period).await;
    }
}

/// A MachineDeployment that is being reconciled.
struct Deployment<'a> {
    client: &'a Client,
    object: &'a Value,
}

impl Deployment<'_> {
    fn name(&self) -> &str {
        self.object["metadata"]["name"].text()
    }

    fn url(&self, resource: &str) -> Url {
        let namespace = self.object["metadata"]["namespace"].text();
        Url::discovered(API_VERSION, resource, namespace)
    }

    fn labels(&self, set: &str) -> Value {
        json!({DEPLOYMENT_LABEL: self.name(), SET_LABEL: set})
    }

    async fn reconcile(&self) -> ApiResult<()> {
        let spec = &self.object["spec"];
        let template_hash = fingerprint::label(fingerprint::of(&spec["template"]));
        let current_set = format!("{}-{template_hash}", self.name());
        let mut sets = self.machines_by_set().await?;

        let up_to_date = sets.entry(current_set.clone()).or_default().len();
        let total: usize = sets.values().map(Vec::len).sum();
        let outdated = total - up_to_date;
        let wanted = spec["replicas"].as_u64().unwrap_or(0) as usize;
        let is_stalled = script::get(self.object, "stall").is_some();
        let mut created = self.object["status"]["created"].as_u64().unwrap_or(0);

        for (set, machines) in &mut sets {
            // The current set may take the total one above what is wanted. An old set then gives
            // up one machine, which makes room for the next.
            let size = if *set == current_set {
                (wanted + 1).saturating_sub(outdated).min(wanted)
            } else if total > wanted && !is_stalled {
                machines.len().saturating_sub(1)
            } else {
                machines.len()
            };

            self.apply_set(set, size).await?;
            for _ in machines.len()..size {
                created += 1;
                self.create_machine(set, created).await?;
            }
            self.shrink(machines, size).await?;
        }

        let patch = json!({
            "status": {
                "observedGeneration": self.object["metadata"]["generation"],
                "replicas": total,
                "upToDateReplicas": up_to_date,
                "created": created,
            },
        });
        self.url("machinedeployments")
            .join(self.name())
            .join("status")
            .patch::<Value>(self.client, Patch::Merge, &patch)
            .await?;
        Ok(())
    }

    /// A MachineSet with no Machines has an entry too.
    async fn machines_by_set(&self) -> ApiResult<BTreeMap<String, Vec<Value>>> {
        let selector = format!("{DEPLOYMENT_LABEL}={}", self.name());
        let mut sets = BTreeMap::<String, Vec<Value>>::new();

        self.url("machinesets")
            .query("labelSelector", &selector)
            .list(self.client, |set| {
                let name = set["metadata"]["name"].text().to_owned();
                sets.entry(name).or_default();
            })
            .await?;
        self.url("machines")
            .query("labelSelector", &selector)
            .list(self.client, |machine| {
                let set = machine["metadata"]["labels"][SET_LABEL].text().to_owned();
                sets.entry(set).or_default().push(machine);
            })
            .await?;

        Ok(sets)
    }

    async fn apply_set(&self, name: &str, size: usize) -> ApiResult<()> {
        let set = json!({
            "apiVersion": API_VERSION,
            "kind": "MachineSet",
            "metadata": {"name": name, "labels": self.labels(name)},
            "spec": {"replicas": size},
        });

        let url = self.url("machinesets").join(name);
        url.patch::<Value>(self.client, Patch::Apply, &set).await?;
        Ok(())
    }

    async fn create_machine(&self, set: &str, serial: u64) -> ApiResult<()> {
        let name = format!("{}-{serial}", self.name());
        let machine = json!({
            "apiVersion": API_VERSION,
            "kind": "Machine",
            "metadata": {
                "name": name,
                "labels": self.labels(set),
                "finalizers": ["machine.cluster.x-k8s.io/sandbox"],
            },
            "spec": {"providerID": super::provider_id(&name)},
        });
        self.url("machines")
            .post::<Value>(self.client, &machine)
            .await?;

        let capacity = self.object["spec"]["template"]["capacity"].clone();
        super::boot(self.client, &name, capacity, &Value::Null).await
    }

    /// Deletes the Machines that are beyond a set's size, and finalizes those already deleted.
    async fn shrink(&self, machines: &mut [Value], size: usize) -> ApiResult<()> {
        // Those that are being deleted come first, and then those that are marked for it.
        machines.sort_by_key(|machine| (!is_deleted(machine), !is_marked(machine)));
        let surplus = machines.len().saturating_sub(size);

        for (index, machine) in machines.iter().enumerate() {
            let name = machine["metadata"]["name"].text();
            if is_deleted(machine) {
                self.finalize_machine(name).await?;
            } else if index < surplus {
                let url = self.url("machines").join(name);
                url.delete(self.client, json!({})).await?;
            }
        }
        Ok(())
    }

    async fn finalize_machine(&self, name: &str) -> ApiResult<()> {
        let node = Url::all(resources::NODES).join(name);
        node.delete(self.client, json!({})).await?;

        let patch = json!({"metadata": {"finalizers": null}});
        self.url("machines")
            .join(name)
            .patch::<Value>(self.client, Patch::Merge, &patch)
            .await?;
        Ok(())
    }
}

fn is_deleted(machine: &Value) -> bool {
    !machine["metadata"]["deletionTimestamp"].is_null()
}

fn is_marked(machine: &Value) -> bool {
    !machine["metadata"]["annotations"][DELETE_ANNOTATION].is_null()
}
