//! Carries out a plan.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, controller_of},
    resources,
};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
    watch::{Key, LIVE_PODS, split_key},
};

use super::{
    Rollouts,
    action::Action,
    adoption::Source,
    observed::{CHANGE_CAUSE, DESIRED, MAX, REVISION, Revision, Rollout, SOURCE, is_orphan},
    replica_set,
    sizes::Bounds,
    url_of,
};
use crate::{
    context::{Subject, lock},
    event::Event,
};

/// Why a plan was not carried out to its end.
pub enum Halt {
    /// It was made on facts that have changed.
    Stale,
    OldPodsRemain,
    /// Another ReplicaSet has the name that the new one was to get.
    NameTaken,
    /// The API server does not accept the template.
    Refused(ApiError),
    Failed(ApiError),
}

impl From<ApiError> for Halt {
    fn from(error: ApiError) -> Self {
        if error.is_outdated() {
            Self::Stale
        } else {
            Self::Failed(error)
        }
    }
}

/// A ReplicaSet as it was before a write. One that is being created has only its name.
#[derive(Default)]
struct Before<'a> {
    name: &'a str,
    generation: i64,
    replicas: i64,
}

fn replica_sets(key: &Key) -> Url {
    Url::within(resources::REPLICA_SETS, split_key(key).0)
}

/// What a ReplicaSet says of its size and its place in the history. An old one keeps its cause, and
/// its pods stay available by the rule that they started under.
fn sizing(rollout: &Rollout, replicas: i64, number: i64, is_current: bool) -> Value {
    let bounds = Bounds::of(&rollout.spec);
    let annotations = json!({
        REVISION: number.to_string(),
        DESIRED: bounds.desired.to_string(),
        MAX: bounds.most.to_string(),
    });
    let mut sizing =
        json!({"metadata": {"annotations": annotations}, "spec": {"replicas": replicas}});

    if is_current {
        sizing["spec"]["minReadySeconds"] = rollout.spec.min_ready_seconds.into();
        if let Some(cause) = &rollout.metadata.annotations.change_cause {
            sizing["metadata"]["annotations"][CHANGE_CAUSE] = cause.as_str().into();
        }
    }
    sizing
}

impl Rollouts {
    pub(super) async fn carry_out(
        &self,
        key: &Key,
        rollout: &Rollout,
        actions: &[Action<'_>],
    ) -> Result<(), Halt> {
        for action in actions {
            match *action {
                Action::AwaitGone(ref old) => self.await_gone(key, rollout, old).await?,
                Action::Create { replicas, number } => {
                    self.create(key, rollout, &sizing(rollout, replicas, number, true))
                        .await?
                }
                Action::Update {
                    revision,
                    replicas,
                    number,
                } => {
                    self.resize(key, rollout, revision, replicas, number)
                        .await?
                }
                Action::Delete(Revision { metadata, .. }) => {
                    let preconditions =
                        json!({"uid": metadata.uid, "resourceVersion": metadata.resource_version});
                    replica_sets(key)
                        .join(&metadata.name)
                        .delete(&self.context.client, preconditions)
                        .await?;
                }
                Action::Record {
                    revision,
                    ref record,
                } => {
                    let metadata =
                        json!({"uid": revision.metadata.uid, "annotations": record.annotations()});
                    let url = replica_sets(key).join(&revision.metadata.name);
                    url.patch::<IgnoredAny>(
                        &self.context.client,
                        Patch::Merge,
                        &json!({"metadata": metadata}),
                    )
                    .await?;
                }
                Action::Rescale(replicas) => {
                    let metadata = json!({"resourceVersion": rollout.metadata.resource_version});
                    let patch = json!({"metadata": metadata, "spec": {"replicas": replicas}});
                    url_of(key)
                        .join("scale")
                        .patch::<IgnoredAny>(&self.context.client, Patch::Merge, &patch)
                        .await?;
                }
                Action::Select {
                    ref service,
                    revision,
                } => self.select(key, rollout, service, revision).await?,
                Action::Widen { ref service } => self.widen(key, rollout, service).await?,
                Action::Weigh { ref route, percent } => {
                    self.weigh(key, rollout, route, percent).await?
                }
            }
        }
        Ok(())
    }

    async fn resize(
        &self,
        key: &Key,
        rollout: &Rollout,
        revision: &Revision,
        replicas: i64,
        number: i64,
    ) -> ApiResult<()> {
        let metadata = &revision.metadata;
        let is_current = rollout.current(std::slice::from_ref(revision)).is_some();
        let mut patch = sizing(rollout, replicas, number, is_current);
        patch["metadata"]["resourceVersion"] = metadata.resource_version.as_str().into();

        let url = replica_sets(key).join(&metadata.name);
        let outcome = url.patch(&self.context.client, Patch::Merge, &patch).await;
        let before = Before {
            name: &metadata.name,
            generation: metadata.generation,
            replicas: revision.replicas,
        };
        self.note_write(key, rollout, before, outcome)
    }

    /// Makes the next plan wait until the watch shows a write, even one whose answer was lost.
    fn note_write(
        &self,
        key: &Key,
        rollout: &Rollout,
        before: Before<'_>,
        outcome: ApiResult<Value>,
    ) -> ApiResult<()> {
        let name = before.name;
        let written = match outcome {
            Ok(written) => written,
            Err(error) => {
                if error.is_inconclusive() {
                    lock(&self.revisions).expect(key, name, before.generation + 1);
                }
                return Err(error);
            }
        };
        let generation = written["metadata"]["generation"].as_i64().unwrap_or(0);
        lock(&self.revisions).expect(key, name, generation);

        let from = before.replicas;
        let to = written["spec"]["replicas"].as_i64().unwrap_or(0);
        if from != to {
            let direction = if to > from { "up" } else { "down" };
            let note = format!("Scaled {direction} replica set {name} from {from} to {to}");
            self.record(key, rollout, Event::normal("ScalingReplicaSet", note));
        }
        Ok(())
    }

    async fn create(&self, key: &Key, rollout: &Rollout, sizing: &Value) -> Result<(), Halt> {
        if !self.is_alive(key, rollout).await? {
            return Err(Halt::Stale);
        }

        let client = &self.context.client;
        let mut wanted = replica_set::of(rollout);
        json_patch::merge(&mut wanted, sizing);
        let name = wanted["metadata"]["name"].text();
        let url = replica_sets(key).query("fieldValidation", "Strict");
        let outcome = url.post(client, &wanted).await;

        let before = Before {
            name,
            ..Before::default()
        };
        let Err(error) = self.note_write(key, rollout, before, outcome) else {
            return Ok(());
        };
        match error {
            ApiError::Conflict(_) => {}
            ApiError::BadRequest(_) | ApiError::Forbidden(_) | ApiError::Invalid(_) => {
                return Err(Halt::Refused(error));
            }
            _ => return Err(error.into()),
        }

        let existing: Value = replica_sets(key)
            .join(name)
            .get(client)
            .await?
            .ok_or(Halt::Stale)?;
        let is_ours = controller_of(&existing)
            .is_some_and(|owner| owner["uid"] == rollout.metadata.uid)
            && existing["metadata"]["annotations"][SOURCE] == rollout.source()
            && existing["metadata"]["deletionTimestamp"].is_null();
        let is_claimed = is_orphan(&existing)
            && self
                .claim_replica_sets(key, rollout, Source::Orphans)
                .await?
                .iter()
                .any(|claimed| claimed == name);
        Err(if is_ours || is_claimed {
            Halt::Stale
        } else {
            Halt::NameTaken
        })
    }

    /// A Rollout that is being deleted with orphaning has lost its ReplicaSets, and must neither
    /// replace them nor take them back. The watch may not show that yet.
    pub(super) async fn is_alive(&self, key: &Key, rollout: &Rollout) -> ApiResult<bool> {
        let stored = url_of(key)
            .get::<Value>(&self.context.client)
            .await?
            .unwrap_or_default();
        Ok(stored["metadata"]["uid"] == rollout.metadata.uid
            && stored["metadata"]["deletionTimestamp"].is_null())
    }

    async fn await_gone(
        &self,
        key: &Key,
        rollout: &Rollout,
        old: &[&Revision],
    ) -> Result<(), Halt> {
        let pods = Url::within(resources::PODS, split_key(key).0).query("fieldSelector", LIVE_PODS);
        let mut remain = false;
        let look = |pod: Value| {
            if let Some(owner) = controller_of(&pod) {
                remain |= old
                    .iter()
                    .any(|revision| owner["uid"] == revision.metadata.uid);
            }
        };
        pods.query("labelSelector", &rollout.spec.selector.to_query())
            .list(&self.context.client, look)
            .await?;

        if remain {
            Err(Halt::OldPodsRemain)
        } else {
            Ok(())
        }
    }

    pub(super) fn record(&self, key: &Key, rollout: &Rollout, event: Event) {
        let subject = Subject {
            resource: resources::ROLLOUTS,
            key,
            uid: &rollout.metadata.uid,
        };
        self.context.record(subject, event);
    }
}
