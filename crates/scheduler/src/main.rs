//! The scheduler.
//!
//! ```text
//! watches ──▶ engine ── decisions ─┬─▶ bind     (concurrently)
//!               ▲                  ├─▶ evict
//!               └── failures ──────┴─▶ reports  (status and events, after binds)
//! ```
//!
//! One thread owns the engine and decides in order. Every replica keeps its index current; only the
//! leader decides.
#![forbid(unsafe_code)]

mod bind;
mod driver;
mod evict;
mod metrics;
mod reports;
mod settings;
mod shared;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use windlass_service::Flags;

/// Places the pods that name one of its profiles in `schedulerName`.
#[derive(Parser)]
#[command(name = "windlass-scheduler", version)]
struct Args {
    #[command(flatten)]
    flags: Flags,
    /// A KubeSchedulerConfiguration; flags win over its clientConnection [default: one profile, windlass]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Allow the profile name default-scheduler and kube-scheduler's Lease
    #[arg(long)]
    replace_default_scheduler: bool,
}

fn main() -> ExitCode {
    let Args { mut flags, config, replace_default_scheduler } = Args::parse();
    match settings::load(config.as_deref(), replace_default_scheduler, &mut flags) {
        Ok(config) => windlass_service::run(flags, 1, async |server| driver::run(server, config).await),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
