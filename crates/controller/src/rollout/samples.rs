//! When checks are sampled, and what their samples add up to. Pure.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Step,
    /// With its position among the background checks.
    Background(usize),
}

/// A check that is running.
pub struct Probe<'a> {
    pub slot: Slot,
    pub check: &'a Check,
    /// When its next sample is due. A Job can be looked at at any time.
    pub due: Timestamp,
    /// For a Job's check. The name follows from the status, so a restarted controller makes no
    /// second Job.
    pub job: Option<String>,
}

/// What one look at a check found.
pub struct Sample<'a> {
    pub probe: Probe<'a>,
    pub verdict: Verdict,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Good,
    Bad,
    /// A Job, which has a deadline of its own.
    Running,
    Unknown,
}

fn probe<'a>(
    situation: Situation<'_>,
    target: &Revision,
    update: &Update,
    slot: Slot,
    check: &'a Check,
) -> Probe<'a> {
    let result = match slot {
        Slot::Step => update.present_result(),
        Slot::Background(index) => update.background_checks[index].result.as_ref(),
    };
    let latest = result.map_or(update.step_since, |result| result.last_sample_time);
    if check.job.is_none() {
        let interval = check
            .interval
            .unwrap_or(DEFAULT_INTERVAL)
            .max(SignedDuration::from_secs(1));
        return Probe {
            slot,
            check,
            due: latest.saturating_add(interval).unwrap_or(latest),
            job: None,
        };
    }

    let samples = result.map_or(0, |result| result.successes.saturating_add(result.failures));
    let identity = match slot {
        Slot::Step => json!([target.metadata.uid, update.step, update.step_since, samples]),
        Slot::Background(_) => json!([target.metadata.uid, check.name, latest, samples]),
    };
    let name = &situation.rollout.metadata.name;
    let stem = name[..name.floor_char_boundary(46)].trim_end_matches('.');
    let fresh = format!(
        "{stem}-check-{}",
        fingerprint::label(fingerprint::of(&identity))
    );
    let job = result
        .and_then(|result| result.job.clone())
        .unwrap_or(fresh);
    Probe {
        slot,
        check,
        due: Timestamp::MIN,
        job: Some(job),
    }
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
            probes.push(probe(
                situation,
                target,
                update,
                Slot::Background(index),
                check,
            ));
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
    let needs_pods = course.percent > 0 || spec.services()[0].is_some();
    if target.answering() > 0 || !needs_pods {
        return;
    }

    let background = update.background_checks.iter().enumerate();
    let background =
        background.map(|(index, background)| (Slot::Background(index), background.result.as_ref()));
    let mut interrupted = Vec::new();
    for (slot, result) in background.chain([(Slot::Step, update.present_result())]) {
        if let Some(CheckResult {
            name,
            job: Some(job),
            ..
        }) = result
            && let Some(check) = spec.check(name)
        {
            let probe = Probe {
                slot,
                check,
                due: now,
                job: None,
            };
            let message = format!("the new revision had no ready pod while the Job {job} ran");
            let verdict = if spec.replicas > 0 {
                Verdict::Bad
            } else {
                Verdict::Unknown
            };
            interrupted.push(Sample {
                probe,
                verdict,
                message,
            });
        }
    }
    for sample in interrupted {
        if sample.probe.slot == Slot::Step {
            update.step_since = now;
        }
        count(update, sample, now);
    }
}

/// Only real successes pass a check, and enough failures abort the update.
pub fn count(
    update: &mut Update,
    Sample {
        probe,
        verdict,
        message,
    }: Sample<'_>,
    now: Timestamp,
) {
    let check = probe.check;
    let blank = CheckResult {
        step: update.step,
        name: check.name.clone(),
        ..CheckResult::default()
    };
    let mut result = match probe.slot {
        Slot::Step => update.checks.pop_if(|result| result.step == blank.step),
        Slot::Background(index) => update.background_checks[index].result.take(),
    }
    .unwrap_or(blank);

    // Another look at a Job that is still running is no news.
    if check.job.is_none() || result.message != message {
        result.successes = result
            .successes
            .saturating_add((verdict == Verdict::Good).into());
        result.failures = result
            .failures
            .saturating_add((verdict == Verdict::Bad).into());
        result.unknown = verdict == Verdict::Unknown;
        result.message = message;
        result.last_sample_time = now;
    }
    result.job = if matches!(verdict, Verdict::Running | Verdict::Unknown) {
        probe.job
    } else {
        None
    };
    if result.failures >= check.failures {
        update.abort(format!("check {} failed: {}", check.name, result.message));
    }

    match probe.slot {
        Slot::Step => update.checks.push(result),
        Slot::Background(index) => {
            let background = &mut update.background_checks[index];
            background.passing = verdict == Verdict::Good && result.successes >= check.successes;
            background.result = Some(result);
        }
    }
}
