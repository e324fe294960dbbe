//! The HTTP protocol of `docs/scaling.md`. Its URL is in the ConfigMap `kube-public/sandbox-cloud`.
//!
//! The label `sandbox.windlass.dev/quota` in a pool's template limits that pool's machines.

use std::{collections::HashMap, net::Ipv4Addr, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    routing::{delete, get},
};
use kube::Client;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Mutex};
use windlass_api::{json::Lenient, resources};
use windlass_client::rest::Url;

use crate::wait::until;

const BOOT_RETRY_DELAY: Duration = Duration::from_secs(1);

struct Provider {
    client: Client,
    /// This holds every machine that there has ever been. One that is gone has no `state`.
    machines: Mutex<Vec<Value>>,
}

pub async fn start(client: &Client) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let config_map = json!({
        "metadata": {"name": "sandbox-cloud"},
        "data": {"url": format!("http://{}", listener.local_addr()?)},
    });

    let provider = Provider {
        client: client.clone(),
        machines: Mutex::default(),
    };
    let router = Router::new()
        .route("/machines", get(list).post(ensure))
        .route("/machines/{id}", delete(remove))
        .with_state(Arc::new(provider));
    tokio::spawn(axum::serve(listener, router).into_future());

    // The API server creates `kube-public` a moment after it is ready.
    let publish = async || {
        let url = Url::within(resources::CONFIG_MAPS, "kube-public");
        url.post::<Value>(client, &config_map).await.is_ok()
    };
    until("kube-public", publish).await
}

fn running<'a>(machines: &'a [Value], pool: &'a str) -> impl Iterator<Item = &'a Value> {
    machines
        .iter()
        .filter(move |machine| machine["pool"] == pool && machine["state"].is_string())
}

/// The field `created` is beyond the protocol, and lets a test see a machine that came and went.
async fn list(
    State(provider): State<Arc<Provider>>,
    Query(query): Query<HashMap<String, String>>,
) -> Json<Value> {
    let machines = provider.machines.lock().await;
    let pool = query.get("pool").map_or("", String::as_str);

    let listed: Vec<&Value> = running(&machines, pool).collect();
    let created = machines
        .iter()
        .filter(|machine| machine["pool"] == pool)
        .count();
    Json(json!({"machines": listed, "created": created}))
}

async fn ensure(
    State(provider): State<Arc<Provider>>,
    Json(request): Json<Value>,
) -> (StatusCode, Json<Value>) {
    let mut machines = provider.machines.lock().await;
    let pool = request["pool"].text();
    let template = &request["template"];

    if running(&machines, pool).any(|machine| machine["key"] == request["key"]) {
        return (StatusCode::OK, Json(json!({})));
    }

    let quota = template["labels"]["sandbox.windlass.dev/quota"].text();
    if let Ok(quota) = quota.parse::<usize>()
        && running(&machines, pool).count() >= quota
    {
        let body = json!({"message": "the quota is used up"});
        return (StatusCode::TOO_MANY_REQUESTS, Json(body));
    }

    let id = format!("{pool}-{}", machines.len());
    machines.push(json!({
        "id": id,
        "pool": pool,
        "key": request["key"],
        "providerID": super::provider_id(&id),
        "state": "Running",
    }));

    let client = provider.client.clone();
    let template = template.clone();
    tokio::spawn(async move {
        while super::boot(
            &client,
            &id,
            template["allocatable"].clone(),
            &template["devices"],
        )
        .await
        .is_err()
        {
            tokio::time::sleep(BOOT_RETRY_DELAY).await;
        }
    });
    (StatusCode::CREATED, Json(json!({})))
}

async fn remove(State(provider): State<Arc<Provider>>, Path(id): Path<String>) -> StatusCode {
    let mut machines = provider.machines.lock().await;
    let Some(machine) = machines.iter_mut().find(|machine| machine["id"] == id) else {
        return StatusCode::NOT_FOUND;
    };
    machine.unset("state");

    let client = provider.client.clone();
    tokio::spawn(async move { super::halt(&client, &id).await });
    StatusCode::NO_CONTENT
}
