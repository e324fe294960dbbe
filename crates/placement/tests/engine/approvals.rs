use serde_json::{Value, json};
use windlass_api::v1alpha1::spec_hash;

use crate::{
    plugins::with,
    world::{NOTHING, World, node, pod},
};

pub fn approval(pod: &Value, hash: &str) -> Value {
    let name = &pod["metadata"]["name"];
    json!({
        "apiVersion": "windlass.dev/v1alpha1",
        "kind": "PodApproval",
        "metadata": {"name": name, "namespace": "shop"},
        "spec": {"pod": {"name": name, "uid": name, "specHash": hash}, "decision": "Allow"},
    })
}

fn full_cluster(approval_args: &str) -> World {
    World::configured(
        &with("Approval", approval_args),
        [node("n1", 1, ""), pod("low", 1, "spec: {nodeName: n1}")],
    )
}

#[test]
fn nothing_is_evicted_for_a_pod_until_its_present_spec_is_approved() {
    let first = pod("first", 1, "spec: {priority: 9}");
    let second = pod("second", 1, "spec: {priority: 9}");
    let mut world = full_cluster("");

    assert_eq!(
        world.add(first).add(second.clone()).decide(),
        ["first waits", "second waits"]
    );
    for report in world.reports.values() {
        assert_eq!(report.reason, "WaitingForApproval");
        assert_eq!(report.nominated, None);
    }

    assert_eq!(
        world.add(approval(&second, "of another spec")).decide(),
        ["second waits"]
    );
    assert_eq!(
        world.add(approval(&second, &spec_hash(&second))).decide(),
        ["second evicts low"]
    );
    assert_eq!(world.delete("low").placed(), ["second"]);
}

#[test]
fn an_endpoint_is_asked_once_and_its_yes_lasts_until_the_room_is_given_up() {
    let urgent = pod("urgent", 1, "spec: {priority: 9}");
    let mut world = full_cluster("endpoint: {url: 'https://approver.test'}");
    world.add(urgent.clone()).decide();

    let waiting = world.engine.waiting().remove(0);
    assert_eq!(&*world.engine.open_question(&waiting).unwrap().node, "n1");
    assert!(world.engine.open_question(&waiting).is_none());

    world
        .engine
        .close_question(&waiting, Some(&spec_hash(&urgent)));
    assert_eq!(world.decide(), ["urgent evicts low"]);
    assert_eq!(world.delete("low").placed(), ["urgent"]);

    assert_eq!(
        world
            .fail("urgent")
            .add(pod("next", 1, "spec: {nodeName: n1}"))
            .decide(),
        NOTHING
    );
    assert_eq!(world.after(1).decide(), ["urgent waits"]);
}

#[test]
fn every_pod_that_comes_to_wait_for_approval_says_so() {
    let mut world = World::configured(
        &with("Approval", ""),
        ["a", "b", "c"].map(|name| pod(name, 1, "spec: {priority: 9}")),
    );
    world.add(node("n1", 0, "")).decide();

    world
        .add(pod("low", 1, "spec: {nodeName: n2}"))
        .add(node("n2", 1, ""))
        .decide();
    assert_eq!(
        Vec::from_iter(world.reports.values().map(|report| report.reason)),
        ["WaitingForApproval"; 3]
    );
}
