//! Which resource serves a kind, and in which version.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use kube::Client;
use serde_json::Value;
use windlass_api::json::{Lenient, split_api_version};

use crate::rest::Url;

/// How long an answer is trusted. What does not exist is asked about each time.
const MEMORY: Duration = Duration::from_secs(300);

/// A namespaced resource.
#[derive(Clone, Debug)]
pub struct Served {
    pub api_version: String,
    pub plural: String,
}

fn is_whole(resource: &Value) -> bool {
    !resource["name"].text().contains('/')
}

#[derive(Default)]
pub struct Discovery(Mutex<HashMap<Url, (Instant, std::sync::Arc<Value>)>>);

impl Discovery {
    async fn read(&self, client: &Client, url: Url) -> kube::Result<std::sync::Arc<Value>> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, answer)) = known()
            .get(&url)
            .filter(|(read, _)| read.elapsed() < MEMORY)
        {
            return Ok(answer.clone());
        }
        let answer =
            std::sync::Arc::new(url.clone().get::<Value>(client).await?.unwrap_or_default());
        if answer.is_object() {
            known().insert(url, (Instant::now(), answer.clone()));
        }
        Ok(answer)
    }

    /// The `apiVersion` that the API server prefers for a group, if it has the group.
    pub async fn preferred(&self, client: &Client, group: &str) -> kube::Result<Option<String>> {
        if group.is_empty() {
            return Ok(Some("v1".to_owned()));
        }
        let answer = self.read(client, Url::raw("/apis").join(group)).await?;
        Ok(answer["preferredVersion"]["groupVersion"]
            .as_str()
            .map(str::to_owned))
    }

    /// Every `apiVersion` of a named group.
    pub async fn versions(&self, client: &Client, group: &str) -> kube::Result<Vec<String>> {
        let answer = self.read(client, Url::raw("/apis").join(group)).await?;
        Ok(answer["versions"]
            .items()
            .iter()
            .map(|version| version["groupVersion"].text().to_owned())
            .collect())
    }

    /// As `Url::new`, where the version may be `*`.
    pub async fn collection(
        &self,
        client: &Client,
        api_version: &str,
        plural: &str,
        namespace: &str,
    ) -> kube::Result<Url> {
        let preferred = match api_version.strip_suffix("/*") {
            Some(group) => self.preferred(client, group).await?,
            None => None,
        };
        Ok(Url::new(
            preferred.as_deref().unwrap_or(api_version),
            plural,
            namespace,
        ))
    }

    /// The APIResources of a version, without their subresources. Empty if it is not served.
    pub async fn resources(&self, client: &Client, api_version: &str) -> kube::Result<Vec<Value>> {
        let listed = self.read(client, Url::version(api_version)).await?;
        Ok(listed["resources"]
            .items()
            .iter()
            .filter(|own| is_whole(own))
            .cloned()
            .collect())
    }

    /// Looks in the given version and then in the preferred one, since a reference outlives versions.
    pub async fn find(
        &self,
        client: &Client,
        api_version: &str,
        kind: &str,
    ) -> kube::Result<Option<Served>> {
        let (group, version) = split_api_version(api_version);
        let given = (!version.is_empty()).then(|| api_version.to_owned());
        for api_version in given
            .into_iter()
            .chain(self.preferred(client, group).await?)
        {
            let url = Url::version(&api_version);
            let listed = self.read(client, url.clone()).await?;
            let found = listed["resources"]
                .items()
                .iter()
                .find(|own| own["kind"] == kind && own["namespaced"] == true && is_whole(own));
            if let Some(found) = found {
                return Ok(Some(Served {
                    plural: found["name"].text().to_owned(),
                    api_version,
                }));
            }
            self.0
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .remove(&url);
        }
        Ok(None)
    }
}
