//! The scheduler, as a library for binaries that add plugins of their own.
//!
//! ```text
//! watches ──▶ engine ── decisions ─┬─▶ prepare (approval, allocations, plugins) ──▶ bind
//!               ▲                  ├─▶ evict
//!               └── failures ──────┴─▶ reports  (status and events, after binds)
//! ```
//!
//! One thread owns the engine and decides in order; the writes run behind it, concurrently. Every
//! replica keeps its index current, and only the leader decides.
//!
//! `examples/cool_nodes.rs` is a whole scheduler with one more [`Plugin`].
#![forbid(unsafe_code)]

mod approval;
mod approval_status;
mod approvers;
mod bind;
mod catch_up;
mod dispatch;
mod driver;
mod edit;
mod events;
mod evict;
mod group_status;
mod in_flight;
mod job_tracking;
mod metrics;
mod pace;
mod prepare;
mod queue_status;
mod report_queue;
mod reports;
mod setback;
mod settings;
mod shared;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
pub use serde_json::Value;
use windlass_placement::Custom;
pub use windlass_placement::{CustomPlugin as Plugin, Objection, PluginFuture};
use windlass_server::Flags;

/// Places the pods that name one of its profiles in `schedulerName`.
#[derive(Parser)]
#[command(name = "windlass-scheduler", version)]
struct Args {
    #[command(flatten)]
    flags: Flags,
    /// A KubeSchedulerConfiguration; flags win over its clientConnection
    /// [default: one profile, windlass]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Allow the profile name default-scheduler and kube-scheduler's Lease
    #[arg(long)]
    replace_default_scheduler: bool,
}

/// A scheduler program.
#[derive(Default)]
pub struct Scheduler {
    custom: Vec<Custom>,
}

impl Scheduler {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a plugin that profiles can enable by `name`. For each of them, `make` gets the plugin's
    /// `args`, or `{}`; its error stops the program at start.
    #[must_use]
    pub fn plugin<P: Plugin>(
        mut self,
        name: &'static str,
        make: impl Fn(&Value) -> Result<P, String> + Sync + 'static,
    ) -> Self {
        self.custom.push(Custom::new(name, make));
        self
    }

    /// Reads the command line, and serves until SIGTERM.
    pub fn run(self) -> ExitCode {
        let Args {
            mut flags,
            config,
            replace_default_scheduler,
        } = Args::parse();

        let loaded = settings::load(
            config.as_deref(),
            replace_default_scheduler,
            &self.custom,
            &mut flags,
        );
        let settings = match loaded {
            Ok(settings) => settings,
            Err(error) => {
                eprintln!("error: {error:#}");
                return ExitCode::from(2);
            }
        };

        windlass_server::run(flags, &mut pace::runtime(), async |server| {
            driver::run(server, settings).await
        })
    }
}
