//! A Rollout's counts, conditions and events. Pure.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use windlass_api::{
    condition::{Observation, READY, Truth, whole_seconds},
    v1alpha1::{RolloutStatus, Step},
};

use super::{
    observed::{Revision, Rollout},
    progress::present_step,
    sizes::Bounds,
};

const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const STALLED: &str = "ProgressDeadlineExceeded";
const REFUSED: &str = "ReplicaSetCreateError";
const ABORTED: &str = "Aborted";
const MISROUTED: &str = "RoutingError";
const CONFLICT: &str = "DeploymentConflict";

#[derive(Default)]
pub struct Trouble {
    /// The API server's objection to the present template.
    pub refused: Option<String>,
    /// What is wrong with a Service or a route.
    pub misrouted: Option<String>,
    /// An adopted Deployment exists again.
    pub conflict: Option<String>,
}

fn counted(
    rollout: &Rollout,
    progress: RolloutStatus,
    revisions: &[Revision],
    current: Option<&Revision>,
) -> RolloutStatus {
    let narrow = |count: i64| i32::try_from(count.max(0)).unwrap_or(i32::MAX);
    let sum = |count: fn(&Revision) -> i64| narrow(revisions.iter().map(count).sum());
    RolloutStatus {
        observed_generation: rollout.metadata.generation,
        replicas: sum(|own| own.pods),
        updated_replicas: narrow(current.map_or(0, |own| own.pods)),
        ready_replicas: sum(|own| own.ready),
        available_replicas: sum(|own| own.available),
        unavailable_replicas: sum(|own| own.replicas - own.serving()),
        selector: rollout.spec.selector.to_query(),
        revision: current.map_or(progress.revision, |own| own.number),
        ..progress
    }
}

/// Adds counts and conditions to a status whose `progress` is up to date.
pub fn observe(
    rollout: &Rollout,
    progress: RolloutStatus,
    revisions: &[Revision],
    trouble: &Trouble,
    now: Timestamp,
) -> RolloutStatus {
    let (spec, before, bounds) = (&rollout.spec, &rollout.status, Bounds::of(&rollout.spec));
    let current = rollout.current(revisions).map(|index| &revisions[index]);
    let mut status = counted(rollout, progress, revisions, current);
    let (step, update) = (present_step(spec, &status), status.update.clone());
    let (aborted, check) = (
        update.as_ref().and_then(|own| own.aborted.clone()),
        update.as_ref().and_then(|own| own.checks.iter().find(|check| check.step == own.step)),
    );
    // An old revision that is kept for the way back does not hold up completion.
    let is_kept = |own: &&Revision| {
        status.routed.iter().any(|routed| routed.replica_set == own.metadata.name && routed.until.is_some())
    };
    let kept: i64 = revisions.iter().filter(is_kept).map(|own| own.pods).sum();
    let is_routed = spec.services()[0].is_none()
        || status.routed.iter().any(|own| own.replica_set == status.stable_replica_set);
    let is_alone = i64::from(status.replicas - status.updated_replicas) <= kept
        && (update.is_none() || !rollout.has_steps())
        && is_routed;
    let is_complete = is_alone
        && trouble.misrouted.is_none()
        && current.is_some_and(|own| [own.pods, own.available] == [bounds.desired; 2]);
    // Pods that fail later are a matter of availability, and start no deadline.
    let was_complete = is_alone
        && current.is_some()
        && status.revision == before.revision
        && before.conditions.get(PROGRESSING).is_some_and(|own| own.reason == COMPLETE);
    let has_progressed = status.revision != before.revision
        || status.updated_replicas > before.updated_replicas
        || status.replicas - status.updated_replicas < before.replicas - before.updated_replicas
        || status.ready_replicas > before.ready_replicas
        || status.available_replicas > before.available_replicas;
    let is_waiting =
        step.as_ref().is_some_and(|own| own.weight.is_none() && check.is_none_or(|own| !own.unknown));
    let is_at_rest = is_complete || was_complete;
    let is_timed =
        !(is_at_rest || is_waiting || spec.paused || aborted.is_some() || trouble.refused.is_some());
    let since = status.last_progress_time.filter(|_| !has_progressed).unwrap_or(whole_seconds(now));
    status.last_progress_time = is_timed.then_some(since);

    let tally = format!(
        "{} of {} pods are up to date, {} available",
        status.updated_replicas, spec.replicas, status.available_replicas
    );
    let place = step.as_ref().zip(update.as_ref()).map(|(own, update)| {
        format!("step {} of {}: {}", update.step + 1, spec.steps().len(), spec.describe(own))
    });
    let (progressing, reason, message) = match (&trouble.refused, aborted, &trouble.misrouted, place) {
        (Some(why), ..) => {
            (Truth::False, REFUSED, format!("the running pods stay; fix spec.template: {why}"))
        }
        (_, Some(why), ..) => (Truth::False, ABORTED, why),
        (_, _, Some(why), _) => (Truth::False, MISROUTED, why.clone()),
        _ if spec.paused => (Truth::Unknown, "Paused", "updates wait until spec.paused is false".to_owned()),
        _ if is_at_rest => (Truth::True, COMPLETE, format!("revision {} has rolled out", status.revision)),
        _ if is_timed && until_deadline(rollout, &status, now).is_none() => (
            Truth::False,
            STALLED,
            format!("no progress for {} seconds; {tally}", spec.progress_deadline_seconds),
        ),
        (.., Some(place)) => match (step, check) {
            (_, Some(own)) => (
                Truth::True,
                if own.unknown { "CheckPending" } else { "Checking" },
                format!("{place}: {}", own.message),
            ),
            (Some(Step { approval: Some(_), .. }), _) => (Truth::True, "AwaitingPromotion", place),
            (Some(Step { pause: Some(own), .. }), _) if own.duration.is_none() => {
                (Truth::True, "AwaitingPromotion", place)
            }
            _ => (Truth::True, "Stepping", place),
        },
        _ => (Truth::True, "ReplicaSetUpdated", tally.clone()),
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
    conditions.set(at, PROGRESSING, progressing, reason, message.clone());
    let failure = current.into_iter().chain(revisions).find_map(|own| own.failure.clone());
    // Flux and other users of kstatus know `Stalled` and `Reconciling`.
    let [stalled, reconciling] = [progressing == Truth::False, progressing == Truth::True && !is_complete]
        .map(|holds| holds.then(|| (reason.to_owned(), message.clone())));
    let conflict = trouble.conflict.clone().map(|why| ("DeploymentIsBack".to_owned(), why));
    for (kind, problem) in [
        ("ReplicaFailure", failure),
        ("Stalled", stalled),
        ("Reconciling", reconciling),
        (CONFLICT, conflict),
    ] {
        match problem {
            Some((reason, message)) => conditions.set(at, kind, true, &reason, message),
            None => conditions.remove(kind),
        }
    }
    status
}

/// How long an update that is under way may still make no progress.
pub fn until_deadline(rollout: &Rollout, status: &RolloutStatus, now: Timestamp) -> Option<Duration> {
    let allowed = SignedDuration::from_secs(rollout.spec.progress_deadline_seconds.into());
    Duration::try_from(allowed - now.duration_since(status.last_progress_time?)).ok()
}

/// The events for what has changed: whether each is a warning, its reason and its note.
pub fn news(rollout: &Rollout, after: &RolloutStatus) -> Vec<(bool, &'static str, String)> {
    let (before, mut news) = (&rollout.status, Vec::new());
    let changed = |kind: &str| {
        after
            .conditions
            .get(kind)
            .filter(|now| before.conditions.get(kind).is_none_or(|own| own.reason != now.reason))
    };
    if let Some(now) = changed(PROGRESSING) {
        news.extend(
            [STALLED, REFUSED, ABORTED, MISROUTED]
                .into_iter()
                .filter(|own| *own == now.reason)
                .map(|own| (true, own, now.message.clone())),
        );
    }
    news.extend(changed(CONFLICT).map(|own| (true, CONFLICT, own.message.clone())));
    let is_next = before
        .update
        .as_ref()
        .zip(after.update.as_ref())
        .is_some_and(|(old, new)| old.replica_set == new.replica_set && old.step < new.step);
    news.extend(
        present_step(&rollout.spec, before)
            .filter(|_| is_next)
            .map(|own| (false, "StepCompleted", rollout.spec.describe(&own))),
    );
    if rollout.has_steps() && before.previous_replica_set != after.previous_replica_set {
        news.push((false, "Promoted", format!("{} is the stable revision", after.stable_replica_set)));
    }
    news
}
