//! When checks are sampled, and what their samples add up to. Pure.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use windlass_api::{
    fingerprint,
    v1alpha1::{Check, CheckResult, Update},
};

use super::{
    course::Course,
    observed::{Revision, Situation},
    steps::definition,
    wait::{open_check, shortfall},
};

const DEFAULT_INTERVAL: SignedDuration = SignedDuration::from_secs(30);
const LEAST_INTERVAL: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Step,
    /// The number is its position among the background checks.
    Background(usize),
}

/// A check that is running.
pub struct Probe<'a> {
    pub slot: Slot,
    pub check: &'a Check,
    /// When its next sample is due. A Job can be looked at at any time.
    pub due: Timestamp,
    /// The name of the check's Job, if it has one. It follows from the status, so a restarted
    /// controller makes no second Job.
    pub job: Option<String>,
}

/// What one look at a check found.
pub struct Sample<'a> {
    pub probe: Probe<'a>,
    pub outcome: Outcome,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Good,
    Bad,
    /// The Job is running, and has a deadline of its own.
    Running,
    Unknown,
}

/// The samples so far of the check in a slot.
fn result_in(update: &Update, slot: Slot) -> Option<&CheckResult> {
    match slot {
        Slot::Step => update.present_result(),
        Slot::Background(index) => update.background_checks[index].result.as_ref(),
    }
}

fn probe<'a>(
    situation: Situation<'_>,
    target: &Revision,
    update: &Update,
    slot: Slot,
    check: &'a Check,
) -> Probe<'a> {
    let result = result_in(update, slot);
    let latest = result.map_or(update.step_since, |result| result.last_sample_time);
    if check.job.is_none() {
        let interval = check
            .interval
            .unwrap_or(DEFAULT_INTERVAL)
            .max(LEAST_INTERVAL);
        let due = latest.saturating_add(interval).unwrap_or(latest);
        return Probe {
            slot,
            check,
            due,
            job: None,
        };
    }

    let samples = result.map_or(0, |result| result.successes.saturating_add(result.failures));
    let identity = match slot {
        Slot::Step => json!([target.metadata.uid, update.step, update.step_since, samples]),
        Slot::Background(_) => json!([target.metadata.uid, check.name, latest, samples]),
    };
    let running = result.and_then(|result| result.job.clone());
    let job = running.unwrap_or_else(|| job_name(&situation.rollout.metadata.name, &identity));
    Probe {
        slot,
        check,
        due: Timestamp::MIN,
        job: Some(job),
    }
}

/// A Job's name becomes a label of its pods, so the Rollout's name is cut short.
fn job_name(rollout: &str, identity: &Value) -> String {
    let stem = rollout[..rollout.floor_char_boundary(46)].trim_end_matches('.');
    let hash = fingerprint::label(fingerprint::of(identity));
    format!("{stem}-check-{hash}")
}

/// A step's check runs while the revision has its whole share, so that a sample is about that
/// share. Background checks run while it has any, and while the Rollout is paused too.
pub fn probes(situation: Situation<'_>) -> Vec<Probe<'_>> {
    let Situation {
        rollout, revisions, ..
    } = situation;
    let (Some(course), Some(update)) = (Course::of(rollout, revisions), rollout.update()) else {
        return Vec::new();
    };
    let Some(target) = course.target.map(|index| &revisions[index]) else {
        return Vec::new();
    };
    let mut probes = Vec::new();

    if let Some(version) = update.present_step().and_then(|step| step.check.as_ref())
        && let Some(check) = definition(&rollout.spec, version)
        && open_check(situation, update).is_some()
        && !rollout.spec.paused
        && rollout.current(revisions) == course.target
        && rollout.desired() > 0
        && shortfall(situation, course).is_none()
    {
        probes.push(probe(situation, target, update, Slot::Step, check));
    }
    if course.percent == 0 || target.answering() == 0 {
        return probes;
    }

    for (index, background) in update.background_checks.iter().enumerate() {
        let is_over = background.is_job && background.passing;
        if let Some(check) = definition(&rollout.spec, &background.check)
            && background.result.is_some()
            && !is_over
        {
            let slot = Slot::Background(index);
            probes.push(probe(situation, target, update, slot, check));
        }
    }
    probes
}

/// Background checks begin once the revision has a share.
pub fn begin_background(
    situation: Situation<'_>,
    course: Course,
    update: &mut Update,
    now: Timestamp,
) {
    let has_all_begun = update
        .background_checks
        .iter()
        .all(|background| background.result.is_some());
    if has_all_begun
        || course.percent == 0
        || situation.rollout.desired() == 0
        || shortfall(situation, course).is_some()
    {
        return;
    }

    for background in &mut update.background_checks {
        let name = background.check.name.clone();
        background.result.get_or_insert(CheckResult {
            step: update.step,
            name,
            last_sample_time: now,
            ..CheckResult::default()
        });
    }
}

/// A Job that runs while the new revision has no pod says nothing good of it: its Service may be
/// answering with the stable revision. At zero replicas that is nobody's fault, and another Job
/// follows.
pub fn interrupt_jobs(
    situation: Situation<'_>,
    course: Course,
    update: &mut Update,
    now: Timestamp,
) {
    let spec = &situation.rollout.spec;
    let target = &situation.revisions[course.leading()];
    let needs_pods = course.percent > 0 || spec.active_service().is_some();
    if target.answering() > 0 || !needs_pods {
        return;
    }

    let outcome = if spec.replicas > 0 {
        Outcome::Bad
    } else {
        Outcome::Unknown
    };
    let background = (0..update.background_checks.len()).map(Slot::Background);
    for slot in background.chain([Slot::Step]) {
        if let Some(result) = result_in(update, slot)
            && let Some(job) = &result.job
            && let Some(check) = spec.check(&result.name)
        {
            let sample = Sample {
                probe: Probe {
                    slot,
                    check,
                    due: now,
                    job: None,
                },
                outcome,
                message: format!("the new revision had no ready pod while the Job {job} ran"),
            };
            if slot == Slot::Step {
                update.step_since = now;
            }
            count(update, sample, now);
        }
    }
}

/// Only real successes pass a check, and enough failures abort the update.
pub fn count(update: &mut Update, sample: Sample<'_>, now: Timestamp) {
    let Sample {
        probe,
        outcome,
        message,
    } = sample;
    let check = probe.check;
    let step = update.step;
    let earlier = match probe.slot {
        Slot::Step => update.checks.pop_if(|result| result.step == step),
        Slot::Background(index) => update.background_checks[index].result.take(),
    };
    let mut result = earlier.unwrap_or_else(|| CheckResult {
        step,
        name: check.name.clone(),
        ..CheckResult::default()
    });

    // Another look at a Job that is still running is no news.
    if check.job.is_none() || result.message != message {
        match outcome {
            Outcome::Good => result.successes = result.successes.saturating_add(1),
            Outcome::Bad => result.failures = result.failures.saturating_add(1),
            Outcome::Running | Outcome::Unknown => {}
        }
        result.unknown = outcome == Outcome::Unknown;
        result.message = message;
        result.last_sample_time = now;
    }

    result.job = match outcome {
        Outcome::Running | Outcome::Unknown => probe.job,
        Outcome::Good | Outcome::Bad => None,
    };
    if result.failures >= check.failures {
        update.abort(format!("check {} failed: {}", check.name, result.message));
    }

    match probe.slot {
        Slot::Step => update.checks.push(result),
        Slot::Background(index) => {
            let background = &mut update.background_checks[index];
            background.passing = outcome == Outcome::Good && result.successes >= check.successes;
            background.result = Some(result);
        }
    }
}
