//! Gangs that need no PodGroup of scheduler-plugins, and gangs that are evicted whole.

use serde_json::{Value, json};

use crate::world::{NOTHING, World, merged, node, pod};

const PREEMPTED: &str = "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}, \
    status: {conditions: [{type: DisruptionTarget, status: 'True', reason: PreemptionByScheduler}]}";

fn job(changes: &str) -> Value {
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "train", "namespace": "shop"},
        "spec": {"template": {"metadata": {"annotations": {"windlass.dev/gang": "true"}}}},
    });
    merged(job, changes)
}

fn worker(name: &str, changes: &str) -> Value {
    let marks = "metadata: {annotations: {windlass.dev/gang: 'true'}, \
        ownerReferences: [{kind: Job, name: train, uid: j, controller: true}]}";
    merged(pod(name, 2, marks), changes)
}

#[test]
fn the_pods_of_a_job_start_together_and_its_last_pod_alone() {
    let mut world = World::with([node("n1", 2, ""), worker("a", ""), worker("b", "")]);
    assert_eq!(world.placed(), NOTHING);
    assert!(
        world.reports["a"]
            .message
            .contains("the Job \"train\" does not exist")
    );

    assert_eq!(
        world
            .add(job("spec: {parallelism: 2, completions: 3}"))
            .placed(),
        NOTHING
    );
    assert_eq!(world.add(node("n2", 2, "")).placed(), ["a", "b"]);

    world.delete("a").delete("b");
    world.add(job(
        "spec: {parallelism: 2, completions: 3}, status: {succeeded: 2}",
    ));
    assert_eq!(world.add(worker("c", "")).placed(), ["c"]);
}

#[test]
fn a_job_with_few_completions_waits_for_no_more_pods_than_it_makes() {
    let mut world = World::with([
        node("n1", 8, ""),
        job("spec: {parallelism: 4, completions: 2}"),
    ]);
    assert_eq!(world.add(worker("a", "")).placed(), NOTHING);
    assert_eq!(world.add(worker("b", "")).placed(), ["a", "b"]);
}

#[test]
fn the_mark_on_a_pod_of_no_job_is_not_ignored() {
    let marked = pod("a", 1, "metadata: {labels: {windlass.dev/gang: 'true'}}");
    let mut world = World::with([node("n1", 8, ""), marked]);

    assert_eq!(world.decide(), ["a waits"]);
    assert!(world.reports["a"].message.contains("no Job controls it"));
}

#[test]
fn kueues_required_topology_keeps_a_gang_in_one_rack() {
    let in_rack = |name, rack| node(name, 2, &format!("metadata: {{labels: {{rack: {rack}}}}}"));
    let racked = "metadata: {annotations: {kueue.x-k8s.io/podset-required-topology: rack}}";
    let mut world = World::with([
        in_rack("n1", "a"),
        in_rack("n2", "b"),
        job("spec: {parallelism: 2}"),
    ]);

    assert_eq!(
        world
            .add(worker("a", racked))
            .add(worker("b", racked))
            .placed(),
        NOTHING
    );
    assert_eq!(world.add(in_rack("n3", "b")).placed(), ["a", "b"]);
}

#[test]
fn a_pod_group_of_kubernetes_itself_makes_a_gang() {
    let member = |name| pod(name, 2, "spec: {schedulingGroup: {podGroupName: g}}");
    let group = json!({
        "apiVersion": "scheduling.k8s.io/v1beta1",
        "kind": "PodGroup",
        "metadata": {"name": "g", "namespace": "shop"},
        "spec": {"schedulingPolicy": {"gang": {"minCount": 2}}},
    });
    let mut world = World::with([node("n1", 2, ""), member("a"), member("b"), group]);

    assert_eq!(world.placed(), NOTHING);
    assert_eq!(world.add(node("n2", 2, "")).placed(), ["a", "b"]);
}

fn running_whole_gang() -> (World, Value) {
    let whole = "metadata: {annotations: {windlass.dev/disruption: All}}";
    let on = |name, node| merged(worker(name, whole), &format!("spec: {{nodeName: {node}}}"));
    let nodes = [node("n1", 2, ""), node("n2", 2, "")];

    let mut world = World::with(nodes);
    world
        .add(job("spec: {parallelism: 2}"))
        .add(on("a", "n1"))
        .add(on("b", "n2"));
    (world, on("a", "n1"))
}

#[test]
fn a_preemptor_evicts_all_of_a_gang_that_asks_for_that() {
    let (mut world, _) = running_whole_gang();
    assert_eq!(
        world.add(pod("urgent", 2, "spec: {priority: 9}")).decide(),
        ["urgent evicts a,b"]
    );
}

#[test]
fn the_rest_of_such_a_gang_follows_a_member_that_another_scheduler_has_preempted() {
    let (mut world, member) = running_whole_gang();
    assert_eq!(
        world.add(merged(member, PREEMPTED)).decide(),
        ["a is followed by b"]
    );
    assert_eq!(world.decide(), NOTHING);
}

#[test]
fn a_job_waits_for_no_index_that_it_has_given_up() {
    let indexed = |failed: &str| {
        job(&format!(
            "spec: {{parallelism: 4, completions: 4}}, status: {{failed: 3, failedIndexes: '{failed}'}}"
        ))
    };
    let mut world = World::with([node("n1", 8, ""), indexed(""), worker("a", "")]);

    assert_eq!(world.placed(), NOTHING);
    assert_eq!(world.add(indexed("0,2-3")).placed(), ["a"]);
}
