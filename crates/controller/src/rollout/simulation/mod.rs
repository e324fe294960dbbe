//! Progress, plan and status together, against a cluster in memory.

mod histories;
mod world;

use serde_json::{Value, json};

use self::world::World;
use super::observed::Revision;

fn careful() -> Value {
    json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}})
}

fn canary(steps: &Value, is_routed: bool) -> Value {
    let traffic = json!({"routes": [{"name": "r"}], "stableService": "a", "canaryService": "b"});
    json!({"type": "Canary", "rollingUpdate": careful()["rollingUpdate"], "canary": {"steps": steps, "traffic": is_routed.then_some(traffic)}})
}

fn held_at(percent: u32, is_routed: bool) -> World {
    let mut world =
        World::new(4, canary(&json!([{"weight": {"percent": percent}}, {"approval": {}}]), is_routed));
    world.push(2).settle();
    world
}

/// The first revision's pods all crash.
fn first_crashes(revision: &Revision) -> i64 {
    if revision.metadata.name == "1" { -1000 } else { 1000 }
}

#[test]
fn scaling_during_a_stuck_update_keeps_the_shares() {
    let mut world = World::new(10, json!({"rollingUpdate": {"maxSurge": 3, "maxUnavailable": 2}}));
    assert_eq!(world.push(2).settle_with(|_| 0).sizes(), [8, 5]);
    world.rollout.spec.replicas = 15;
    assert_eq!(world.settle_with(|_| 0).sizes(), [11, 7]);
}

#[test]
fn a_fix_ships_although_the_stable_revision_crashes() {
    let steps = json!([{"weight": {"percent": 25}}, {"weight": {"percent": 50}}]);
    for strategy in [
        careful(),
        canary(&steps, false),
        canary(&steps, true),
        json!({"type": "BlueGreen", "blueGreen": {"activeService": "a"}}),
    ] {
        assert_eq!(World::new(4, strategy).push(2).settle_with(first_crashes).sizes(), [0, 4]);
    }
    let mut world = held_at(75, true);
    world.settle_with(first_crashes).push(3).settle_with(first_crashes);
    assert_eq!((world.weight, world.services[1].as_deref()), (75, Some("3")));
}

#[test]
fn going_back_to_an_unhealthy_revision_keeps_the_healthy_pods() {
    let mut world = World::new(4, careful());
    assert_eq!(world.push(2).settle().push(1).settle_with(first_crashes).sizes(), [1, 4]);
    world.second += 600;
    assert_eq!(world.settle_with(first_crashes).reason(), "ProgressDeadlineExceeded");
    for is_routed in [false, true] {
        let mut world = held_at(50, is_routed);
        assert_eq!(world.settle_with(first_crashes).abort().settle_with(first_crashes).sizes()[1], 2);
    }
}

#[test]
fn an_abort_takes_the_weight_to_zero_and_leaves_the_spec() {
    let mut world = held_at(50, true);
    assert_eq!((world.weight, world.sizes(), world.reason()), (50, vec![4, 2], "AwaitingPromotion"));
    let spec = world.rollout.spec.clone();
    world.abort().settle();
    assert_eq!(
        (world.weight, world.sizes(), world.reason(), &world.rollout.spec),
        (0, vec![4, 0], "Aborted", &spec)
    );
}

#[test]
fn a_third_version_waits_until_the_stable_one_has_its_pods_back() {
    let mut world = held_at(75, false);
    world.rollout.spec.strategy.canary.as_mut().unwrap().steps[0].weight.as_mut().unwrap().percent = 0;
    assert_eq!(world.push(3).settle_with(|_| 0).sizes(), [2, 3, 0]);
    assert_eq!(world.settle().sizes(), [4, 0, 0]);
}

#[test]
fn a_change_of_replicas_during_a_wait_resizes_both_revisions() {
    for (is_routed, sizes) in [(false, [6, 2]), (true, [8, 2])] {
        let mut world = held_at(25, is_routed);
        world.rollout.spec.replicas = 8;
        assert_eq!(world.settle().sizes(), sizes);
        assert_eq!(world.promote().settle().sizes(), [0, 8]);
    }
}

#[test]
fn only_real_successes_pass_a_check_and_silence_ends_at_the_deadline() {
    let mut world =
        World::new(4, canary(&json!([{"weight": {"percent": 25}}, {"check": {"name": "c"}}]), false));
    world.push(2);
    for (index, verdict) in
        [None; 20].into_iter().chain([Some(false), None, Some(true), None, None]).enumerate()
    {
        (world.verdict, world.second) = (verdict, 1000 + index as i64);
        (0..world.revisions.len()).for_each(|own| world.follow(own, 9));
        world.catch_up();
        world.reconcile(9);
    }
    assert_eq!(world.reason(), "CheckPending");
    assert_eq!(world.settle().sizes(), [4, 0]);
    assert_eq!(world.reason(), "Aborted");
}

#[test]
fn a_template_is_accepted_before_recreate_stops_any_pod() {
    let mut world = World::new(4, json!({"type": "Recreate"}));
    world.push(2).reconcile(usize::MAX);
    assert_eq!(world.sizes(), [4, 0]);
}
