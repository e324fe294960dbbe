//! How each strategy sizes its revisions.

use serde_json::json;

use super::{World, by_count, careful, crashing, routed, updating};

#[test]
fn scaling_during_a_stuck_update_keeps_the_shares() {
    let mut world = World::new(
        10,
        json!({"rollingUpdate": {"maxSurge": 3, "maxUnavailable": 2}}),
    );
    assert_eq!(world.push(2).settle_with(|_| 0).sizes(), [8, 5]);
    assert_eq!(
        world
            .edit(json!({"replicas": 15}))
            .settle_with(|_| 0)
            .sizes(),
        [11, 7]
    );
}

#[test]
fn a_fix_ships_although_the_stable_revision_crashes() {
    let blue_green = json!({"type": "BlueGreen", "blueGreen": {"activeService": "a"}});
    for strategy in [careful(), by_count("25 50"), routed("25 50"), blue_green] {
        assert_eq!(
            World::new(4, strategy)
                .push(2)
                .settle_with(crashing("1"))
                .sizes(),
            [0, 4]
        );
    }

    let mut world = updating(routed("75 ok"));
    world
        .settle_with(crashing("1"))
        .push(3)
        .settle_with(crashing("1"));
    assert_eq!((world.weight(), world.selected("b")), (75, Some("3")));
}

#[test]
fn going_back_to_an_unhealthy_revision_keeps_the_healthy_pods() {
    let mut world = updating(careful());
    assert_eq!(world.push(1).settle_with(crashing("1")).sizes(), [1, 4]);
    world.second += 600;
    assert_eq!(
        world.settle_with(crashing("1")).reason(),
        "ProgressDeadlineExceeded"
    );

    for (strategy, pods) in [(by_count("50 ok"), 2), (routed("50 ok"), 4)] {
        let mut world = updating(strategy);
        assert_eq!(
            world
                .settle_with(crashing("1"))
                .abort()
                .settle_with(crashing("1"))
                .sizes()[1],
            pods
        );
    }
}

#[test]
fn a_third_version_waits_until_the_stable_one_has_its_pods_back() {
    let mut world = updating(by_count("75 ok"));
    world.set_strategy(by_count("0 ok")).push(3);

    assert_eq!(world.settle_with(|_| 0).sizes(), [2, 3, 0]);
    assert_eq!(world.settle().sizes(), [4, 0, 0]);
}

#[test]
fn a_change_of_replicas_during_a_wait_resizes_both_revisions() {
    for (strategy, sizes) in [(by_count("25 ok"), [6, 2]), (routed("25 ok"), [8, 2])] {
        let mut world = updating(strategy);
        assert_eq!(world.edit(json!({"replicas": 8})).settle().sizes(), sizes);
        assert_eq!(world.promote().settle().sizes(), [0, 8]);
    }
}

#[test]
fn both_revisions_run_at_any_weight_from_1_to_99() {
    for (replicas, percent, sizes) in [
        (1, 10, [1, 1]),
        (1, 99, [1, 1]),
        (2, 70, [1, 1]),
        (4, 80, [1, 3]),
        (4, 1, [3, 1]),
    ] {
        let mut strategy = by_count(&format!("{percent} ok"));
        strategy["rollingUpdate"] = json!({"maxSurge": 0, "maxUnavailable": 1});

        assert_eq!(
            World::new(replicas, strategy).push(2).settle().sizes(),
            sizes,
            "{replicas} at {percent}%"
        );
    }
}

#[test]
fn the_way_back_to_the_last_stable_revision_has_no_steps() {
    for strategy in [by_count("25 ok"), routed("25 ok")] {
        let mut world = updating(strategy);
        assert_eq!(world.promote().settle().sizes(), [0, 4]);
        world.push(3).settle().abort().settle().lose_status();

        assert_eq!(world.push(1).settle().sizes(), [4, 0, 0]);
    }
}

#[test]
fn a_single_replica_gets_a_second_pod_while_its_node_is_drained() {
    let mut world = World::new(1, routed("25 ok"));
    world.revisions[0].is_replacing = true;
    assert_eq!(world.settle().sizes(), [2]);

    world.revisions[0].is_replacing = false;
    assert_eq!(world.settle().sizes(), [1]);
}

#[test]
fn a_template_is_accepted_before_recreate_stops_any_pod() {
    let mut world = World::new(4, json!({"type": "Recreate"}));
    world.push(2).reconcile(usize::MAX);
    assert_eq!(world.sizes(), [4, 0]);
}
