//! Carries out a plan.

use serde_json::{Value, json};
use windlass_api::{
    API_VERSION,
    json::{Lenient, controller_of},
};
use windlass_service::{
    client::refusal,
    events::{Event, Subject},
    rest::{Patch, Url},
    watch::{Key, LIVE_PODS, split_key},
};

use super::{
    Rollouts,
    observed::{DESIRED, MAX, REVISION, Revision, Rollout, SOURCE},
    plan::{Action, Bounds},
    template,
};
use crate::context::{Failed, lock};

/// Why a plan was not carried out to its end.
pub enum Halt {
    /// It was made on facts that have changed.
    Stale,
    OldPodsRemain,
    /// Another ReplicaSet has the name that the new one was to get.
    NameTaken,
    /// The API server does not accept the template.
    Refused(Failed),
    Failed(Failed),
}

impl From<kube::Error> for Halt {
    fn from(error: kube::Error) -> Self {
        if matches!(refusal(&error), Some(404 | 409)) { Self::Stale } else { Self::Failed(error.into()) }
    }
}

fn replica_sets(key: &Key) -> Url {
    Url::new("apps/v1", "replicasets", split_key(key).0)
}

/// What a ReplicaSet says of its size and its place in the history.
fn sizing(rollout: &Rollout, replicas: i64, number: i64) -> Value {
    let bounds = Bounds::of(&rollout.spec);
    let annotations = json!({REVISION: number.to_string(), DESIRED: bounds.desired.to_string(), MAX: bounds.most.to_string()});
    json!({"metadata": {"annotations": annotations}, "spec": {"replicas": replicas, "minReadySeconds": rollout.spec.min_ready_seconds}})
}

impl Rollouts {
    pub(super) async fn carry_out(
        &self,
        key: &Key,
        rollout: &Rollout,
        actions: &[Action<'_>],
    ) -> Result<(), Halt> {
        let client = &self.context.client;
        for action in actions {
            let (written, from) = match *action {
                Action::AwaitGone(ref old) => {
                    self.await_gone(key, rollout, old).await?;
                    continue;
                }
                Action::Delete(Revision { metadata, .. }) => {
                    let preconditions =
                        json!({"uid": metadata.uid, "resourceVersion": metadata.resource_version});
                    replica_sets(key).join(&metadata.name).delete(client, preconditions).await?;
                    continue;
                }
                Action::Create { replicas, number } => {
                    (self.create(key, rollout, &sizing(rollout, replicas, number)).await?, 0)
                }
                Action::Update { revision, replicas, number } => {
                    let mut patch = sizing(rollout, replicas, number);
                    patch["metadata"]["resourceVersion"] = revision.metadata.resource_version.as_str().into();
                    // An old revision's pods stay available by the rule that they started under.
                    if rollout.current(std::slice::from_ref(revision)).is_none() {
                        patch["spec"].unset("minReadySeconds");
                    }
                    (
                        replica_sets(key)
                            .join(&revision.metadata.name)
                            .patch(client, Patch::Merge, &patch)
                            .await?,
                        revision.replicas,
                    )
                }
            };
            let (name, to) =
                (written["metadata"]["name"].text(), written["spec"]["replicas"].as_i64().unwrap_or(0));
            lock(&self.revisions).expect(key, name, written["metadata"]["generation"].as_i64().unwrap_or(0));
            if from != to {
                let note = format!(
                    "Scaled {} replica set {name} from {from} to {to}",
                    if to > from { "up" } else { "down" }
                );
                self.record(key, rollout, false, "ScalingReplicaSet", note);
            }
        }
        Ok(())
    }

    async fn create(&self, key: &Key, rollout: &Rollout, sizing: &Value) -> Result<Value, Halt> {
        let (client, mut wanted) = (&self.context.client, template::replica_set(rollout));
        json_patch::merge(&mut wanted, sizing);
        let error = match replica_sets(key).query("fieldValidation", "Strict").post(client, &wanted).await {
            Ok(created) => return Ok(created),
            Err(error) => error,
        };
        match refusal(&error) {
            Some(409) => {}
            Some(400 | 403 | 422) => return Err(Halt::Refused(error.into())),
            _ => return Err(error.into()),
        }
        let url = replica_sets(key).join(wanted["metadata"]["name"].text());
        let existing: Value = url.clone().get(client).await?.ok_or(Halt::Stale)?;
        let is_same = existing["metadata"]["annotations"][SOURCE] == rollout.source()
            && existing["spec"]["selector"]["matchLabels"] == wanted["spec"]["selector"]["matchLabels"]
            && existing["metadata"]["deletionTimestamp"].is_null();
        match controller_of(&existing) {
            Some(owner) if is_same && owner["uid"] == rollout.metadata.uid => Err(Halt::Stale),
            // An earlier Rollout of this name left it behind, with its pods.
            None if is_same => {
                let mut owners = existing["metadata"]["ownerReferences"].items().to_vec();
                owners.push(template::owner_reference(rollout));
                let mut patch = sizing.clone();
                patch["spec"].unset("replicas");
                patch["metadata"]["resourceVersion"] = existing["metadata"]["resourceVersion"].clone();
                patch["metadata"]["ownerReferences"] = owners.into();
                self.confirm_alive(key, rollout).await?;
                Ok(url.patch(client, Patch::Merge, &patch).await?)
            }
            _ => Err(Halt::NameTaken),
        }
    }

    /// A Rollout that is being deleted with orphaning must not take its ReplicaSet back: the garbage
    /// collector would then remove the pods.
    async fn confirm_alive(&self, key: &Key, rollout: &Rollout) -> Result<(), Halt> {
        let (namespace, name) = split_key(key);
        let stored = Url::new(API_VERSION, "rollouts", namespace)
            .join(name)
            .get::<Value>(&self.context.client)
            .await?;
        let is_alive = |own: &Value| {
            own["metadata"]["uid"] == rollout.metadata.uid && own["metadata"]["deletionTimestamp"].is_null()
        };
        stored.filter(is_alive).map(drop).ok_or(Halt::Stale)
    }

    async fn await_gone(&self, key: &Key, rollout: &Rollout, old: &[&Revision]) -> Result<(), Halt> {
        let pods = Url::new("v1", "pods", split_key(key).0).query("fieldSelector", LIVE_PODS);
        let mut remain = false;
        let look = |pod: Value| {
            remain |= controller_of(&pod)
                .is_some_and(|owner| old.iter().any(|own| owner["uid"] == own.metadata.uid))
        };
        pods.query("labelSelector", &rollout.spec.selector.to_query())
            .list(&self.context.client, look)
            .await?;
        if remain { Err(Halt::OldPodsRemain) } else { Ok(()) }
    }

    pub(super) fn record(
        &self,
        key: &Key,
        rollout: &Rollout,
        warning: bool,
        reason: &'static str,
        note: String,
    ) {
        let subject = Subject {
            api_version: API_VERSION,
            kind: "Rollout",
            key: key.clone(),
            uid: rollout.metadata.uid.as_str().into(),
        };
        let source = "windlass-controller".into();
        self.context.recorder.record(Event { subject, warning, reason, action: "Reconcile", note, source });
    }
}
