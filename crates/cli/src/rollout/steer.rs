//! The commands that edit the update in a Rollout's status: `promote`, `abort` and `retry`.

use anyhow::{Context, ensure};
use backon::Retryable;
use jiff::Timestamp;
use serde_json::json;
use windlass_api::v1alpha1::Update;
use windlass_client::{ApiError, rest::Patch};

use super::observed::Observed;
use crate::session::{Session, UNTIL_DONE};

const NO_UPDATE: &str = "no update is under way";

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Promote,
    PromoteFully,
    Abort,
    Retry,
}

impl Action {
    fn past_tense(self) -> &'static str {
        match self {
            Self::Promote | Self::PromoteFully => "promoted",
            Self::Abort => "aborted",
            Self::Retry => "retried",
        }
    }
}

/// Returns a word for what was done. After a conflict it tries again, but only on the update that
/// it first read, so that a command never lands on a later step or revision.
pub async fn steer(session: &Session, name: &str, action: Action) -> anyhow::Result<&'static str> {
    let rollout = Observed::read_current(session, name).await?;
    let first = rollout.status.update.context(NO_UPDATE)?;

    let attempt = || edit_update(session, name, action, &first);
    let is_conflict =
        |error: &anyhow::Error| matches!(error.downcast_ref(), Some(ApiError::Conflict(_)));
    attempt.retry(UNTIL_DONE).when(is_conflict).await?;
    Ok(action.past_tense())
}

async fn edit_update(
    session: &Session,
    name: &str,
    action: Action,
    first: &Update,
) -> anyhow::Result<()> {
    let rollout = Observed::read_current(session, name).await?;
    let mut update = rollout.status.update.context(NO_UPDATE)?;
    let is_same_step = update.step == first.step && update.steps_hash == first.steps_hash;
    ensure!(
        update.replica_set == first.replica_set && (is_same_step || action != Action::Promote),
        "the update has moved on; look at its status, and decide again"
    );

    let now = Timestamp::now();
    match action {
        Action::Promote => update.promote(now)?,
        Action::PromoteFully => update.promote_fully(now)?,
        Action::Abort => update.abort("aborted by `kubectl windlass rollout abort`"),
        Action::Retry => update.retry(now)?,
    }

    let patch = json!({
        "metadata": {"resourceVersion": rollout.object["metadata"]["resourceVersion"]},
        "status": {"update": update, "lastProgressTime": null},
    });
    let url = session.rollouts().join(name).join("status");
    session.patch(url, Patch::Merge, &patch).await
}
