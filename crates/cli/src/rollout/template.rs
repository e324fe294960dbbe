//! The commands that change a Rollout's template: `undo`, `restart` and `set image`.

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{
    condition::whole_seconds,
    json::{Lenient, drop_nulls},
    v1alpha1::{PROMOTION, SOURCE},
    workload::TEMPLATE_HASH,
};
use windlass_client::rest::Patch;

use super::observed::{Observed, revision_number};
use crate::session::Session;

/// `CONTAINER=IMAGE`.
#[derive(Clone)]
pub struct ImageChange {
    container: String,
    image: String,
}

pub fn image_change(text: &str) -> Result<ImageChange, &'static str> {
    match text.split_once('=') {
        Some((container, image))
            if !container.is_empty()
                && !image.is_empty()
                && !image.contains(char::is_whitespace) =>
        {
            Ok(ImageChange {
                container: container.to_owned(),
                image: image.to_owned(),
            })
        }
        _ => Err("write it as CONTAINER=IMAGE, such as app=nginx:1.29"),
    }
}

fn template_of(revision: &Value) -> Value {
    let mut template = revision["spec"]["template"].clone();
    template
        .slot("metadata")
        .slot("labels")
        .unset(TEMPLATE_HASH);
    drop_nulls(&mut template);
    template
}

/// It fails if the spec has changed since it was read, so that nobody's edit is overwritten.
async fn replace(session: &Session, rollout: &Observed, template: Value) -> anyhow::Result<()> {
    let patch = json!([
        {"op": "test", "path": "/spec/template", "value": rollout.object["spec"]["template"]},
        {"op": "replace", "path": "/spec/template", "value": template},
    ]);
    session
        .patch(session.rollouts().join(rollout.name()), Patch::Json, &patch)
        .await
}

/// Whether the spec's template differs from the stable revision's. A template that is refused or
/// paused has no ReplicaSet, and so no update either.
fn has_left_stable(rollout: &Observed) -> bool {
    let status = &rollout.status;
    let runs_only_old_pods = status.updated_replicas == 0 && status.replicas > 0;
    status.update.is_some() || rollout.is_stalled_by("ReplicaSetCreateError") || runs_only_old_pods
}

/// Only a revision that was once stable has a promotion, and a later one has a higher number.
fn promotion(revision: &Value) -> Option<u32> {
    let annotation = &revision["metadata"]["annotations"][PROMOTION];
    annotation.text().parse().ok()
}

fn created(revision: &Value) -> &str {
    revision["metadata"]["creationTimestamp"].text()
}

/// Finds the last revision that was stable, other than the one that the spec has now.
fn last_stable(rollout: &Observed) -> Option<&Value> {
    let status = &rollout.status;
    if has_left_stable(rollout)
        && let Some(stable) = rollout.revision(&status.stable_replica_set)
    {
        return Some(stable);
    }
    if let Some(previous) = rollout.revision(&status.previous_replica_set) {
        return Some(previous);
    }

    // History that a Deployment left has no record of promotions, so it is ordered by number.
    let recorded_since = rollout
        .revisions
        .iter()
        .filter(|revision| promotion(revision).is_some())
        .map(created)
        .min();
    let is_unrecorded = |revision: &Value| {
        revision["metadata"]["annotations"][SOURCE].is_null()
            || recorded_since.is_none_or(|since| created(revision) < since)
    };
    let may_have_been_stable = |revision: &&Value| {
        promotion(revision).is_some() || (is_unrecorded(revision) && !rollout.is_aborted(revision))
    };

    rollout
        .revisions
        .iter()
        .filter(|revision| revision_number(revision) < status.revision.unsigned_abs())
        .filter(may_have_been_stable)
        .max_by_key(|revision| (promotion(revision), revision_number(revision)))
}

pub async fn undo(
    session: &Session,
    name: &str,
    to_revision: Option<u64>,
) -> anyhow::Result<&'static str> {
    // The status must describe the template that is being undone.
    let rollout = Observed::read_current(session, name).await?;
    let revision = match to_revision {
        None | Some(0) => last_stable(&rollout)
            .context("no earlier revision was stable; name one with --to-revision")?,
        Some(wanted) => rollout
            .revisions
            .iter()
            .find(|revision| revision_number(revision) == wanted)
            .context("there is no such revision; `rollout history` lists those that are kept")?,
    };

    replace(session, &rollout, template_of(revision)).await?;
    Ok("rolled back")
}

/// After an abort the pods that run are the stable revision's, and those are the ones to restart.
pub async fn restart(session: &Session, mut rollout: Observed) -> anyhow::Result<&'static str> {
    if rollout.is_update_aborted() {
        rollout = Observed::read_current(session, rollout.name()).await?;
    }

    let (mut template, done) = match rollout.revision(&rollout.status.stable_replica_set) {
        Some(stable) if rollout.is_update_aborted() => (
            template_of(stable),
            "restarted with the stable revision's template, in place of the aborted one",
        ),
        _ => (rollout.object["spec"]["template"].clone(), "restarted"),
    };
    let annotations = template.slot("metadata").slot("annotations");
    *annotations.slot("kubectl.kubernetes.io/restartedAt") = json!(whole_seconds(Timestamp::now()));

    replace(session, &rollout, template).await?;
    Ok(done)
}

pub async fn set_images(
    session: &Session,
    rollout: &Observed,
    changes: &[ImageChange],
) -> anyhow::Result<&'static str> {
    let mut template = rollout.object["spec"]["template"].clone();
    for ImageChange {
        container: wanted,
        image,
    } in changes
    {
        let mut names = Vec::new();
        let mut is_found = false;

        for list in ["initContainers", "containers"] {
            for container in template.slot("spec").items_mut(list) {
                names.push(container["name"].text().to_owned());
                if wanted == "*" || container["name"] == **wanted {
                    *container.slot("image") = image.as_str().into();
                    is_found = true;
                }
            }
        }
        ensure!(
            is_found,
            "rollout/{} has no container {wanted:?}; it has {}",
            rollout.name(),
            names.join(", ")
        );
    }

    if template == rollout.object["spec"]["template"] {
        return Ok("unchanged");
    }
    replace(session, rollout, template).await?;
    Ok("image updated")
}
