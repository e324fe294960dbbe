use serde_json::json;
use windlass_e2e::{becomes, merged, yaml};

use crate::stage::{CRASHING, Stage, assert_says, pod, pod_with, workload};

const TEMPLATE: &str = "SidecarTemplate";

fn template(update: &str, command: &str) -> String {
    format!(
        "{{inject: Always, update: {update}, \
         containers: [{{name: proxy, image: 'busybox:1.37', command: {command}}}]}}"
    )
}

#[test]
fn a_job_with_a_sidecar_completes() {
    let stage = Stage::shared();
    stage.enact(
        TEMPLATE,
        &template("Manual, style: Classic", "[sleep, '3600']"),
    );
    stage.apply(workload(
        "Job",
        "once",
        1,
        &pod_with("", "command: ['true']"),
    ));
    stage.wait("job/once", "Complete");
    assert_eq!(
        stage.list("pods")[0]["spec"]["initContainers"][0]["name"],
        "proxy"
    );
}

#[test]
fn asking_for_a_missing_template_is_an_error_that_says_so() {
    let stage = Stage::shared();
    stage.enact(TEMPLATE, "containers: [{name: proxy, image: 'proxy:1'}]");
    let denial = stage
        .dry_run(&pod(
            "p",
            "metadata: {annotations: {windlass.dev/sidecars: nothing}}",
        ))
        .unwrap_err();
    assert_says(&denial, &["\"nothing\" does not exist"]);
}

#[test]
fn stale_workloads_restart_one_at_a_time_and_an_unhealthy_one_stops_the_rest() {
    let stage = Stage::shared();
    let counts = |current: u32, stale: u32| {
        stage.expect(
            "sidecartemplate/$NS",
            "/status/pods",
            json!({"current": current, "stale": stale}),
        )
    };
    stage.enact(TEMPLATE, &template("Manual", "[sleep, '1000']"));
    let mut first = workload("Deployment", "a", 1, &pod("", "{}"));
    first["spec"]["progressDeadlineSeconds"] = 3.into();
    for object in [
        first,
        workload("StatefulSet", "b", 1, &pod("", "{}")),
        workload("Rollout", "c", 1, &pod("", "{}")),
    ] {
        stage.apply(object);
    }
    counts(3, 0);

    stage.enact(TEMPLATE, &template("Manual", "[sleep, '2000']"));
    counts(0, 3);

    stage.enact(TEMPLATE, &template("Restart", "[sleep, '2000']"));
    counts(3, 0);
    stage.wait("sidecartemplate/$NS", "Updated");

    let generations = || {
        ["deployment/a", "statefulset/b", "rollout/c"].map(|object| {
            stage.get(object)["metadata"]["generation"]
                .as_i64()
                .unwrap()
        })
    };
    assert_eq!(generations(), [2, 2, 2]);

    stage.enact(TEMPLATE, &template("Restart", CRASHING));
    assert_says(
        &stage.expect_reason("sidecartemplate/$NS", "Updated", "Halted"),
        &["Deployment", "/a"],
    );
    assert_eq!(generations(), [3, 2, 2]);

    stage.enact(TEMPLATE, &template("Restart", "[sleep, '3000']"));
    becomes(generations, [4, 3, 3]);
}

#[test]
fn a_workload_whose_new_pods_would_be_denied_is_not_restarted() {
    let stage = Stage::shared();
    stage.enact(TEMPLATE, &template("Restart", "[sleep, '1000']"));
    stage.apply(workload("StatefulSet", "old", 1, &pod("", "{}")));
    stage.expect("statefulset/old", "/status/availableReplicas", 1);
    stage.enact("AdmissionPolicy", "require: {labels: [{key: team}]}");
    stage.enact(TEMPLATE, &template("Restart", "[sleep, '2000']"));
    assert_says(
        &stage.expect_reason("sidecartemplate/$NS", "Updated", "Skipped"),
        &["would not get its pods back"],
    );
}

#[test]
fn whoever_makes_a_sidecar_break_a_policy_is_told_and_the_template_says_so() {
    let stage = Stage::shared();
    let policy = stage.ours(
        "AdmissionPolicy",
        "require: {images: {registries: [mirror.example]}}",
    );
    let told = ["pods will be denied in the namespace", "require/images"];
    stage.enact(TEMPLATE, &template("Manual", "[sleep, '1000']"));

    assert_says(&stage.apply(&policy), &told);
    assert_says(
        &stage.expect_reason("sidecartemplate/$NS", "Ready", "BreaksPolicy"),
        &told,
    );
    assert_says(
        &stage.apply(stage.ours(TEMPLATE, &template("Manual", "[sleep, '2000']"))),
        &told,
    );

    stage.enact(
        "AdmissionException",
        "{policy: $NS, rules: [require/images], reason: the sidecar}",
    );
    stage.wait("sidecartemplate/$NS", "Ready");
}

#[test]
fn a_workload_that_never_finishes_its_restart_holds_up_only_its_namespace() {
    let stage = Stage::shared();
    let enact = |command: &str| {
        stage.enact(
            TEMPLATE,
            &merged(
                yaml(&template("Restart", command)),
                &yaml("match: {namespaces: [$NS, $NS-b]}"),
            )
            .to_string(),
        )
    };
    let in_other = |line: &str, input: &str| {
        stage
            .run(
                "kubectl",
                &Vec::from_iter(line.split(' ').chain(["-n", "$NS-b"])),
                input,
            )
            .unwrap()
            .0
    };

    stage.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NS-b}}");
    enact("[sleep, '1000']");
    stage.apply(merged(
        workload("Deployment", "a", 1, &pod("", "{}")),
        &yaml("spec: {progressDeadlineSeconds: 3}"),
    ));
    stage.apply(workload("Deployment", "b", 1, &pod("", "{}")));
    in_other(
        "apply -f -",
        &workload("Deployment", "c", 1, &pod("", "{}")).to_string(),
    );
    in_other("rollout status deployment/c", "");
    for name in ["deployment/a", "deployment/b"] {
        stage.wait(name, "Available");
    }

    stage.apply(pod(
        "odd",
        "metadata: {ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: '%', uid: x, \
             controller: true}]}",
    ));
    stage.kubectl("create quota full --hard=pods=3");
    stage.expect("quota/full", "/status/used/pods", "3");
    enact("[sleep, '2000']");
    assert_says(
        &stage.expect_reason("sidecartemplate/$NS", "Updated", "Halted"),
        &["/a is not healthy", "its namespace"],
    );
    assert_eq!(
        in_other("get deployment/c -o jsonpath={.metadata.generation}", ""),
        "2"
    );
    assert_eq!(stage.get("deployment/b")["metadata"]["generation"], 1);
}
