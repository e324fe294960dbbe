//! The placement engine: which node a pod goes to, and why.
//!
//! ```text
//! objects ── apply ──▶ cluster index ──▶ plugins ──▶ cycle ──▶ Decision, Explanation
//!               │                           ▲          ▲
//!               └────▶ queue ───────────────┼──────────┘
//!                      Config ── profiles ──┘
//! ```
//!
//! It has no client and no clock. The scheduler feeds a [`Scheduler`] from its watches and carries
//! out each [`Decision`]; `explain` feeds one from files.
#![forbid(unsafe_code)]

mod cluster;
pub mod config;
mod cycle;
mod decision;
mod diagnosis;
pub mod eviction;
mod explain;
mod filters;
mod gang;
mod model;
mod plugin;
mod plugins;
mod profile;
mod queue;
mod remedy;
mod scheduler;
mod strict;
mod trial;

pub use cluster::{Kind, storage::ClaimPlan};
pub use config::Config;
pub use decision::{ApprovalStep, Decision, Outcome, Question, Report, Reservation, Steps};
pub use explain::{Explanation, NodeExplanation};
pub use model::{
    Key,
    group::{NO_CONTROLLER, POD_GROUP_LABEL},
    pod::{Pod, Shape},
    taint::Tolerance,
};
pub use plugins::{
    approval::ApprovalEndpoint,
    external::{Custom, Hooks, Objection, Plugin, PluginFuture},
};
pub use queue::Backlog;
pub use remedy::Remedy;
pub use scheduler::{
    Scheduler,
    blocker::{Blocker, BlockerReason},
    outlook::{Forecast, Outlook, ROOM_KEPT_FOR_APPROVAL},
};
pub use trial::{Mark, Trial};
