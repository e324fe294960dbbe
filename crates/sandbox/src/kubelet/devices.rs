//! What a driver publishes for a node, and what a kubelet asks of a pod's claims.

use kube::Client;
use serde_json::{Value, json};
use windlass_api::{
    json::Lenient,
    resources::{DEVICE_CLASSES, RESOURCE_CLAIMS, RESOURCE_SLICES},
    v1alpha1::NodeDevices,
};
use windlass_client::{
    ApiResult,
    rest::{Patch, Url},
};

use crate::script;

const DRIVER: &str = "gpu.example.com";

/// The value of the annotation `devices` for a node with so many GPUs.
pub fn gpus(count: usize) -> String {
    let model = json!({"model": {"string": "simulated"}});
    let memory = json!({"memory": {"value": "80Gi"}});
    json!([{"driver": DRIVER, "count": count, "attributes": model, "capacity": memory}]).to_string()
}

pub async fn create_class(client: &Client) -> ApiResult<Value> {
    let selector = json!({"cel": {"expression": format!("device.driver == '{DRIVER}'")}});
    let class = json!({"metadata": {"name": DRIVER}, "spec": {"selectors": [selector]}});
    Url::all(DEVICE_CLASSES).post(client, &class).await
}

/// The annotation `devices` holds, as JSON, what a NodePool's template has under that name.
pub async fn publish(client: &Client, node: &Value) {
    let listed = script::get(node, "devices").map(serde_json::from_str::<Vec<NodeDevices>>);
    let name = node["metadata"]["name"].text();
    let owner =
        json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]});

    for (index, devices) in listed.into_iter().flatten().flatten().enumerate() {
        let pool = format!("{name}-{index}");
        let slice = json!({
            "apiVersion": RESOURCE_SLICES.api_version,
            "kind": RESOURCE_SLICES.kind,
            "metadata": {"name": pool, "ownerReferences": [owner]},
            "spec": devices.slice_spec(name, &pool),
        });
        let url = Url::all(RESOURCE_SLICES).join(&pool);
        let _ = url.patch::<Value>(client, Patch::Apply, &slice).await;
    }
}

/// Returns the name of a claim of the pod that is not reserved for it.
pub async fn unreserved_claim(client: &Client, pod: &Value) -> ApiResult<Option<String>> {
    let status = &pod["status"];
    let entries = pod["spec"]["resourceClaims"]
        .items()
        .iter()
        .chain(status["resourceClaimStatuses"].items());
    let entries = entries.chain([&status["extendedResourceClaimStatus"]]);

    for name in entries.filter_map(|entry| entry["resourceClaimName"].as_str()) {
        let url = Url::within(RESOURCE_CLAIMS, pod["metadata"]["namespace"].text()).join(name);
        let claim: Value = url.get(client).await?.unwrap_or_default();

        let consumers = claim["status"]["reservedFor"].items();
        if !consumers
            .iter()
            .any(|consumer| consumer["uid"] == pod["metadata"]["uid"])
        {
            return Ok(Some(name.to_owned()));
        }
    }
    Ok(None)
}
