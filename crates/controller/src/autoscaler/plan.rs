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
    /// The target's `spec.replicas` and `status.replicas`.
    pub replicas: i32,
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

/// A reason and a message.
pub struct Problem(pub &'static str, pub String);

/// A count, and how it came about.
struct Tally {
    count: i32,
    words: String,
    /// What kept it from the metrics' count, as a condition's reason.
    limit: Option<&'static str>,
}

impl Tally {
    fn hold(&mut self, count: i32, by: &str, reason: &'static str) {
        if count != self.count {
            self.words += &format!(", held at {count} by {by}");
            (self.count, self.limit) = (count, Some(reason));
        }
    }
}

/// The status of a pass that could change nothing.
pub fn halted(
    before: &AutoscalerStatus,
    generation: i64,
    Problem(reason, message): Problem,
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
    let ready = after
        .conditions
        .get(READY)
        .filter(|own| own.status == Truth::False)?;
    before
        .conditions
        .get(READY)
        .is_none_or(|own| own.reason != ready.reason)
        .then(|| ready.message.clone())
}

/// Notes that the target has been given `desiredReplicas`.
pub fn note_change(spec: &AutoscalerSpec, status: &mut AutoscalerStatus, now: Timestamp) {
    let (time, replicas) = (
        whole_seconds(now),
        status.desired_replicas - status.current_replicas,
    );
    status.last_scale_time = Some(time);
    status.history.scaled_to_zero = status.desired_replicas == 0;
    status.history.changes.extend(
        spec.behavior
            .as_ref()
            .map(|_| ReplicaChange { replicas, time }),
    );
}

pub fn plan(
    spec: &AutoscalerSpec,
    before: &AutoscalerStatus,
    observed: &Observed,
) -> AutoscalerStatus {
    let &Observed {
        generation,
        replicas: current,
        now,
        ..
    } = observed;
    let mut status = AutoscalerStatus {
        observed_generation: generation,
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
            // Nothing was watched during a pause, so what follows it starts from the count of that time.
            *history = ScalingHistory {
                scaled_to_zero: history.scaled_to_zero,
                ..ScalingHistory::default()
            };
            return halted(&status, generation, problem, now);
        }
    };
    let pace = Pace {
        behavior: spec.behavior.as_ref(),
        default_window: observed.default_window,
        now,
    };
    let (proposals, errors) = consult(spec, observed, &pace);
    let since = |holds: bool, earlier: Option<Timestamp>| {
        holds.then(|| earlier.unwrap_or(whole_seconds(now)))
    };
    let is_active = scheduled > 0 || proposals.iter().any(|own| own.is_active == Some(true));
    history.unknown_since = since(!errors.is_empty(), history.unknown_since);
    history.idle_since = since(
        spec.min_replicas == 0 && !is_active && errors.is_empty(),
        history.idle_since,
    );
    pace.forget_changes(history);
    if history.recommendations.is_empty() {
        history.recommendations.push(Recommendation {
            replicas: current,
            until: Some(whole_seconds(now)),
        });
    }

    let mut tally = follow_metrics(
        spec,
        observed,
        &pace,
        history,
        &proposals,
        errors.is_empty(),
    );
    tally.hold(
        tally.count.min(spec.max_replicas),
        "maxReplicas",
        "TooManyReplicas",
    );
    tally.hold(
        tally.count.max(spec.min_replicas),
        "minReplicas",
        "TooFewReplicas",
    );
    tally.hold(tally.count.max(scheduled), "a schedule", "Scheduled");
    let has_passed =
        |since: Option<Timestamp>, span| since.is_some_and(|own| now.duration_since(own) >= span);
    if let Some(fallback) = spec
        .fallback
        .as_ref()
        .filter(|own| has_passed(history.unknown_since, own.after.unwrap_or(FALLBACK_AFTER)))
    {
        tally.hold(
            tally.count.max(fallback.replicas),
            "the fallback",
            "Fallback",
        );
    }
    let idle_after = spec.idle_after.unwrap_or(IDLE_AFTER);
    let may_shrink = spec
        .behavior
        .as_ref()
        .is_none_or(|own| own.scale_down.select_policy != SelectPolicy::Disabled);
    let are_pods_quiet = proposals
        .iter()
        .all(|own| own.is_active.is_some() || own.replicas <= 1);
    if current == 0 && history.idle_since.is_some() {
        tally = Tally {
            count: 0,
            words: "idle: no metric or schedule is active → 0".to_owned(),
            limit: None,
        };
    } else if has_passed(history.idle_since, idle_after)
        && may_shrink
        && are_pods_quiet
        && *pace.reach(history, current).start() <= 1
    {
        tally = Tally {
            count: 0,
            words: format!("idle for {idle_after:#} → 0"),
            limit: None,
        };
    } else if is_active || current > 0 {
        tally.hold(
            tally.count.max(1),
            if is_active { "activation" } else { "idleAfter" },
            "NotIdle",
        );
    }

    for restrained in proposals.iter().filter(|proposal| proposal.is_restrained) {
        if !tally.words.starts_with(&restrained.working) {
            tally.words += &format!(" ({})", restrained.working);
        }
    }

    let at = Observation { generation, now };
    match errors.first() {
        Some(first) => {
            status
                .conditions
                .set(at, READY, false, "MetricUnknown", errors.join("; "));
            tally.words += &format!(" ({first})");
        }
        None if spec.mode == AutoscalerMode::Recommend => {
            status.conditions.set(at, READY, true, "Recommending", "")
        }
        None => status.conditions.set(at, READY, true, "Scaling", ""),
    }
    status.conditions.set(
        at,
        LIMITED,
        tally.limit.is_some(),
        tally.limit.unwrap_or("DesiredWithinRange"),
        "",
    );
    status.current_metrics = proposals.into_iter().map(|own| own.report).collect();
    AutoscalerStatus {
        desired_replicas: tally.count,
        explanation: tally.words,
        ..status
    }
}

/// The floor that the schedules set, unless something forbids any change.
fn may_scale(
    spec: &AutoscalerSpec,
    history: &ScalingHistory,
    observed: &Observed,
) -> Result<i32, Problem> {
    let scheduled = spec
        .scheduled_minimum(observed.now)
        .map_err(|error| Problem("Invalid", error.to_string()))?;
    if let Some(rival) = observed
        .rival
        .as_ref()
        .filter(|_| spec.mode == AutoscalerMode::Scale)
    {
        return Err(Problem(
            "Conflict",
            format!("the {rival} scales the same target; delete it, or set mode: Recommend here"),
        ));
    }
    if observed.replicas == 0 && !history.scaled_to_zero {
        return Err(Problem(
            "ScalingDisabled",
            "someone scaled the target to 0; give it a replica to resume".to_owned(),
        ));
    }
    Ok(scheduled)
}

/// What each metric asks for, and why the others cannot say.
fn consult(
    spec: &AutoscalerSpec,
    observed: &Observed,
    pace: &Pace<'_>,
) -> (Vec<Proposal>, Vec<String>) {
    let &Observed {
        replicas,
        running,
        is_divided,
        now,
        ref readings,
        ..
    } = observed;
    let scene = Scene {
        replicas,
        running,
        pods: &readings.pods,
        is_divided,
        tolerated: pace.tolerated(),
        now,
    };
    let (mut proposals, mut errors) = (Vec::new(), Vec::new());
    for (metric, reading) in metrics(spec)
        .iter()
        .zip(&readings.values)
        .filter(|(own, _)| replicas > 0 || !is_of_pods(own))
    {
        match reading
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|reading| propose(metric, reading, &scene))
        {
            Ok(proposal) => proposals.push(proposal),
            Err(why) => errors.push(format!("{} is unknown: {why:.400}", identify(metric).0)),
        }
    }
    (proposals, errors)
}

fn follow_metrics(
    spec: &AutoscalerSpec,
    observed: &Observed,
    pace: &Pace<'_>,
    history: &mut ScalingHistory,
    proposals: &[Proposal],
    are_all_known: bool,
) -> Tally {
    let current = observed.replicas;
    lapse(history, observed.last_pass.unwrap_or(observed.now));
    let kept = |words: String| Tally {
        count: current,
        words,
        limit: None,
    };
    if !(spec.min_replicas..=spec.max_replicas).contains(&current) {
        return kept(format!("the target has {current}"));
    }
    let mut tally = match proposals.iter().rev().max_by_key(|own| own.replicas) {
        Some(most) if are_all_known || most.replicas >= current => Tally {
            count: most.replicas,
            words: most.working.clone(),
            limit: None,
        },
        None if are_all_known => Tally {
            count: 0,
            words: "no metric → 0".to_owned(),
            limit: None,
        },
        _ => return kept(format!("stays at {current}")),
    };
    pace.remember(history, tally.count);
    let stable = pace.stabilise(history, current, tally.count);
    let (reach, bounded) = (
        pace.reach(history, current),
        stable.min(spec.max_replicas).max(spec.min_replicas),
    );
    tally.hold(stable, "the stabilisation window", "Stabilized");
    if !reach.contains(&bounded) {
        let (by, reason) = if bounded > current {
            ("the scale-up rate", "ScaleUpLimit")
        } else {
            ("the scale-down rate", "ScaleDownLimit")
        };
        tally.hold(bounded.min(*reach.end()).max(*reach.start()), by, reason);
    }
    tally
}
