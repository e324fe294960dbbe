//! A Rollout and its ReplicaSets, as they were read from the cluster.

use std::cmp::Reverse;

use serde_json::Value;
use windlass_api::{
    decode::typed,
    json::Lenient,
    resources,
    v1alpha1::{ABORTED, RolloutSpec, RolloutStatus},
    workload,
};

use crate::session::Session;

pub struct Observed {
    pub object: Value,
    pub spec: RolloutSpec,
    pub status: RolloutStatus,
    /// The ReplicaSets, from the newest to the oldest.
    pub revisions: Vec<Value>,
    /// What is wrong, if the Deployment that the Rollout adopted exists again.
    pub conflict: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    UnderWay,
    Succeeded,
    Failed,
}

pub fn revision_number(revision: &Value) -> u64 {
    revision["metadata"]["annotations"][workload::REVISION]
        .text()
        .parse()
        .unwrap_or(0)
}

impl Observed {
    pub async fn read(session: &Session, name: &str) -> anyhow::Result<Self> {
        let object = session.rollout(name).await?;
        let mut revisions = session.replica_sets(&object).await?;
        revisions.sort_by_key(|revision| Reverse(revision_number(revision)));
        let spec: RolloutSpec = typed(&object["spec"])?;
        let status: RolloutStatus = typed::<Option<_>>(&object["status"])?.unwrap_or_default();

        let conflict = find_conflict(session, &spec, &status).await;
        Ok(Self {
            object,
            spec,
            status,
            revisions,
            conflict,
        })
    }

    /// Waits until the status describes the latest spec.
    pub async fn read_current(session: &Session, name: &str) -> anyhow::Result<Self> {
        // For a Rollout that is gone both generations are null, which ends the wait too.
        let is_settled = |rollout: &Value| {
            let status = &rollout["status"];
            let update = &status["update"];
            status["observedGeneration"] == rollout["metadata"]["generation"]
                && (update.is_null() || !update["stepsHash"].is_null())
        };
        session
            .wait_for_rollout(name, "the controller to see the latest spec", is_settled)
            .await?;
        Self::read(session, name).await
    }

    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].text()
    }

    pub fn revision(&self, replica_set: &str) -> Option<&Value> {
        self.revisions
            .iter()
            .find(|revision| revision["metadata"]["name"] == replica_set)
    }

    pub fn is_updating_to(&self, revision: &Value) -> bool {
        let update = self.status.update.as_ref();
        update.is_some_and(|update| revision["metadata"]["name"] == *update.replica_set)
    }

    pub fn is_update_aborted(&self) -> bool {
        let update = self.status.update.as_ref();
        update.is_some_and(|update| update.aborted.is_some())
    }

    pub fn is_aborted(&self, revision: &Value) -> bool {
        if self.is_updating_to(revision) {
            self.is_update_aborted()
        } else {
            revision["metadata"]["annotations"][ABORTED].is_string()
        }
    }

    pub fn is_stalled_by(&self, reason: &str) -> bool {
        let stalled = self.status.conditions.get("Stalled");
        stalled.is_some_and(|stalled| stalled.reason == reason)
    }

    pub fn is_current(&self) -> bool {
        self.object["metadata"]["generation"] == self.status.observed_generation
    }

    /// A condition counts only if the controller has seen the latest spec.
    fn holds(&self, kind: &str) -> bool {
        let condition = self.status.conditions.get(kind);
        self.is_current() && condition.is_some_and(|condition| condition.status == true.into())
    }

    pub fn progress(&self) -> Progress {
        // After a retry, the Stalled condition stays until the controller looks again.
        let is_retried = self.is_stalled_by("Aborted")
            && self.status.update.is_some()
            && !self.is_update_aborted();

        if self.conflict.is_some() {
            Progress::Failed
        } else if self.holds("Ready") {
            Progress::Succeeded
        } else if self.holds("Stalled") && !is_retried {
            Progress::Failed
        } else {
            Progress::UnderWay
        }
    }
}

/// The controller looks for a conflict only now and then, and a pipeline asks right after its
/// apply. So the Deployment is read here, and the condition counts only if that fails.
async fn find_conflict(
    session: &Session,
    spec: &RolloutSpec,
    status: &RolloutStatus,
) -> Option<String> {
    if let Some(adopt) = &spec.adopt
        && let Some(adopted_uid) = &status.adopted_uid
    {
        let url = session
            .collection(resources::DEPLOYMENTS)
            .join(&adopt.deployment);
        match session.get(url).await {
            Ok(Some(deployment)) if deployment["metadata"]["uid"] != **adopted_uid => {
                return Some(adopt.conflict());
            }
            Ok(_) => return None,
            Err(_) => {}
        }
    }

    let condition = status.conditions.get("DeploymentConflict")?;
    Some(condition.message.clone())
}
