//! Services and routes that have left the spec. Pure.
//!
//! A route gives all of its weight back to the stable Service. A Service comes to select every
//! revision, but not while that could reach pods which have not earned users' traffic, as it always
//! could while other Services make previews. Until then it follows the revision that users reach.

use windlass_api::v1alpha1::{Claims, PlannedStep, Update};

use super::{
    action::Action,
    by_count,
    course::Course,
    observed::{FadingRoute, Routing, Situation},
};

/// What the spec names, and what has yet to be let go.
pub fn claims(situation: Situation<'_>) -> Claims {
    let mut claims = situation.rollout.spec.claims();
    claims.services.extend(
        situation
            .routing
            .former_services
            .iter()
            .map(|former| former.name.clone()),
    );
    claims
        .routes
        .extend(situation.routing.former_routes.iter().cloned());
    for FadingRoute { claim, .. } in &situation.routing.fading_routes {
        // Two claims that give weight to each other's canary Service would undo each other for
        // ever.
        let is_superseded = claims
            .routes
            .iter()
            .any(|other| other.name == claim.name && other.stable_service == claim.canary_service);
        claims
            .routes
            .extend((!is_superseded).then(|| claim.clone()));
    }
    claims
}

/// The most pods that each revision may have behind a Service that selects them all.
fn allowances(situation: Situation<'_>, course: Course) -> Vec<i64> {
    let mut allowances = by_count::goals(situation, course);
    allowances[course.stable] = i64::MAX;
    allowances
}

/// One pod of a few is a far larger share than a route gave it, which nobody has approved.
pub fn waits_for_promotion(situation: Situation<'_>, course: Course) -> bool {
    let Situation {
        rollout,
        revisions,
        routing,
    } = situation;
    let Some(target) = course.target.map(|index| &revisions[index]) else {
        return false;
    };
    let is_at_approval = rollout
        .update()
        .and_then(Update::present_step)
        .is_some_and(PlannedStep::awaits_promotion);
    let is_by_count = rollout.spec.active_service().is_none();

    is_at_approval
        && is_by_count
        && !routing.former_services.is_empty()
        && course.percent > 0
        && 100
            * target
                .replicas
                .min(allowances(situation, course)[course.leading()])
            > course.percent * rollout.desired()
}

fn may_widen(situation: Situation<'_>, course: Course) -> bool {
    let revisions = situation.revisions;
    if situation.rollout.spec.active_service().is_some() {
        return false;
    }
    if revisions[course.stable].answering() == 0 {
        return true;
    }
    let allowances = allowances(situation, course);
    !waits_for_promotion(situation, course)
        && revisions
            .iter()
            .zip(allowances)
            .all(|(revision, most)| revision.replicas.max(revision.pods) <= most)
}

/// `front` is the revision that users reach.
pub fn of_services(situation: Situation<'_>, course: Course, front: usize) -> Vec<Action<'_>> {
    let Situation {
        revisions, routing, ..
    } = situation;
    let mut moves = Vec::new();

    for former in &routing.former_services {
        let service = former.name.clone();
        if may_widen(situation, course) {
            moves.push(Action::Widen { service });
        } else if former.revision != front && revisions[front].answering() > 0 {
            moves.push(Action::Select {
                service,
                revision: &revisions[front],
            });
        }
    }
    moves
}

pub fn of_routes<'a>(routing: &Routing) -> Vec<Action<'a>> {
    routing
        .former_routes
        .iter()
        .map(|route| Action::Weigh {
            route: route.clone(),
            percent: 0,
        })
        .collect()
}

/// For a Rollout that no longer names any Service: the stable revision stays whole, and the others
/// shrink to what they may have.
pub fn sizes(situation: Situation<'_>, course: Course) -> Vec<i64> {
    let allowances = allowances(situation, course);
    let mut sizes = Vec::from_iter(
        situation
            .revisions
            .iter()
            .zip(allowances)
            .map(|(revision, most)| revision.replicas.min(most)),
    );
    sizes[course.stable] = situation.rollout.desired();
    sizes
}
