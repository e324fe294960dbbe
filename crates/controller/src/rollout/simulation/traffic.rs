//! How selectors and weights follow an update.

use serde_json::json;

use super::{World, blue_green, by_count, careful, crashing, routed, updating, world::Selector};

#[test]
fn an_abort_takes_the_weight_to_zero_and_leaves_the_spec() {
    let mut world = updating(routed("50 ok"));
    let spec = world.rollout.spec.clone();
    assert_eq!(
        (world.weight(), world.sizes(), world.reason()),
        (50, vec![4, 2], "AwaitingPromotion")
    );

    world.abort().settle();
    assert_eq!(
        (world.weight(), world.sizes(), world.reason()),
        (0, vec![4, 0], "Aborted")
    );
    assert_eq!(world.rollout.spec, spec);
}

#[test]
fn the_weight_follows_the_canary_s_pods_and_the_deadline_aborts() {
    let mut world = updating(routed("50 ok"));
    for weight in [25, 0] {
        world.follow(1, -1);
        world.catch_up();
        world.reconcile(usize::MAX);
        assert_eq!(world.weight(), weight);
    }
    assert_eq!(world.settle_with(|_| 0).reason(), "PodsUnavailable");
    assert_eq!(world.selected("b"), Some("1"));

    world.second += 600;
    assert_eq!(world.settle_with(|_| 0).reason(), "Aborted");
}

#[test]
fn a_canary_stands_in_for_a_stable_revision_that_is_down_and_a_preview_does_not() {
    let mut canary = updating(routed("50 ok"));
    assert_eq!(canary.settle_with(crashing("1")).selected("a"), Some("2"));
    assert!(canary.rollout.status.conditions.get("FailedOver").is_some());
    assert_eq!(canary.settle().selected("a"), Some("1"));
    assert_eq!(
        (canary.reason(), canary.weight(), canary.sizes()),
        ("AwaitingPromotion", 50, vec![4, 2])
    );

    assert_eq!(
        updating(blue_green("a", "b"))
            .settle_with(crashing("1"))
            .selected("a"),
        Some("1")
    );
}

#[test]
fn a_weight_counts_only_once_the_gateway_has_accepted_it() {
    let mut world = World::new(4, routed("25"));
    world.is_gateway_refusing = true;
    world.push(2).settle();
    assert_eq!(
        (world.reason(), world.rollout.status.weight),
        ("WaitingForGateway", Some(0))
    );

    world.is_gateway_refusing = false;
    assert_eq!(world.settle().reason(), "Complete");
}

#[test]
fn an_abort_needs_no_gateway() {
    let mut world = updating(routed("50 ok"));
    world.is_gateway_refusing = true;
    world.abort().settle();

    assert_eq!(
        (world.route.programmed[1], world.selected("b")),
        (50, Some("1"))
    );
}

#[test]
fn what_leaves_the_spec_is_let_go() {
    let mut world = updating(routed("50 ok"));
    world.lose_status().set_strategy(careful()).settle();

    assert_eq!(
        [&world.services["a"], &world.services["b"]],
        [&Selector::EveryRevision; 2]
    );
    assert_eq!((world.weight(), world.sizes()), (0, vec![2, 2]));
    assert_eq!(world.rollout.status.claims, Default::default());
}

#[test]
fn an_hpa_sees_one_whole_revision_and_an_autoscaler_all_that_serve() {
    for (strategy, scale, serving) in [
        (blue_green("a", "b"), "=1", "=1"),
        (routed("50 ok"), "=1", " in (1,2)"),
        (routed("80 ok"), "=2", " in (1,2)"),
        (routed("100 ok"), "=2", "=2"),
    ] {
        let mut world = World::new(3, strategy);
        world.has_hpa = true;
        let status = &world.push(2).settle().rollout.status;

        assert_eq!(status.selector, format!("app=web,pod-template-hash{scale}"));
        assert_eq!(
            status.serving_selector,
            format!("app=web,pod-template-hash{serving}")
        );
        assert_eq!(status.selected_replicas, 3);
    }
}

#[test]
fn an_hpa_that_sees_half_of_the_load_shrinks_nothing_until_it_has_seen_all_of_it() {
    let mut world = World::new(8, routed("20 ok"));
    world.has_hpa = true;
    world.push(2).settle();

    assert_eq!(world.edit(json!({"replicas": 4})).settle().sizes(), [8, 2]);
    assert_eq!(world.promote().settle().sizes(), [0, 8]);
    world.second += 300;
    assert_eq!(
        (world.settle().sizes(), world.rollout.spec.replicas),
        (vec![0, 8], 8)
    );
    assert_eq!(world.edit(json!({"replicas": 6})).settle().sizes(), [0, 6]);
}

#[test]
fn a_service_that_is_renamed_follows_the_stable_revision_through_later_previews() {
    let mut world = World::new(4, blue_green("a", "b"));
    world.set_strategy(blue_green("c", "b")).push(2).settle();
    assert_eq!(
        (world.selected("a"), world.reason()),
        (Some("1"), "AwaitingPromotion")
    );

    world.promote().settle();
    assert_eq!(
        (world.selected("a"), world.reason()),
        (Some("2"), "Complete")
    );
    assert_eq!(world.push(3).settle().selected("a"), Some("2"));
}

#[test]
fn a_preview_waits_until_the_gateway_has_let_go_of_its_service() {
    let mut world = updating(routed("50 ok"));
    world.is_gateway_refusing = true;
    world.set_strategy(blue_green("a", "b")).push(3).settle();
    assert_eq!(
        (world.selected("b"), world.reason()),
        (Some("1"), "WaitingForGateway")
    );

    world.is_gateway_refusing = false;
    assert_eq!(world.settle().selected("b"), Some("3"));
}

#[test]
fn the_way_back_needs_no_gateway() {
    let mut world = updating(routed("50"));
    world.is_gateway_refusing = true;
    world.push(1).settle();

    assert_eq!(
        (world.selected("a"), world.reason()),
        (Some("1"), "Complete")
    );
}

#[test]
fn a_canary_stands_in_for_a_first_revision_that_never_started() {
    let mut world = World::new(4, routed("25 ok"));
    world.services.insert("a".to_owned(), Selector::Unset);
    world.follow(0, -4);
    world.push(2).settle_with(crashing("1"));

    assert_eq!(
        (world.selected("a"), world.reason()),
        (Some("2"), "AwaitingPromotion")
    );
}

#[test]
fn a_weight_does_not_become_a_larger_share_of_pods_without_a_promotion() {
    let mut world = World::new(1, routed("1 ok"));
    world
        .push(2)
        .settle()
        .set_strategy(by_count("1 ok"))
        .settle()
        .second += 3600;
    world.settle();
    assert_eq!(
        (world.selected("a"), world.reason()),
        (Some("1"), "AwaitingPromotion")
    );

    world.promote().settle();
    assert_eq!((world.sizes(), world.selected("a")), (vec![0, 1], None));
}

#[test]
fn deleting_the_stable_replica_set_opens_no_gate() {
    for strategy in [routed("25 ok"), by_count("25 ok"), blue_green("a", "b")] {
        for is_aborted in [false, true] {
            let mut world = updating(strategy.clone());
            if is_aborted {
                world.abort().settle();
            }
            let canary = world.sizes()[1];
            assert_eq!(
                world.delete_stable().settle().reason(),
                "StableRevisionLost"
            );
            assert_eq!(world.sizes(), [canary]);

            world.push(1).settle();
            assert_eq!((world.reason(), world.sizes()), ("Complete", vec![0, 4]));
        }
    }
}

#[test]
fn a_stable_replica_set_that_is_deleted_is_made_again() {
    let mut world = updating(blue_green("a", "b"));
    world.promote().settle().delete_stable().settle();

    assert_eq!(
        (world.selected("a"), world.sizes()),
        (Some("3"), vec![0, 4])
    );
    assert_eq!(
        (world.reason(), &*world.rollout.status.previous_replica_set),
        ("Complete", "1")
    );
}
