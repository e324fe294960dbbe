//! The objects of one namespace, with errors in the API server's words.

use std::time::Duration;

use anyhow::{Context, bail};
use backon::{ConstantBuilder, Retryable};
use kube::{
    Api, Client,
    api::DynamicObject,
    runtime::{wait, watcher},
};
use serde_json::{Value, json};
use windlass_api::{
    json::controller_of,
    resources::{self, Resource},
    selector::LabelSelector,
};
use windlass_client::rest::{Patch, Url};

const WAIT_TIMEOUT: Duration = Duration::from_mins(5);

/// The schedule of whatever is asked again until it succeeds.
pub const UNTIL_DONE: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(300))
    .without_max_times();

pub struct Session {
    pub client: Client,
    pub namespace: String,
}

impl Session {
    pub fn rollouts(&self) -> Url {
        self.collection(resources::ROLLOUTS)
    }

    pub fn collection(&self, resource: Resource) -> Url {
        Url::within(resource, &self.namespace)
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
            .collection(resources::REPLICA_SETS)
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

    /// Waits until a Rollout meets a condition. One that does not exist is shown to it as null.
    pub async fn wait_for_rollout(
        &self,
        name: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> anyhow::Result<()> {
        // One who need not wait also needs no right to watch.
        let present = self.get(self.rollouts().join(name)).await?;
        if holds(&present.unwrap_or_default()) {
            return Ok(());
        }

        let resource = resources::ROLLOUTS.into();
        let rollouts = Api::namespaced_with(self.client.clone(), &self.namespace, &resource);
        within_timeout(what, watch_until(rollouts, name, holds)).await
    }
}

/// Watches an object until it meets a condition. One that does not exist is shown to it as null.
pub async fn watch_until(
    api: Api<DynamicObject>,
    name: &str,
    holds: impl Fn(&Value) -> bool,
) -> anyhow::Result<()> {
    let condition = |object: Option<&DynamicObject>| holds(&json!(object));

    // A watch on which nothing happens for --request-timeout breaks off, and is begun again.
    let has_broken_off = |error: &wait::Error| {
        matches!(
            error,
            wait::Error::ProbeFailed(watcher::Error::WatchFailed(_))
        )
    };
    let watch = || wait::await_condition(api.clone(), name, &condition);
    watch.retry(UNTIL_DONE).when(has_broken_off).await?;
    Ok(())
}

/// Gives up after a while, with a message that names `what` was waited for.
pub async fn within_timeout(
    what: &str,
    waiting: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    match tokio::time::timeout(WAIT_TIMEOUT, waiting).await {
        Ok(outcome) => outcome,
        Err(_) => bail!("still waiting for {what}; run the command again to go on"),
    }
}
