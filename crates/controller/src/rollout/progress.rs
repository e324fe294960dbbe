//! Moves an update through its steps, and gives it up when a check fails or its deadline passes.
//! Pure.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use windlass_api::v1alpha1::{RolloutStatus, Routed, Update};

use super::{
    course::Course,
    failover, letting_go,
    observed::{Situation, position},
    samples::{self, Sample},
    scaling,
    status::until_deadline,
    steps, wait,
};

const DEFAULT_DELAY: SignedDuration = SignedDuration::from_secs(30);
const JOB_POLL: SignedDuration = SignedDuration::from_secs(2);
const SOONEST: Duration = Duration::from_millis(50);

/// When something happens although no object changes.
pub fn next_look(situation: Situation<'_>, now: Timestamp) -> Option<Duration> {
    let rollout = situation.rollout;
    let status = &rollout.status;
    let pause_end = rollout.update().and_then(|update| {
        update
            .step_since
            .checked_add(update.present_step()?.duration?)
            .ok()
    });
    let grace_end = status
        .failover
        .as_ref()
        .and_then(|failover| failover.since.checked_add(failover::GRACE).ok());

    // These two may have passed without effect, and then need no other look.
    let mut times = Vec::from_iter(
        [pause_end, grace_end]
            .into_iter()
            .flatten()
            .filter(|time| *time > now),
    );
    times.extend(status.routed.iter().filter_map(|routed| routed.until));
    times.extend(status.held.as_ref().and_then(|held| held.until));
    let mut spans = Vec::from_iter(times.into_iter().map(|time| time.duration_since(now)));
    for probe in samples::probes(situation) {
        spans.push(if probe.job.is_some() {
            JOB_POLL
        } else {
            probe.due.duration_since(now)
        });
    }

    let waits = spans
        .into_iter()
        .map(|span| Duration::try_from(span).unwrap_or_default().max(SOONEST));
    waits.chain(until_deadline(rollout, status, now)).min()
}

/// The status with its progress brought up to date, by at most one step.
pub fn advance(
    situation: Situation<'_>,
    samples: Vec<Sample<'_>>,
    now: Timestamp,
) -> RolloutStatus {
    let Situation {
        rollout,
        revisions,
        routing,
    } = situation;
    let mut status = rollout.status.clone();
    status.claims = letting_go::claims(situation);
    status.routed = follow_services(situation, now);
    status.weight = match &routing.weight {
        Some(weights) if weights.refusal.is_some() => status.weight,
        weights => weights.as_ref().map(|weights| weights.most as i32),
    };

    let Some(stable) = find_stable(situation) else {
        status.update = follow_spec(situation, None, now);
        return status;
    };
    status
        .stable_replica_set
        .clone_from(&revisions[stable].metadata.name);
    if rollout.current(revisions) == Some(stable) {
        status.stable_template_hash = rollout.source();
    }
    status.failover = failover::follow(situation, stable, now);
    status.held = scaling::hold(situation, &revisions[stable], now);
    status.update = follow_spec(situation, Some(stable), now);

    let name = |update: &Option<Update>| update.as_ref().map(|update| update.replica_set.clone());
    if name(&status.update) != name(&rollout.status.update) {
        status.last_progress_time = None;
    }
    // A new course is stored before it is followed.
    if status.update == rollout.status.update && status.held == rollout.status.held {
        take_step(situation, &mut status, samples, now);
    }
    status
}

/// A Rollout that is new, or has adopted ReplicaSets, trusts what served before its template did.
fn find_stable(situation: Situation<'_>) -> Option<usize> {
    let Situation {
        rollout,
        revisions,
        routing,
    } = situation;
    let current = rollout.current(revisions);
    if rollout.has_lost_stable(revisions) {
        let promoted = rollout
            .update()
            .filter(|update| update.steps_hash.is_some() && update.present_step().is_none());
        let promoted = promoted.and_then(|update| position(revisions, &update.replica_set));
        return if rollout.has_stable_template() {
            current
        } else {
            promoted
        };
    }

    let trust = |index: &usize| {
        let revision = &revisions[*index];
        let is_older = revision.replicas > 0 && Some(*index) != current;
        (
            is_older,
            revision.serving(),
            revision.replicas,
            revision.number,
        )
    };
    position(revisions, &rollout.status.stable_replica_set)
        .or(routing.active().revision())
        .or_else(|| (0..revisions.len()).max_by_key(trust))
}

/// The update that the spec calls for: the stored one, a new one or none.
fn follow_spec(situation: Situation<'_>, stable: Option<usize>, now: Timestamp) -> Option<Update> {
    let Situation {
        rollout, revisions, ..
    } = situation;
    let stored = rollout.status.update.as_ref();
    let pursued = stored.and_then(|update| position(revisions, &update.replica_set));
    let wanted = if rollout.spec.paused {
        pursued
    } else {
        rollout.current(revisions).or(pursued)
    };
    let wanted = wanted.filter(|wanted| Some(*wanted) != stable)?;

    let mut update = match stored {
        Some(stored) if pursued == Some(wanted) => stored.clone(),
        _ => Update::begin(&revisions[wanted].metadata.name, now),
    };
    if update.aborted.is_some() {
        for result in update.results_mut() {
            result.job = None;
        }
    }
    if update.aborted.is_none() || update.steps_hash.is_none() {
        steps::follow_spec(&mut update, rollout, now);
    }
    if let Some(service) = rollout.spec.active_service()
        && !update.active_services.iter().any(|known| known == service)
    {
        update.active_services.push(service.to_owned());
    }
    Some(update)
}

fn take_step(
    situation: Situation<'_>,
    status: &mut RolloutStatus,
    samples: Vec<Sample<'_>>,
    now: Timestamp,
) {
    let Situation {
        rollout, revisions, ..
    } = situation;
    let Some(course) = Course::of(rollout, revisions).filter(|course| course.target.is_some())
    else {
        return;
    };
    let is_overdue =
        status.last_progress_time.is_some() && until_deadline(rollout, status, now).is_none();
    let Some(update) = &mut status.update else {
        return;
    };

    for sample in samples {
        samples::count(update, sample, now);
    }
    samples::interrupt_jobs(situation, course, update, now);
    samples::begin_background(situation, course, update, now);
    if update.aborted.is_some()
        || rollout.spec.paused
        || rollout.current(revisions) != course.target
    {
        return;
    }

    match wait::of(situation, course, update, now) {
        Some(wait) if wait.is_timed && is_overdue && rollout.has_steps() => {
            let deadline = rollout.spec.progress_deadline_seconds;
            let failure = revisions[course.leading()].failure.as_ref();
            let cause = failure
                .map(|failure| format!("; {:.300}", failure.message))
                .unwrap_or_default();
            update.abort(format!(
                "no progress for {deadline} seconds; {}{cause}",
                wait.detail.unwrap_or_default()
            ));
        }
        Some(_) => {}
        None if course.is_finishing => {
            status.previous_replica_set =
                std::mem::replace(&mut status.stable_replica_set, update.replica_set.clone());
            status.stable_template_hash = rollout.source();
            status.update = None;
            status.failover = None;
        }
        None => {
            update.end_step(now);
            status.last_progress_time = None;
        }
    }
}

/// A revision stays listed for a while after its Service has left it, since endpoints follow late.
fn follow_services(situation: Situation<'_>, now: Timestamp) -> Vec<Routed> {
    let Situation {
        rollout,
        revisions,
        routing,
    } = situation;
    let spec = &rollout.spec;
    let delay = match spec.blue_green() {
        Some(blue_green) => blue_green.scale_down_delay,
        None => spec
            .canary()
            .and_then(|canary| canary.traffic.as_ref()?.scale_down_delay),
    };
    let end = now.saturating_add(delay.unwrap_or(DEFAULT_DELAY)).ok();

    let former = routing.former_services.iter().map(|former| former.revision);
    let selected = routing
        .services
        .iter()
        .filter_map(|selection| selection.revision())
        .chain(former);
    let selected = Vec::from_iter(selected.map(|index| &revisions[index].metadata.name));

    let mut routed = rollout.status.routed.clone();
    for entry in &mut routed {
        entry.until = if selected.contains(&&entry.replica_set) {
            None
        } else {
            entry.until.or(end)
        };
    }
    routed.retain(|entry| entry.until.is_none_or(|until| now < until));
    for name in selected {
        if routed.iter().all(|entry| entry.replica_set != *name) {
            routed.push(Routed {
                replica_set: name.clone(),
                until: None,
            });
        }
    }
    routed
}
