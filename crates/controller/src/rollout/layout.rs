//! Chooses the strategy that lays out a Rollout's pods and traffic now. Pure.

use windlass_api::v1alpha1::StrategyType;

use super::{
    action::Action, by_count, course::Course, letting_go, observed::Situation, rolling,
    traffic::Traffic,
};

/// What a strategy wants.
#[derive(Default)]
pub struct Layout<'a> {
    /// What must happen before any revision is resized.
    pub first: Vec<Action<'a>>,
    pub sizes: Vec<i64>,
    /// The changes of traffic whose pods are there.
    pub moves: Vec<Action<'a>>,
    /// Whether a new revision is made with as many pods as the surge allows.
    pub may_start_full: bool,
}

pub fn of(situation: Situation<'_>, current: Option<usize>) -> Layout<'_> {
    let Situation {
        rollout,
        revisions,
        routing,
    } = situation;
    let Some(course) = Course::of(rollout, revisions) else {
        let may_start_full = !rollout.has_lost_stable(revisions) || rollout.has_stable_template();
        return Layout {
            may_start_full,
            ..Layout::default()
        };
    };
    if let Some(traffic) = Traffic::of(situation, course) {
        return Layout {
            sizes: traffic.sizes(),
            moves: traffic.moves(),
            ..Layout::default()
        };
    }

    let moves = letting_go::of_routes(routing);
    if !routing.former_services.is_empty() {
        let first = letting_go::of_services(situation, course, course.stable);
        let is_widening = first
            .iter()
            .any(|action| matches!(action, Action::Widen { .. }));
        let sizes = if is_widening {
            Vec::new()
        } else {
            letting_go::sizes(situation, course)
        };
        return Layout {
            first,
            sizes,
            moves,
            ..Layout::default()
        };
    }
    if rollout.has_steps() {
        return Layout {
            sizes: by_count::sizes(situation, course),
            moves,
            ..Layout::default()
        };
    }

    let rolling = rolling::sizes(situation, current);
    let is_gradual = rollout.spec.strategy.r#type == StrategyType::RollingUpdate;
    let awaited = if rolling.awaited.is_empty() {
        Vec::new()
    } else {
        vec![Action::AwaitGone(rolling.awaited)]
    };
    Layout {
        first: awaited,
        sizes: rolling.sizes,
        moves,
        may_start_full: is_gradual && rolling.has_room_for_new,
    }
}
