//! `rollout`: promote, abort and retry edit the status; the other commands edit the spec.

mod template;
mod view;

use std::{
    io::IsTerminal,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{
    decode::typed,
    json::Lenient,
    v1alpha1::{ABORTED, RolloutSpec, RolloutStatus},
    workload,
};
use windlass_service::{
    client::refusal,
    rest::{Patch, Url},
};

use crate::{
    session::{POLL, Session, name_in, words},
    terminal,
};

#[derive(clap::Args)]
pub struct Target {
    /// NAME or rollout/NAME
    rollout: String,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the steps, revisions, weight and checks; exits with 1 if the update has failed
    Status {
        #[command(flatten)]
        target: Target,
        /// Keep showing them until the update is complete or has failed
        #[arg(long, short, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", action = clap::ArgAction::Set)]
        watch: bool,
        /// Stop watching after this long, with exit code 1
        #[arg(long, value_name = "DURATION", value_parser = windlass_api::duration::parse, requires = "watch")]
        timeout: Option<Duration>,
    },
    /// List the revisions
    History {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        output: terminal::Output,
    },
    /// End the present pause or approval
    Promote {
        #[command(flatten)]
        target: Target,
        /// Skip all remaining steps, checks too
        #[arg(long)]
        full: bool,
    },
    /// Go back to the stable revision, and leave the spec as it is
    Abort(Target),
    /// Begin an aborted update again
    Retry(Target),
    /// Put an earlier revision's template into the spec
    Undo {
        #[command(flatten)]
        target: Target,
        /// Its number [default: the last one that was stable]
        #[arg(long, value_name = "N")]
        to_revision: Option<u64>,
    },
    /// Replace every pod, by the Rollout's strategy; after an abort, with the stable revision's template
    Restart(Target),
    /// Change part of the template
    #[command(subcommand)]
    Set(Set),
    /// Hold updates
    Pause(Target),
    /// Go on with updates
    Resume(Target),
}

#[derive(clap::Subcommand)]
pub enum Set {
    /// Change the images of containers and init containers
    #[command(after_help = "Examples:
  kubectl windlass rollout set image web app=nginx:1.29")]
    Image {
        #[command(flatten)]
        target: Target,
        /// The container * stands for all
        #[arg(value_name = "CONTAINER=IMAGE", required = true, value_parser = template::image_change)]
        changes: Vec<template::ImageChange>,
    },
}

/// A Rollout, and its ReplicaSets from the newest to the oldest.
struct Seen {
    object: Value,
    spec: RolloutSpec,
    status: RolloutStatus,
    revisions: Vec<Value>,
    /// What is wrong, if the Deployment that it adopted exists again.
    conflict: Option<String>,
}

fn number(revision: &Value) -> u64 {
    revision["metadata"]["annotations"][workload::REVISION]
        .text()
        .parse()
        .unwrap_or(0)
}

impl Seen {
    async fn read(session: &Session, name: &str) -> anyhow::Result<Self> {
        let object = session.rollout(name).await?;
        let mut revisions = session.replica_sets(&object).await?;
        revisions.sort_by_key(|own| std::cmp::Reverse(number(own)));
        let spec: RolloutSpec = typed(&object["spec"])?;
        let status: RolloutStatus = typed::<Option<_>>(&object["status"])?.unwrap_or_default();

        // The controller looks only now and then, and a pipeline asks right after its apply.
        let mut conflict = status
            .conditions
            .get("DeploymentConflict")
            .map(|condition| condition.message.clone());
        if let Some((adopt, uid)) = spec.adopt.as_ref().zip(status.adopted_uid.as_ref())
            && let url =
                Url::new("apps/v1", "deployments", &session.namespace).join(&adopt.deployment)
            && let Ok(deployment) = session.get(url).await
        {
            conflict = deployment
                .filter(|deployment| deployment["metadata"]["uid"] != **uid)
                .map(|_| adopt.conflict());
        }
        Ok(Self {
            object,
            spec,
            status,
            revisions,
            conflict,
        })
    }

    async fn read_current(session: &Session, name: &str) -> anyhow::Result<Self> {
        let is_current = async || {
            let seen = Self::read(session, name).await?;
            Ok(seen.is_current()
                && seen
                    .status
                    .update
                    .is_none_or(|update| update.steps_hash.is_some()))
        };
        session
            .until("the controller to see the latest spec", is_current)
            .await?;
        Self::read(session, name).await
    }

    fn name(&self) -> &str {
        self.object["metadata"]["name"].text()
    }

    fn revision(&self, replica_set: &str) -> Option<&Value> {
        self.revisions
            .iter()
            .find(|revision| revision["metadata"]["name"] == replica_set)
    }

    fn is_aborted(&self, revision: &Value) -> bool {
        let metadata = &revision["metadata"];
        match self
            .status
            .update
            .as_ref()
            .filter(|update| metadata["name"] == *update.replica_set)
        {
            Some(update) => update.aborted.is_some(),
            None => metadata["annotations"][ABORTED].is_string(),
        }
    }

    fn is_current(&self) -> bool {
        self.object["metadata"]["generation"] == self.status.observed_generation
    }

    /// Whether the update has succeeded; `None` while it is under way.
    fn outcome(&self) -> Option<bool> {
        let holds = |kind: &str| {
            self.is_current()
                && self
                    .status
                    .conditions
                    .get(kind)
                    .is_some_and(|own| own.status == true.into())
        };
        let is_retried = self
            .status
            .conditions
            .get("Stalled")
            .is_some_and(|own| own.reason == "Aborted")
            && self
                .status
                .update
                .as_ref()
                .is_some_and(|own| own.aborted.is_none());
        if self.conflict.is_some() {
            return Some(false);
        }
        (holds("Ready") || holds("Stalled") && !is_retried).then(|| holds("Ready"))
    }
}

pub async fn run(command: &Command, session: &Session) -> anyhow::Result<bool> {
    use Command::*;
    let (Status { target, .. }
    | Promote { target, .. }
    | Undo { target, .. }
    | History { target, .. }
    | Abort(target)
    | Retry(target)
    | Restart(target)
    | Set(self::Set::Image { target, .. })
    | Pause(target)
    | Resume(target)) = command;
    let name = name_in(&target.rollout, "rollout")?;
    let (seen, url) = (
        Seen::read(session, name).await?,
        session.rollouts().join(name),
    );
    let done = match command {
        Status {
            watch: true,
            timeout,
            ..
        } => return follow(session, name, *timeout).await,
        Status { .. } => {
            return Ok(
                terminal::print(&view::status(&seen)).map(|()| seen.outcome() != Some(false))?
            );
        }
        History { output, .. } => return view::history(&seen, output.format).map(|()| true),
        Promote { .. } | Abort(_) | Retry(_) => steer(command, session, name).await?,
        Undo { to_revision, .. } => template::undo(session, name, *to_revision).await?,
        Restart(_) => template::restart(session, seen).await?,
        Set(self::Set::Image { changes, .. }) => {
            template::set_images(session, &seen, changes).await?
        }
        Pause(_) => session
            .patch(url, Patch::Merge, &json!({"spec": {"paused": true}}))
            .await
            .map(|()| "paused")?,
        Resume(_) => session
            .patch(url, Patch::Merge, &json!({"spec": {"paused": false}}))
            .await
            .map(|()| "resumed")?,
    };
    terminal::say(&format!("rollout/{name} {done}"))?;
    Ok(true)
}

/// Edits the update that it has read, so that a command never lands on a later step or revision.
async fn steer(command: &Command, session: &Session, name: &str) -> anyhow::Result<&'static str> {
    let mut first = None;
    loop {
        let seen = Seen::read_current(session, name).await?;
        let mut update = seen.status.update.context("no update is under way")?;
        let is_one_step = matches!(command, Command::Promote { full: false, .. });
        let place = (
            update.replica_set.clone(),
            is_one_step.then(|| (update.step, update.steps_hash.clone())),
        );
        ensure!(
            *first.get_or_insert(place.clone()) == place,
            "the update has moved on; look at its status, and decide again"
        );

        let now = Timestamp::now();
        let done = match command {
            Command::Retry(_) => update.retry(now).map(|()| "retried")?,
            Command::Promote { full: true, .. } => {
                update.promote_fully(now).map(|()| "promoted")?
            }
            Command::Promote { .. } => update.promote(now).map(|()| "promoted")?,
            _ => {
                update.abort("aborted by `kubectl windlass rollout abort`");
                "aborted"
            }
        };
        let patch = json!({"metadata": {"resourceVersion": seen.object["metadata"]["resourceVersion"]}, "status": {"update": update, "lastProgressTime": null}});
        match session
            .rollouts()
            .join(name)
            .join("status")
            .patch::<Value>(&session.client, Patch::Merge, &patch)
            .await
        {
            Err(error) if refusal(&error) == Some(409) => {}
            outcome => return outcome.map(|_| done).map_err(words),
        }
    }
}

/// A terminal is redrawn; anything else gets each new picture below the last.
async fn follow(session: &Session, name: &str, timeout: Option<Duration>) -> anyhow::Result<bool> {
    let (began, mut shown) = (Instant::now(), String::new());
    let separator = if std::io::stdout().is_terminal() {
        "\x1b[H\x1b[2J"
    } else {
        "\n"
    };
    loop {
        let seen = Seen::read(session, name).await?;
        let picture = view::status(&seen);
        if picture != shown {
            terminal::print(&format!("{separator}{picture}"))?;
            shown = picture;
        }
        if let Some(outcome) = seen.outcome() {
            return Ok(outcome);
        }
        if timeout.is_some_and(|limit| began.elapsed() >= limit) {
            return Ok(terminal::say("still under way after --timeout").map(|()| false)?);
        }
        tokio::time::sleep(POLL * 2).await;
    }
}
