//! Nodes: their registration, readiness and leases.

use std::{collections::HashMap, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use windlass_api::{condition::whole_seconds, json::Lenient};
use windlass_service::{
    rest::{Patch, Url},
    watch::{Key, Watch, resource, together},
};

use super::script;
use crate::control_plane::until;

/// Creates the first nodes, and waits until they are ready.
pub async fn register(client: &Client, count: usize) -> anyhow::Result<()> {
    for index in 0..count {
        let name = format!("node-{}", index + 1);
        let labels = json!({
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "topology.kubernetes.io/zone": format!("zone-{}", index % 3 + 1),
        });
        let capacity =
            json!({"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"});
        let node =
            json!({"metadata": {"name": name, "labels": labels}, "status": {"capacity": capacity}});
        Url::new("v1", "nodes", "")
            .post::<Value>(client, &node)
            .await?;
    }
    let are_ready = async || {
        let mut ready = 0;
        Url::new("v1", "nodes", "")
            .list(client, |node| {
                ready += usize::from(readiness(&node) == "True")
            })
            .await
            .is_ok()
            && ready == count
    };
    until("the nodes", are_ready).await
}

fn readiness(node: &Value) -> &str {
    node["status"]["conditions"]
        .items()
        .iter()
        .find(|own| own["type"] == "Ready")
        .map_or("", |own| own["status"].text())
}

pub async fn keep_alive(client: &Client) {
    let mut batches =
        together::<(), Value>([((), Watch::new(client, resource("v1", "Node", "nodes")))]);
    let mut uids: HashMap<Key, Value> = HashMap::new();
    let mut renewal = tokio::time::interval(Duration::from_secs(10));
    loop {
        tokio::select! {
            Some(batch) = batches.next() => for ((), name, node) in batch.changes {
                uids.remove(&name);
                let Some(node) = node else { continue };
                uids.insert(name.clone(), node["metadata"]["uid"].clone());
                let wanted = if script(&node, "ready") == "false" { "False" } else { "True" };
                if readiness(&node) != wanted {
                    let now = whole_seconds(Timestamp::now());
                    let ready = json!({"type": "Ready", "status": wanted, "reason": "Simulated", "lastHeartbeatTime": now, "lastTransitionTime": now});
                    let url = Url::new("v1", "nodes", "").join(&name).join("status");
                    let _ = url.patch::<Value>(client, Patch::Strategic, &json!({"status": {"conditions": [ready]}})).await;
                }
            },
            _ = renewal.tick() => for (name, uid) in &uids {
                let lease = json!({
                    "apiVersion": "coordination.k8s.io/v1",
                    "kind": "Lease",
                    "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}]},
                    "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": format!("{:.6}", Timestamp::now())},
                });
                let url = Url::new("coordination.k8s.io/v1", "leases", "kube-node-lease").join(name);
                let _ = url.patch::<Value>(client, Patch::Apply, &lease).await;
            },
        }
    }
}
