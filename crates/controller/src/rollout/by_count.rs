//! An update with steps and no Services, in which a share is a count of pods. Pure.

use super::{
    course::{Course, Shortfall, share},
    observed::Situation,
    sizes::{Bounds, approach},
};

/// The size that each revision is heading for. Below 100%, the stable revision keeps a pod.
pub fn goals(situation: Situation<'_>, course: Course) -> Vec<i64> {
    let desired = situation.rollout.desired();
    let mut goals = vec![0; situation.revisions.len()];
    let mut canary = share(desired, course.percent);
    let mut stable = desired - canary;

    if stable == 0 && desired > 0 && course.percent < 100 {
        stable = 1;
        canary = (desired - 1).max(1);
    }
    goals[course.leading()] = canary;
    goals[course.stable] = stable;
    goals
}

pub fn sizes(situation: Situation<'_>, course: Course) -> Vec<i64> {
    let goals = goals(situation, course);
    let mut sizes = Vec::from_iter(situation.revisions.iter().map(|revision| revision.replicas));
    let mut bounds = Bounds::rolling(&situation.rollout.spec);
    // A single replica has to surge, whatever maxSurge says.
    bounds.most = bounds.most.max(goals.iter().sum());

    approach(
        &mut sizes,
        &goals,
        situation.revisions,
        course.leading(),
        bounds,
    );
    sizes
}

pub fn shortfall(situation: Situation<'_>, course: Course) -> Option<Shortfall> {
    let Situation {
        revisions, routing, ..
    } = situation;
    let target = course.leading();
    if let Some(pods) = Shortfall::of_pods(&revisions[target], goals(situation, course)[target]) {
        return Some(pods);
    }
    if let Some(former) = routing.former_services.first() {
        return Some(Shortfall::Traffic(format!(
            "the Service {:?} selects only one revision",
            former.name
        )));
    }

    // Older revisions make way first, unless they stand in for a stable one that is not healthy.
    let stable = &revisions[course.stable];
    let is_stray =
        |index: &usize| ![target, course.stable].contains(index) && revisions[*index].replicas > 0;
    match (0..revisions.len()).find(is_stray) {
        Some(stray) if stable.serving() >= stable.replicas => Some(Shortfall::Traffic(format!(
            "{} still has pods",
            revisions[stray].metadata.name
        ))),
        _ => None,
    }
}
