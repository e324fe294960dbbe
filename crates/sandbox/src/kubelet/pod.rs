//! A pod as its kubelet sees it: the latest object, and the requests that a kubelet makes for it.

use std::{net::Ipv4Addr, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};
use windlass_api::{json::Lenient, resources};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
};

use super::{
    Site, devices,
    status::{self, State},
};

const RETRY_DELAY: Duration = Duration::from_millis(250);

pub struct Pod<'a> {
    pub site: &'a Site,
    pub object: watch::Receiver<Value>,
    pub ip: Ipv4Addr,
}

impl Pod<'_> {
    fn url(&self) -> Url {
        let metadata = &self.object.borrow()["metadata"];
        Url::within(resources::PODS, metadata["namespace"].text()).join(metadata["name"].text())
    }

    pub async fn read_node(&self, name: &str) -> Option<Value> {
        let url = Url::all(resources::NODES).join(name);
        let get = async || url.clone().get::<Value>(&self.site.client).await;
        retry(get).await.flatten()
    }

    pub async fn unreserved_claim(&self, object: &Value) -> Option<String> {
        let ask = async || devices::unreserved_claim(&self.site.client, object).await;
        retry(ask).await.flatten()
    }

    pub async fn report(&self, state: State, restarts: u32) {
        let status = status::of(&self.object.borrow(), self.ip, state, restarts);
        self.write_status(status).await;
    }

    pub async fn write_status(&self, status: Value) {
        let uid = self.object.borrow()["metadata"]["uid"].clone();
        let patch = json!({"metadata": {"uid": uid}, "status": status});

        retry(async || {
            self.url()
                .join("status")
                .patch::<Value>(&self.site.client, Patch::Strategic, &patch)
                .await
        })
        .await;
    }

    /// Waits until the pod is to stop, and returns its grace period.
    pub async fn deletion(&self) -> Duration {
        let is_deleted = |object: &Value| !object["metadata"]["deletionTimestamp"].is_null();
        let mut updates = self.object.clone();
        let Ok(object) = updates.wait_for(is_deleted).await else {
            return Duration::ZERO;
        };

        let seconds = object["metadata"]["deletionGracePeriodSeconds"].as_u64();
        Duration::from_secs(seconds.unwrap_or(0))
    }

    /// Removes the object at once. The UID spares a new pod of the same name.
    pub async fn finish_deletion(&self, uid: &Value) {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        retry(async || self.url().delete_with(&self.site.client, &options).await).await;
    }
}

/// Repeats a request until the API server accepts it, or refuses it for good.
async fn retry<T>(request: impl AsyncFn() -> ApiResult<T>) -> Option<T> {
    loop {
        match request().await {
            Ok(response) => return Some(response),
            Err(error) if is_transient(&error) => sleep(RETRY_DELAY).await,
            Err(_) => return None,
        }
    }
}

fn is_transient(error: &ApiError) -> bool {
    error.is_inconclusive() || matches!(error, ApiError::TooManyRequests(_))
}
