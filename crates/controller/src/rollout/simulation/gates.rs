//! No edit, loss or silence lets a revision past a gate.

use serde_json::{Value, json};

use super::{
    World, blue_green, by_count, careful, routed, updating,
    world::{Selector, check},
};
use crate::rollout::samples::Outcome;

/// An update whose checks find this.
fn checked(strategy: Value, outcome: Outcome) -> World {
    let mut world = World::new(4, strategy);
    world.check_outcome = outcome;
    world.push(2).settle_briefly();
    world
}

fn in_background(mut strategy: Value) -> Value {
    strategy["canary"]["backgroundChecks"] = json!([{"name": "c"}]);
    strategy
}

#[test]
fn no_edit_of_the_steps_or_the_strategy_passes_an_approval() {
    let recreate = json!({"type": "Recreate"});
    for (edited, promotions) in [
        (by_count("25 ok"), 1),
        (by_count("25"), 1),
        (by_count(""), 1),
        (by_count("25 1s 1s ok"), 1),
        (by_count("100 ok"), 2),
        (careful(), 1),
        (recreate, 1),
    ] {
        let mut world = updating(by_count("25 1s ok"));
        world.set_strategy(edited.clone()).settle();
        assert_eq!(world.sizes(), [3, 1], "{edited}");

        for _ in 0..promotions {
            assert_eq!(world.reason(), "AwaitingPromotion", "{edited}");
            world.promote().settle();
        }
        assert_eq!(world.reason(), "Complete", "{edited}");
    }
}

#[test]
fn an_edit_that_takes_no_gate_away_is_followed_and_what_has_passed_stays_passed() {
    let mut world = updating(by_count("25 ok 50 ok"));
    world.promote().settle();

    assert_eq!(
        world
            .set_strategy(by_count("10 1h 25 ok 50 ok 75 ok"))
            .settle()
            .sizes(),
        [2, 2]
    );
    assert_eq!(world.promote().settle().sizes(), [1, 3]);
    assert_eq!(
        world
            .set_strategy(by_count("25 ok ok 25 ok"))
            .settle()
            .sizes(),
        [3, 1]
    );
}

#[test]
fn a_check_that_is_added_behind_the_update_is_run() {
    let mut world = updating(by_count("25 50 ok"));
    world.check_outcome = Outcome::Bad;

    assert_eq!(
        world.set_strategy(by_count("25 c 50 ok")).settle().reason(),
        "Aborted"
    );
}

#[test]
fn a_check_that_is_changed_before_it_has_passed_also_needs_a_promotion() {
    let mut world = checked(by_count("25 c"), Outcome::Unknown);
    let mut lenient = check("c");
    lenient["prometheus"]["max"] = "100".into();
    world.check_outcome = Outcome::Good;

    assert_eq!(
        world.edit(json!({"checks": [lenient]})).settle().reason(),
        "AwaitingPromotion"
    );
    assert_eq!(world.promote().settle().reason(), "Complete");
}

#[test]
fn a_check_that_is_put_back_runs_again() {
    let mut world = checked(by_count("25 c"), Outcome::Unknown);
    assert_eq!(
        world.set_strategy(by_count("25")).settle().reason(),
        "AwaitingPromotion"
    );
    world.check_outcome = Outcome::Good;

    assert_eq!(
        world.set_strategy(by_count("25 c")).settle().reason(),
        "Complete"
    );
}

#[test]
fn only_real_successes_pass_a_check_and_silence_ends_at_the_deadline() {
    let mut world = checked(by_count("25 c"), Outcome::Unknown);
    for outcome in [
        Outcome::Bad,
        Outcome::Unknown,
        Outcome::Good,
        Outcome::Unknown,
        Outcome::Unknown,
    ] {
        world.check_outcome = outcome;
        world.second += 1;
        world.reconcile(usize::MAX);
    }

    assert_eq!(world.reason(), "CheckPending");
    assert_eq!(world.settle().sizes(), [4, 0]);
    assert_eq!(world.reason(), "Aborted");
}

#[test]
fn a_check_waits_for_replicas() {
    for strategy in [
        by_count("25 c"),
        routed("25 c"),
        in_background(routed("25")),
    ] {
        let mut world = World::new(0, strategy);
        world.push(2).settle().second += 3600;
        assert_eq!(world.settle().reason(), "WaitingForReplicas");

        assert_eq!(world.edit(json!({"replicas": 2})).settle().sizes(), [0, 2]);
    }
}

#[test]
fn a_background_check_holds_the_next_weight_while_unknown_and_aborts_at_any_step() {
    let mut world = checked(in_background(by_count("25 50 ok")), Outcome::Unknown);
    assert_eq!(
        (world.reason(), world.sizes()),
        ("CheckPending", vec![3, 1])
    );

    world.check_outcome = Outcome::Good;
    assert_eq!(world.settle_briefly().reason(), "AwaitingPromotion");
    world.check_outcome = Outcome::Bad;
    assert_eq!(world.settle().sizes(), [4, 0]);
    assert_eq!(world.reason(), "Aborted");
}

#[test]
fn a_background_check_that_is_removed_leaves_an_approval() {
    let mut world = checked(in_background(by_count("25 50")), Outcome::Unknown);

    assert_eq!(
        world.set_strategy(by_count("25 50")).settle().sizes(),
        [3, 1]
    );
    assert_eq!(world.reason(), "AwaitingPromotion");
}

#[test]
fn a_rollout_that_loses_its_status_stays_where_it_was() {
    for strategy in [
        by_count("25 ok 75 ok"),
        by_count("25 ok 100 ok"),
        routed("25 ok 75 ok"),
    ] {
        let mut world = updating(strategy);
        let sizes = world.promote().settle().sizes();

        world
            .lose_status()
            .set_strategy(by_count("25 ok 100"))
            .settle();
        assert_eq!(world.reason(), "AwaitingPromotion");
        assert_eq!(
            (&*world.rollout.status.stable_replica_set, world.sizes()[1]),
            ("1", sizes[1])
        );
    }
}

#[test]
fn an_abort_outlives_the_status() {
    let mut world = updating(by_count("50 ok"));
    world
        .abort()
        .settle()
        .lose_status()
        .set_strategy(careful())
        .settle();

    assert_eq!((world.reason(), world.sizes()), ("Aborted", vec![4, 0]));
}

#[test]
fn no_edit_of_the_services_gives_users_the_preview() {
    for edited in [
        blue_green("b", "a"),
        blue_green("c", "b"),
        careful(),
        by_count("50"),
    ] {
        let mut world = updating(blue_green("a", "b"));
        world.set_strategy(edited.clone()).settle();

        let is_shielded = world.selected("a") == Some("1");
        let is_empty = world.services["a"] == Selector::EveryRevision && world.sizes() == [4, 0];
        assert!(is_shielded || is_empty, "{edited}");
    }
}

#[test]
fn a_job_that_runs_for_longer_than_the_progress_deadline_is_not_aborted() {
    let mut world = World::new(4, in_background(by_count("25")));
    let job = |name: &str| json!({"name": name, "job": {"spec": {"activeDeadlineSeconds": 7200}}});
    world.check_outcome = Outcome::Running;
    world
        .edit(json!({"checks": [job("c"), job("d")]}))
        .push(2)
        .settle()
        .second += 3600;
    assert_eq!(world.settle().reason(), "Checking");

    world.check_outcome = Outcome::Good;
    assert_eq!(world.settle().reason(), "Complete");
}
