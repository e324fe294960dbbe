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
use windlass_service::rest::Patch;

use super::{Seen, number};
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
async fn replace(session: &Session, seen: &Seen, template: Value) -> anyhow::Result<()> {
    let patch = json!([
        {"op": "test", "path": "/spec/template", "value": seen.object["spec"]["template"]},
        {"op": "replace", "path": "/spec/template", "value": template},
    ]);
    session
        .patch(session.rollouts().join(seen.name()), Patch::Json, &patch)
        .await
}

impl Seen {
    /// Whether the spec's template is another than the stable revision's. One that is refused or paused has no ReplicaSet.
    fn has_left_stable(&self) -> bool {
        let status = &self.status;
        let is_refused = status
            .conditions
            .get("Stalled")
            .is_some_and(|stalled| stalled.reason == "ReplicaSetCreateError");
        status.update.is_some() || is_refused || status.updated_replicas == 0 && status.replicas > 0
    }

    /// The last revision that was stable. History that a Deployment left says nothing of that, and goes by number.
    fn way_back(&self) -> Option<&Value> {
        let stable = self.revision(&self.status.stable_replica_set);
        if self.has_left_stable() && stable.is_some() {
            return stable;
        }

        let promotion = |revision: &Value| {
            revision["metadata"]["annotations"][PROMOTION]
                .text()
                .parse::<u32>()
                .ok()
        };
        let earlier = self
            .revisions
            .iter()
            .filter(|revision| number(revision) < self.status.revision.unsigned_abs());
        let created =
            |revision: &Value| revision["metadata"]["creationTimestamp"].text().to_owned();
        let recorded_since = self
            .revisions
            .iter()
            .filter(|revision| promotion(revision).is_some())
            .map(created)
            .min();
        let is_unrecorded = |revision: &Value| {
            revision["metadata"]["annotations"][SOURCE].is_null()
                || recorded_since
                    .as_ref()
                    .is_none_or(|since| created(revision) < *since)
        };
        let sound = earlier.filter(|revision| {
            promotion(revision).is_some() || is_unrecorded(revision) && !self.is_aborted(revision)
        });
        self.revision(&self.status.previous_replica_set)
            .or(sound.max_by_key(|revision| (promotion(revision), number(revision))))
    }
}

pub async fn undo(
    session: &Session,
    name: &str,
    to_revision: Option<u64>,
) -> anyhow::Result<&'static str> {
    // The status must describe the template that is being undone.
    let seen = Seen::read_current(session, name).await?;
    let revision = match to_revision {
        None | Some(0) => seen
            .way_back()
            .context("no earlier revision was stable; name one with --to-revision")?,
        Some(wanted) => seen
            .revisions
            .iter()
            .find(|revision| number(revision) == wanted)
            .context("there is no such revision; `rollout history` lists those that are kept")?,
    };

    replace(session, &seen, template_of(revision)).await?;
    Ok("rolled back")
}

/// After an abort the pods that run are the stable revision's, and those are the ones to restart.
pub async fn restart(session: &Session, mut seen: Seen) -> anyhow::Result<&'static str> {
    let is_aborted = |seen: &Seen| {
        seen.status
            .update
            .as_ref()
            .is_some_and(|update| update.aborted.is_some())
    };
    if is_aborted(&seen) {
        seen = Seen::read_current(session, seen.name()).await?;
    }

    let (mut template, done) = match seen.revision(&seen.status.stable_replica_set) {
        Some(stable) if is_aborted(&seen) => (
            template_of(stable),
            "restarted with the stable revision's template, in place of the aborted one",
        ),
        _ => (seen.object["spec"]["template"].clone(), "restarted"),
    };
    let annotations = template.slot("metadata").slot("annotations");
    *annotations.slot("kubectl.kubernetes.io/restartedAt") = json!(whole_seconds(Timestamp::now()));

    replace(session, &seen, template).await?;
    Ok(done)
}

pub async fn set_images(
    session: &Session,
    seen: &Seen,
    changes: &[ImageChange],
) -> anyhow::Result<&'static str> {
    let mut template = seen.object["spec"]["template"].clone();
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
            seen.name(),
            names.join(", ")
        );
    }

    if template == seen.object["spec"]["template"] {
        return Ok("unchanged");
    }
    replace(session, seen, template).await?;
    Ok("image updated")
}
