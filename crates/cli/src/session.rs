//! The objects of one namespace, with errors in the API server's words.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use kube::Client;
use serde_json::{Value, json};
use windlass_api::{json::controller_of, resources, selector::LabelSelector};
use windlass_client::rest::{Patch, Url};

const WAIT_TIMEOUT: Duration = Duration::from_mins(5);
pub const POLL_INTERVAL: Duration = Duration::from_millis(300);

pub struct Session {
    pub client: Client,
    pub namespace: String,
}

/// Returns the name in `NAME` or `kind/NAME`. The kind may be spelt in any way that kubectl takes.
pub fn name_in<'a>(target: &'a str, kind: &str) -> anyhow::Result<&'a str> {
    let (given, name) = target.split_once('/').unwrap_or((kind, target));
    let without_group = given.split('.').next().unwrap_or_default();
    let singular = without_group.trim_end_matches('s').to_lowercase();
    let given_kind = match singular.as_str() {
        "po" => "pod",
        "deploy" => "deployment",
        "wro" => "rollout",
        other => other,
    };

    ensure!(
        given_kind == kind && !name.is_empty(),
        "{target:?} is not {kind}/NAME"
    );
    Ok(name)
}

impl Session {
    pub fn rollouts(&self) -> Url {
        Url::within(resources::ROLLOUTS, &self.namespace)
    }

    pub fn apps(&self, resource: &str) -> Url {
        Url::discovered("apps/v1", resource, &self.namespace)
    }

    pub async fn get(&self, url: Url) -> anyhow::Result<Option<Value>> {
        Ok(url.get(&self.client).await?)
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
        let reviews = Url::all(resources::SELF_REVIEWS);
        let mut review: Value = reviews.post(&self.client, &json!({})).await?;
        Ok(review["status"]["userInfo"].take())
    }

    pub async fn patch(&self, url: Url, kind: Patch, patch: &Value) -> anyhow::Result<()> {
        url.patch::<Value>(&self.client, kind, patch).await?;
        Ok(())
    }

    /// The ReplicaSets that a Rollout or a Deployment controls.
    pub async fn replica_sets(&self, owner: &Value) -> anyhow::Result<Vec<Value>> {
        let selector: LabelSelector = serde_json::from_value(owner["spec"]["selector"].clone())?;
        let url = self
            .apps("replicasets")
            .query("labelSelector", &selector.to_query());
        let uid = &owner["metadata"]["uid"];

        let mut owned = Vec::new();
        let keep_if_owned = |replica_set: Value| {
            if controller_of(&replica_set).is_some_and(|controller| controller["uid"] == *uid) {
                owned.push(replica_set);
            }
        };
        url.list(&self.client, keep_if_owned).await?;
        Ok(owned)
    }

    pub async fn wait_for(
        &self,
        what: &str,
        holds: impl AsyncFn() -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let began = Instant::now();
        while !holds().await? {
            ensure!(
                began.elapsed() < WAIT_TIMEOUT,
                "still waiting for {what}; run the command again to go on"
            );
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}
