use serde_json::{Value, json};
use windlass_e2e::{becomes, eventually, merged, yaml};

use crate::{
    examples::example,
    scheduling::{expect_waiting, node, wanting},
    stage::{Stage, assert_says, workload},
};

pub fn group(name: &str, min_member: u32) -> Value {
    json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": name},
        "spec": {"minMember": min_member},
    })
}

/// The first letter of its name is its gang.
pub fn member(pod: Value) -> Value {
    let gang = pod["metadata"]["name"].as_str().unwrap()[..1].to_owned();
    merged(
        pod,
        &json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": gang}}}),
    )
}

#[test]
fn the_example_runs_to_its_end() {
    let stage = Stage::shared();
    stage.apply(example("scheduling/gang.yaml"));
    assert_eq!(
        stage.expect("podgroup/train", "/status/phase", "Finished")["status"]["succeeded"],
        4
    );
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn of_two_interleaved_gangs_one_runs_and_the_other_says_what_is_missing() {
    let stage = Stage::simulated();
    for suffix in ["x", "y"] {
        node(&stage, suffix, "{}");
    }

    let pods = ["a0", "b0", "a1", "b1", "a2", "b2"].map(|name| member(wanting(name, "500m", "{}")));
    stage.apply(json!({
        "apiVersion": "v1",
        "kind": "List",
        "items": ([vec![group("a", 3)], pods.to_vec()].concat()),
    }));
    stage.expect("podgroup/a", "/status/phase", "Running");

    stage.apply(group("b", 3));
    expect_waiting(&stage, "b0", &["1 of 3 fit; short of 1 cpu"]);
    stage.kubectl("delete pods a0 a1 a2");
    stage.expect("podgroup/b", "/status/running", 3);
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_gang_preempts_as_one() {
    let stage = Stage::simulated();
    for suffix in ["x", "y"] {
        node(&stage, suffix, "{}");
    }

    stage.apply(
        "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NS}, \
         value: 100}",
    );
    stage.apply(wanting("low", "1", "{}"));
    stage.wait("pod/low", "Ready");

    stage.apply(group("a", 2));
    for name in ["a0", "a1"] {
        stage.apply(member(wanting(name, "1", "spec: {priorityClassName: $NS}")));
    }
    stage.wait("pod/a0 pod/a1", "Ready");
    becomes(|| stage.get("pod/low"), Value::Null);
}

/// An Indexed Job that is named as its gang is.
fn job(gang: &str, pod_changes: &str, spec: &str) -> Value {
    let job = workload("Job", gang, 0, &member(wanting(gang, "100m", pod_changes)));
    merged(
        job,
        &yaml(&format!("spec: {{completionMode: Indexed, {spec}}}")),
    )
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_job_with_more_completions_than_its_gang_has_members_runs_to_its_end() {
    let stage = Stage::simulated();
    node(&stage, "x", "{}");
    stage.apply(group("a", 4));

    let brief = "spec: {containers: [{name: app, image: busybox, command: ['true']}]}";
    stage.apply(job("a", brief, "parallelism: 4, completions: 5"));
    stage.wait("job/a", "Complete");
    stage.expect(
        "podgroup/a",
        "/status/occupiedBy",
        stage.get("job/a")["metadata"]["uid"].clone(),
    );
    assert_says(&stage.windlass("why job/a").unwrap(), &["wants no pod now"]);
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn gangs_that_a_quota_keeps_incomplete_name_it_in_their_status_and_in_why() {
    let stage = Stage::simulated();
    node(&stage, "x", "{}");
    stage.apply(
        "{apiVersion: v1, kind: ResourceQuota, metadata: {name: team}, \
         spec: {hard: {requests.cpu: 400m}}}",
    );
    stage.expect("resourcequota/team", "/status/used/requests.cpu", "0");

    for gang in ["a", "b"] {
        stage.apply(group(gang, 3));
        stage.apply(job(gang, "{}", "parallelism: 2, completions: 3"));
    }
    stage.expect("resourcequota/team", "/status/used/requests.cpu", "400m");
    stage.patch("job/a", "spec: {parallelism: 3}");

    let way_out = [
        "ResourceQuota \"team\"",
        "raise its requests.cpu to 500m cpu",
        "the PodGroup \"b\"",
    ];
    eventually(|| {
        let message = stage.expect_reason("podgroup/a", "QuotaExceeded", "TooFewPods");
        if way_out.iter().all(|part| message.contains(part)) {
            Ok(())
        } else {
            Err(message)
        }
    });
    let waiting = stage.list("pods -l job-name=a");
    let name = waiting[0]["metadata"]["name"].as_str().unwrap();
    expect_waiting(&stage, name, &way_out);
    for target in ["job/a", "podgroup/a", name] {
        assert_says(
            &stage.windlass(&format!("why {target}")).unwrap_err(),
            &way_out,
        );
    }

    stage.kubectl("delete job/b --cascade=foreground");
    stage.expect("podgroup/a", "/status/running", 3);
    stage.expect("podgroup/a", "/status/conditions", json!([]));
}
