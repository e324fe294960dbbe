//! Why a pod for which the engine found a node is not bound after all.

use std::{fmt::Display, time::Duration};

// These are reasons of a pod's `PodScheduled` condition.
pub const SCHEDULER_ERROR: &str = "SchedulerError";
pub const WAITING_FOR_APPROVAL: &str = "WaitingForApproval";
pub const APPROVAL_DENIED: &str = "ApprovalDenied";
pub const APPROVAL_TIMED_OUT: &str = "ApprovalTimedOut";

pub struct Setback {
    pub reason: &'static str,
    pub message: String,
    /// The next attempt comes no sooner than this.
    pub retry_after: Duration,
}

impl Setback {
    pub fn error(cause: impl Display) -> Self {
        Self {
            reason: SCHEDULER_ERROR,
            message: cause.to_string(),
            retry_after: Duration::ZERO,
        }
    }

    /// The `result` label under which the attempt is counted.
    pub fn attempt_result(&self) -> &'static str {
        if self.reason == SCHEDULER_ERROR {
            "error"
        } else {
            "unschedulable"
        }
    }
}
