//! RollingUpdate and Recreate, as a Deployment has them. Pure.

use windlass_api::v1alpha1::StrategyType;

use super::{
    observed::{Revision, Situation, position},
    sizes::{Bounds, approach, rescale},
};

pub struct Rolling<'a> {
    pub sizes: Vec<i64>,
    /// False while a change of replicas, or the way back from an abort, takes the room.
    pub has_room_for_new: bool,
    /// The revisions whose pods must have gone first, terminating ones included.
    pub awaited: Vec<&'a Revision>,
}

pub fn sizes(situation: Situation<'_>, current: Option<usize>) -> Rolling<'_> {
    let Situation {
        rollout, revisions, ..
    } = situation;
    let bounds = Bounds::of(&rollout.spec);
    let sizes = Vec::from_iter(revisions.iter().map(|revision| revision.replicas));
    let is_aborted = rollout
        .status
        .update
        .as_ref()
        .is_some_and(|update| update.aborted.is_some());
    let mut rolling = Rolling {
        sizes,
        has_room_for_new: !is_aborted,
        awaited: Vec::new(),
    };

    let is_resized = |revision: &Revision| {
        revision.replicas > 0
            && revision
                .sized_for
                .is_some_and(|(replicas, _)| replicas != bounds.desired)
    };
    if !is_aborted && (rollout.spec.paused || revisions.iter().any(is_resized)) {
        rescale(&mut rolling.sizes, revisions, current, bounds);
        rolling.has_room_for_new = false;
        return rolling;
    }

    let goal = if is_aborted {
        position(revisions, &rollout.status.stable_replica_set)
    } else {
        current
    };
    let Some(goal) = goal else { return rolling };
    if rollout.spec.strategy.r#type == StrategyType::Recreate {
        rolling.recreate(revisions, goal, bounds.desired);
    } else {
        let mut goals = vec![0; revisions.len()];
        goals[goal] = bounds.desired;
        approach(&mut rolling.sizes, &goals, revisions, goal, bounds);
    }
    rolling
}

impl<'a> Rolling<'a> {
    fn recreate(&mut self, revisions: &'a [Revision], goal: usize, desired: i64) {
        let old = Vec::from_iter(
            (0..revisions.len())
                .filter(|index| *index != goal)
                .map(|index| &revisions[index]),
        );
        let present = self.sizes[goal];
        self.sizes.fill(0);

        if !old.iter().all(|revision| revision.is_empty()) {
            self.sizes[goal] = present;
            return;
        }
        if present == 0 && desired > 0 {
            self.awaited = old;
        }
        self.sizes[goal] = desired;
    }
}
