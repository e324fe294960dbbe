use windlass_placement::Kind;

use crate::world::{NOTHING, World, node, pod};

#[test]
fn room_stays_reserved_however_long_the_bind_takes() {
    let mut world = World::with([node("n", 1, ""), pod("a", 1, ""), pod("b", 1, "")]);
    assert_eq!(world.decide(), ["a on n", "b waits"]);
    assert_eq!(
        world
            .after(3600)
            .add(pod("a", 1, "metadata: {annotations: {x: y1}}"))
            .decide(),
        ["b waits"]
    );
    assert_eq!(
        world.add(pod("a", 1, "spec: {nodeName: 'n'}")).decide(),
        NOTHING
    );
}

#[test]
fn a_refused_bind_frees_the_room_and_backs_off() {
    let mut world = World::configured(
        "podInitialBackoffSeconds: 2",
        [node("n", 1, ""), pod("a", 1, "")],
    );
    assert_eq!(world.decide(), ["a on n"]);
    for seconds in [2, 4, 8, 10] {
        assert_eq!(world.fail("a").after(seconds - 1).decide(), NOTHING);
        assert_eq!(world.after(1).decide(), ["a on n"]);
    }
    assert_eq!(world.add(pod("b", 1, "")).decide(), ["b waits"]);
    assert_eq!(world.fail("a").decide(), ["b on n"]);
}

#[test]
fn a_pod_recreated_under_its_name_is_another_pod() {
    let mut world = World::with([node("n", 2, ""), pod("a", 2, "")]);
    world.decide();
    let (first, reservation) = world.reserved["a"].clone();
    assert_eq!(
        world.add(pod("a", 1, "metadata: {uid: again}")).decide(),
        ["a on n"]
    );
    world.engine.fail_bind(&first, &reservation, world.now);
    assert_eq!(
        world.add(pod("b", 1, "")).add(pod("c", 1, "")).decide(),
        ["b on n", "c waits"]
    );
}

#[test]
fn a_recreated_node_still_holds_its_pods() {
    let mut world = World::with([node("n", 2, ""), pod("old", 2, "spec: {nodeName: 'n'}")]);
    world.engine.apply(Kind::Node, &"n".into(), None).unwrap();
    assert_eq!(
        world.add(node("n", 2, "")).add(pod("a", 1, "")).decide(),
        ["a waits"]
    );
}

#[test]
fn two_of_the_largest_requests_fill_a_node_and_leave_it_exact() {
    let huge = |name| pod(name, i64::MAX, "spec: {nodeName: 'n'}");
    let mut world = World::with([
        node("n", 2, ""),
        huge("x"),
        huge("y"),
        pod("z", 1, "spec: {nodeName: 'n'}"),
        pod("a", 1, ""),
        pod("b", "1m", ""),
    ]);
    assert_eq!(world.decide(), ["a waits", "b waits"]);
    assert_eq!(world.delete("x").decide(), NOTHING);
    assert_eq!(world.delete("y").decide(), ["a on n", "b waits"]);
}

#[test]
fn a_pod_that_the_kubelet_refused_gives_its_room_back() {
    let theirs = |rest: &str| {
        pod(
            "theirs",
            1,
            &format!("spec: {{schedulerName: other, nodeName: 'n'}}, {rest}"),
        )
    };
    let mut world = World::with([node("n", 1, ""), theirs(""), pod("a", 1, "")]);
    assert_eq!(world.decide(), ["a waits"]);
    assert_eq!(
        world
            .add(theirs("status: {phase: Failed, reason: OutOfcpu}"))
            .decide(),
        ["a on n"]
    );
}

#[test]
fn ties_are_broken_at_random() {
    let mut world = World::with((0..4).map(|index| node(&format!("n{index}"), 1, "")));
    let chosen: std::collections::BTreeSet<_> = (0..50)
        .flat_map(|_| world.delete("a").add(pod("a", 1, "")).decide())
        .collect();
    assert_eq!(chosen.len(), 4);
}

#[test]
fn a_reservation_is_checked_against_what_has_happened_since() {
    for (change, why) in [
        (
            node("n", 1, "spec: {unschedulable: true}"),
            "n no longer passes NodeUnschedulable",
        ),
        (
            pod("theirs", 1, "spec: {nodeName: 'n'}"),
            "n no longer passes NodeResourcesFit",
        ),
        (
            pod(
                "a",
                1,
                "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}",
            ),
            "the pod has been deleted",
        ),
    ] {
        let mut world = World::with([node("n", 1, ""), pod("a", 1, "")]);
        world.decide();
        let (pod, reservation) = world.reserved["a"].clone();
        assert_eq!(world.engine.check_node(&pod, &reservation), Ok(()));
        assert!(
            world
                .add(change)
                .engine
                .check_node(&pod, &reservation)
                .unwrap_err()
                .to_string()
                .starts_with(why)
        );
    }
}
