//! `kubectl windlass`.
//!
//! ```text
//! files or cluster ─▶ State ─▶ admission engine ─▶ placement engine ─▶ explain, why, test, audit
//! ```
//!
//! It calls the engines that the servers call, so a preview cannot disagree with them.
#![forbid(unsafe_code)]

mod approve;
mod audit;
mod completion;
mod conditions;
mod connection;
mod definitions;
mod doctor;
mod explain;
mod files;
mod handover;
mod import;
mod junit;
mod kubeconfig;
mod policy_test;
mod queues;
mod reference;
mod rollout;
mod session;
mod snapshot;
mod source;
mod terminal;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

// Manifests are mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Says what Windlass will do, and why.
///
/// Each command exits with 0 if all is well, 1 if it found something that is not, and 2 on bad
/// input.
#[derive(Parser)]
#[command(
    name = "kubectl-windlass",
    bin_name = "kubectl windlass",
    version,
    args_override_self = true
)]
#[command(after_help = "Examples:
  kubectl windlass explain -f deployment.yaml
  kubectl windlass why web-6c9f8-x2x7k
  kubectl windlass audit -A -f new-policy.yaml")]
struct Args {
    #[command(flatten)]
    connection: connection::Flags,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show how manifests would be admitted and placed
    Explain(explain::Args),
    /// Show why a pod, a workload or a PodGroup waits, and where a pod's sidecars and defaults
    /// come from
    Why(why::Args),
    /// Show what each Queue is guaranteed, uses and borrows
    Queues(queues::Args),
    /// Run tests of your policies, offline
    Test(policy_test::Args),
    /// List what breaks a policy, also one that is not applied yet
    Audit(audit::Args),
    /// Convert the objects of Kyverno, Gatekeeper, Argo Rollouts, KEDA, Kueue and Volcano,
    /// built-in policies, HPAs and ElasticQuotas
    Import(import::Args),
    /// Print the cluster as a file for --state, without Secrets or env values
    Snapshot(snapshot::Args),
    /// Check that Windlass is installed and works
    Doctor(doctor::Args),
    /// Create the definitions that gangs or audit reports need, unless the cluster has them
    AddDefinitions(definitions::Args),
    /// Let the scheduler bind pods that wait for approval, or forbid it
    #[command(after_help = "Examples:
  kubectl windlass approve podgroup/training --reason 'within budget'")]
    Approve(approve::Args),
    /// Watch and steer a Rollout
    #[command(subcommand)]
    #[command(after_help = "Examples:
  kubectl windlass rollout status --watch web
  kubectl windlass rollout promote web")]
    Rollout(rollout::Command),
    /// Hand a Deployment's pods to a new Rollout, without restarting any
    #[command(after_help = "Examples:\n  kubectl windlass adopt deployment/web")]
    Adopt(handover::Args),
    /// Hand a Rollout's pods to a new Deployment, without restarting any
    #[command(after_help = "Examples:\n  kubectl windlass release rollout/web")]
    Release(handover::Args),
    /// Print a completion script
    Completion(completion::Args),
}

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let outcome = match words.split_first() {
        Some((first, rest)) if first == "__complete" => {
            completion::candidates(rest, Args::command())
        }
        _ => run(Args::parse()),
    };

    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            terminal::fail(&format!("{error:#}"));
            ExitCode::from(2)
        }
    }
}

/// Returns whether all is well.
fn run(args: Args) -> anyhow::Result<bool> {
    let Args {
        connection,
        command,
    } = args;
    match command {
        Command::Explain(args) => explain::run(&args, &connection),
        Command::Why(args) => why::run(&args, &connection),
        Command::Queues(args) => queues::run(&args, &connection),
        Command::Test(args) => policy_test::run(&args, &connection),
        Command::Audit(args) => audit::run(&args, &connection),
        Command::Import(args) => import::run(&args),
        Command::Snapshot(args) => connection.connected(async |session| {
            snapshot::run(&args, &session, connection.kube_version).await
        }),
        Command::Doctor(args) => {
            connection.connected(async |session| doctor::run(&args, &session).await)
        }
        Command::AddDefinitions(args) => {
            connection.connected(async |session| definitions::run(&args, &session).await)
        }
        Command::Approve(args) => {
            connection.connected(async |session| approve::run(&args, &session).await)
        }
        Command::Rollout(command) => {
            connection.connected(async |session| rollout::run(&command, &session).await)
        }
        Command::Adopt(args) => {
            connection.connected(async |session| handover::adopt(&args, &session).await)
        }
        Command::Release(args) => {
            connection.connected(async |session| handover::release(&args, &session).await)
        }
        Command::Completion(args) => completion::script(&args, Args::command()),
    }
}
