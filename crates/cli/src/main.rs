//! `kubectl windlass`.
//!
//! ```text
//! files or cluster ──▶ State ──▶ admission engine ──▶ placement engine ──▶ text or JSON
//! ```
//!
//! It calls the engines that the servers call, so a preview cannot disagree with them.
#![forbid(unsafe_code)]

mod approve;
mod connection;
mod explain;
mod files;
mod handover;
mod rollout;
mod session;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Says what Windlass will do, and why.
#[derive(Parser)]
#[command(name = "kubectl-windlass", bin_name = "kubectl windlass", version)]
struct Args {
    #[command(flatten)]
    connection: connection::Flags,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show how manifests would be admitted and placed. Nothing is written.
    ///
    /// Exits with 0 if all are admitted and placeable, 1 if not, and 2 on bad input.
    Explain(explain::Args),
    /// Let the scheduler bind pods that wait for approval, or forbid it
    Approve(approve::Args),
    /// Watch and steer a Rollout
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Hand a Deployment's pods to a new Rollout, without restarting any
    Adopt(handover::Args),
    /// Hand a Rollout's pods to a new Deployment, without restarting any
    Release(handover::Args),
}

fn main() -> ExitCode {
    let Args { connection, command } = Args::parse();
    let outcome = match command {
        Command::Explain(args) => explain::run(&args, &connection),
        Command::Approve(args) => connection.connected(async |session| approve::run(&args, &session).await),
        Command::Rollout(command) => {
            connection.connected(async |session| rollout::run(&command, &session).await)
        }
        Command::Adopt(args) => connection.connected(async |session| handover::adopt(&args, &session).await),
        Command::Release(args) => {
            connection.connected(async |session| handover::release(&args, &session).await)
        }
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {}", terminal::paragraph(&format!("{error:#}")));
            ExitCode::from(2)
        }
    }
}
