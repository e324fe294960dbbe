//! Moves an update through its steps, and gives it up when a check fails or its deadline passes. Pure.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use windlass_api::v1alpha1::{Check, CheckResult, RolloutSpec, RolloutStatus, Routed, Step, Update};

use super::{
    course::{Course, share},
    observed::{Revision, Rollout, Routing, position},
    sizes::Bounds,
    status::until_deadline,
    traffic::Traffic,
};

const DEFAULT_DELAY: SignedDuration = SignedDuration::from_secs(30);
const JOB_POLL: SignedDuration = SignedDuration::from_secs(2);

/// What one look at a check found.
#[derive(Clone, Debug)]
pub struct Sample {
    /// `None` if there is no answer, or none yet.
    pub is_good: Option<bool>,
    pub message: String,
}

/// The step that an update is at; `None` if it has none left, or has been aborted.
pub fn present_step(spec: &RolloutSpec, status: &RolloutStatus) -> Option<Step> {
    let update = status.update.as_ref().filter(|own| own.aborted.is_none())?;
    spec.steps().into_iter().nth(usize::try_from(update.step).ok()?)
}

/// The present step's check, and when its next sample is due.
pub fn present_check<'a>(spec: &'a RolloutSpec, status: &RolloutStatus) -> Option<(&'a Check, Timestamp)> {
    let (name, update) =
        (present_step(spec, status).filter(|_| !spec.paused)?.check?.name, status.update.as_ref()?);
    let check = spec.checks.iter().find(|own| own.name == name)?;
    let latest = update
        .checks
        .iter()
        .find(|own| own.step == update.step)
        .map_or(update.step_since, |own| own.last_sample_time);
    let interval = if check.job.is_some() {
        SignedDuration::ZERO
    } else {
        check.interval.unwrap_or(DEFAULT_DELAY).max(SignedDuration::from_secs(1))
    };
    Some((check, latest.saturating_add(interval).ok()?))
}

/// When something happens although no object changes.
pub fn next_look(rollout: &Rollout, status: &RolloutStatus, now: Timestamp) -> Option<Duration> {
    let pause = present_step(&rollout.spec, status)
        .filter(|_| !rollout.spec.paused)
        .and_then(|own| own.pause?.duration)
        .zip(status.update.as_ref());
    let pause = pause.map(|(span, update)| span - now.duration_since(update.step_since));
    let check = present_check(&rollout.spec, status)
        .map(|(check, due)| if check.job.is_some() { JOB_POLL } else { due.duration_since(now) });
    let drains = status.routed.iter().filter_map(|own| Some(own.until?.duration_since(now)));
    let waits = drains
        .chain(pause)
        .chain(check)
        .map(|span| Duration::try_from(span).unwrap_or_default().max(Duration::from_millis(50)));
    waits.chain(until_deadline(rollout, status, now)).min()
}

/// The status with its progress brought up to date, by at most one step.
pub fn advance(
    rollout: &Rollout,
    revisions: &[Revision],
    routing: &Routing,
    sample: Option<Sample>,
    now: Timestamp,
) -> RolloutStatus {
    let (spec, mut status, current) = (&rollout.spec, rollout.status.clone(), rollout.current(revisions));
    let (name, desired) = (|index: usize| revisions[index].metadata.name.clone(), i64::from(spec.replicas));
    follow_services(&mut status, spec, revisions, routing, now);
    // A new or adopted Rollout, or one that was restored without its status, trusts what is serving.
    let stable = position(revisions, &status.stable_replica_set).or(routing.services[0].revision());
    let Some(stable) = stable.or_else(|| {
        (0..revisions.len()).max_by_key(|own| (revisions[*own].serving(), revisions[*own].replicas))
    }) else {
        return status;
    };
    status.stable_replica_set = name(stable);

    let pursued = status
        .update
        .as_ref()
        .and_then(|own| position(revisions, &own.replica_set))
        .filter(|own| *own != stable);
    let wanted = current.filter(|_| !spec.paused).or(pursued).filter(|own| *own != stable);
    if wanted != pursued || wanted.is_none() {
        status.update = wanted.map(|target| {
            // The revision that was stable a moment ago has proved itself, and its pods are still there.
            let is_way_back = name(target) == status.previous_replica_set
                && desired > 0
                && revisions[target].serving() >= desired;
            let step = if is_way_back { spec.steps().len() as i32 } else { 0 };
            Update { replica_set: name(target), step, step_since: now, ..Update::default() }
        });
        status.last_progress_time = status.last_progress_time.filter(|_| wanted == pursued);
        return status;
    }
    let course = Course::of(rollout, revisions)
        .filter(|own| own.target.is_some() && !spec.paused && current == own.target);
    let (Some(course), Some(mut update)) = (course, status.update.clone()) else { return status };
    let target = course.leading();
    let traffic = Traffic::of(rollout, revisions, *routing, course);
    let is_settled =
        traffic.as_ref().map_or_else(|| has_its_share(rollout, revisions, course), Traffic::is_settled);
    let is_done = match present_step(spec, &status) {
        None if is_settled && (traffic.is_none() || routing.services[0].revision() == Some(target)) => {
            (status.previous_replica_set, status.stable_replica_set, status.update) =
                (name(stable), name(target), None);
            return status;
        }
        Some(Step { weight: Some(_), .. }) => is_settled,
        Some(Step { pause: Some(pause), .. }) => {
            pause.duration.is_some_and(|span| now.duration_since(update.step_since) >= span)
        }
        _ => present_check(spec, &status)
            .zip(sample)
            .is_some_and(|((check, _), sample)| count(&mut update, check, sample, now)),
    };
    if is_done {
        (update.step, update.step_since, status.last_progress_time) = (update.step + 1, now, None);
    } else if rollout.has_steps()
        && status.last_progress_time.is_some()
        && until_deadline(rollout, &status, now).is_none()
    {
        let waited_for = update.checks.last().filter(|own| own.step == update.step).map_or_else(
            || {
                format!(
                    "{} of its {} pods are available",
                    revisions[target].serving(),
                    revisions[target].replicas
                )
            },
            |own| format!("check {}: {}", own.name, own.message),
        );
        update.aborted.get_or_insert(format!(
            "no progress for {} seconds; {waited_for}",
            spec.progress_deadline_seconds
        ));
    }
    RolloutStatus { update: Some(update), ..status }
}

/// By pod count, a share holds only once the revisions before the stable one have made way.
fn has_its_share(rollout: &Rollout, revisions: &[Revision], course: Course) -> bool {
    let (target, pods) = (course.leading(), share(Bounds::of(&rollout.spec).desired, course.percent));
    let is_stray =
        |(index, own): (usize, &Revision)| index != target && index != course.stable && own.replicas > 0;
    let has_strays = revisions.iter().enumerate().any(is_stray)
        && revisions[course.stable].serving() >= revisions[course.stable].replicas;
    revisions[target].serving() >= pods && !has_strays
}

/// Returns whether the check has passed. Only real successes pass it.
fn count(update: &mut Update, check: &Check, sample: Sample, now: Timestamp) -> bool {
    let known = update.checks.pop_if(|own| own.step == update.step);
    let is_repeat = check.job.is_some() && known.as_ref().is_some_and(|own| own.message == sample.message);
    let mut result = known.unwrap_or_else(|| CheckResult {
        step: update.step,
        name: check.name.clone(),
        ..CheckResult::default()
    });
    if !is_repeat {
        result.successes += i32::from(sample.is_good == Some(true));
        result.failures += i32::from(sample.is_good == Some(false));
        (result.unknown, result.message, result.last_sample_time) =
            (sample.is_good.is_none(), sample.message, now);
    }
    if result.failures >= check.failures {
        update.aborted = Some(format!("check {} failed: {}", check.name, result.message));
    }
    let has_passed = update.aborted.is_none() && result.successes >= check.successes;
    update.checks.push(result);
    has_passed
}

/// A revision stays listed for a while after its Service has left it, since endpoints follow late.
fn follow_services(
    status: &mut RolloutStatus,
    spec: &RolloutSpec,
    revisions: &[Revision],
    routing: &Routing,
    now: Timestamp,
) {
    let traffic = spec.canary().and_then(|own| own.traffic.as_ref());
    let delay = traffic
        .and_then(|own| own.scale_down_delay)
        .or(spec.blue_green().and_then(|own| own.scale_down_delay));
    let selected = Vec::from_iter(
        routing.services.iter().filter_map(|own| Some(&revisions[own.revision()?].metadata.name)),
    );
    for own in &mut status.routed {
        let until = own.until.or(now.saturating_add(delay.unwrap_or(DEFAULT_DELAY)).ok());
        own.until = until.filter(|_| !selected.contains(&&own.replica_set));
    }
    status.routed.retain(|own| own.until.is_none_or(|until| now < until));
    for name in selected {
        if status.routed.iter().all(|own| own.replica_set != *name) {
            status.routed.push(Routed { replica_set: name.clone(), until: None });
        }
    }
    status.weight = routing.weight.map(|own| own.most as i32);
}
