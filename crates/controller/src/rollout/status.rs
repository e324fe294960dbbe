//! A Rollout's counts and conditions. Pure.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use windlass_api::{
    condition::{Observation, READY, Truth, whole_seconds},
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
    let is_whole =
        current.is_some_and(|current| [current.pods, current.available] == [rollout.desired(); 2]);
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
        is_at_rest: is_complete || is_alone && was_complete,
    };

    let since = if has_progressed(before, &status) {
        None
    } else {
        status.last_progress_time
    };
    status.last_progress_time = standing
        .is_timed()
        .then(|| since.unwrap_or(whole_seconds(now)));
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
        selector: scaling::query(rollout, revisions, &measured.scale),
        selected_replicas: narrow(scaling::total(revisions, &measured.scale, |revision| {
            revision.pods
        })),
        serving_selector: scaling::query(rollout, revisions, &measured.serving),
        revision: current.map_or(rollout.status.revision, |revision| revision.number),
        ..rollout.status.clone()
    }
}

/// Whether only the present template is left. An old revision that is kept for the way back does
/// not count.
fn is_alone(
    Situation {
        rollout,
        revisions,
        routing,
    }: Situation<'_>,
    status: &RolloutStatus,
) -> bool {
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
    let active = routing.services[0]
        .revision()
        .map(|index| &revisions[index].metadata.name);
    let is_reached =
        rollout.spec.services()[0].is_none() || active == Some(&status.stable_replica_set);
    let follows_active =
        |former: &FormerService| routing.services[0].revision() == Some(former.revision);

    i64::from(status.replicas - status.updated_replicas) <= kept
        && (status.update.is_none() || !rollout.has_steps())
        && routing.former_services.iter().all(follows_active)
        && is_reached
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
        self.situation
            .rollout
            .status
            .update
            .as_ref()?
            .aborted
            .as_ref()
    }

    fn is_timed(&self) -> bool {
        let is_halted = self.situation.rollout.spec.paused
            || self.aborted().is_some()
            || self.trouble.refused.is_some();
        !self.is_at_rest && !is_halted && self.wait.as_ref().is_none_or(|wait| wait.is_timed)
    }

    fn progressing(&self, status: &RolloutStatus, now: Timestamp) -> (Truth, Cause) {
        let rollout = self.situation.rollout;
        if let Some(why) = &self.trouble.refused {
            return (
                Truth::False,
                cause(
                    REFUSED,
                    format!("the running pods stay; fix spec.template: {why}"),
                ),
            );
        }
        if rollout.has_lost_stable(self.situation.revisions) && !rollout.has_stable_template() {
            let message = format!(
                "the stable ReplicaSet {} has been deleted; \
                 apply its template to make it again, or `promote --full` the new one",
                status.stable_replica_set
            );
            return (Truth::False, cause(STABLE_LOST, message));
        }
        if let Some(why) = self.aborted() {
            return (Truth::False, cause(ABORTED, why));
        }
        if let Some(why) = &self.situation.routing.problem {
            return (Truth::False, cause(MISROUTED, why));
        }
        if rollout.spec.paused {
            return (
                Truth::Unknown,
                cause("Paused", "updates wait until spec.paused is false"),
            );
        }
        if self.is_at_rest {
            return (
                Truth::True,
                cause(
                    COMPLETE,
                    format!("revision {} has rolled out", status.revision),
                ),
            );
        }
        if status.last_progress_time.is_some() && until_deadline(rollout, status, now).is_none() {
            let deadline = rollout.spec.progress_deadline_seconds;
            return (
                Truth::False,
                cause(
                    STALLED,
                    format!(
                        "no progress for {deadline} seconds; {}",
                        tally(rollout, status)
                    ),
                ),
            );
        }
        (Truth::True, self.place(status))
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
        let Situation {
            rollout, revisions, ..
        } = self.situation;
        let at = Observation {
            generation: rollout.metadata.generation,
            now,
        };
        let (progressing, state) = self.progressing(status, now);

        let ready = match &*state.reason {
            _ if self.is_complete => cause("Complete", ""),
            COMPLETE => cause("ReplicasUnavailable", tally(rollout, status)),
            _ => state.clone(),
        };
        status
            .conditions
            .set(at, READY, self.is_complete, &ready.reason, ready.message);

        // A preview serves nobody, however many pods it has.
        let serving = scaling::total(
            revisions,
            &scaling::measured(self.situation).serving,
            |revision| revision.available,
        );
        let has_enough = serving >= Bounds::of(&rollout.spec).least_available;
        let reason = if has_enough {
            "MinimumReplicasAvailable"
        } else {
            "MinimumReplicasUnavailable"
        };
        let message = if has_enough {
            String::new()
        } else {
            format!("users reach {serving} available pods")
        };
        status
            .conditions
            .set(at, "Available", has_enough, reason, message);
        status.conditions.set(
            at,
            PROGRESSING,
            progressing,
            &state.reason,
            state.message.clone(),
        );

        let failure = current
            .into_iter()
            .chain(revisions)
            .find_map(|revision| revision.failure.as_ref());
        let is_reconciling = progressing == Truth::True && !self.is_complete;
        // Flux and other users of kstatus know `Stalled` and `Reconciling`.
        let passing = [
            (
                "ReplicaFailure",
                failure.map(|failure| cause(&failure.reason, &failure.message)),
            ),
            (
                "Stalled",
                (progressing == Truth::False).then(|| state.clone()),
            ),
            ("Reconciling", is_reconciling.then(|| state.clone())),
            (
                CONFLICT,
                self.trouble
                    .conflict
                    .as_ref()
                    .map(|why| cause("DeploymentIsBack", why)),
            ),
            (FAILED_OVER, self.failed_over()),
        ];
        for (kind, cause) in passing {
            match cause {
                Some(Cause { reason, message }) => {
                    status.conditions.set(at, kind, true, &reason, message)
                }
                None => status.conditions.remove(kind),
            }
        }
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
