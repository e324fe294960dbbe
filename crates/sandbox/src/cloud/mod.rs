//! Two providers of machines, whose machines are simulated nodes.

mod cluster_api;
mod machine_api;

use kube::Client;
use serde_json::{Value, json};
use windlass_api::resources;
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
};

pub async fn start(client: &Client) -> anyhow::Result<()> {
    machine_api::start(client).await?;
    cluster_api::start(client).await
}

fn provider_id(name: &str) -> String {
    format!("sandbox://{name}")
}

/// Registers a Node as a kubelet would: without the pool's labels and taints.
async fn boot(client: &Client, name: &str, mut capacity: Value, devices: &Value) -> ApiResult<()> {
    capacity["pods"] = "110".into();
    let mut node = json!({
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"},
        },
        "spec": {"providerID": provider_id(name)},
        "status": {"capacity": capacity},
    });
    if devices.is_array() {
        crate::script::set(&mut node, "devices", devices.to_string());
    }

    // A conflict means that the Node is registered already.
    let nodes = Url::all(resources::NODES);
    match nodes.post::<Value>(client, &node).await {
        Err(error) if !matches!(error, ApiError::Conflict(_)) => Err(error),
        _ => Ok(()),
    }
}

/// Makes a Node unready. The object stays, as it does when a machine is switched off.
async fn halt(client: &Client, name: &str) {
    let patch = json!({"metadata": {"annotations": {"sandbox.windlass.dev/ready": "false"}}});
    let _ = Url::all(resources::NODES)
        .join(name)
        .patch::<Value>(client, Patch::Merge, &patch)
        .await;
}
