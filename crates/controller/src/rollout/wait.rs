//! What an update is waiting for. Pure.

use jiff::Timestamp;
use windlass_api::v1alpha1::{CheckResult, StepKind, Update};

use super::{
    by_count,
    course::{Course, Shortfall},
    letting_go,
    observed::Situation,
    steps::definition,
    traffic::Traffic,
};

pub struct Wait {
    /// This becomes the reason of the conditions.
    pub reason: &'static str,
    pub detail: Option<String>,
    /// Whether the progress deadline runs.
    pub is_timed: bool,
}

impl Wait {
    fn untimed(reason: &'static str) -> Self {
        Self {
            reason,
            detail: None,
            is_timed: false,
        }
    }

    fn with_detail(self, detail: impl Into<String>) -> Self {
        Self {
            detail: Some(detail.into()),
            ..self
        }
    }

    fn for_share(shortfall: &Shortfall, update: &Update) -> Self {
        let is_arriving = update
            .present_step()
            .is_none_or(|step| matches!(step.kind, StepKind::Weight | StepKind::Preview));
        let reason = match shortfall {
            Shortfall::Gateway(_) => "WaitingForGateway",
            Shortfall::Pods { .. } if !is_arriving => "PodsUnavailable",
            _ => "Stepping",
        };
        Self {
            reason,
            detail: Some(shortfall.to_string()),
            is_timed: true,
        }
    }

    fn for_check(name: &str, result: Option<&CheckResult>) -> Self {
        let Some(result) = result.filter(|result| !result.message.is_empty()) else {
            return Self::untimed("Stepping")
                .with_detail(format!("check {name} has no sample yet"));
        };

        Self {
            reason: if result.unknown {
                "CheckPending"
            } else {
                "Checking"
            },
            detail: Some(format!("check {name}: {}", result.message)),
            is_timed: result.unknown,
        }
    }
}

pub fn shortfall(situation: Situation<'_>, course: Course) -> Option<Shortfall> {
    match Traffic::of(situation, course) {
        Some(traffic) => traffic.shortfall(),
        None => by_count::shortfall(situation, course),
    }
}

/// The name of the present step's check, until it has passed.
pub fn open_check<'a>(situation: Situation<'_>, update: &'a Update) -> Option<&'a str> {
    let step = update.present_step().filter(|step| !step.removed)?;
    let version = step.check.as_ref()?;

    let needed = definition(&situation.rollout.spec, version).map(|check| check.successes);
    let has_passed = update
        .present_result()
        .zip(needed)
        .is_some_and(|(result, needed)| result.successes >= needed);
    (!has_passed).then_some(&version.name)
}

/// `None` when the present step is over, or after the last one, when the revision is to become
/// stable.
pub fn of(
    situation: Situation<'_>,
    course: Course,
    update: &Update,
    now: Timestamp,
) -> Option<Wait> {
    let check = open_check(situation, update);
    let background = update.holding_check();
    if situation.rollout.desired() == 0 && (check.is_some() || background.is_some()) {
        let detail = "there are no pods to check; it goes on when spec.replicas is above 0";
        return Some(Wait::untimed("WaitingForReplicas").with_detail(detail));
    }
    if letting_go::waits_for_promotion(situation, course) {
        let detail =
            "until then it has no traffic, since its share of the pods is above its weight";
        return Some(Wait::untimed("AwaitingPromotion").with_detail(detail));
    }
    if let Some(shortfall) = shortfall(situation, course) {
        return Some(Wait::for_share(&shortfall, update));
    }

    let Some(step) = update.present_step() else {
        return for_switch(situation, course, update);
    };
    if let Some(name) = check {
        return Some(Wait::for_check(name, update.present_result()));
    }
    let elapsed = now.duration_since(update.step_since);
    if step.duration.is_some_and(|pause| elapsed < pause) {
        return Some(Wait::untimed("Stepping"));
    }
    if let Some(background) = background {
        let wait = Wait::for_check(&background.check.name, background.result.as_ref());
        return Some(Wait {
            is_timed: wait.is_timed && !step.awaits_promotion(),
            ..wait
        });
    }

    step.awaits_promotion().then(|| for_promotion(situation))
}

/// After the last step, the Service that users reach must still move to the new revision.
fn for_switch(situation: Situation<'_>, course: Course, update: &Update) -> Option<Wait> {
    let service = situation.rollout.spec.active_service()?;
    if situation.routing.active().revision() == course.target {
        return None;
    }

    let shortfall = Shortfall::Traffic(format!("the Service {service:?} does not select it yet"));
    Some(Wait::for_share(&shortfall, update))
}

fn for_promotion(situation: Situation<'_>) -> Wait {
    let wait = Wait::untimed("AwaitingPromotion");
    match &situation.rollout.status.failover {
        Some(failover) if failover.replica_set.is_none() => {
            wait.with_detail("users reach no ready pod; `promote --full` gives them this revision")
        }
        _ => wait,
    }
}
