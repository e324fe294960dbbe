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
    /// For the conditions.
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
            return Self {
                detail: Some(format!("check {name} has no sample yet")),
                ..Self::untimed("Stepping")
            };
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
    let version = update
        .present_step()
        .filter(|step| !step.removed)?
        .check
        .as_ref()?;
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
        let detail =
            "there are no pods to check; it goes on when spec.replicas is above 0".to_owned();
        return Some(Wait {
            detail: Some(detail),
            ..Wait::untimed("WaitingForReplicas")
        });
    }
    if letting_go::waits_for_promotion(situation, course) {
        let detail =
            "until then it has no traffic, since its share of the pods is above its weight"
                .to_owned();
        return Some(Wait {
            detail: Some(detail),
            ..Wait::untimed("AwaitingPromotion")
        });
    }
    if let Some(shortfall) = shortfall(situation, course) {
        return Some(Wait::for_share(&shortfall, update));
    }

    let Some(step) = update.present_step() else {
        let service = situation.rollout.spec.services()[0]?;
        let is_switched = situation.routing.services[0].revision() == course.target;
        let shortfall =
            Shortfall::Traffic(format!("the Service {service:?} does not select it yet"));
        return (!is_switched).then(|| Wait::for_share(&shortfall, update));
    };
    if let Some(name) = check {
        return Some(Wait::for_check(name, update.present_result()));
    }
    if step
        .duration
        .is_some_and(|pause| now.duration_since(update.step_since) < pause)
    {
        return Some(Wait::untimed("Stepping"));
    }
    if let Some(background) = background {
        let wait = Wait::for_check(&background.check.name, background.result.as_ref());
        return Some(Wait {
            is_timed: wait.is_timed && !step.awaits_promotion(),
            ..wait
        });
    }

    let is_stable_down = situation
        .rollout
        .status
        .failover
        .as_ref()
        .is_some_and(|failover| failover.replica_set.is_none());
    let detail = is_stable_down
        .then(|| "users reach no ready pod; `promote --full` gives them this revision".to_owned());
    step.awaits_promotion().then(|| Wait {
        detail,
        ..Wait::untimed("AwaitingPromotion")
    })
}
