//! A Rollout's counts and conditions. Pure.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use windlass_api::{
    condition::{Conditions, Observation, READY, Truth, whole_seconds},
    v1alpha1::RolloutStatus,
};

use super::{
    course::Course,
    observed::{FormerService, Revision, Rollout, Situation},
    scaling,
    sizes::Bounds,
    wait::{self, Wait},
};

pub const PROGRESSING: &str = "Progressing";
pub const CONFLICT: &str = "DeploymentConflict";
pub const FAILED_OVER: &str = "FailedOver";
pub const STALLED: &str = "ProgressDeadlineExceeded";
pub const REFUSED: &str = "ReplicaSetCreateError";
pub const ABORTED: &str = "Aborted";
pub const MISROUTED: &str = "RoutingError";
pub const STABLE_LOST: &str = "StableRevisionLost";
const AVAILABLE: &str = "Available";
const COMPLETE: &str = "NewReplicaSetAvailable";

#[derive(Default)]
pub struct Trouble {
    /// The API server's objection to the present template.
    pub refused: Option<String>,
    /// An adopted Deployment exists again.
    pub conflict: Option<String>,
}

/// The reason and the message of a condition.
#[derive(Clone)]
struct Cause {
    reason: String,
    message: String,
}

fn cause(reason: &str, message: impl Into<String>) -> Cause {
    Cause {
        reason: reason.to_owned(),
        message: message.into(),
    }
}

/// The condition `Progressing`.
struct Progressing {
    truth: Truth,
    cause: Cause,
}

/// What the conditions are drawn from.
struct Standing<'a> {
    situation: Situation<'a>,
    trouble: &'a Trouble,
    wait: Option<Wait>,
    is_complete: bool,
    /// Pods that fail after an update are a matter of availability, and start no deadline.
    is_at_rest: bool,
}

/// Adds counts and conditions to a status whose progress is up to date. `before` is the stored one.
pub fn observe(
    situation: Situation<'_>,
    before: &RolloutStatus,
    trouble: &Trouble,
    now: Timestamp,
) -> RolloutStatus {
    let Situation {
        rollout, revisions, ..
    } = situation;
    let current = rollout.current(revisions).map(|index| &revisions[index]);
    let mut status = counted(situation, current);

    let is_alone =
        current.is_some() && !rollout.has_lost_stable(revisions) && is_alone(situation, &status);
    let desired = rollout.desired();
    let is_whole =
        current.is_some_and(|current| current.pods == desired && current.available == desired);
    let is_complete = is_alone && is_whole && situation.routing.problem.is_none();
    let was_complete = status.revision == before.revision
        && before
            .conditions
            .get(PROGRESSING)
            .is_some_and(|progressing| progressing.reason == COMPLETE);

    let wait = match (Course::of(rollout, revisions), rollout.update()) {
        (Some(course), Some(update)) if rollout.has_steps() => {
            wait::of(situation, course, update, now)
        }
        _ => None,
    };
    let standing = Standing {
        situation,
        trouble,
        wait,
        is_complete,
        is_at_rest: is_complete || (is_alone && was_complete),
    };

    if !standing.is_timed() {
        status.last_progress_time = None;
    } else if status.last_progress_time.is_none() || has_progressed(before, &status) {
        status.last_progress_time = Some(whole_seconds(now));
    }
    standing.set_conditions(&mut status, current, now);
    status
}

fn counted(situation: Situation<'_>, current: Option<&Revision>) -> RolloutStatus {
    let Situation {
        rollout, revisions, ..
    } = situation;
    let narrow = |count: i64| i32::try_from(count.max(0)).unwrap_or(i32::MAX);
    let sum = |count: fn(&Revision) -> i64| narrow(revisions.iter().map(count).sum());
    let measured = scaling::measured(situation);

    RolloutStatus {
        observed_generation: rollout.metadata.generation,
        replicas: sum(|revision| revision.pods),
        updated_replicas: narrow(current.map_or(0, |revision| revision.pods)),
        ready_replicas: sum(|revision| revision.ready),
        available_replicas: sum(|revision| revision.available),
        unavailable_replicas: sum(|revision| revision.replicas - revision.serving()),
        selector: measured.scale.query(rollout, revisions),
        selected_replicas: narrow(measured.scale.total(revisions, |revision| revision.pods)),
        serving_selector: measured.serving.query(rollout, revisions),
        revision: current.map_or(rollout.status.revision, |revision| revision.number),
        ..rollout.status.clone()
    }
}

/// Whether only the present template is left. An old revision that is kept for the way back does
/// not count.
fn is_alone(situation: Situation<'_>, status: &RolloutStatus) -> bool {
    let Situation {
        rollout,
        revisions,
        routing,
    } = situation;
    let is_kept = |revision: &&Revision| {
        status
            .routed
            .iter()
            .any(|routed| routed.replica_set == revision.metadata.name && routed.until.is_some())
    };
    let kept: i64 = revisions
        .iter()
        .filter(is_kept)
        .map(|revision| revision.pods)
        .sum();
    let old_pods = i64::from(status.replicas - status.updated_replicas);
    let has_steps_left = status.update.is_some() && rollout.has_steps();

    let active = routing.active().revision();
    let is_stable_reached = rollout.spec.active_service().is_none()
        || active.is_some_and(|index| revisions[index].metadata.name == status.stable_replica_set);
    let follows_active = |former: &FormerService| active == Some(former.revision);

    old_pods <= kept
        && !has_steps_left
        && is_stable_reached
        && routing.former_services.iter().all(follows_active)
}

fn has_progressed(before: &RolloutStatus, after: &RolloutStatus) -> bool {
    after.revision != before.revision
        || after.updated_replicas > before.updated_replicas
        || after.replicas - after.updated_replicas < before.replicas - before.updated_replicas
        || after.ready_replicas > before.ready_replicas
        || after.available_replicas > before.available_replicas
}

fn tally(rollout: &Rollout, status: &RolloutStatus) -> String {
    format!(
        "{} of {} pods are up to date, {} available",
        status.updated_replicas, rollout.spec.replicas, status.available_replicas
    )
}

impl Standing<'_> {
    fn aborted(&self) -> Option<&String> {
        let update = self.situation.rollout.status.update.as_ref()?;
        update.aborted.as_ref()
    }

    fn is_timed(&self) -> bool {
        let is_halted = self.situation.rollout.spec.paused
            || self.aborted().is_some()
            || self.trouble.refused.is_some();
        !self.is_at_rest && !is_halted && self.wait.as_ref().is_none_or(|wait| wait.is_timed)
    }

    /// What stops the Rollout until someone acts.
    fn blocker(&self, status: &RolloutStatus) -> Option<Cause> {
        let Situation {
            rollout,
            revisions,
            routing,
        } = self.situation;

        if let Some(why) = &self.trouble.refused {
            let message = format!("the running pods stay; fix spec.template: {why}");
            return Some(cause(REFUSED, message));
        }
        if rollout.has_lost_stable(revisions) && !rollout.has_stable_template() {
            let message = format!(
                "the stable ReplicaSet {} has been deleted; \
                 apply its template to make it again, or `promote --full` the new one",
                status.stable_replica_set
            );
            return Some(cause(STABLE_LOST, message));
        }
        if let Some(why) = self.aborted() {
            return Some(cause(ABORTED, why));
        }
        routing.problem.as_ref().map(|why| cause(MISROUTED, why))
    }

    fn progressing(&self, status: &RolloutStatus, now: Timestamp) -> Progressing {
        let rollout = self.situation.rollout;
        let is_overdue =
            status.last_progress_time.is_some() && until_deadline(rollout, status, now).is_none();

        let (truth, cause) = if let Some(blocker) = self.blocker(status) {
            (Truth::False, blocker)
        } else if rollout.spec.paused {
            let message = "updates wait until spec.paused is false";
            (Truth::Unknown, cause("Paused", message))
        } else if self.is_at_rest {
            let message = format!("revision {} has rolled out", status.revision);
            (Truth::True, cause(COMPLETE, message))
        } else if is_overdue {
            let deadline = rollout.spec.progress_deadline_seconds;
            let tally = tally(rollout, status);
            let message = format!("no progress for {deadline} seconds; {tally}");
            (Truth::False, cause(STALLED, message))
        } else {
            (Truth::True, self.place(status))
        };
        Progressing { truth, cause }
    }

    /// Where an update that is under way stands.
    fn place(&self, status: &RolloutStatus) -> Cause {
        let rollout = self.situation.rollout;
        let step = rollout.update().and_then(|update| {
            Some(format!(
                "step {} of {}: {}",
                update.done() + 1,
                update.steps.len(),
                update.present_step()?
            ))
        });
        let detail = self.wait.as_ref().and_then(|wait| wait.detail.as_ref());
        let reason = self.wait.as_ref().map_or("Stepping", |wait| wait.reason);

        match (step, detail) {
            (Some(step), Some(detail)) => cause(reason, format!("{step}; {detail}")),
            (Some(step), None) => cause(reason, step),
            (None, Some(detail)) if reason != "Stepping" => cause(reason, detail),
            (None, _) => cause("ReplicaSetUpdated", tally(rollout, status)),
        }
    }

    fn failed_over(&self) -> Option<Cause> {
        let status = &self.situation.rollout.status;
        let stand_in = status.failover.as_ref()?.replica_set.as_ref()?;
        let message = format!(
            "{stand_in} serves users until {} has ready pods again",
            status.stable_replica_set
        );
        Some(cause("StableRevisionDown", message))
    }

    fn set_conditions(
        &self,
        status: &mut RolloutStatus,
        current: Option<&Revision>,
        now: Timestamp,
    ) {
        let rollout = self.situation.rollout;
        let at = Observation {
            generation: rollout.metadata.generation,
            now,
        };
        let progressing = self.progressing(status, now);
        let ready = if self.is_complete {
            cause("Complete", "")
        } else if progressing.cause.reason == COMPLETE {
            cause("ReplicasUnavailable", tally(rollout, status))
        } else {
            progressing.cause.clone()
        };

        let conditions = &mut status.conditions;
        conditions.set(at, READY, self.is_complete, &ready.reason, ready.message);
        self.set_available(conditions, at);
        let Cause { reason, message } = &progressing.cause;
        conditions.set(at, PROGRESSING, progressing.truth, reason, message);
        self.set_passing(conditions, at, &progressing, current);
    }

    fn set_available(&self, conditions: &mut Conditions, at: Observation) {
        let Situation {
            rollout, revisions, ..
        } = self.situation;
        // A preview serves nobody, however many pods it has.
        let serving = scaling::measured(self.situation).serving;
        let pods = serving.total(revisions, |revision| revision.available);

        if pods >= Bounds::of(&rollout.spec).least_available {
            conditions.set(at, AVAILABLE, true, "MinimumReplicasAvailable", "");
        } else {
            let message = format!("users reach {pods} available pods");
            conditions.set(at, AVAILABLE, false, "MinimumReplicasUnavailable", message);
        }
    }

    /// Sets the conditions that are there only while they are true.
    fn set_passing(
        &self,
        conditions: &mut Conditions,
        at: Observation,
        progressing: &Progressing,
        current: Option<&Revision>,
    ) {
        let mut set = |kind: &str, cause: Option<Cause>| match cause {
            Some(Cause { reason, message }) => conditions.set(at, kind, true, &reason, message),
            None => conditions.remove(kind),
        };

        let mut revisions = current.into_iter().chain(self.situation.revisions);
        let failure = revisions.find_map(|revision| revision.failure.as_ref());
        set(
            "ReplicaFailure",
            failure.map(|failure| cause(&failure.reason, &failure.message)),
        );

        // Flux and other users of kstatus know these two.
        let is_stalled = progressing.truth == Truth::False;
        let is_reconciling = progressing.truth == Truth::True && !self.is_complete;
        set("Stalled", is_stalled.then(|| progressing.cause.clone()));
        set(
            "Reconciling",
            is_reconciling.then(|| progressing.cause.clone()),
        );

        let conflict = self.trouble.conflict.as_ref();
        set(CONFLICT, conflict.map(|why| cause("DeploymentIsBack", why)));
        set(FAILED_OVER, self.failed_over());
    }
}

/// How long an update that is under way may still make no progress.
pub fn until_deadline(
    rollout: &Rollout,
    status: &RolloutStatus,
    now: Timestamp,
) -> Option<Duration> {
    let allowed = SignedDuration::from_secs(rollout.spec.progress_deadline_seconds.into());
    Duration::try_from(allowed - now.duration_since(status.last_progress_time?)).ok()
}
