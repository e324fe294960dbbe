//! Which resource serves a kind, and in which version.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::{
    Client,
    core::GroupVersion,
    discovery::{Scope, pinned_group},
};
use windlass_api::json::split_api_version;

use crate::{ApiError, ApiResult, rest::Url};

/// How long an answer is trusted. What does not exist is asked about each time.
const CACHE_TTL: Duration = Duration::from_secs(300);

/// A resource that the API server serves.
#[derive(Clone, Debug)]
pub struct Served {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub is_namespaced: bool,
}

struct Cached<T> {
    read_at: Instant,
    answer: T,
}

#[derive(Default)]
struct Cache<T>(Mutex<HashMap<String, Cached<T>>>);

impl<T: Clone> Cache<T> {
    fn entries(&self) -> MutexGuard<'_, HashMap<String, Cached<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, key: &str) -> Option<T> {
        let entries = self.entries();
        let fresh = entries
            .get(key)
            .filter(|cached| cached.read_at.elapsed() < CACHE_TTL)?;
        Some(fresh.answer.clone())
    }

    fn insert(&self, key: &str, answer: T) {
        let cached = Cached {
            read_at: Instant::now(),
            answer,
        };
        self.entries().insert(key.to_owned(), cached);
    }
}

/// Asks about one group or one version at a time, so that an aggregated API that is down hinders
/// only those who need it.
#[derive(Default)]
pub struct Discovery {
    groups: Cache<APIGroup>,
    resources: Cache<Vec<Served>>,
}

/// Users write API versions, and kube puts them into a URL unescaped. So this returns `None` for
/// one that no server can have.
fn parse_api_version(api_version: &str) -> Option<GroupVersion> {
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
    };
    if !api_version.splitn(2, '/').all(is_name) {
        return None;
    }
    api_version.parse().ok()
}

impl Discovery {
    /// `kube::discovery::group` would also read each version of the group, and fail if one of them
    /// is down. This is one request, which the API server answers by itself.
    async fn group(&self, client: &Client, name: &str) -> ApiResult<APIGroup> {
        if let Some(group) = self.groups.get(name) {
            return Ok(group);
        }

        let Some(group) = Url::raw("/apis").join(name).get::<APIGroup>(client).await? else {
            return Ok(APIGroup::default());
        };
        self.groups.insert(name, group.clone());
        Ok(group)
    }

    /// The `apiVersion` that the API server prefers for a group, if it has the group.
    pub async fn preferred(&self, client: &Client, group: &str) -> ApiResult<Option<String>> {
        if group.is_empty() {
            return Ok(Some("v1".to_owned()));
        }
        let preferred = self.group(client, group).await?.preferred_version;
        Ok(preferred.map(|version| version.group_version))
    }

    /// Every `apiVersion` of a named group.
    pub async fn versions(&self, client: &Client, group: &str) -> ApiResult<Vec<String>> {
        let versions = self.group(client, group).await?.versions;
        Ok(versions
            .into_iter()
            .map(|version| version.group_version)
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

    /// The resources of a version, without their subresources. Empty if it is not served.
    pub async fn resources(&self, client: &Client, api_version: &str) -> ApiResult<Vec<Served>> {
        if let Some(served) = self.resources.get(api_version) {
            return Ok(served);
        }
        let Some(parsed) = parse_api_version(api_version) else {
            return Ok(Vec::new());
        };

        let group = match pinned_group(client, &parsed).await.map_err(ApiError::from) {
            Ok(group) => group,
            Err(ApiError::NotFound(_)) => return Ok(Vec::new()),
            Err(error) => return Err(error),
        };

        let mut served = Vec::new();
        for (resource, capabilities) in group.versioned_resources(&parsed.version) {
            served.push(Served {
                api_version: api_version.to_owned(),
                kind: resource.kind,
                plural: resource.plural,
                is_namespaced: capabilities.scope == Scope::Namespaced,
            });
        }
        self.resources.insert(api_version, served.clone());
        Ok(served)
    }

    /// Finds the namespaced resource of a kind. It looks in the given version and then in the
    /// preferred one, since a reference outlives versions.
    pub async fn find(
        &self,
        client: &Client,
        api_version: &str,
        kind: &str,
    ) -> ApiResult<Option<Served>> {
        let (group, _) = split_api_version(api_version);
        let preferred = self.preferred(client, group).await?;

        for api_version in [Some(api_version), preferred.as_deref()]
            .into_iter()
            .flatten()
        {
            let served = self.resources(client, api_version).await?;
            let found = served
                .into_iter()
                .find(|resource| resource.kind == kind && resource.is_namespaced);
            if found.is_some() {
                return Ok(found);
            }

            // The kind may be installed at any moment, so an answer that lacks it is not kept.
            self.resources.entries().remove(api_version);
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_api_version_that_a_server_can_have_is_asked_about() {
        for good in ["v1", "apps/v1", "cluster.x-k8s.io/v1beta2"] {
            assert_eq!(parse_api_version(good).unwrap().api_version(), good);
        }
        for bad in [
            "",
            "apps/",
            "/v1",
            "apps/*",
            "../v1",
            "apps/v1/deployments",
            "v1?watch",
        ] {
            assert!(parse_api_version(bad).is_none(), "{bad}");
        }
    }
}
