//! Queues and the gangs of plain Jobs, with the chart's rights and the real controllers.

use serde_json::{Value, json};
use windlass_e2e::{becomes, merged, yaml};

use crate::{
    scheduling::{expect_waiting, node, wanting},
    stage::{Stage, assert_says, workload},
};

/// Only this test's nodes have it, so no other test's pod counts.
const GPU: &str = "example.com/$NS";

fn queue(stage: &Stage, quota: &str) -> Value {
    let spec = format!(
        "{{match: {{namespaces: [$NS]}}, minRuntime: 0s, quotas: [{{resource: {GPU}, {quota}}}]}}"
    );
    let mut queue = yaml(&format!(
        "{{apiVersion: windlass.dev/v1alpha1, kind: Queue, metadata: {{name: $NS}}, spec: {spec}}}"
    ));
    queue["spec"]["quotas"][0]["resource"] = GPU.replace("$NS", &stage.namespace).into();
    queue
}

/// A pod for one GPU on the nodes of `owner`.
fn trainer(owner: &Stage) -> Value {
    let mut pod = wanting("", "10m", "{}");
    pod["spec"]["nodeSelector"]["stage"] = owner.namespace.as_str().into();
    pod["spec"]["containers"][0]["resources"]["limits"] =
        json!({GPU.replace("$NS", &owner.namespace): 1});
    pod
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn three_teams_share_sixteen_nodes() {
    let first = Stage::simulated_alone();
    let [second, third] = [(); 2].map(|()| first.neighbour());
    for index in 0..16 {
        node(
            &first,
            &index.to_string(),
            &format!("status: {{capacity: {{{GPU}: 1}}}}"),
        );
    }

    let refusal = first
        .try_apply(queue(&first, "guaranteed: 9, limit: 8"))
        .unwrap_err();
    assert_says(&refusal, &["spec.quotas[0].guaranteed", "above the limit"]);
    first.apply(queue(&first, "guaranteed: 50%"));
    second.apply(queue(&first, "guaranteed: 25%"));
    third.apply(queue(&first, "guaranteed: 4, limit: 4"));
    for team in [&first, &second, &third] {
        team.expect_reason("queue/$NS", "Ready", "InEffect");
    }

    first.apply(workload("Deployment", "train", 20, &trainer(&first)));
    first.expect("deployment/train", "/status/readyReplicas", 16);
    first.expect("queue/$NS", "/status/borrowed", "8");

    for team in [&second, &third] {
        team.apply(workload("Deployment", "train", 6, &trainer(&first)));
    }
    for (team, running, waiting) in [(&second, 4, 2), (&third, 4, 2), (&first, 8, 12)] {
        team.expect("deployment/train", "/status/readyReplicas", running);
        team.expect("queue/$NS", "/status/waiting", waiting);
    }

    let reclaimer = format!("Reclaimed by the Queue {}", second.namespace);
    becomes(
        || {
            first
                .kubectl("get events --field-selector=reason=Preempted")
                .contains(&reclaimer)
        },
        true,
    );
    assert_says(
        &first.kubectl("get queue $NS"),
        &["GUARANTEED", "WAITING", "8 example.com/"],
    );
    assert_says(
        &first.windlass("queues").unwrap(),
        &["[################                ] 8 of 16"],
    );
    assert_says(
        &third.windlass("why deployment/train").unwrap_err(),
        &["is at its limit", "number 1 of 2 in"],
    );

    // What the first team no longer wants goes to the one that may borrow.
    first.patch("deployment/train", "spec: {replicas: 2}");
    second.expect("deployment/train", "/status/readyReplicas", 6);
    third.expect("queue/$NS", "/status/used", "4");
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_job_is_a_gang_by_an_annotation_and_is_evicted_whole() {
    let stage = Stage::simulated();
    node(&stage, "x", "{}");
    let marks =
        "metadata: {annotations: {windlass.dev/gang: 'true', windlass.dev/disruption: All}}";
    let job = workload("Job", "train", 0, &wanting("", "600m", marks));
    let job = merged(
        job,
        &yaml("spec: {parallelism: 2, completions: 2, backoffLimit: 0}"),
    );

    stage.apply(job);
    let names = || {
        Vec::from_iter(
            stage
                .list("pods -l app=train")
                .iter()
                .map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()),
        )
    };
    becomes(|| names().len(), 2);
    expect_waiting(&stage, &names()[0], &["job/train", "1 of 2 fit"]);

    node(&stage, "y", "{}");
    stage.expect("job/train", "/status/ready", 2);
    let members = names();

    stage.apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NS}, value: 100}");
    stage.apply(wanting("urgent", "600m", "spec: {priorityClassName: $NS}"));
    stage.wait("pod/urgent", "Ready");
    for member in &members {
        stage.expect_event(member, "Preempted");
    }

    // The Job has not counted them as failed, and runs again once there is room.
    becomes(|| names().iter().any(|name| members.contains(name)), false);
    stage.kubectl("delete pod urgent");
    stage.expect("job/train", "/status/ready", 2);
    assert_eq!(stage.get("job/train")["status"]["failed"], Value::Null);
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_reclaim_fails_only_a_job_that_asks_for_that() {
    let owner = Stage::simulated_alone();
    let borrower = owner.neighbour();
    node(&owner, "x", &format!("status: {{capacity: {{{GPU}: 2}}}}"));
    owner.apply(queue(&owner, "guaranteed: 2"));
    owner.expect_reason("queue/$NS", "Ready", "InEffect");

    let rule = "{action: FailJob, onPodConditions: [{type: DisruptionTarget}]}";
    let strict = format!("podFailurePolicy: {{rules: [{rule}]}}");
    for (name, fields) in [("plain", "backoffLimit: 0"), ("strict", &strict)] {
        let job = workload("Job", name, 0, &trainer(&owner));
        borrower.apply(merged(job, &yaml(&format!("spec: {{{fields}}}"))));
        borrower.expect(&format!("job/{name}"), "/status/ready", 1);
    }

    owner.apply(workload("Deployment", "train", 2, &trainer(&owner)));
    owner.expect("deployment/train", "/status/readyReplicas", 2);
    borrower.wait("job/strict", "Failed");

    owner.patch("deployment/train", "spec: {replicas: 0}");
    borrower.expect("job/plain", "/status/ready", 1);
    assert_eq!(borrower.get("job/plain")["status"]["failed"], Value::Null);
}
