//! `rollout`: promote, abort and retry edit the status; the other commands edit the spec.

mod view;

use std::{
    io::IsTerminal,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{
    condition::whole_seconds,
    decode::typed,
    json::Lenient,
    v1alpha1::{RolloutSpec, RolloutStatus, Update},
    workload,
};
use windlass_service::{client::refusal, rest::Patch};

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
        #[arg(long, short)]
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
        /// Its number [default: the one before the present]
        #[arg(long, value_name = "N")]
        to_revision: Option<u64>,
    },
    /// Replace every pod, by the Rollout's strategy
    Restart(Target),
    /// Hold updates
    Pause(Target),
    /// Go on with updates
    Resume(Target),
}

/// A Rollout, and its ReplicaSets from the newest to the oldest.
struct Seen {
    object: Value,
    spec: RolloutSpec,
    status: RolloutStatus,
    revisions: Vec<Value>,
}

fn number(revision: &Value) -> u64 {
    revision["metadata"]["annotations"][workload::REVISION].text().parse().unwrap_or(0)
}

impl Seen {
    async fn read(session: &Session, name: &str) -> anyhow::Result<Self> {
        let object = session.rollout(name).await?;
        let mut revisions = session.replica_sets(&object).await?;
        revisions.sort_by_key(|own| std::cmp::Reverse(number(own)));
        Ok(Self {
            spec: typed(&object["spec"])?,
            status: typed::<Option<_>>(&object["status"])?.unwrap_or_default(),
            object,
            revisions,
        })
    }

    async fn read_current(session: &Session, name: &str) -> anyhow::Result<Self> {
        let is_current = async || Ok(Self::read(session, name).await?.is_current());
        session.until("the controller to see the latest spec", is_current).await?;
        Self::read(session, name).await
    }

    fn is_current(&self) -> bool {
        self.object["metadata"]["generation"] == self.status.observed_generation
    }

    /// Whether the update has succeeded; `None` while it is under way.
    fn outcome(&self) -> Option<bool> {
        let holds = |kind: &str| {
            self.is_current() && self.status.conditions.get(kind).is_some_and(|own| own.status == true.into())
        };
        let is_retried = self.status.conditions.get("Stalled").is_some_and(|own| own.reason == "Aborted")
            && self.status.update.as_ref().is_some_and(|own| own.aborted.is_none());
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
    | Pause(target)
    | Resume(target)) = command;
    let name = name_in(&target.rollout, "rollout")?;
    let (seen, url) = (Seen::read(session, name).await?, session.rollouts().join(name));
    let done = match command {
        Status { watch: true, timeout, .. } => return follow(session, name, *timeout).await,
        Status { .. } => {
            return Ok(terminal::print(&view::status(&seen)).map(|()| seen.outcome() != Some(false))?);
        }
        History { output, .. } => return view::history(&seen, output.format).map(|()| true),
        Promote { .. } | Abort(_) | Retry(_) => steer(command, session, name).await?,
        Undo { to_revision, .. } => {
            // The status must have the number of the template that is being undone.
            let seen = Seen::read_current(session, name).await?;
            let mut earlier = seen.revisions.iter().filter(|own| {
                to_revision
                    .filter(|wanted| *wanted > 0)
                    .map_or(number(own) < seen.status.revision.unsigned_abs(), |wanted| number(own) == wanted)
            });
            let revision = earlier
                .next()
                .context("there is no such revision; `rollout history` lists those that are kept")?;
            let mut template = revision["spec"]["template"].clone();
            template.slot("metadata").slot("labels").unset(workload::TEMPLATE_HASH);
            windlass_api::json::drop_nulls(&mut template);
            session
                .patch(
                    url,
                    Patch::Json,
                    &json!([{"op": "replace", "path": "/spec/template", "value": template}]),
                )
                .await?;
            "rolled back"
        }
        Restart(_) => {
            let metadata = json!({"annotations": {"kubectl.kubernetes.io/restartedAt": whole_seconds(Timestamp::now())}});
            session
                .patch(url, Patch::Merge, &json!({"spec": {"template": {"metadata": metadata}}}))
                .await
                .map(|()| "restarted")?
        }
        Pause(_) => {
            session.patch(url, Patch::Merge, &json!({"spec": {"paused": true}})).await.map(|()| "paused")?
        }
        Resume(_) => {
            session.patch(url, Patch::Merge, &json!({"spec": {"paused": false}})).await.map(|()| "resumed")?
        }
    };
    terminal::say(&format!("rollout/{name} {done}"))?;
    Ok(true)
}

/// Edits the update that it has read, so that a command never lands on a later step or revision.
async fn steer(command: &Command, session: &Session, name: &str) -> anyhow::Result<&'static str> {
    let mut first = None;
    loop {
        let seen = Seen::read_current(session, name).await?;
        let (update, steps) = (seen.status.update.context("no update is under way")?, seen.spec.steps());
        let place = (
            update.replica_set.clone(),
            matches!(command, Command::Promote { full: false, .. }).then_some(update.step),
        );
        ensure!(
            *first.get_or_insert(place.clone()) == place,
            "the update has moved on; look at its status, and decide again"
        );
        let (step, step_since) = (steps.get(update.step.unsigned_abs() as usize), Timestamp::now());
        let (update, done) = match (command, &update.aborted) {
            (Command::Retry(_), Some(_)) => {
                (Update { replica_set: update.replica_set, step_since, ..Update::default() }, "retried")
            }
            (Command::Retry(_), None) => bail!("the update has not been aborted"),
            (Command::Abort(_), _) => (
                Update {
                    aborted: update
                        .aborted
                        .clone()
                        .or(Some("aborted by `kubectl windlass rollout abort`".to_owned())),
                    ..update
                },
                "aborted",
            ),
            (_, Some(why)) => bail!("the update has been aborted ({why}); use `rollout retry`"),
            (Command::Promote { full: true, .. }, _) => {
                (Update { step: steps.len() as i32, step_since, ..update }, "promoted")
            }
            _ if step.is_some_and(|own| own.pause.is_some() || own.approval.is_some()) => {
                (Update { step: update.step + 1, step_since, ..update }, "promoted")
            }
            _ => bail!("the update is not at a pause or an approval; --full skips every remaining step"),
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
    let separator = if std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" };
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
