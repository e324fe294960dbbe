use serde_json::json;

use crate::world::{NOTHING, World, merged, node, pod};

#[test]
fn the_preemptor_keeps_its_room_from_a_small_pod() {
    let running = |name| pod(name, 1, "spec: {nodeName: n1}");
    let mut world = World::with([
        node("n1", 2, ""),
        running("x"),
        running("y"),
        pod("big", 2, "spec: {priority: 9}"),
    ]);
    assert_eq!(world.decide(), ["big evicts x,y"]);
    assert_eq!(
        world.delete("x").add(pod("small", 1, "")).decide(),
        ["big waits", "small waits"]
    );
    assert_eq!(world.delete("y").decide(), ["big on n1", "small waits"]);
}

#[test]
fn nobody_is_evicted_for_part_of_the_room_or_for_a_pod_that_never_preempts() {
    let mut world = World::with([
        node("n1", 2, ""),
        pod("low", 1, "spec: {nodeName: n1}"),
        pod("high", 1, "spec: {nodeName: n1, priority: 9}"),
    ]);
    world.add(pod("big", 2, "spec: {priority: 5}")).add(pod(
        "polite",
        1,
        "spec: {priority: 5, preemptionPolicy: Never}",
    ));
    assert_eq!(world.decide(), ["big waits", "polite waits"]);
}

#[test]
fn another_schedulers_nomination_holds_room_until_it_is_dropped() {
    let theirs = |status: &str| {
        pod(
            "theirs",
            1,
            &format!("spec: {{schedulerName: other, priority: 9}}, status: {{{status}}}"),
        )
    };
    let mut world = World::with([
        node("n1", 1, ""),
        theirs("nominatedNodeName: n1"),
        pod("a", 1, ""),
    ]);
    assert_eq!(world.decide(), ["a waits"]);
    assert_eq!(world.add(theirs("")).decide(), ["a on n1"]);
}

#[test]
fn after_a_restart_a_preemptor_waits_for_its_victims_and_evicts_no_more() {
    let leaving = "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'},
        spec: {nodeName: n1, priority: 1},
        status: {conditions: [
          {type: DisruptionTarget, status: 'True', reason: PreemptionByScheduler}]}";
    let mut world = World::with([
        node("n1", 1, ""),
        node("n2", 1, ""),
        pod("x", 1, leaving),
        pod("y", 1, "spec: {nodeName: n2}"),
    ]);
    assert_eq!(
        world
            .add(pod(
                "a",
                1,
                "spec: {priority: 9}, status: {nominatedNodeName: n1}"
            ))
            .decide(),
        ["a waits"]
    );
    assert_eq!(world.after(10).decide(), NOTHING);
    assert_eq!(world.delete("x").decide(), ["a on n1"]);
}

#[test]
fn a_more_important_preemptor_takes_the_node_and_the_first_looks_again() {
    let mut world = World::with([
        node("n1", 1, ""),
        node("n2", 1, ""),
        pod("x", 1, "spec: {nodeName: n1}"),
        pod("y", 1, "spec: {nodeName: n2, priority: 1}"),
    ]);
    assert_eq!(
        world.add(pod("a", 1, "spec: {priority: 5}")).decide(),
        ["a evicts x"]
    );
    assert_eq!(
        world
            .add(pod("b", 1, "spec: {priority: 9}"))
            .decide()
            .last()
            .unwrap(),
        "a evicts y"
    );
    assert_eq!(
        ["a", "b"].map(|name| world.reports[name].nominated.clone().unwrap().to_string()),
        ["n2", "n1"]
    );
}

#[test]
fn a_victim_that_only_has_a_reservation_loses_that_and_waits() {
    let mut world = World::with([node("n1", 1, ""), pod("low", 1, "")]);
    assert_eq!(world.decide(), ["low on n1"]);
    assert_eq!(
        world.add(pod("high", 1, "spec: {priority: 9}")).decide(),
        ["high evicts low"]
    );
    assert!(world.engine.unseat(&world.reserved["low"].0, world.now));
    assert_eq!(world.after(1).decide(), ["high on n1", "low waits"]);
}

#[test]
fn a_report_from_before_a_nomination_is_outdated() {
    let mut world = World::with([
        node("n1", 1, ""),
        pod("x", 1, "spec: {nodeName: n1, priority: 9}"),
        pod("a", 1, "spec: {priority: 5}"),
    ]);
    world.decide();
    let a = world.engine.waiting().remove(0);
    let earlier = world.reports["a"].clone();
    assert!(!world.engine.has_outdated(&a, &earlier));

    world.delete("x").add(pod("y", 1, "spec: {nodeName: n1}"));
    assert_eq!(world.after(300).decide(), ["a evicts y"]);
    assert!(
        world.engine.has_outdated(&a, &earlier)
            && !world.engine.has_outdated(&a, &world.reports["a"])
    );
}

#[test]
fn a_budget_guards_every_pod_that_it_selects_even_with_an_empty_selector_or_no_labels() {
    for (selector, victim) in [
        ("{}", "other"),
        (
            "{matchExpressions: [{key: tier, operator: DoesNotExist}]}",
            "other",
        ),
        ("null", "guarded"),
    ] {
        let budget = merged(
            json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}),
            &format!("metadata: {{name: all, namespace: shop}}, spec: {{selector: {selector}}}"),
        );
        let mut world = World::with([
            node("n1", 1, ""),
            node("n2", 1, ""),
            budget,
            pod("guarded", 1, "spec: {nodeName: n1}"),
            pod(
                "other",
                1,
                "metadata: {namespace: lab}, spec: {nodeName: n2, priority: 1}",
            ),
            pod("top", 1, "spec: {priority: 9}"),
        ]);
        assert_eq!(
            world.decide(),
            [format!("top evicts {victim}")],
            "{selector}"
        );
    }
}
