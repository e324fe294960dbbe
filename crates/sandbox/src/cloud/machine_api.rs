//! The HTTP protocol of `docs/scaling.md`. Its URL is in the ConfigMap `kube-public/sandbox-cloud`.
//!
//! The label `sandbox.windlass.dev/quota` in a pool's template limits that pool's machines.

use std::{collections::HashMap, net::Ipv4Addr, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    routing::{delete, get},
};
use kube::Client;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Mutex};
use windlass_api::json::Lenient;
use windlass_service::rest::Url;

use crate::control_plane::until;

/// Every machine that there has ever been; one that is gone has no state.
type Shared = State<(Client, Arc<Mutex<Vec<Value>>>)>;

pub async fn start(client: &Client) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = json!({"metadata": {"name": "sandbox-cloud"}, "data": {"url": format!("http://{}", listener.local_addr()?)}});
    let router = Router::new()
        .route("/machines", get(list).post(ensure))
        .route("/machines/{id}", delete(remove));
    tokio::spawn(
        axum::serve(
            listener,
            router.with_state((client.clone(), Arc::default())),
        )
        .into_future(),
    );
    let url = Url::new("v1", "configmaps", "kube-public");
    until("kube-public", async || {
        url.clone().post::<Value>(client, &address).await.is_ok()
    })
    .await
}

fn living<'a>(all: &'a [Value], pool: &'a str) -> impl Iterator<Item = &'a Value> {
    all.iter()
        .filter(move |own| own["pool"] == pool && own["state"].is_string())
}

/// `created` is beyond the protocol, and lets a test see a machine that came and went.
async fn list(
    State((_, all)): Shared,
    Query(query): Query<HashMap<String, String>>,
) -> Json<Value> {
    let (all, pool) = (
        all.lock().await,
        query.get("pool").map_or("", String::as_str),
    );
    Json(
        json!({"machines": Vec::from_iter(living(&all, pool)), "created": all.iter().filter(|own| own["pool"] == pool).count()}),
    )
}

async fn ensure(
    State((client, all)): Shared,
    Json(request): Json<Value>,
) -> (StatusCode, Json<Value>) {
    let (mut all, pool, template) = (
        all.lock().await,
        request["pool"].text(),
        &request["template"],
    );
    if living(&all, pool).any(|own| own["key"] == request["key"]) {
        return (StatusCode::OK, Json(json!({})));
    }
    if template["labels"]["sandbox.windlass.dev/quota"]
        .text()
        .parse()
        .is_ok_and(|quota: usize| living(&all, pool).count() >= quota)
    {
        return (
            StatusCode::TOO_MANY_REQUESTS,
            Json(json!({"message": "the quota is used up"})),
        );
    }
    let (id, capacity) = (
        format!("{pool}-{}", all.len()),
        template["allocatable"].clone(),
    );
    all.push(json!({"id": id, "pool": pool, "key": request["key"], "providerID": super::provider_id(&id), "state": "Running"}));
    tokio::spawn(async move {
        while super::boot(&client, &id, capacity.clone()).await.is_err() {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    });
    (StatusCode::CREATED, Json(json!({})))
}

async fn remove(State((client, all)): Shared, Path(id): Path<String>) -> StatusCode {
    match all.lock().await.iter_mut().find(|own| own["id"] == id) {
        Some(machine) => machine.unset("state"),
        None => return StatusCode::NOT_FOUND,
    }
    tokio::spawn(async move { super::halt(&client, &id).await });
    StatusCode::NO_CONTENT
}
