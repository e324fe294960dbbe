//! `rollout`: promote, abort and retry edit the status; the other commands edit the spec.

mod observed;
mod steer;
mod template;
mod view;

use std::{
    io::IsTerminal,
    time::{Duration, Instant},
};

use serde_json::json;
use windlass_api::duration;
use windlass_client::rest::Patch;

use self::{
    observed::{Observed, Progress},
    steer::{Action, steer},
};
use crate::{reference::name_in, session::Session, terminal};

/// The picture is made of three kinds of object, so it is read again rather than watched.
const REDRAW_INTERVAL: Duration = Duration::from_millis(600);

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
        #[arg(long, short, num_args = 0..=1, require_equals = true, action = clap::ArgAction::Set)]
        #[arg(default_value = "false", default_missing_value = "true")]
        watch: bool,
        /// Stop watching after this long, with exit code 1
        #[arg(long, value_name = "DURATION", value_parser = duration::parse, requires = "watch")]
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
    /// Replace every pod, by the Rollout's strategy; after an abort, with the stable revision's
    /// template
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
        #[arg(value_name = "CONTAINER=IMAGE", required = true)]
        #[arg(value_parser = template::image_change)]
        changes: Vec<template::ImageChange>,
    },
}

impl Command {
    fn target(&self) -> &Target {
        match self {
            Self::Status { target, .. }
            | Self::History { target, .. }
            | Self::Promote { target, .. }
            | Self::Abort(target)
            | Self::Retry(target)
            | Self::Undo { target, .. }
            | Self::Restart(target)
            | Self::Set(Set::Image { target, .. })
            | Self::Pause(target)
            | Self::Resume(target) => target,
        }
    }
}

pub async fn run(command: &Command, session: &Session) -> anyhow::Result<bool> {
    let name = name_in(&command.target().rollout, "rollout")?;
    let rollout = Observed::read(session, name).await?;

    let done = match command {
        Command::Status {
            watch: true,
            timeout,
            ..
        } => return watch(session, name, *timeout).await,
        Command::Status { .. } => {
            terminal::print(&view::status(&rollout))?;
            return Ok(rollout.progress() != Progress::Failed);
        }
        Command::History { output, .. } => {
            view::history(&rollout, output.format)?;
            return Ok(true);
        }
        Command::Promote { full: true, .. } => steer(session, name, Action::PromoteFully).await?,
        Command::Promote { .. } => steer(session, name, Action::Promote).await?,
        Command::Abort(_) => steer(session, name, Action::Abort).await?,
        Command::Retry(_) => steer(session, name, Action::Retry).await?,
        Command::Undo { to_revision, .. } => template::undo(session, name, *to_revision).await?,
        Command::Restart(_) => template::restart(session, rollout).await?,
        Command::Set(Set::Image { changes, .. }) => {
            template::set_images(session, &rollout, changes).await?
        }
        Command::Pause(_) => {
            set_paused(session, name, true).await?;
            "paused"
        }
        Command::Resume(_) => {
            set_paused(session, name, false).await?;
            "resumed"
        }
    };

    terminal::say(&format!("rollout/{name} {done}"))?;
    Ok(true)
}

async fn set_paused(session: &Session, name: &str, is_paused: bool) -> anyhow::Result<()> {
    let url = session.rollouts().join(name);
    let patch = json!({"spec": {"paused": is_paused}});
    session.patch(url, Patch::Merge, &patch).await
}

/// A terminal is redrawn; anything else gets each new picture below the last.
async fn watch(session: &Session, name: &str, timeout: Option<Duration>) -> anyhow::Result<bool> {
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

    let separator = if std::io::stdout().is_terminal() {
        CLEAR_SCREEN
    } else {
        "\n"
    };
    let began = Instant::now();
    let mut shown = String::new();

    loop {
        let rollout = Observed::read(session, name).await?;
        let picture = view::status(&rollout);
        if picture != shown {
            terminal::print(&format!("{separator}{picture}"))?;
            shown = picture;
        }

        match rollout.progress() {
            Progress::Succeeded => return Ok(true),
            Progress::Failed => return Ok(false),
            Progress::UnderWay => {}
        }
        if timeout.is_some_and(|limit| began.elapsed() >= limit) {
            terminal::say("still under way after --timeout")?;
            return Ok(false);
        }
        tokio::time::sleep(REDRAW_INTERVAL).await;
    }
}
