//! From the metrics, the history and the time to a count, and the words for it.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use windlass_api::{
    condition::{Observation, READY, Truth, whole_seconds},
    v1alpha1::{
        AutoscalerMode, AutoscalerSpec, AutoscalerStatus, Recommendation, ReplicaChange,
        ScalingHistory, SelectPolicy,
    },
};

use super::{
    behavior::{Pace, lapse},
    proposal::{Proposal, Scene, identify, is_of_pods, propose},
    readings::{Readings, metrics},
};

const IDLE_AFTER: SignedDuration = SignedDuration::from_mins(5);
const FALLBACK_AFTER: SignedDuration = SignedDuration::from_mins(2);
const LIMITED: &str = "ScalingLimited";

pub struct Observed {
    pub generation: i64,
    /// The target's `spec.replicas`.
    pub replicas: i32,
    /// The target's `status.replicas`.
    pub running: i32,
    pub readings: Readings,
    /// Whether a route divides the traffic between two revisions.
    pub is_divided: bool,
    /// Another scaler of the target.
    pub rival: Option<String>,
    pub last_pass: Option<Timestamp>,
    pub default_window: Duration,
    pub now: Timestamp,
}

/// Why a pass can change nothing.
pub struct Problem {
    pub reason: &'static str,
    pub message: String,
}

/// What each metric asks for, and why the others cannot say.
struct Answers {
    proposals: Vec<Proposal>,
    errors: Vec<String>,
}

/// A count, and how it came about.
struct Tally {
    count: i32,
    words: String,
    /// What kept it from the metrics' count, as a condition's reason.
    limit: Option<&'static str>,
}

impl Tally {
    fn new(count: i32, words: String) -> Self {
        Self {
            count,
            words,
            limit: None,
        }
    }

    fn hold(&mut self, count: i32, by: &str, reason: &'static str) {
        if count != self.count {
            self.words += &format!(", held at {count} by {by}");
            self.count = count;
            self.limit = Some(reason);
        }
    }

    fn at_least(&mut self, floor: i32, by: &str, reason: &'static str) {
        self.hold(self.count.max(floor), by, reason);
    }

    fn at_most(&mut self, ceiling: i32, by: &str, reason: &'static str) {
        self.hold(self.count.min(ceiling), by, reason);
    }
}

/// The status of a pass that could change nothing.
pub fn halted(
    before: &AutoscalerStatus,
    generation: i64,
    Problem { reason, message }: Problem,
    now: Timestamp,
) -> AutoscalerStatus {
    let mut status = AutoscalerStatus {
        observed_generation: generation,
        explanation: message.clone(),
        ..before.clone()
    };
    status.conditions.set(
        Observation { generation, now },
        READY,
        false,
        reason,
        message,
    );
    status
}

/// The message of a problem that the last pass did not have.
pub fn new_problem(before: &AutoscalerStatus, after: &AutoscalerStatus) -> Option<String> {
    let ready = after.conditions.get(READY)?;
    let earlier = before.conditions.get(READY);
    let is_known = earlier.is_some_and(|earlier| earlier.reason == ready.reason);
    if ready.status != Truth::False || is_known {
        return None;
    }
    Some(ready.message.clone())
}

/// Notes that the target has been given `desiredReplicas`.
pub fn note_change(spec: &AutoscalerSpec, status: &mut AutoscalerStatus, now: Timestamp) {
    let time = whole_seconds(now);
    status.last_scale_time = Some(time);
    status.history.scaled_to_zero = status.desired_replicas == 0;

    // Only the policies of a behavior look back at changes.
    if spec.behavior.is_some() {
        let replicas = status.desired_replicas - status.current_replicas;
        status
            .history
            .changes
            .push(ReplicaChange { replicas, time });
    }
}

pub fn plan(
    spec: &AutoscalerSpec,
    before: &AutoscalerStatus,
    observed: &Observed,
) -> AutoscalerStatus {
    let current = observed.replicas;
    let now = observed.now;
    let mut status = AutoscalerStatus {
        observed_generation: observed.generation,
        current_replicas: current,
        desired_replicas: current,
        current_metrics: Vec::new(),
        ..before.clone()
    };

    let history = &mut status.history;
    history.scaled_to_zero = current == 0 && (spec.min_replicas == 0 || history.scaled_to_zero);
    let scheduled = match may_scale(spec, history, observed) {
        Ok(scheduled) => scheduled,
        Err(problem) => {
            // Nothing is watched during a pause, so what follows it starts from the count of that
            // time.
            *history = ScalingHistory {
                scaled_to_zero: history.scaled_to_zero,
                ..ScalingHistory::default()
            };
            return halted(&status, observed.generation, problem, now);
        }
    };

    let pace = Pace {
        behavior: spec.behavior.as_ref(),
        default_window: observed.default_window,
        now,
    };
    let answers = consult(spec, observed, &pace);
    let are_all_known = answers.errors.is_empty();
    let is_active = scheduled > 0
        || answers
            .proposals
            .iter()
            .any(|proposal| proposal.is_active == Some(true));

    let is_idle = spec.min_replicas == 0 && !is_active && are_all_known;
    track_since(&mut history.idle_since, is_idle, now);
    track_since(&mut history.unknown_since, !are_all_known, now);
    pace.forget_changes(history);
    if history.recommendations.is_empty() {
        history.recommendations.push(Recommendation {
            replicas: current,
            until: Some(whole_seconds(now)),
        });
    }

    let mut tally = follow_metrics(spec, observed, &pace, history, &answers);
    tally.at_most(spec.max_replicas, "maxReplicas", "TooManyReplicas");
    tally.at_least(spec.min_replicas, "minReplicas", "TooFewReplicas");
    tally.at_least(scheduled, "a schedule", "Scheduled");
    if let Some(fallback) = &spec.fallback
        && has_lasted(
            history.unknown_since,
            fallback.after.unwrap_or(FALLBACK_AFTER),
            now,
        )
    {
        tally.at_least(fallback.replicas, "the fallback", "Fallback");
    }

    if let Some(words) = reason_for_zero(spec, current, &pace, history, &answers.proposals) {
        tally = Tally::new(0, words);
    } else if is_active {
        tally.at_least(1, "activation", "NotIdle");
    } else if current > 0 {
        tally.at_least(1, "idleAfter", "NotIdle");
    }

    report(&mut status, spec, tally, answers, now);
    status
}

/// Keeps the time since which something has held without a break.
fn track_since(since: &mut Option<Timestamp>, holds: bool, now: Timestamp) {
    if holds {
        since.get_or_insert(whole_seconds(now));
    } else {
        *since = None;
    }
}

fn has_lasted(since: Option<Timestamp>, span: SignedDuration, now: Timestamp) -> bool {
    since.is_some_and(|since| now.duration_since(since) >= span)
}

/// The explanation, if the target is idle and should go to zero or stay there.
fn reason_for_zero(
    spec: &AutoscalerSpec,
    current: i32,
    pace: &Pace<'_>,
    history: &ScalingHistory,
    proposals: &[Proposal],
) -> Option<String> {
    if current == 0 && history.idle_since.is_some() {
        return Some("idle: no metric or schedule is active → 0".to_owned());
    }

    let idle_after = spec.idle_after.unwrap_or(IDLE_AFTER);
    if !has_lasted(history.idle_since, idle_after, pace.now) {
        return None;
    }

    let may_shrink = spec
        .behavior
        .as_ref()
        .is_none_or(|behavior| behavior.scale_down.select_policy != SelectPolicy::Disabled);
    let are_pods_quiet = proposals
        .iter()
        .all(|proposal| proposal.is_active.is_some() || proposal.replicas <= 1);
    let may_reach_one = *pace.reach(history, current).start() <= 1;
    (may_shrink && are_pods_quiet && may_reach_one).then(|| format!("idle for {idle_after:#} → 0"))
}

/// Writes the count, its explanation, the metrics and the conditions into the status.
fn report(
    status: &mut AutoscalerStatus,
    spec: &AutoscalerSpec,
    tally: Tally,
    answers: Answers,
    now: Timestamp,
) {
    let Answers { proposals, errors } = answers;
    let mut explanation = tally.words;
    for proposal in &proposals {
        if proposal.is_restrained && !explanation.starts_with(&proposal.working) {
            explanation += &format!(" ({})", proposal.working);
        }
    }

    let at = Observation {
        generation: status.observed_generation,
        now,
    };
    let conditions = &mut status.conditions;
    if let Some(first) = errors.first() {
        conditions.set(at, READY, false, "MetricUnknown", errors.join("; "));
        explanation += &format!(" ({first})");
    } else if spec.mode == AutoscalerMode::Recommend {
        conditions.set(at, READY, true, "Recommending", "");
    } else {
        conditions.set(at, READY, true, "Scaling", "");
    }
    match tally.limit {
        Some(reason) => conditions.set(at, LIMITED, true, reason, ""),
        None => conditions.set(at, LIMITED, false, "DesiredWithinRange", ""),
    }

    status.current_metrics = proposals
        .into_iter()
        .map(|proposal| proposal.report)
        .collect();
    status.desired_replicas = tally.count;
    status.explanation = explanation;
}

/// The floor that the schedules set, unless something forbids any change.
fn may_scale(
    spec: &AutoscalerSpec,
    history: &ScalingHistory,
    observed: &Observed,
) -> Result<i32, Problem> {
    let scheduled = spec
        .scheduled_minimum(observed.now)
        .map_err(|error| Problem {
            reason: "Invalid",
            message: error.to_string(),
        })?;

    if spec.mode == AutoscalerMode::Scale
        && let Some(rival) = &observed.rival
    {
        return Err(Problem {
            reason: "Conflict",
            message: format!(
                "the {rival} scales the same target; delete it, or set mode: Recommend here"
            ),
        });
    }
    if observed.replicas == 0 && !history.scaled_to_zero {
        return Err(Problem {
            reason: "ScalingDisabled",
            message: "someone scaled the target to 0; give it a replica to resume".to_owned(),
        });
    }
    Ok(scheduled)
}

fn consult(spec: &AutoscalerSpec, observed: &Observed, pace: &Pace<'_>) -> Answers {
    let scene = Scene {
        replicas: observed.replicas,
        running: observed.running,
        pods: &observed.readings.pods,
        is_divided: observed.is_divided,
        tolerated: pace.tolerated(),
        now: observed.now,
    };

    let mut proposals = Vec::new();
    let mut errors = Vec::new();
    for (metric, reading) in metrics(spec).iter().zip(&observed.readings.values) {
        if observed.replicas <= 0 && is_of_pods(metric) {
            continue;
        }

        let proposal = match reading {
            Ok(reading) => propose(metric, reading, &scene),
            Err(why) => Err(why.clone()),
        };
        match proposal {
            Ok(proposal) => proposals.push(proposal),
            Err(error) => {
                let why = error.to_string();
                errors.push(format!("{} is unknown: {why:.400}", identify(metric).name));
            }
        }
    }
    Answers { proposals, errors }
}

/// The highest count that a metric asks for, within the windows and the rates.
fn follow_metrics(
    spec: &AutoscalerSpec,
    observed: &Observed,
    pace: &Pace<'_>,
    history: &mut ScalingHistory,
    answers: &Answers,
) -> Tally {
    let current = observed.replicas;
    lapse(history, observed.last_pass.unwrap_or(observed.now));
    if !(spec.min_replicas..=spec.max_replicas).contains(&current) {
        return Tally::new(current, format!("the target has {current}"));
    }

    // Of equal proposals the first is shown. An unknown metric forbids only scaling down.
    let highest = answers
        .proposals
        .iter()
        .rev()
        .max_by_key(|proposal| proposal.replicas);
    let are_all_known = answers.errors.is_empty();
    let mut tally = match highest {
        Some(highest) if are_all_known || highest.replicas >= current => {
            Tally::new(highest.replicas, highest.working.clone())
        }
        None if are_all_known => Tally::new(0, "no metric → 0".to_owned()),
        _ => return Tally::new(current, format!("stays at {current}")),
    };

    pace.remember(history, tally.count);
    let stable = pace.stabilise(history, current, tally.count);
    tally.hold(stable, "the stabilisation window", "Stabilized");

    let reach = pace.reach(history, current);
    let bounded = stable.min(spec.max_replicas).max(spec.min_replicas);
    if bounded > *reach.end() {
        tally.hold(*reach.end(), "the scale-up rate", "ScaleUpLimit");
    } else if bounded < *reach.start() {
        tally.hold(*reach.start(), "the scale-down rate", "ScaleDownLimit");
    }
    tally
}
