use serde_json::{Value, json};
use windlass_e2e::{becomes, merged};

use crate::{
    examples::example,
    scheduling::{expect_waiting, node, wanting},
    stage::Stage,
};

pub fn group(name: &str, min_member: u32) -> Value {
    json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": name}, "spec": {"minMember": min_member}})
}

/// The first letter of its name is its gang.
pub fn member(pod: Value) -> Value {
    let gang = pod["metadata"]["name"].as_str().unwrap()[..1].to_owned();
    merged(pod, &json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": gang}}}))
}

#[test]
fn the_example_runs_to_its_end() {
    let stage = Stage::shared();
    stage.apply(example("scheduling/gang.yaml"));
    assert_eq!(stage.expect("podgroup/train", "/status/phase", "Finished")["status"]["succeeded"], 4);
}

#[test]
fn of_two_interleaved_gangs_one_runs_and_the_other_says_what_is_missing() {
    let Some(stage) = Stage::simulated() else { return };
    ["x", "y"].iter().for_each(|suffix| _ = node(&stage, suffix, "{}"));
    let pods = ["a0", "b0", "a1", "b1", "a2", "b2"].map(|name| member(wanting(name, "500m", "{}")));
    stage.apply(
        json!({"apiVersion": "v1", "kind": "List", "items": ([vec![group("a", 3)], pods.to_vec()].concat())}),
    );
    stage.expect("podgroup/a", "/status/phase", "Running");
    stage.apply(group("b", 3));
    expect_waiting(&stage, "b0", &["1 of 3 fit; short of 1 cpu"]);
    stage.kubectl("delete pods a0 a1 a2");
    stage.expect("podgroup/b", "/status/running", 3);
}

#[test]
fn a_gang_preempts_as_one() {
    let Some(stage) = Stage::simulated() else { return };
    ["x", "y"].iter().for_each(|suffix| _ = node(&stage, suffix, "{}"));
    stage.apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NS}, value: 100}");
    stage.apply(wanting("low", "1", "{}"));
    stage.wait("pod/low", "Ready");
    stage.apply(group("a", 2));
    ["a0", "a1"]
        .iter()
        .for_each(|name| _ = stage.apply(member(wanting(name, "1", "spec: {priorityClassName: $NS}"))));
    stage.wait("pod/a0 pod/a1", "Ready");
    becomes(|| stage.get("pod/low"), Value::Null);
}
