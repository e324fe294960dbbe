use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, merged, yaml};

use crate::stage::{Stage, assert_says, crashing, pod, pod_with, workload};

pub fn version(number: u32) -> Value {
    pod_with("", &format!("env: [{{name: VERSION, value: '{number}'}}]"))
}

pub fn uids(stage: &Stage) -> Vec<Value> {
    stage
        .list("pods")
        .iter()
        .map(|pod| pod["metadata"]["uid"].clone())
        .collect()
}

/// The revision and size of each ReplicaSet.
pub fn history(stage: &Stage, name: &str) -> Vec<(String, i64)> {
    let entry = |set: &Value| {
        (
            set["metadata"]["annotations"]["deployment.kubernetes.io/revision"]
                .text()
                .to_owned(),
            set["spec"]["replicas"].as_i64().unwrap(),
        )
    };
    let mut all: Vec<_> = stage
        .list(&format!("replicasets -l app={name}"))
        .iter()
        .map(entry)
        .collect();
    all.sort();
    all
}

#[test]
fn a_rollout_and_a_deployment_given_the_same_edits_end_in_the_same_state() {
    let stage = Stage::shared();
    let broken = crashing();
    for (replicas, pod, expected) in [
        (4, version(1), &[("1", 4)][..]),
        (4, version(2), &[("1", 0), ("2", 4)]),
        (4, broken.clone(), &[("1", 0), ("2", 3), ("3", 2)]),
        (8, broken, &[("1", 0), ("2", 6), ("3", 4)]),
        (8, version(1), &[("3", 0), ("4", 8)]),
    ] {
        for (kind, name) in [("Deployment", "stock"), ("Rollout", "ours")] {
            stage.apply(merged(
                workload(kind, name, replicas, &pod),
                &yaml("spec: {revisionHistoryLimit: 1}"),
            ));
        }
        let expected: Vec<_> = expected
            .iter()
            .map(|(revision, size)| (revision.to_string(), *size))
            .collect();
        becomes(
            || [history(&stage, "stock"), history(&stage, "ours")],
            [expected.clone(), expected],
        );
        let counts = |object: &str| {
            ["replicas", "updatedReplicas", "availableReplicas"]
                .map(|key| stage.get(object)["status"][key].as_i64())
        };
        becomes(
            || counts("deployment/stock") == counts("rollout/ours"),
            true,
        );
    }
    stage.wait("rollout/ours", "Ready");
    stage.expect_event("ours", "ScalingReplicaSet");
}

#[test]
fn it_scales_through_the_subresource_and_keeps_its_pods_for_a_respelled_template() {
    let stage = Stage::shared();
    stage.apply(workload(
        "Rollout",
        "web",
        1,
        &pod_with("", "resources: {requests: {cpu: 0.01}}"),
    ));
    stage.kubectl("scale rollout/web --replicas=2");
    stage.expect("rollout/web", "/status/availableReplicas", 2);
    assert_eq!(
        stage.get("rollout/web --subresource=scale")["status"],
        json!({"replicas": 2, "selector": "app=web"})
    );

    let before = uids(&stage);
    stage.apply(workload(
        "Rollout",
        "web",
        2,
        &pod_with(
            "",
            "{imagePullPolicy: IfNotPresent, resources: {requests: {cpu: 10m}}}",
        ),
    ));
    stage.wait("rollout/web", "Ready");
    assert_eq!(uids(&stage), before);
}

#[test]
fn recreate_waits_until_the_old_pods_have_gone() {
    let stage = Stage::shared();
    let recreating = |pod: &Value| {
        merged(
            workload("Rollout", "web", 1, pod),
            &yaml("spec: {strategy: {type: Recreate}}"),
        )
    };
    let slow = pod(
        "",
        "{metadata: {annotations: {sandbox.windlass.dev/stop-after: 3s}}, \
         spec: {terminationGracePeriodSeconds: 3}}",
    );
    stage.apply(recreating(&slow));
    stage.wait("rollout/web", "Ready");
    stage.apply(recreating(&version(2)));

    let versions = || {
        let pods = stage.list("pods");
        let live = pods.iter().filter(|pod| pod["status"]["phase"] != "Failed");
        let versions: Vec<_> = live
            .map(|pod| {
                pod["spec"]["containers"][0]["env"][0]["value"]
                    .text()
                    .to_owned()
            })
            .collect();
        assert!(versions.len() <= 1, "two revisions run at once");
        versions
    };
    becomes(versions, ["2"]);
}

#[test]
fn a_template_that_cannot_run_is_reported_and_the_pods_stay() {
    let stage = Stage::shared();
    stage.apply(workload("Rollout", "web", 2, &version(1)));
    stage.wait("rollout/web", "Ready");
    let before = uids(&stage);

    assert_says(
        &stage
            .try_apply(workload(
                "Rollout",
                "web",
                2,
                &pod_with("", "imagePullPolicy: Sometimes"),
            ))
            .unwrap_err(),
        &["imagePullPolicy"],
    );

    stage.apply(workload(
        "Rollout",
        "web",
        2,
        &pod("", "spec: {restartPolicy: Never}"),
    ));
    assert_says(
        &stage.expect_reason("rollout/web", "Progressing", "ReplicaSetCreateError"),
        &["restartPolicy"],
    );

    stage.apply(merged(
        workload(
            "Rollout",
            "web",
            2,
            &pod("", "spec: {serviceAccountName: missing}"),
        ),
        &yaml("spec: {progressDeadlineSeconds: 1}"),
    ));
    assert_says(
        &stage.expect_reason("rollout/web", "ReplicaFailure", "FailedCreate"),
        &["missing"],
    );
    stage.expect_reason("rollout/web", "Ready", "ProgressDeadlineExceeded");
    assert_eq!(uids(&stage), before);
}
