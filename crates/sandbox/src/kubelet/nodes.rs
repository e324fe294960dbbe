//! Nodes: their registration, readiness and leases.

use std::{collections::HashMap, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use windlass_api::{condition::whole_seconds, json::Lenient, resources};
use windlass_client::{
    ApiResult,
    rest::{Patch, Url},
    watch::{Changed, Key, Watch, together},
};

use super::devices;
use crate::{script, wait::until};

const LEASE_RENEWAL_PERIOD: Duration = Duration::from_secs(10);
const ZONE_COUNT: usize = 3;

/// Creates the first nodes, and waits until they are ready.
pub async fn register(client: &Client, count: usize, gpus: usize) -> anyhow::Result<()> {
    if gpus > 0 {
        devices::create_class(client).await?;
    }
    for index in 0..count {
        let url = Url::all(resources::NODES);
        url.post::<Value>(client, &new_node(index, gpus)).await?;
    }

    let are_ready = async || count_ready(client).await.is_ok_and(|ready| ready == count);
    until("the nodes", are_ready).await
}

fn new_node(index: usize, gpus: usize) -> Value {
    let name = format!("node-{}", index + 1);
    let mut node = json!({
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                "topology.kubernetes.io/zone": format!("zone-{}", index % ZONE_COUNT + 1),
            },
        },
        "status": {
            "capacity": {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"},
        },
    });
    if gpus > 0 {
        script::set(&mut node, "devices", devices::gpus(gpus));
    }
    node
}

async fn count_ready(client: &Client) -> ApiResult<usize> {
    let mut ready = 0;
    Url::all(resources::NODES)
        .list(client, |node| {
            if ready_status(&node) == Some("True") {
                ready += 1;
            }
        })
        .await?;
    Ok(ready)
}

fn ready_status(node: &Value) -> Option<&str> {
    let conditions = node["status"]["conditions"].items();
    let ready = conditions
        .iter()
        .find(|condition| condition["type"] == "Ready")?;
    ready["status"].as_str()
}

/// Reports every node's readiness, and renews its lease.
pub async fn keep_alive(client: &Client) {
    let watch = Watch::new(client, resources::NODES);
    let mut batches = together::<(), Value>([((), watch)]);
    let mut uids: HashMap<Key, Value> = HashMap::new();
    let mut renewal = tokio::time::interval(LEASE_RENEWAL_PERIOD);

    loop {
        tokio::select! {
            Some(batch) = batches.next() => {
                for Changed { key: name, object: node, .. } in batch.changes {
                    let Some(node) = node else {
                        uids.remove(&name);
                        continue;
                    };
                    uids.insert(name.clone(), node["metadata"]["uid"].clone());
                    devices::publish(client, &node).await;
                    report_readiness(client, &name, &node).await;
                }
            }
            _ = renewal.tick() => {
                for (name, uid) in &uids {
                    renew_lease(client, name, uid).await;
                }
            }
        }
    }
}

async fn report_readiness(client: &Client, name: &str, node: &Value) {
    let status = match script::get(node, "ready") {
        Some("false") => "False",
        _ => "True",
    };
    if ready_status(node) == Some(status) {
        return;
    }

    let now = whole_seconds(Timestamp::now());
    let condition = json!({
        "type": "Ready",
        "status": status,
        "reason": "Simulated",
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    });
    let patch = json!({"status": {"conditions": [condition]}});

    let url = Url::all(resources::NODES).join(name).join("status");
    let _ = url.patch::<Value>(client, Patch::Strategic, &patch).await;
}

async fn renew_lease(client: &Client, name: &str, uid: &Value) {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": name,
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}],
        },
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": 40,
            "renewTime": format!("{:.6}", Timestamp::now()),
        },
    });

    let url = Url::within(resources::LEASES, "kube-node-lease").join(name);
    let _ = url.patch::<Value>(client, Patch::Apply, &lease).await;
}
