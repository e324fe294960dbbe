//! The objects of one namespace, with errors in the API server's words.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use kube::Client;
use serde_json::{Value, json};
use windlass_api::{API_VERSION, json::controller_of};
use windlass_service::{
    client::describe,
    rest::{Patch, Url},
};

const PATIENCE: Duration = Duration::from_mins(5);
pub const POLL: Duration = Duration::from_millis(300);

pub struct Session {
    pub client: Client,
    pub namespace: String,
}

pub fn words(error: kube::Error) -> anyhow::Error {
    anyhow!(describe(&error))
}

/// The name in `NAME` or `kind/NAME`.
pub fn name_in<'a>(target: &'a str, kind: &str) -> anyhow::Result<&'a str> {
    let (given, name) = target.split_once('/').unwrap_or((kind, target));
    let given = given
        .split('.')
        .next()
        .unwrap_or_default()
        .trim_end_matches('s')
        .to_lowercase();
    let is_kind = given == kind
        || [("po", "pod"), ("deploy", "deployment"), ("wro", "rollout")].contains(&(&given, kind));
    ensure!(is_kind && !name.is_empty(), "{target:?} is not {kind}/NAME");
    Ok(name)
}

impl Session {
    pub fn rollouts(&self) -> Url {
        Url::new(API_VERSION, "rollouts", &self.namespace)
    }

    pub fn apps(&self, resource: &str) -> Url {
        Url::new("apps/v1", resource, &self.namespace)
    }

    pub async fn get(&self, url: Url) -> anyhow::Result<Option<Value>> {
        url.get(&self.client).await.map_err(words)
    }

    pub async fn rollout(&self, name: &str) -> anyhow::Result<Value> {
        self.get(self.rollouts().join(name))
            .await?
            .with_context(|| {
                format!(
                    "there is no Rollout {name:?} in the namespace {:?}",
                    self.namespace
                )
            })
    }

    /// Our own `userInfo`, as the API server sees it.
    pub async fn caller(&self) -> anyhow::Result<Value> {
        let reviews = Url::new("authentication.k8s.io/v1", "selfsubjectreviews", "");
        let mut review: Value = reviews
            .post(&self.client, &json!({}))
            .await
            .map_err(words)?;
        Ok(review["status"]["userInfo"].take())
    }

    pub async fn patch(&self, url: Url, kind: Patch, patch: &Value) -> anyhow::Result<()> {
        url.patch::<Value>(&self.client, kind, patch)
            .await
            .map(drop)
            .map_err(words)
    }

    /// The ReplicaSets that a Rollout or a Deployment controls.
    pub async fn replica_sets(&self, owner: &Value) -> anyhow::Result<Vec<Value>> {
        let selector: windlass_api::selector::LabelSelector =
            serde_json::from_value(owner["spec"]["selector"].clone())?;
        let (mut owned, url) = (
            Vec::new(),
            self.apps("replicasets")
                .query("labelSelector", &selector.to_query()),
        );
        let is_owned = |own: &Value| {
            controller_of(own).is_some_and(|own| own["uid"] == owner["metadata"]["uid"])
        };
        url.list(&self.client, |own| owned.extend(Some(own).filter(is_owned)))
            .await
            .map_err(words)?;
        Ok(owned)
    }

    pub async fn until(
        &self,
        what: &str,
        holds: impl AsyncFn() -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let began = Instant::now();
        while !holds().await? {
            ensure!(
                began.elapsed() < PATIENCE,
                "still waiting for {what}; run the command again to go on"
            );
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}
