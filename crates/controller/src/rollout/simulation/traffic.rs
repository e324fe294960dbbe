use serde_json::json;

use super::{World, blue_green, careful, crashing, routed, updating, world::Selector};

#[test]
fn an_abort_takes_the_weight_to_zero_and_leaves_the_spec() {
    let mut world = updating(routed("50 ok"));
    let spec = world.rollout.spec.clone();
    assert_eq!((world.weight(), world.sizes(), world.reason()), (50, vec![4, 2], "AwaitingPromotion"));

    world.abort().settle();
    assert_eq!((world.weight(), world.sizes(), world.reason()), (0, vec![4, 0], "Aborted"));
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
    assert_eq!((canary.reason(), canary.weight(), canary.sizes()), ("AwaitingPromotion", 50, vec![4, 2]));

    assert_eq!(updating(blue_green("a", "b")).settle_with(crashing("1")).selected("a"), Some("1"));
}

#[test]
fn a_weight_counts_only_once_the_gateway_has_accepted_it() {
    let mut world = World::new(4, routed("25"));
    world.is_gateway_refusing = true;
    world.push(2).settle();
    assert_eq!((world.reason(), world.rollout.status.weight), ("WaitingForGateway", Some(0)));

    world.is_gateway_refusing = false;
    assert_eq!(world.settle().reason(), "Complete");
}

#[test]
fn an_abort_needs_no_gateway() {
    let mut world = updating(routed("50 ok"));
    world.is_gateway_refusing = true;
    world.abort().settle();

    assert_eq!((world.route.programmed[1], world.selected("b")), (50, Some("1")));
}

#[test]
fn what_leaves_the_spec_is_let_go() {
    let mut world = updating(routed("50 ok"));
    world.lose_status().set_strategy(careful()).settle();

    assert_eq!([&world.services["a"], &world.services["b"]], [&Selector::EveryRevision; 2]);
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
        assert_eq!(status.serving_selector, format!("app=web,pod-template-hash{serving}"));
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
    assert_eq!(world.settle().sizes(), [0, 4]);
}
