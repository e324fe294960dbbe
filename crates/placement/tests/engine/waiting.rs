use crate::world::{NOTHING, World, node, pod};

#[test]
fn the_message_is_the_stock_one_and_the_nearest_miss() {
    let tainted = node("n3", 9, "spec: {taints: [{key: gpu, effect: NoSchedule}]}");
    let mut world = World::with([
        node("n1", 2, ""),
        node("n2", 2, ""),
        tainted,
        pod("x", "750m", "spec: {nodeName: n1}"),
        pod("y", 2, "spec: {nodeName: n2}"),
    ]);
    world.add(pod("a", "1500m", "")).decide();
    let expected = "0/3 nodes are available: 1 node(s) had untolerated taint(s), \
        2 Insufficient cpu. preemption: 0/3 nodes are available: \
        1 Preemption is not helpful for scheduling, \
        2 No preemption victims found for incoming pod. closest: n1, short of 250m cpu";
    assert_eq!(&*world.reports["a"].message, expected);
}

#[test]
fn the_nearest_miss_names_its_taint() {
    let mut world = World::with([node(
        "n1",
        2,
        "spec: {taints: [{key: gpu, effect: NoSchedule}]}",
    )]);
    world.add(pod("a", 1, "")).decide();
    assert!(
        world.reports["a"]
            .message
            .ends_with("closest: n1, tainted gpu:NoSchedule")
    );
}

#[test]
fn only_an_event_that_could_help_wakes_a_pod() {
    let running = |name, cpu| pod(name, cpu, "spec: {nodeName: n1}");
    let mut world = World::with([
        node("n1", 4, ""),
        running("small", 1),
        running("large", 3),
        pod("a", 2, ""),
    ]);
    assert_eq!(world.decide(), ["a waits"]);
    assert_eq!(
        world
            .delete("small")
            .add(node("n2", 1, ""))
            .add(node("n1", 4, "status: {conditions: [{type: Ready}]}"))
            .decide(),
        NOTHING
    );
    assert_eq!(world.delete("large").decide(), ["a on n1"]);
}

#[test]
fn one_free_slot_costs_two_attempts_however_many_pods_wait() {
    let mut world = World::with(
        [node("n1", 1, "")]
            .into_iter()
            .chain((0..5000).map(|index| pod(&format!("p{index}"), 1, ""))),
    );
    assert_eq!(world.decide().len(), 5000);
    assert_eq!(world.delete("p0").decide(), ["p1 on n1", "p2 waits"]);
    assert_eq!(
        world.add(node("n2", 3, "")).decide(),
        ["p2 on n2", "p3 on n2", "p4 on n2", "p5 waits"]
    );
}

#[test]
fn a_pod_is_woken_by_the_friend_that_it_needs() {
    let term = "{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}";
    let terms = format!("{{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}");
    let lonely = pod(
        "web",
        1,
        &format!("spec: {{affinity: {{podAffinity: {terms}}}}}"),
    );
    let mut world = World::with([node("n1", 9, ""), lonely]);
    assert_eq!(
        world.add(pod("other", 1, "")).decide(),
        ["web waits", "other on n1"]
    );
    assert_eq!(
        world
            .add(pod("db", 1, "metadata: {labels: {app: db}}"))
            .decide(),
        ["db on n1", "web on n1"]
    );
}

#[test]
fn higher_priority_goes_first_and_then_the_older_pod() {
    let born = |name, year: u32, priority: u32| {
        let metadata = format!("{{creationTimestamp: '{year}-01-01T00:00:00Z'}}");
        pod(
            name,
            1,
            &format!("metadata: {metadata}, spec: {{priority: {priority}}}"),
        )
    };
    let mut world = World::with([
        node("n1", 9, ""),
        born("young", 2026, 0),
        born("old", 2025, 0),
        born("urgent", 2027, 1),
    ]);
    assert_eq!(world.decide(), ["urgent on n1", "old on n1", "young on n1"]);
}
