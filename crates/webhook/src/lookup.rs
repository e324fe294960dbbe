//! Reads from the API server while a review waits.

use std::time::Duration;

use kube::Client;
use serde_json::Value;
use windlass_client::rest::Url;

/// This is under the registration's timeout, so that the caller gets our reason.
pub const TIMEOUT: Duration = Duration::from_secs(3);

pub async fn get(client: &Client, url: Url) -> Result<Option<Value>, String> {
    match tokio::time::timeout(TIMEOUT, url.get(client)).await {
        Ok(Ok(object)) => Ok(object),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("the API server did not answer a lookup in time".to_owned()),
    }
}
