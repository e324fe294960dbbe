//! The cluster's OpenAPI, read for each `apiVersion` when a mutation first meets it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::Client;
use tokio::sync::{Mutex, watch};
use windlass_api::openapi::Schemas;
use windlass_client::{ApiResult, openapi::Index};

/// Reviews that fail ask for the newest schema, and must not flood the API server.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// A definition's list keys can change without any mutation failing.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Read {
    checked_at: Option<Instant>,
    /// This holds a hash of the document.
    url: Option<String>,
}

pub struct SchemaCache {
    client: Client,
    current: watch::Sender<Arc<Schemas>>,
    /// Reviews that wait for one document share one request, since this is held meanwhile.
    read: Mutex<HashMap<String, Read>>,
}

impl SchemaCache {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            current: watch::Sender::default(),
            read: Mutex::default(),
        }
    }

    pub fn current(&self) -> Arc<Schemas> {
        self.current.borrow().clone()
    }

    /// After a failure, the last schemas or the built-in ones stay in use.
    pub async fn refresh(&self, api_version: &str) {
        let mut all = self.read.lock().await;
        let read = all.entry(api_version.to_owned()).or_default();
        if read
            .checked_at
            .is_some_and(|at| at.elapsed() < MIN_INTERVAL)
        {
            return;
        }

        read.checked_at = Some(Instant::now());
        if let Err(error) = self.read_if_changed(api_version, read).await {
            tracing::warn!(api_version, %error, "cannot read the cluster's OpenAPI");
        }
    }

    async fn read_if_changed(&self, api_version: &str, read: &mut Read) -> ApiResult<()> {
        let index = Index::read(&self.client).await?;
        let url = index.url_of(api_version);
        if url != read.url.as_deref()
            && let Some(document) = index.document(&self.client, api_version).await?
        {
            self.current
                .send_modify(|schemas| Arc::make_mut(schemas).add_document(document));
            read.url = url.map(str::to_owned);
        }
        Ok(())
    }

    pub async fn keep_fresh(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REFRESH_INTERVAL).await;

            let mut all = self.read.lock().await;
            all.retain(|_, read| read.url.is_some());
            let api_versions = Vec::from_iter(all.keys().cloned());
            drop(all);

            for api_version in api_versions {
                self.refresh(&api_version).await;
            }
        }
    }
}
