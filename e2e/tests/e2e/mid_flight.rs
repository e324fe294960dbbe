//! Updates while their spec, their status and their autoscaler change around them.

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, eventually, merged, yaml};

use crate::{
    autoscalers::autoscaler,
    progressive::sizes,
    rollouts::{uids, version},
    stage::{Stage, assert_says, pod_with, workload},
};

pub const SERVICES: &str = "{apiVersion: v1, kind: List, items: [
    {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}},
    {apiVersion: v1, kind: Service, metadata: {name: web-new}, spec: {ports: [{port: 80}]}}]}";
const BLUE_GREEN: &str = "strategy: {type: BlueGreen, blueGreen: {activeService: web, \
      previewService: web-new, autoPromote: false}}";

pub fn rollout(replicas: u32, pod: &Value, spec: &str) -> Value {
    merged(
        workload("Rollout", "web", replicas, pod),
        &json!({"spec": yaml(spec)}),
    )
}

fn canary(steps: &str) -> String {
    format!("strategy: {{type: Canary, canary: {{steps: {steps}}}}}")
}

/// The reason and the message of `Ready`, once the controller has seen the present spec.
#[track_caller]
pub fn reaches(stage: &Stage, reason: &str) -> String {
    eventually(|| {
        let rollout = stage.get("rollout/web");
        let is_wanted = |ready: &&Value| {
            ready["type"] == "Ready"
                && ready["reason"] == reason
                && ready["observedGeneration"] == rollout["metadata"]["generation"]
        };
        let ready = rollout["status"]["conditions"]
            .items()
            .iter()
            .find(is_wanted);
        ready
            .map(|ready| ready["message"].text().to_owned())
            .ok_or(rollout["status"].to_string())
    })
}

/// Rolls out a first revision, and then begins a second.
pub fn begin(stage: &Stage, replicas: u32, spec: &str) {
    stage.apply(rollout(replicas, &version(1), spec));
    reaches(stage, "Complete");
    stage.apply(rollout(replicas, &version(2), spec));
}

fn running_version(stage: &Stage) -> Value {
    stage.get("rollout/web")["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"].take()
}

#[test]
fn no_edit_and_no_restore_passes_an_approval() {
    let stage = Stage::shared();
    begin(
        &stage,
        4,
        &canary("[{weight: {percent: 25}}, {pause: {duration: 1s}}, {approval: {}}]"),
    );
    reaches(&stage, "AwaitingPromotion");
    becomes(|| uids(&stage).len(), 4);
    let pods = uids(&stage);

    stage.apply(rollout(
        4,
        &version(2),
        &canary("[{weight: {percent: 25}}, {approval: {}}]"),
    ));
    assert_says(&reaches(&stage, "AwaitingPromotion"), &["step 2 of 2"]);

    stage.kubectl("delete rollout/web --cascade=orphan");
    stage.apply(rollout(4, &version(2), "{}"));
    assert_says(&reaches(&stage, "AwaitingPromotion"), &["moved or removed"]);
    assert_eq!((sizes(&stage, "web"), uids(&stage)), (vec![3, 1], pods));

    stage.windlass("rollout promote web").unwrap();
    reaches(&stage, "Complete");
}

#[test]
fn a_check_s_job_goes_on_while_the_steps_are_edited() {
    let stage = Stage::shared();
    let checks = "checks: [{name: slow, \
          job: {spec: {template: {spec: {terminationGracePeriodSeconds: 0, \
                containers: [{name: a, image: 'busybox:1.37', command: [sleep, '3600']}]}}}}}]";
    let spec = |steps: &str| format!("{{{}, {checks}}}", canary(steps));
    begin(
        &stage,
        2,
        &spec("[{weight: {percent: 10}}, {weight: {percent: 50}}, {check: {name: slow}}]"),
    );
    let running = reaches(&stage, "Checking");

    stage.apply(rollout(
        2,
        &version(2),
        &spec("[{weight: {percent: 50}}, {check: {name: slow}}]"),
    ));
    assert_eq!(
        reaches(&stage, "Checking"),
        running.replace("3 of 3", "2 of 2")
    );
    assert_eq!(stage.list("jobs").len(), 1);

    stage.apply(rollout(2, &version(2), &spec("[{weight: {percent: 50}}]")));
    assert_says(
        &reaches(&stage, "AwaitingPromotion"),
        &["the check slow was changed or removed"],
    );
    stage.expect_event("web", "GateKept");
    stage.wait("jobs --all", "Failed");
}

#[test]
fn a_background_job_waits_for_replicas_and_then_aborts_a_pause() {
    let stage = Stage::shared();
    let spec = "{strategy: {type: Canary, \
          canary: {steps: [{weight: {percent: 50}}, {pause: {duration: 1h}}], \
            backgroundChecks: [{name: load}]}},
        checks: [{name: load, \
            job: {spec: \
              {template: {spec: {containers: [{name: a, image: 'busybox:1.37', \
                  command: ['false']}]}}}}}]}";
    begin(&stage, 0, spec);
    assert_says(&reaches(&stage, "WaitingForReplicas"), &["spec.replicas"]);

    stage.kubectl("scale rollout/web --replicas=2");
    assert_says(&reaches(&stage, "Aborted"), &["check load failed"]);
}

#[test]
fn undo_and_restart_pass_over_an_aborted_revision() {
    let stage = Stage::shared();
    let spec = canary("[{weight: {percent: 50}}, {approval: {}}]");
    let command = |line: &str| stage.windlass(&format!("rollout {line} web")).unwrap();
    begin(&stage, 2, &spec);
    command("abort");
    reaches(&stage, "Aborted");
    stage.apply(rollout(2, &version(3), &spec));
    command("promote --full");
    reaches(&stage, "Complete");

    let history = yaml(&command("history -o json"));
    assert_eq!(
        [0, 1, 2].map(|index| history["revisions"][index]["status"].clone()),
        ["was stable", "aborted", "stable"]
    );
    command("undo");
    reaches(&stage, "Complete");
    assert_eq!(running_version(&stage), "1");
    command("status --watch=false");

    assert_says(
        &stage
            .windlass("rollout set image web ap=busybox:1.36")
            .unwrap_err(),
        &["no container \"ap\"; it has app"],
    );
    stage
        .windlass("rollout set image web app=busybox:1.36")
        .unwrap();
    command("abort");
    assert_says(&command("restart"), &["the stable revision's template"]);
    assert_eq!(
        stage.get("rollout/web")["spec"]["template"]["spec"]["containers"][0]["image"],
        "busybox:1.37"
    );
}

#[test]
fn undo_never_goes_to_a_revision_that_was_not_stable() {
    let stage = Stage::shared();
    begin(
        &stage,
        2,
        &canary("[{weight: {percent: 50}}, {approval: {}}]"),
    );
    reaches(&stage, "AwaitingPromotion");
    stage.windlass("rollout undo web").unwrap();
    reaches(&stage, "Complete");

    assert_says(
        &stage.windlass("rollout undo web").unwrap_err(),
        &["no earlier revision was stable"],
    );
    let managers =
        stage.kubectl("get rollout/web -o jsonpath={.metadata.managedFields[*].manager}");
    assert_says(&managers, &["kubectl-windlass"]);
}

#[test]
fn a_service_that_is_let_go_selects_every_revision_once_the_preview_has_gone() {
    let stage = Stage::shared();
    stage.apply(SERVICES);
    begin(&stage, 2, BLUE_GREEN);
    reaches(&stage, "AwaitingPromotion");

    stage.apply(rollout(2, &version(2), "{}"));
    for service in ["service/web", "service/web-new"] {
        stage.expect(service, "/spec/selector", json!({"app": "web"}));
    }
    assert_eq!(sizes(&stage, "web"), [2, 0]);
    stage.windlass("rollout promote web").unwrap();
    reaches(&stage, "Complete");
}

/// A pod that uses these percentages of its requests.
pub fn loaded(cpu: u32, memory: u32) -> Value {
    let usage = json!({
        "sandbox.windlass.dev/cpu": format!("{cpu}m"),
        "sandbox.windlass.dev/memory": format!("{memory}Mi"),
    });
    let pod = pod_with("", "resources: {requests: {cpu: 100m, memory: 100Mi}}");
    merged(pod, &json!({"metadata": {"annotations": usage}}))
}

pub const MEMORY: &str = "{maxReplicas: 12, metrics: [{type: Resource, \
        resource: {name: memory, target: {type: Utilization, averageUtilization: 80}}}]}";

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn an_idle_preview_neither_raises_the_count_nor_hides_the_load() {
    let stage = Stage::simulated();
    stage.apply(SERVICES);
    stage.apply(rollout(3, &loaded(0, 60), BLUE_GREEN));
    reaches(&stage, "Complete");
    stage.apply(rollout(3, &loaded(0, 59), BLUE_GREEN));
    reaches(&stage, "AwaitingPromotion");

    stage.apply(merged(
        autoscaler("Rollout", "web", MEMORY),
        &yaml("{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler}"),
    ));
    let hpa = stage.expect(
        "hpa/web",
        "/status/currentMetrics/0/resource/current/averageUtilization",
        60,
    );
    assert_eq!(hpa["status"]["desiredReplicas"], 3);
    stage.kubectl("delete hpa/web");

    stage.apply(autoscaler("Rollout", "web", MEMORY));
    stage.expect(
        "autoscaler/web",
        "/status/explanation",
        "memory 60% of a 80% target on 3 pods → 3",
    );
    let live = stage.get("rollout/web")["status"]["selector"].take();
    stage.kubectl(&format!(
        "annotate pods --overwrite -l {} sandbox.windlass.dev/memory=160Mi",
        live.text()
    ));
    becomes(
        || stage.get("rollout/web")["spec"]["replicas"].as_u64() > Some(3),
        true,
    );
}
