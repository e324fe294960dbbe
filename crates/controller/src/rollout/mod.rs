//! Rollouts: a Deployment's job, done on ReplicaSets that the Rollout owns.

mod act;
mod observed;
mod plan;
mod revisions;
#[cfg(test)]
mod simulation;
mod status;
mod template;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;
use windlass_api::{API_VERSION, v1alpha1::RolloutStatus};
use windlass_service::{
    client::refusal,
    rest::{Patch, Url},
    watch::{Change, Key, Watch, resource, split_key},
};

use self::{
    act::Halt,
    observed::{Owned, Rollout},
    revisions::Revisions,
};
use crate::{
    context::{Context, Failed, lock},
    reconciler::{self, Reconciler, Requeue, Trigger},
};

/// How often we look whether the pods that Recreate stopped have gone.
const POLL: Duration = Duration::from_secs(1);

struct Rollouts {
    context: Context,
    revisions: Mutex<Revisions>,
}

pub fn start(context: Context) -> impl Future<Output = ()> + Send {
    let loaded = context.health.gate("replicasets");
    let changes =
        Watch::new(&context.client, resource("apps/v1", "ReplicaSet", "replicasets")).changes::<Owned>();
    let rollouts = Arc::new(Rollouts { context, revisions: Mutex::default() });
    let (cache, gate) = (Arc::clone(&rollouts), loaded.clone());
    let triggers = changes.flat_map(move |change| {
        let owners = match change {
            Change::Apply(key, Owned(revision)) => lock(&cache.revisions).store(&key, revision),
            Change::Delete(key) => lock(&cache.revisions).store(&key, None),
            Change::Loaded => {
                gate.open();
                return stream::iter(vec![Trigger::All]);
            }
        };
        stream::iter(Vec::from_iter(owners.into_iter().map(Trigger::One)))
    });
    reconciler::start(rollouts, triggers, loaded)
}

impl Reconciler for Rollouts {
    type View = Rollout;
    const NAMES: (&str, &str, &str) = ("rollout", "Rollout", "rollouts");

    fn context(&self) -> &Context {
        &self.context
    }

    async fn reconcile(&self, key: &Key, rollout: &Rollout) -> Result<Requeue, Failed> {
        let revisions = match lock(&self.revisions).of(key, &rollout.metadata.uid, Instant::now()) {
            Ok(revisions) => revisions,
            Err(patience) => return Ok(Some(patience)),
        };
        let actions = plan::plan(rollout, &revisions);
        let halt = self.carry_out(key, rollout, &actions).await.err();
        let refused = match &halt {
            // The watch event of our write brings us back, to a status worth writing.
            None if !actions.is_empty() => return Ok(Some(revisions::PATIENCE)),
            Some(Halt::Stale) => return Ok(Some(POLL)),
            Some(Halt::Refused(error)) => Some(error.to_string()),
            _ => None,
        };
        let now = Timestamp::now();
        let mut status = status::observe(rollout, &revisions, refused.as_deref(), now);
        status.collision_count += i32::from(matches!(halt, Some(Halt::NameTaken)));
        self.write_status(key, rollout, &status).await?;
        match halt {
            Some(Halt::Refused(error) | Halt::Failed(error)) => Err(error),
            Some(_) => Ok(Some(POLL)),
            None => Ok(status::until_deadline(rollout, &status, now)),
        }
    }
}

impl Rollouts {
    async fn write_status(&self, key: &Key, rollout: &Rollout, status: &RolloutStatus) -> Result<(), Failed> {
        if *status == rollout.status {
            return Ok(());
        }
        let (namespace, name) = split_key(key);
        let patch =
            json!({"metadata": {"resourceVersion": rollout.metadata.resource_version}, "status": status});
        let url = Url::new(API_VERSION, "rollouts", namespace).join(name).join("status");
        match url.patch::<IgnoredAny>(&self.context.client, Patch::Merge, &patch).await {
            Err(error) if matches!(refusal(&error), Some(404 | 409)) => return Ok(()),
            outcome => outcome?,
        };
        if let Some((reason, message)) = status::new_trouble(&rollout.status, status) {
            self.record(key, rollout, true, reason, message.to_owned());
        }
        Ok(())
    }
}
