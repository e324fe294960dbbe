//! The placement engine: which node a pod goes to, and why.
//!
//! ```text
//! objects ── apply ──▶ cluster index ──▶ plugins ──▶ cycle ──▶ Decision, Explanation
//!               │                           ▲          ▲
//!               └────▶ queue ───────────────┼──────────┘
//!                      Config ── profiles ──┘
//! ```
//!
//! It has no client and no clock. A [`Simulator`] says where pods would go. A [`Scheduler`] adds
//! the queue and the reservations: its caller feeds it from watches and carries out each
//! [`Decision`].
#![forbid(unsafe_code)]

mod approval;
mod cluster;
mod condition;
pub mod config;
mod custom;
mod cycle;
mod decision;
mod diagnosis;
pub mod eviction;
mod filters;
mod gang;
mod lines;
mod model;
mod plugin;
mod plugins;
mod precedence;
mod preemption;
mod profile;
mod queue;
mod scheduler;
mod simulator;
mod strict;
mod victims;

pub use approval::{ApprovalEndpoint, ApprovalStep};
pub use cluster::{
    Allocated, AllocationError, Edit, Kind, Mark, ObjectEdit, Preparation, Seen, Write,
    approvals::Denial,
};
pub use condition::room_kept_message;
pub use config::Config;
pub use custom::{CustomPlugin, Hook, Objection, PluginFuture, Steps};
pub use decision::{
    Decision, Outcome, Question, Report, Reservation, ReservationLost, ReservedPod,
};
pub use gang::GangError;
pub use model::{
    Key,
    group::{GANG_KEY, NO_CONTROLLER, POD_GROUP_LABEL},
    json::Json,
    pod::{Bulk, Pod, Shape},
    taint::Tolerance,
};
pub use plugins::external::Custom;
pub use queue::Backlog;
pub use scheduler::{
    IndexSize, Scheduler,
    blocker::{Blocker, BlockerReason},
    outlook::{Forecast, Outlook},
    teams::{QueuePlace, QueueReport},
};
pub use simulator::{
    Simulator,
    explain::{Explanation, NodeExplanation, Warning},
    remedy::Remedy,
    trial::{Seat, Trial},
};
