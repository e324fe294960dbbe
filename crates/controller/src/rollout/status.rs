//! A Rollout's status, from its revisions. Pure.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use windlass_api::{
    condition::{Observation, READY, Truth, whole_seconds},
    v1alpha1::RolloutStatus,
};

use super::{
    observed::{Revision, Rollout},
    plan::Bounds,
};

const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const STALLED: &str = "ProgressDeadlineExceeded";
const REFUSED: &str = "ReplicaSetCreateError";

/// `refused` is the API server's objection to the present template.
pub fn observe(
    rollout: &Rollout,
    revisions: &[Revision],
    refused: Option<&str>,
    now: Timestamp,
) -> RolloutStatus {
    let (spec, before, bounds) = (&rollout.spec, &rollout.status, Bounds::of(&rollout.spec));
    let current = rollout.current(revisions).map(|index| &revisions[index]);
    let narrow = |count: i64| i32::try_from(count.max(0)).unwrap_or(i32::MAX);
    let sum = |count: fn(&Revision) -> i64| narrow(revisions.iter().map(count).sum());
    let mut status = RolloutStatus {
        observed_generation: rollout.metadata.generation,
        replicas: sum(|own| own.pods),
        updated_replicas: narrow(current.map_or(0, |own| own.pods)),
        ready_replicas: sum(|own| own.ready),
        available_replicas: sum(|own| own.available),
        unavailable_replicas: sum(|own| own.replicas - own.serving()),
        selector: spec.selector.to_query(),
        revision: current.map_or(before.revision, |own| own.number),
        ..before.clone()
    };
    let counts = [status.replicas, status.updated_replicas, status.available_replicas];
    let is_complete = current.is_some() && counts == [spec.replicas; 3];
    // Pods that fail later are a matter of availability, and start no deadline.
    let was_complete = before.conditions.get(PROGRESSING).is_some_and(|own| own.reason == COMPLETE)
        && current.is_some()
        && (status.revision, status.replicas) == (before.revision, status.updated_replicas);
    let has_progressed = status.revision != before.revision
        || status.updated_replicas > before.updated_replicas
        || status.replicas - status.updated_replicas < before.replicas - before.updated_replicas
        || status.ready_replicas > before.ready_replicas
        || status.available_replicas > before.available_replicas;
    let is_under_way = !(is_complete || was_complete || spec.paused || refused.is_some());
    let since = before.last_progress_time.filter(|_| !has_progressed).unwrap_or(whole_seconds(now));
    status.last_progress_time = is_under_way.then_some(since);

    let tally = format!(
        "{} of {} pods are up to date, {} available",
        status.updated_replicas, spec.replicas, status.available_replicas
    );
    let (progressing, reason, message) = match refused {
        Some(why) => (Truth::False, REFUSED, format!("the running pods stay; fix spec.template: {why}")),
        None if spec.paused => {
            (Truth::Unknown, "Paused", "updates wait until spec.paused is false".to_owned())
        }
        None if !is_under_way => {
            (Truth::True, COMPLETE, format!("revision {} has rolled out", status.revision))
        }
        None if until_deadline(rollout, &status, now).is_none() => (
            Truth::False,
            STALLED,
            format!("no progress for {} seconds; {tally}", spec.progress_deadline_seconds),
        ),
        None => (Truth::True, "ReplicaSetUpdated", tally.clone()),
    };
    let (at, conditions) =
        (Observation { generation: rollout.metadata.generation, now }, &mut status.conditions);
    match reason {
        _ if is_complete => conditions.set(at, READY, true, "Complete", ""),
        COMPLETE => conditions.set(at, READY, false, "ReplicasUnavailable", tally),
        reason => conditions.set(at, READY, false, reason, message.clone()),
    }
    let has_enough = i64::from(status.available_replicas) >= bounds.least_available;
    conditions.set(
        at,
        "Available",
        has_enough,
        if has_enough { "MinimumReplicasAvailable" } else { "MinimumReplicasUnavailable" },
        "",
    );
    conditions.set(at, PROGRESSING, progressing, reason, message);
    match current.into_iter().chain(revisions).find_map(|own| own.failure.as_ref()) {
        Some((reason, message)) => conditions.set(at, "ReplicaFailure", true, reason, message),
        None => conditions.remove("ReplicaFailure"),
    }
    status
}

/// How long an update that is under way may still make no progress.
pub fn until_deadline(rollout: &Rollout, status: &RolloutStatus, now: Timestamp) -> Option<Duration> {
    let allowed = SignedDuration::from_secs(rollout.spec.progress_deadline_seconds.into());
    Duration::try_from(allowed - now.duration_since(status.last_progress_time?)).ok()
}

/// The reason and message of a failure that `before` did not have.
pub fn new_trouble<'a>(before: &RolloutStatus, after: &'a RolloutStatus) -> Option<(&'static str, &'a str)> {
    let now = after.conditions.get(PROGRESSING)?;
    let is_new = before.conditions.get(PROGRESSING).is_none_or(|own| own.reason != now.reason);
    Some(([STALLED, REFUSED].into_iter().find(|reason| is_new && *reason == now.reason)?, &now.message))
}
