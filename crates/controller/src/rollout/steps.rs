//! The steps of an update, and what an edit of the spec does to them. Pure.
//!
//! An update follows the edited steps from as far as it has earned. A gate that it has not passed
//! is never lost: if the new steps have no equal gate at the same share or a lower one, it stays,
//! and a person must open it.

use jiff::Timestamp;
use serde_json::json;
use windlass_api::{
    fingerprint,
    json::drop_nulls,
    v1alpha1::{
        BackgroundCheck, BlueGreen, Canary, Check, CheckName, CheckVersion, PlannedStep,
        RolloutSpec, Step, StepKind, Update,
    },
};

use super::observed::Rollout;

/// What the spec asks of an update.
#[derive(Default)]
struct Wanted {
    steps: Vec<PlannedStep>,
    background: Vec<BackgroundCheck>,
}

/// A step of the former list, and its place in the new one.
struct Moved {
    from: usize,
    to: usize,
}

/// How far a revision has come in a new list of steps.
struct Earned {
    steps: usize,
    /// The passed steps that count for one of the new ones.
    moves: Vec<Moved>,
}

fn hash(mut value: serde_json::Value) -> String {
    drop_nulls(&mut value);
    fingerprint::label(fingerprint::of(&value))
}

/// The definition that a step was planned with, if the spec still has it.
pub fn definition<'a>(spec: &'a RolloutSpec, version: &CheckVersion) -> Option<&'a Check> {
    spec.check(&version.name)
        .filter(|check| hash(json!(check)) == version.hash)
}

fn version(spec: &RolloutSpec, named: &CheckName) -> CheckVersion {
    CheckVersion {
        name: named.name.clone(),
        hash: hash(json!(spec.check(&named.name))),
    }
}

fn plain(kind: StepKind, percent: i32) -> PlannedStep {
    PlannedStep {
        kind,
        percent,
        ..PlannedStep::default()
    }
}

fn checking(check: CheckVersion, percent: i32) -> PlannedStep {
    PlannedStep {
        check: Some(check),
        ..plain(StepKind::Check, percent)
    }
}

/// A step of the spec, at the share that the revision has by then. A pause without a duration is an
/// approval.
fn planned(spec: &RolloutSpec, step: &Step, percent: i32) -> PlannedStep {
    let duration = step.pause.as_ref().and_then(|pause| pause.duration);

    if step.weight.is_some() {
        plain(StepKind::Weight, percent)
    } else if let Some(named) = &step.check {
        checking(version(spec, named), percent)
    } else if duration.is_some() {
        PlannedStep {
            duration,
            ..plain(StepKind::Pause, percent)
        }
    } else {
        plain(StepKind::Approval, percent)
    }
}

impl Wanted {
    fn of(rollout: &Rollout, update: &Update) -> Self {
        let spec = &rollout.spec;
        // The revision that was stable before has passed every gate already.
        if update.replica_set == rollout.status.previous_replica_set {
            return Self::default();
        }

        match (spec.canary(), spec.blue_green()) {
            (Some(canary), _) => Self::of_canary(spec, canary),
            (_, Some(blue_green)) => Self::of_blue_green(spec, blue_green),
            _ => Self::default(),
        }
    }

    fn of_canary(spec: &RolloutSpec, canary: &Canary) -> Self {
        let mut percent = 0;
        let mut steps = Vec::new();
        for step in &canary.steps {
            if let Some(weight) = &step.weight {
                percent = weight.percent;
            }
            steps.push(planned(spec, step, percent));
        }

        // Background checks need a share to look at before the revision becomes stable.
        if percent == 0 && !canary.background_checks.is_empty() {
            steps.push(plain(StepKind::Weight, 100));
        }

        let background = canary
            .background_checks
            .iter()
            .map(|named| BackgroundCheck {
                check: version(spec, named),
                is_job: spec
                    .check(&named.name)
                    .is_some_and(|check| check.job.is_some()),
                ..BackgroundCheck::default()
            });
        Self {
            steps,
            background: background.collect(),
        }
    }

    fn of_blue_green(spec: &RolloutSpec, blue_green: &BlueGreen) -> Self {
        let mut steps = vec![plain(StepKind::Preview, 0)];
        for named in &blue_green.checks {
            steps.push(checking(version(spec, named), 0));
        }
        if !blue_green.auto_promote {
            steps.push(plain(StepKind::Approval, 0));
        }
        Self {
            steps,
            background: Vec::new(),
        }
    }
}

/// Brings an update's steps in line with the spec.
pub fn follow_spec(update: &mut Update, rollout: &Rollout, now: Timestamp) {
    let wanted = Wanted::of(rollout, update);
    let wanted_hash = hash(json!([wanted.steps, wanted.background]));

    match update.steps_hash.replace(wanted_hash.clone()) {
        Some(known) if known == wanted_hash => {}
        Some(_) => replan(update, wanted, now),
        None => take_steps(update, wanted, rollout),
    }
}

/// An update without steps of its own counts its place in the spec's. If the spec has been edited
/// since that place was stored, it is good only as far as the first gate.
fn take_steps(update: &mut Update, wanted: Wanted, rollout: &Rollout) {
    update.steps = wanted.steps;
    update.background_checks = wanted.background;

    let is_edited = rollout.status.observed_generation != rollout.metadata.generation;
    let first_gate = update.steps.iter().position(PlannedStep::is_gate);
    let done = match first_gate {
        Some(gate) if is_edited => update.done().min(gate),
        _ => update.done(),
    };
    if done < update.done() {
        update.checks.clear();
    }
    update.step = done as i32;
}

fn is_same(step: &PlannedStep, other: &PlannedStep) -> bool {
    step.kind == other.kind && step.check == other.check
}

fn replan(update: &mut Update, wanted: Wanted, now: Timestamp) {
    let former_done = update.done();
    let share = update.percent();
    let former = std::mem::replace(&mut update.steps, wanted.steps);
    let (passed, pending) = former.split_at(former_done);

    let Earned {
        steps: done,
        mut moves,
    } = earned(&update.steps, passed, share);
    let last_percent = update.steps.last().map_or(0, |step| step.percent);
    let mut ahead = update.steps.split_off(done);

    // A background check that is dropped before the last step is over becomes a gate.
    let dropped = carry_background(update, wanted.background);
    if !pending.is_empty() {
        let dropped = dropped.into_iter().map(|check| checking(check, share));
        let owed: Vec<_> = dropped.chain(pending.iter().cloned()).collect();
        keep_gates(&mut ahead, &owed);
    }

    // A background check that is new needs a step to hold.
    let has_open_background = update
        .background_checks
        .iter()
        .any(|background| !background.passing);
    if has_open_background && ahead.last().is_none_or(|step| step.percent == 0) {
        ahead.push(plain(StepKind::Weight, last_percent));
    }

    // A step that goes on keeps its clock, its samples and its Job.
    if let Some(before) = pending.first()
        && let Some(after) = ahead.first()
        && goes_on(before, after)
    {
        moves.push(Moved {
            from: former_done,
            to: done,
        });
    } else {
        update.step_since = now;
    }

    move_results(update, &moves);
    update.steps.append(&mut ahead);
    update.step = done as i32;
}

fn goes_on(before: &PlannedStep, after: &PlannedStep) -> bool {
    is_same(before, after) && before.percent == after.percent && before.removed == after.removed
}

/// The results of checks follow their steps. Those of a step that has no new place are dropped.
fn move_results(update: &mut Update, moves: &[Moved]) {
    update.checks.retain_mut(|result| {
        let Some(moved) = moves.iter().find(|moved| moved.from as i32 == result.step) else {
            return false;
        };
        result.step = moved.to as i32;
        true
    });
}

/// How many of the first `steps` the revision has been through. A gate counts if an equal one was
/// passed at that share or a higher one, and each pass counts once.
fn earned(steps: &[PlannedStep], passed: &[PlannedStep], share: i32) -> Earned {
    let highest_share = passed.iter().map(|step| step.percent).max();
    let mut moves = Vec::<Moved>::new();

    for (to, step) in steps.iter().enumerate() {
        let was_reached = highest_share >= Some(step.percent);
        let needs_no_pass = match step.kind {
            StepKind::Weight => was_reached,
            StepKind::Pause => was_reached && step.percent < share,
            _ => false,
        };
        if needs_no_pass {
            continue;
        }

        let counts_for_step = |from: &usize| {
            let earlier = &passed[*from];
            let is_unused = moves.iter().all(|moved| moved.from != *from);
            is_unused && is_same(earlier, step) && earlier.percent >= step.percent
        };
        match (0..passed.len()).find(counts_for_step) {
            Some(from) => moves.push(Moved { from, to }),
            None => return Earned { steps: to, moves },
        }
    }
    Earned {
        steps: steps.len(),
        moves,
    }
}

/// Sees to it that each gate in `owed` stands in `ahead` before any share that it held back.
fn keep_gates(ahead: &mut Vec<PlannedStep>, owed: &[PlannedStep]) {
    let mut is_spoken_for = vec![false; ahead.len()];
    let mut ceiling = 0;
    for gate in owed {
        ceiling = ceiling.max(gate.percent);
        if !gate.is_gate() {
            continue;
        }

        let limit = ahead
            .iter()
            .position(|step| step.percent > ceiling)
            .unwrap_or(ahead.len());
        let stands_in = |index: &usize| !is_spoken_for[*index] && is_same(&ahead[*index], gate);
        if let Some(index) = (0..limit).find(stands_in) {
            is_spoken_for[index] = true;
        } else {
            let kept = PlannedStep {
                removed: true,
                ..gate.clone()
            };
            ahead.insert(limit, kept);
            is_spoken_for.insert(limit, true);
        }
    }
}

/// Background checks that are unchanged keep their samples. Returns those that have gone.
fn carry_background(update: &mut Update, wanted: Vec<BackgroundCheck>) -> Vec<CheckVersion> {
    let mut former = std::mem::replace(&mut update.background_checks, wanted);
    for running in &mut update.background_checks {
        if let Some(index) = former
            .iter()
            .position(|earlier| earlier.check == running.check)
        {
            *running = former.remove(index);
        }
    }
    former.into_iter().map(|gone| gone.check).collect()
}
