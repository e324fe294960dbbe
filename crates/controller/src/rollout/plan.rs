//! Divides the replicas among the revisions, for every strategy and phase. Pure.

use windlass_api::v1alpha1::StrategyType;

use super::{
    course::{Course, share},
    observed::{Revision, Rollout, Routing, position},
    sizes::{Bounds, approach, rescale},
    traffic::Traffic,
};

/// In the order in which they must happen; one that fails stops the rest.
#[derive(Debug)]
pub enum Action<'a> {
    /// Go on only if no pod of these revisions still runs, terminating ones included.
    AwaitGone(Vec<&'a Revision>),
    Create {
        replicas: i64,
        number: i64,
    },
    Update {
        revision: &'a Revision,
        replicas: i64,
        number: i64,
    },
    Delete(&'a Revision),
    /// Points one of the Rollout's two Services at a revision.
    Select {
        service: usize,
        revision: &'a Revision,
    },
    /// Gives the canary Service this percentage.
    Weigh(i64),
}

/// `revisions` are the oldest first.
pub fn plan<'a>(rollout: &'a Rollout, revisions: &'a [Revision], routing: &Routing) -> Vec<Action<'a>> {
    let (spec, bounds, current) = (&rollout.spec, Bounds::of(&rollout.spec), rollout.current(revisions));
    let others = |index: Option<usize>| {
        revisions.iter().enumerate().filter(move |(own, _)| Some(*own) != index).map(|(_, own)| own)
    };
    let next_number = others(current).map(|own| own.number).max().unwrap_or(0) + 1;
    let mut sizes: Vec<i64> = revisions.iter().map(|own| own.replicas).collect();
    let (mut actions, mut last) = (Vec::new(), None);
    // No old pod goes before the API server has accepted the new ReplicaSet.
    if current.is_none() && !spec.paused {
        let is_gradual = spec.strategy.r#type == StrategyType::RollingUpdate || revisions.is_empty();
        actions.push(Action::Create {
            replicas: if is_gradual { bounds.room(revisions).min(bounds.desired) } else { 0 },
            number: next_number,
        });
    }

    if rollout.has_steps() {
        if let Some(course) = Course::of(rollout, revisions) {
            match Traffic::of(rollout, revisions, *routing, course) {
                Some(traffic) => {
                    sizes.iter_mut().enumerate().for_each(|(index, size)| *size = traffic.size(index, *size));
                    last = traffic.next_move();
                }
                None => {
                    let mut goals = vec![0; sizes.len()];
                    goals[course.leading()] = share(bounds.desired, course.percent);
                    goals[course.stable] = bounds.desired - goals[course.leading()];
                    approach(&mut sizes, &goals, revisions, course.leading(), bounds);
                }
            }
        }
    } else {
        let aborted = rollout
            .status
            .update
            .as_ref()
            .filter(|own| own.aborted.is_some() && position(revisions, &own.replica_set) == current);
        let goal = aborted.and_then(|_| position(revisions, &rollout.status.stable_replica_set)).or(current);
        let was_rescaled = revisions
            .iter()
            .any(|own| own.replicas > 0 && own.sized_for.is_some_and(|(then, _)| then != bounds.desired));
        match goal {
            _ if was_rescaled || spec.paused && aborted.is_none() => {
                rescale(&mut sizes, revisions, goal, bounds);
                // The scaling has the room; the new revision starts empty.
                if let [Action::Create { replicas, .. }] = &mut actions[..] {
                    *replicas = 0;
                }
            }
            None => {}
            Some(goal) if spec.strategy.r#type == StrategyType::RollingUpdate => {
                let goals: Vec<i64> =
                    (0..sizes.len()).map(|index| if index == goal { bounds.desired } else { 0 }).collect();
                approach(&mut sizes, &goals, revisions, goal, bounds);
            }
            Some(goal)
                if others(Some(goal)).all(|own| own.replicas == 0 && own.pods == 0 && own.is_observed) =>
            {
                if sizes[goal] == 0 && bounds.desired > 0 && revisions.len() > 1 {
                    actions.push(Action::AwaitGone(others(Some(goal)).collect()));
                }
                sizes[goal] = bounds.desired;
            }
            Some(goal) => sizes
                .iter_mut()
                .enumerate()
                .filter(|(index, _)| *index != goal)
                .for_each(|(_, size)| *size = 0),
        }
    }

    let mut updates = Vec::new();
    for (index, (revision, &replicas)) in revisions.iter().zip(&sizes).enumerate() {
        let (is_current, cause) = (Some(index) == current, &rollout.metadata.annotations.change_cause);
        let number = if is_current { revision.number.max(next_number) } else { revision.number };
        let is_outdated = replicas > 0 && revision.sized_for != Some((bounds.desired, bounds.most))
            || is_current && revision.min_ready_seconds != i64::from(spec.min_ready_seconds)
            || is_current && cause.is_some() && *cause != revision.metadata.annotations.change_cause;
        if is_outdated || (replicas, number) != (revision.replicas, revision.number) {
            updates.push((replicas - revision.replicas, Action::Update { revision, replicas, number }));
        }
    }
    // Shrinking goes first, so that the total never passes the surge on the way.
    updates.sort_by_key(|(growth, _)| *growth);
    // A template that is refused must not keep the running revisions from being scaled.
    let create = actions.pop_if(|own| matches!(own, Action::Create { .. }));
    actions.extend(updates.into_iter().map(|(_, action)| action).chain(last).chain(create));

    let status = &rollout.status;
    if actions.is_empty() && (spec.paused || others(current).all(|own| own.replicas == 0)) {
        let mut history: Vec<&Revision> = others(current).collect();
        history.sort_by_key(|own| own.number);
        history.truncate(
            history.len().saturating_sub(usize::try_from(spec.revision_history_limit).unwrap_or(0)),
        );
        let is_in_use = |name: &str| {
            rollout.has_steps() && status.stable_replica_set == name
                || status.routed.iter().any(|own| own.replica_set == name)
        };
        history.retain(|own| {
            own.replicas == 0 && own.pods == 0 && own.is_observed && !is_in_use(&own.metadata.name)
        });
        actions.extend(history.into_iter().map(Action::Delete));
    }
    actions
}
