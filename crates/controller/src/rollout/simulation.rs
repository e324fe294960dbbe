//! The plan and the status, run against ReplicaSets that follow at their own pace.

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    observed::{Revision, Rollout},
    plan::{Action, Bounds, plan},
    status::observe,
    template::meaning,
};

struct World {
    rollout: Rollout,
    revisions: Vec<Revision>,
    created: u32,
}

impl World {
    fn new(replicas: i32, strategy: Value) -> Self {
        let spec = json!({"replicas": replicas, "selector": {}, "template": {"spec": {}}, "strategy": strategy, "revisionHistoryLimit": 2});
        let rollout = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let mut world = Self { rollout, revisions: Vec::new(), created: 0 };
        world.settle();
        world
    }

    fn push(&mut self, version: u32) {
        self.rollout.spec.template = json!({"spec": {"hostname": format!("v{version}")}});
    }

    /// Carries out at most `limit` actions, as a controller that then crashes would. Returns how many there were.
    fn reconcile(&mut self, limit: usize) -> usize {
        let (seen, bounds) = (self.revisions.clone(), Bounds::of(&self.rollout.spec));
        let (actions, sized_for) = (plan(&self.rollout, &seen), Some((bounds.desired, bounds.most)));
        for action in actions.iter().take(limit) {
            match *action {
                Action::AwaitGone(_) => {}
                Action::Delete(gone) => self.revisions.retain(|own| own.metadata.name != gone.metadata.name),
                Action::Create { replicas, number } => {
                    let (source, meaning) = (self.rollout.source(), meaning(&self.rollout.spec.template));
                    let mut new =
                        Revision { replicas, number, source, meaning, sized_for, ..Revision::default() };
                    self.created += 1;
                    new.metadata.name = self.created.to_string();
                    self.revisions.push(new);
                }
                Action::Update { revision, replicas, number } => {
                    let own = self
                        .revisions
                        .iter_mut()
                        .find(|own| own.metadata.name == revision.metadata.name)
                        .unwrap();
                    *own = Revision { replicas, number, sized_for, is_observed: false, ..own.clone() };
                }
            }
        }
        actions.len()
    }

    /// A ReplicaSet gets its pods, and up to `ready` more of them become available.
    fn follow(&mut self, index: usize, ready: i64) {
        let own = &mut self.revisions[index];
        (own.pods, own.is_observed, own.available) =
            (own.replicas, true, (own.available + ready).clamp(0, own.replicas));
    }

    fn settle_with(&mut self, ready: impl Fn(&Revision) -> i64) {
        for _ in 0..200 {
            (0..self.revisions.len()).for_each(|index| self.follow(index, ready(&self.revisions[index])));
            if self.reconcile(usize::MAX) == 0 {
                return;
            }
        }
        panic!("it never stops writing: {:#?}", self.revisions);
    }

    fn settle(&mut self) {
        self.settle_with(|_| 1000);
    }

    fn sizes(&self) -> Vec<i64> {
        self.revisions.iter().map(|own| own.replicas).collect()
    }

    fn totals(&self) -> (i64, i64) {
        (self.sizes().iter().sum(), self.revisions.iter().map(Revision::serving).sum())
    }

    fn reason(&mut self, second: i64) -> String {
        self.rollout.status =
            observe(&self.rollout, &self.revisions, None, Timestamp::from_second(second).unwrap());
        self.rollout.status.conditions.get("Ready").unwrap().reason.clone()
    }
}

#[test]
fn any_history_keeps_the_bounds_and_ends_complete() {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let (surge, unavailable) = random
            .choice([
                (json!(0), json!(1)),
                (json!(1), json!(0)),
                (json!("25%"), json!("25%")),
                (json!(0), json!("5%")),
            ])
            .unwrap();
        let is_rolling = random.u8(..4) > 0;
        let rolling = json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        let mut world =
            World::new(random.i32(0..12), if is_rolling { rolling } else { json!({"type": "Recreate"}) });
        for _ in 0..80 {
            match random.u8(..20) {
                0 => world.push(random.u32(..5)),
                1 => world.rollout.spec.replicas = random.i32(0..12),
                2 => world.rollout.spec.paused = random.u8(..3) == 0,
                3..12 => world.follow(random.usize(..world.revisions.len()), random.i64(-1..4)),
                _ => {
                    let (bounds, before) = (Bounds::of(&world.rollout.spec), world.totals());
                    let is_steady = !world.rollout.spec.paused
                        && world
                            .revisions
                            .iter()
                            .all(|own| own.replicas == 0 || own.sized_for.unwrap().0 == bounds.desired);
                    world.reconcile(random.usize(1..4));
                    let after = world.totals();
                    assert!(after.0 <= bounds.most.max(before.0), "seed {seed}: the surge is passed");
                    if is_rolling && is_steady {
                        assert!(
                            after.1 >= bounds.least_available.min(before.1),
                            "seed {seed}: too few are available"
                        );
                    }
                    if !is_rolling {
                        assert!(
                            world.sizes().iter().filter(|size| **size > 0).count() <= 1,
                            "seed {seed}: two revisions run"
                        );
                    }
                }
            }
        }
        world.rollout.spec.paused = false;
        world.settle();
        assert_eq!(world.reason(0), "Complete", "seed {seed}");
        assert!(world.revisions.len() <= 3, "seed {seed}: the history is too long");
    }
}

#[test]
fn scaling_during_a_stuck_update_keeps_the_shares() {
    let mut world = World::new(10, json!({"rollingUpdate": {"maxSurge": 3, "maxUnavailable": 2}}));
    world.push(2);
    world.settle_with(|_| 0);
    assert_eq!(world.sizes(), [8, 5]);
    world.rollout.spec.replicas = 15;
    world.reconcile(usize::MAX);
    assert_eq!(world.sizes(), [11, 7]);
}

#[test]
fn a_fix_ships_although_the_running_revision_crashes() {
    let mut world = World::new(4, json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}));
    world.push(2);
    world.settle_with(|own| if own.number == 1 { -1000 } else { 1000 });
    assert_eq!(world.sizes(), [0, 4]);
}

#[test]
fn going_back_to_an_unhealthy_revision_keeps_the_healthy_pods() {
    let mut world = World::new(4, json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}));
    world.push(2);
    world.settle();
    world.rollout.spec.template = json!({"spec": {}});
    world.settle_with(|_| 0);
    assert_eq!((world.sizes(), world.revisions[0].number), (vec![1, 4], 3));
    assert_eq!(
        [world.reason(0), world.reason(600), world.reason(601)],
        ["ReplicaSetUpdated", "ReplicaSetUpdated", "ProgressDeadlineExceeded"]
    );
}
