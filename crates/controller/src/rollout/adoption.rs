//! Takes over a Deployment's ReplicaSets. Only this order keeps every pod: pause the Deployment,
//! re-own its ReplicaSets, and delete it with orphaning. The Rollout does nothing else until then.

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{
    condition::{Observation, READY},
    json::{Lenient, controller_of},
    resources,
    v1alpha1::{Adopt, RECORD, RolloutStatus},
};
use windlass_client::{
    ApiResult, handover,
    rest::{Patch, Url},
    watch::{Key, split_key},
};

use super::{
    Rollouts,
    observed::{Rollout, is_orphan},
    replica_set::owner_reference,
    url_of,
};
use crate::{context::lock, event::Event};

/// Stored in place of a UID when there was no Deployment to adopt.
const NOBODY: &str = "none";

/// Whose ReplicaSets are claimed.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Deployment { uid: &'a str },
    Orphans,
}

pub enum Adoption {
    Done { conflict: Option<String> },
    UnderWay(Box<RolloutStatus>),
}

fn under_way(rollout: &Rollout, adopted: Option<&str>, reason: &str, message: String) -> Adoption {
    let generation = rollout.metadata.generation;
    let mut status = RolloutStatus {
        observed_generation: generation,
        adopted_uid: adopted.map(str::to_owned),
        selector: rollout.spec.selector.to_query(),
        ..rollout.status.clone()
    };

    let at = Observation {
        generation,
        now: Timestamp::now(),
    };
    status.conditions.set(at, READY, false, reason, message);
    Adoption::UnderWay(Box::new(status))
}

impl Rollouts {
    /// Takes one step; each can be repeated.
    pub(super) async fn adopt(&self, key: &Key, rollout: &Rollout) -> ApiResult<Adoption> {
        let Some(adopt @ Adopt { deployment: name }) = &rollout.spec.adopt else {
            return Ok(Adoption::Done { conflict: None });
        };

        let client = &self.context.client;
        let namespace = split_key(key).0;
        let url = Url::within(resources::DEPLOYMENTS, namespace).join(name);
        let deployment = url.clone().get::<Value>(client).await?.unwrap_or_default();
        let metadata = &deployment["metadata"];
        let uid = metadata["uid"].as_str().unwrap_or(NOBODY);
        let waiting = || {
            under_way(
                rollout,
                Some(uid),
                "Adopting",
                format!("taking over the Deployment {name:?}"),
            )
        };

        match rollout.status.adopted_uid.as_deref() {
            None if deployment.is_object()
                && deployment["spec"]["selector"] != json!(rollout.spec.selector) =>
            {
                let message = format!(
                    "the Deployment {name:?} has another selector; \
                     create the Rollout again with that one"
                );
                return Ok(under_way(rollout, None, "CannotAdopt", message));
            }
            // The claim is stored first, so that a Deployment which comes back is never taken for
            // this one.
            None => return Ok(waiting()),
            Some(claimed) if claimed != uid || uid == NOBODY => {
                return Ok(Adoption::Done {
                    conflict: deployment.is_object().then(|| adopt.conflict()),
                });
            }
            Some(_) => {}
        }

        if deployment["spec"]["paused"] != true {
            url.patch::<IgnoredAny>(
                client,
                Patch::Merge,
                &json!({"metadata": {"uid": uid}, "spec": {"paused": true}}),
            )
            .await?;
            return Ok(waiting());
        }
        if deployment["status"]["observedGeneration"].as_i64() < metadata["generation"].as_i64()
            || !metadata["deletionTimestamp"].is_null()
        {
            return Ok(waiting());
        }

        let autoscalers =
            handover::scalers(client, namespace, resources::DEPLOYMENTS, name).await?;
        // The manifest of an autoscaled workload does not say how many replicas it has now.
        if !autoscalers.is_empty() && deployment["spec"]["replicas"] != rollout.spec.replicas {
            url_of(key)
                .patch::<IgnoredAny>(
                    client,
                    Patch::Merge,
                    &json!({"spec": {"replicas": deployment["spec"]["replicas"]}}),
                )
                .await?;
            return Ok(waiting());
        }

        self.claim_replica_sets(key, rollout, Source::Deployment { uid })
            .await?;
        for autoscaler in &autoscalers {
            autoscaler
                .retarget(client, resources::ROLLOUTS, &rollout.metadata.name)
                .await?;
        }
        url.delete_with(
            client,
            &json!({"propagationPolicy": "Orphan", "preconditions": {"uid": uid}}),
        )
        .await?;
        self.record(
            key,
            rollout,
            Event::normal(
                "Adopted",
                format!("took over the ReplicaSets of the Deployment {name}"),
            ),
        );
        Ok(waiting())
    }

    /// Takes back the ReplicaSets that a Rollout of this name left, before anything is decided on
    /// some of them. Returns the names that the cache must show first.
    pub(super) async fn claim_orphans(
        &self,
        key: &Key,
        rollout: &Rollout,
    ) -> ApiResult<Vec<String>> {
        let is_undecided = rollout.status.stable_replica_set.is_empty();
        if is_undecided
            && lock(&self.revisions).may_have_orphans(key, &rollout.metadata)
            && self.is_alive(key, rollout).await?
        {
            return self.claim_replica_sets(key, rollout, Source::Orphans).await;
        }
        Ok(Vec::new())
    }

    /// Becomes the controller of selected ReplicaSets. Returns the names of all that it now
    /// controls.
    pub(super) async fn claim_replica_sets(
        &self,
        key: &Key,
        rollout: &Rollout,
        source: Source<'_>,
    ) -> ApiResult<Vec<String>> {
        let client = &self.context.client;
        let replica_sets = Url::within(resources::REPLICA_SETS, split_key(key).0);
        let mut selected = Vec::new();
        let listing = replica_sets
            .clone()
            .query("labelSelector", &rollout.spec.selector.to_query());
        listing
            .list(client, |replica_set| selected.push(replica_set))
            .await?;

        let mut names = Vec::new();
        for replica_set in selected
            .iter()
            .filter(|replica_set| replica_set["metadata"]["deletionTimestamp"].is_null())
        {
            let name = replica_set["metadata"]["name"].text();
            let is_controlled_by =
                |uid: &str| controller_of(replica_set).is_some_and(|owner| owner["uid"] == uid);
            let is_wanted = match source {
                Source::Deployment { uid } => is_controlled_by(uid),
                Source::Orphans => is_orphan(replica_set),
            };

            if is_wanted {
                let patch = claim(replica_set, rollout, source);
                replica_sets
                    .clone()
                    .join(name)
                    .patch::<IgnoredAny>(client, Patch::Merge, &patch)
                    .await?;
                lock(&self.revisions).expect(key, name, 0);
            }
            if is_wanted || is_controlled_by(&rollout.metadata.uid) {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }
}

fn claim(replica_set: &Value, rollout: &Rollout, source: Source<'_>) -> Value {
    let metadata = &replica_set["metadata"];
    let others = metadata["ownerReferences"]
        .items()
        .iter()
        .filter(|owner| owner["controller"] != true)
        .cloned();
    let owners = Value::from_iter(others.chain([owner_reference(rollout)]));
    let mut patch = json!({
        "metadata": {"resourceVersion": metadata["resourceVersion"], "ownerReferences": owners},
    });

    // What an earlier Rollout recorded says nothing of the time under a Deployment.
    if matches!(source, Source::Deployment { .. }) {
        patch["metadata"]["annotations"] =
            RECORD.into_iter().map(|key| (key, Value::Null)).collect();
    }
    patch
}
