//! The update that a Rollout has under way, and the commands that steer it.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;

/// On a ReplicaSet that a Rollout has made: the fingerprint of the template as it was written
/// there.
pub const SOURCE: &str = "windlass.dev/template-hash";
/// On a ReplicaSet that has been the stable revision: a number that is higher for each later one.
pub const PROMOTION: &str = "windlass.dev/promotion";
/// On a ReplicaSet whose update was aborted: why.
pub const ABORTED: &str = "windlass.dev/aborted";
/// On the new revision's ReplicaSet: `status.update` as JSON, without its samples.
pub const UPDATE: &str = "windlass.dev/update";
/// On the stable revision's ReplicaSet: `status.claims` as JSON.
pub const CLAIMS: &str = "windlass.dev/claims";
/// On the ReplicaSet of a single pod: the node that is being drained of it. A second pod runs
/// meanwhile.
pub const REPLACING: &str = "windlass.dev/replacing";
/// The annotations from which a Rollout that has lost its status carries on.
pub const RECORD: [&str; 4] = [PROMOTION, ABORTED, UPDATE, CLAIMS];

/// The update under way. `kubectl windlass rollout` promotes, aborts and retries by editing it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Update {
    /// The ReplicaSet of the new revision.
    pub replica_set: String,
    /// The spec's steps, and any gate that was edited out of them before it had passed.
    pub steps: Vec<PlannedStep>,
    /// A hash of the steps and checks that the spec had when `steps` was written.
    pub steps_hash: Option<String>,
    /// How many steps are done.
    pub step: i32,
    /// When the present step began.
    #[schemars(schema_with = "schema::time")]
    pub step_since: Timestamp,
    /// Why the Rollout has gone back to the stable revision.
    pub aborted: Option<String>,
    /// Of the checks that have begun.
    pub checks: Vec<CheckResult>,
    /// The checks that run beside the steps.
    pub background_checks: Vec<BackgroundCheck>,
    /// The Services that have been users' way in. None gets the new revision before the last gate.
    pub active_services: Vec<String>,
}

/// One step of the update.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlannedStep {
    /// What it waits for.
    pub kind: StepKind,
    /// The new revision's share during it.
    pub percent: i32,
    /// How long a pause lasts, in ISO 8601.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        with = "Option<String>",
        regex(pattern = r"^PT([0-9]{1,7}H)?([0-9]{1,2}M)?([0-9]{1,2}(\.[0-9]{1,9})?S)?$")
    )]
    pub duration: Option<SignedDuration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckVersion>,
    /// An edit has removed or changed this gate, so only a promotion opens it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StepKind {
    Preview,
    Weight,
    Pause,
    Check,
    #[default]
    Approval,
}

/// A check, as it was defined at one time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CheckVersion {
    /// The check's name.
    pub name: String,
    /// A hash of its definition.
    pub hash: String,
}

/// How one check stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckResult {
    /// The position of its step, or for a background check of the step at which it began.
    pub step: i32,
    /// The check's name.
    pub name: String,
    /// Good samples.
    pub successes: i32,
    /// Bad samples.
    pub failures: i32,
    /// Whether the latest sample had no answer.
    pub unknown: bool,
    /// What the latest sample found.
    pub message: String,
    /// When it was taken.
    #[schemars(schema_with = "schema::time")]
    pub last_sample_time: Timestamp,
    /// The Job that is running.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::segment")]
    pub job: Option<String>,
}

/// A check that runs beside the steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BackgroundCheck {
    pub check: CheckVersion,
    /// A Job holds only the end of the update. A query holds every step that raises the share.
    pub is_job: bool,
    /// Whether it has its successes, and its latest sample was good.
    pub passing: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<CheckResult>,
}

/// Why a command does not apply to an update.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SteerError {
    #[error("the update has been aborted ({0}); use `rollout retry`")]
    Aborted(String),
    #[error("the update has not been aborted")]
    NotAborted,
    #[error("the update is not at a pause or an approval; --full skips every remaining step")]
    NotWaiting,
    #[error("the background check {0} is not passing yet; wait for it, or skip it with --full")]
    HeldByCheck(String),
}

impl PlannedStep {
    /// Whether no time or traffic can end it, but only a check's result or a person.
    pub fn is_gate(&self) -> bool {
        matches!(self.kind, StepKind::Check | StepKind::Approval)
    }

    pub fn awaits_promotion(&self) -> bool {
        self.removed || self.kind == StepKind::Approval
    }
}

impl fmt::Display for PlannedStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let check = self.check.as_ref().map_or("", |check| &check.name);
        match self.kind {
            StepKind::Preview => write!(f, "start the preview"),
            StepKind::Weight => write!(f, "weight {}%", self.percent),
            StepKind::Pause => write!(f, "pause {:#}", self.duration.unwrap_or_default()),
            StepKind::Check if self.removed => {
                write!(
                    f,
                    "wait for promotion, since the check {check} was changed or removed"
                )
            }
            StepKind::Check => write!(f, "check {check}"),
            StepKind::Approval if self.removed => {
                write!(
                    f,
                    "wait for promotion, at an approval that was moved or removed"
                )
            }
            StepKind::Approval => write!(f, "wait for promotion"),
        }
    }
}

impl Update {
    /// The names of the checks' Jobs that are running.
    pub fn jobs(&self) -> impl Iterator<Item = &str> {
        let background = self
            .background_checks
            .iter()
            .filter_map(|background| background.result.as_ref());
        self.checks
            .iter()
            .chain(background)
            .filter_map(|result| result.job.as_deref())
    }

    pub fn results_mut(&mut self) -> impl Iterator<Item = &mut CheckResult> {
        let background = self
            .background_checks
            .iter_mut()
            .filter_map(|background| background.result.as_mut());
        self.checks.iter_mut().chain(background)
    }

    /// Starts an update with no steps. The controller copies them from the spec when it sees it.
    pub fn begin(replica_set: &str, now: Timestamp) -> Self {
        Self {
            replica_set: replica_set.to_owned(),
            step_since: now,
            ..Self::default()
        }
    }

    /// How many of `steps` are done.
    pub fn done(&self) -> usize {
        usize::try_from(self.step)
            .unwrap_or(0)
            .min(self.steps.len())
    }

    /// Returns `None` once every step is done.
    pub fn present_step(&self) -> Option<&PlannedStep> {
        self.steps.get(self.done())
    }

    /// The share that the new revision may have now.
    pub fn percent(&self) -> i32 {
        self.present_step().map_or(100, |step| step.percent)
    }

    /// The samples of the present step's check.
    pub fn present_result(&self) -> Option<&CheckResult> {
        self.checks.iter().find(|result| result.step == self.step)
    }

    /// A background check that keeps the present step from ending.
    pub fn holding_check(&self) -> Option<&BackgroundCheck> {
        let present = self.present_step()?;
        if present.percent == 0 {
            return None;
        }

        let next = self.steps.get(self.done() + 1);
        let is_last = next.is_none();
        let raises_share = next.is_none_or(|next| next.percent > present.percent);

        self.background_checks.iter().find(|check| {
            let must_pass_now = if check.is_job { is_last } else { raises_share };
            must_pass_now && !check.passing
        })
    }

    pub fn end_step(&mut self, now: Timestamp) {
        self.step = self.step.max(0).saturating_add(1);
        self.step_since = now;
    }

    fn refuse_if_aborted(&self) -> Result<(), SteerError> {
        match &self.aborted {
            Some(why) => Err(SteerError::Aborted(why.clone())),
            None => Ok(()),
        }
    }

    /// Ends a pause or an approval.
    pub fn promote(&mut self, now: Timestamp) -> Result<(), SteerError> {
        self.refuse_if_aborted()?;

        let is_waiting = self
            .present_step()
            .is_some_and(|step| step.awaits_promotion() || step.kind == StepKind::Pause);
        if !is_waiting {
            return Err(SteerError::NotWaiting);
        }
        if let Some(holding) = self.holding_check() {
            return Err(SteerError::HeldByCheck(holding.check.name.clone()));
        }

        self.end_step(now);
        Ok(())
    }

    /// Skips every remaining step, and the background checks.
    pub fn promote_fully(&mut self, now: Timestamp) -> Result<(), SteerError> {
        self.refuse_if_aborted()?;

        self.step = self.steps.len() as i32;
        self.step_since = now;
        self.background_checks.clear();
        Ok(())
    }

    /// An update that is already aborted keeps its first reason.
    pub fn abort(&mut self, why: impl Into<String>) {
        self.aborted.get_or_insert(why.into());
    }

    pub fn retry(&mut self, now: Timestamp) -> Result<(), SteerError> {
        if self.aborted.is_none() {
            return Err(SteerError::NotAborted);
        }

        *self = Self::begin(&self.replica_set, now);
        Ok(())
    }
}
