use serde_json::Value;

use crate::world::{World, merged, node, pod};

const INDEX: &str = "batch.kubernetes.io/job-completion-index";

fn indexed(index: usize, cpu: &str, changes: &str) -> Value {
    let labels = format!("metadata: {{labels: {{job: train, {INDEX}: '{index}'}}}}");
    merged(pod(&format!("p{index}"), cpu, changes), &labels)
}

fn avoiding(labels: &str, topology_key: &str) -> String {
    let term =
        format!("{{topologyKey: {topology_key}, labelSelector: {{matchLabels: {{{labels}}}}}}}");
    let terms = format!("{{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}");
    format!("affinity: {{podAntiAffinity: {terms}}}")
}

#[test]
fn a_pod_that_ends_costs_two_attempts_however_many_pods_of_an_indexed_job_wait() {
    let one_per_node = format!(
        "spec: {{{}}}",
        avoiding("job: train", "kubernetes.io/hostname")
    );
    for (cpu, changes) in [("2", ""), ("1", one_per_node.as_str())] {
        let mut world = World::with((0..500).map(|index| indexed(index, cpu, changes)));
        world.add(node("n1", 2, "")).decide();

        let decisions = world.delete("p0").decide();
        assert_eq!(decisions[0], "p1 on n1");
        assert!(decisions.len() <= 3, "{} attempts", decisions.len());
    }
}

#[test]
fn freed_room_wakes_no_pod_of_another_shape_once_it_is_taken() {
    let mut world =
        World::with((0..500).map(|index| indexed(index, &format!("{}m", 1100 + index), "")));
    world.add(node("n1", 2, "")).decide();

    assert_eq!(
        world.delete("p0").add(pod("small", "100m", "")).decide(),
        ["p1 on n1", "small on n1"]
    );
}

#[test]
fn a_label_parts_waiting_pods_as_soon_as_a_selector_reads_it() {
    let mut world = World::with([node("n1", 1, ""), pod("running", 1, "spec: {nodeName: n1}")]);
    world
        .add(indexed(0, "1", ""))
        .add(indexed(1, "1", ""))
        .decide();

    let shy = format!(
        "spec: {{nodeName: n1, {}}}",
        avoiding(&format!("{INDEX}: '0'"), "kubernetes.io/hostname")
    );
    assert_eq!(
        world.add(pod("shy", 0, &shy)).delete("running").placed(),
        ["p1"]
    );
}

#[test]
fn retries_that_keep_failing_do_not_starve_a_newer_pod() {
    let blocked = format!(
        "spec: {{{}}}",
        avoiding("role: guard", "kubernetes.io/hostname")
    );
    let guard = |name| {
        pod(
            name,
            0,
            "metadata: {labels: {role: guard}}, spec: {nodeName: n1}",
        )
    };
    let mut world =
        World::with((0..300).map(|index| indexed(index, &format!("{}m", 1 + index), &blocked)));
    world.add(node("n1", 2, "")).add(guard("guard")).decide();

    // The whole backlog is woken again long before it has been tried once.
    world.add(pod("small", "100m", ""));
    let mut is_tried = false;
    for _ in 0..40 {
        world.add(guard("passing")).delete("passing");
        for _ in 0..20 {
            let decision = world.engine.next(world.now);
            is_tried |= decision.is_some_and(|decision| decision.pod.name() == "small");
        }
    }
    assert!(is_tried);
}
