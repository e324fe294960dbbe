//! Which resource serves a kind, and in which version.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use kube::Client;
use serde_json::Value;
use windlass_api::json::{Lenient, split_api_version};

use crate::{ApiResult, rest::Url};

/// How long an answer is trusted. What does not exist is asked about each time.
const CACHE_TTL: Duration = Duration::from_secs(300);

/// A namespaced resource.
#[derive(Clone, Debug)]
pub struct Served {
    pub api_version: String,
    pub plural: String,
}

fn is_subresource(resource: &Value) -> bool {
    resource["name"].text().contains('/')
}

struct CachedAnswer {
    read_at: Instant,
    answer: Arc<Value>,
}

#[derive(Default)]
pub struct Discovery(Mutex<HashMap<Url, CachedAnswer>>);

impl Discovery {
    fn cache(&self) -> MutexGuard<'_, HashMap<Url, CachedAnswer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn read(&self, client: &Client, url: Url) -> ApiResult<Arc<Value>> {
        if let Some(cached) = self.cache().get(&url)
            && cached.read_at.elapsed() < CACHE_TTL
        {
            return Ok(Arc::clone(&cached.answer));
        }

        let answer = Arc::new(url.clone().get::<Value>(client).await?.unwrap_or_default());
        if answer.is_object() {
            let cached = CachedAnswer {
                read_at: Instant::now(),
                answer: Arc::clone(&answer),
            };
            self.cache().insert(url, cached);
        }
        Ok(answer)
    }

    /// The `apiVersion` that the API server prefers for a group, if it has the group.
    pub async fn preferred(&self, client: &Client, group: &str) -> ApiResult<Option<String>> {
        if group.is_empty() {
            return Ok(Some("v1".to_owned()));
        }
        let answer = self.read(client, Url::raw("/apis").join(group)).await?;
        Ok(answer["preferredVersion"]["groupVersion"]
            .as_str()
            .map(str::to_owned))
    }

    /// Every `apiVersion` of a named group.
    pub async fn versions(&self, client: &Client, group: &str) -> ApiResult<Vec<String>> {
        let answer = self.read(client, Url::raw("/apis").join(group)).await?;
        Ok(answer["versions"]
            .items()
            .iter()
            .map(|version| version["groupVersion"].text().to_owned())
            .collect())
    }

    /// As `Url::discovered`, where the version may be `*`.
    pub async fn collection(
        &self,
        client: &Client,
        api_version: &str,
        plural: &str,
        namespace: &str,
    ) -> ApiResult<Url> {
        let preferred = match api_version.strip_suffix("/*") {
            Some(group) => self.preferred(client, group).await?,
            None => None,
        };
        Ok(Url::discovered(
            preferred.as_deref().unwrap_or(api_version),
            plural,
            namespace,
        ))
    }

    /// The APIResources of a version, without their subresources. Empty if it is not served.
    pub async fn resources(&self, client: &Client, api_version: &str) -> ApiResult<Vec<Value>> {
        let listed = self.read(client, Url::version(api_version)).await?;
        Ok(listed["resources"]
            .items()
            .iter()
            .filter(|resource| !is_subresource(resource))
            .cloned()
            .collect())
    }

    /// Looks in the given version and then in the preferred one, since a reference outlives
    /// versions.
    pub async fn find(
        &self,
        client: &Client,
        api_version: &str,
        kind: &str,
    ) -> ApiResult<Option<Served>> {
        let (group, version) = split_api_version(api_version);
        let given = (!version.is_empty()).then(|| api_version.to_owned());
        let preferred = self.preferred(client, group).await?;

        for api_version in given.into_iter().chain(preferred) {
            let url = Url::version(&api_version);
            let listed = self.read(client, url.clone()).await?;
            let found = listed["resources"].items().iter().find(|resource| {
                resource["kind"] == kind
                    && resource["namespaced"] == true
                    && !is_subresource(resource)
            });
            if let Some(found) = found {
                return Ok(Some(Served {
                    plural: found["name"].text().to_owned(),
                    api_version,
                }));
            }

            // The kind may be installed at any moment, so an answer that lacks it is not kept.
            self.cache().remove(&url);
        }
        Ok(None)
    }
}
