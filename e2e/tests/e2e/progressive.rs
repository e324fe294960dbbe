//! Canary and blue/green.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources};
use windlass_e2e::{
    becomes,
    cluster::Cluster,
    eventually,
    gateway::Gateway,
    merged,
    programs::{Running, tethered},
    prometheus::Prometheus,
    responder::Responder,
    yaml,
};

use crate::{
    examples::example,
    rollouts::{history, uids, version},
    stage::{Stage, assert_says, crashing, workload},
};

pub fn sizes(stage: &Stage, name: &str) -> Vec<i64> {
    history(stage, name)
        .into_iter()
        .map(|(_, size)| size)
        .collect()
}

#[test]
fn a_canary_by_pod_count_is_steered_by_the_commands() {
    let stage = Stage::shared();
    let strategy = yaml(
        "spec: {strategy: {type: Canary, \
           canary: {steps: [{weight: {percent: 25}}, {pause: {duration: 1s}}, {approval: {}}]}}}",
    );
    let push = |pod: &Value| stage.apply(merged(workload("Rollout", "web", 4, pod), &strategy));
    let command = |line: &str| stage.windlass(&format!("rollout {line} web"));
    push(&version(1));
    command("status --watch").unwrap();
    assert_says(
        &command("promote").unwrap_err(),
        &["no update is under way"],
    );

    push(&version(2));
    stage.expect_reason("rollout/web", "Ready", "AwaitingPromotion");
    becomes(|| sizes(&stage, "web"), [3, 1]);

    command("abort").unwrap();
    assert_says(
        &command("status --watch").unwrap_err(),
        &["Aborted", "FAIL  3. wait for promotion"],
    );
    becomes(|| sizes(&stage, "web"), [4, 0]);

    command("retry").unwrap();
    stage.expect_reason("rollout/web", "Ready", "AwaitingPromotion");
    command("promote").unwrap();
    command("status --watch").unwrap();
    assert_eq!(sizes(&stage, "web"), [0, 4]);

    for line in ["pause", "undo", "resume", "status --watch"] {
        command(line).unwrap();
    }
    assert_eq!(
        history(&stage, "web"),
        [("2".to_owned(), 0), ("3".to_owned(), 4)]
    );

    for line in ["restart", "promote --full", "status --watch"] {
        command(line).unwrap();
    }
    assert_eq!(command("history").unwrap().lines().count(), 4);
    let listed = yaml(&command("history -o json").unwrap());
    assert_eq!(
        [0, 1, 2].map(|index| listed["revisions"][index]["revision"].clone()),
        [2, 3, 4]
    );
    assert_eq!(
        listed["revisions"][2]["replicaSet"],
        stage.get("rollout/web")["status"]["stableReplicaSet"]
    );

    stage.patch("rollout/web", "spec: {progressDeadlineSeconds: 2}");
    push(&crashing());
    assert_says(
        &stage.expect_reason("rollout/web", "Ready", "Aborted"),
        &["no progress for 2 seconds"],
    );
    stage.expect("rollout/web", "/status/updatedReplicas", 0);
}

#[test]
fn blue_green_checks_the_preview_switches_once_and_keeps_the_way_back() {
    let stage = Stage::shared();
    let text = example("rollouts/blue-green.yaml");
    let selected = |name: &str| stage.get(&format!("service/{name}"))["spec"]["selector"].take();
    stage.apply(&text);
    stage.wait("rollout/api", "Ready");
    let blue = selected("api");
    let blue_pods = uids(&stage);

    stage.patch("service/api", "spec: {selector: {pod-template-hash: null}}");
    becomes(|| selected("api"), blue.clone());
    stage.expect_event("api", "SelectorRepaired");

    stage.apply(
        text.replace("1.36", "1.35")
            .replace("[\"true\"]", "[\"false\"]"),
    );
    assert_says(
        &stage.expect_reason("rollout/api", "Ready", "Aborted"),
        &["check smoke failed"],
    );

    stage.apply(text.replace("1.36", "1.37"));
    stage.expect_reason("rollout/api", "Ready", "AwaitingPromotion");
    let green = selected("api-preview");
    assert!(selected("api") == blue && green != blue);

    stage.windlass("rollout promote api").unwrap();
    stage.wait("rollout/api", "Ready");
    assert_eq!(selected("api"), green);

    stage.apply(&text);
    becomes(|| selected("api"), blue);
    assert!(blue_pods.iter().all(|uid| uids(&stage).contains(uid)));
}

/// On a sandbox of its own, with a controller that is killed after each thing that it has done.
#[test]
fn a_routed_canary_survives_a_crash_at_every_step_and_a_real_prometheus_rolls_it_back() {
    let cluster = Cluster::sandbox("canary", &[]);
    let ratios = Arc::new(Mutex::new(String::new()));
    let shared = Arc::clone(&ratios);
    let scratch = |name: &str| cluster.scratch.path().join(name);
    let exporter = Responder::plain(move |_| (200, shared.lock().unwrap().clone()));
    let scraping = json!({
        "scrape_configs": [{
            "job_name": "a",
            "static_configs": [{"targets": [&exporter.url[7..]]}],
        }],
    });
    let prometheus = Prometheus::start(&scraping);
    std::fs::write(
        scratch("sources.json"),
        json!({"default": {"url": prometheus.url, "namespaces": ["def*"]}}).to_string(),
    )
    .unwrap();

    let kubectl = |line: &str, input: &str| {
        cluster
            .run("kubectl", &Vec::from_iter(line.split(' ')), input)
            .map(|(out, _)| out)
    };
    cluster.install_definitions();
    let _gateway = Gateway::start(&cluster);
    let text = example("rollouts/canary.yaml").replace("30s", "1s");
    let first =
        |api_version: &str, resource: &str| cluster.list_plural(api_version, resource).remove(0);
    let weights = || {
        [0, 1].map(|index| {
            first("gateway.networking.k8s.io/v1", "httproutes")["spec"]["rules"][0]["backendRefs"]
                [index]["weight"]
                .as_i64()
                .unwrap()
        })
    };

    let start = || {
        let mut command = tethered("windlass-controller");
        command
            .args([
                "--controllers=rollout",
                "--leader-elect=false",
                "--metrics-port=0",
                "--metric-sources",
            ])
            .arg(scratch("sources.json"));
        Running::logged(
            command.arg("--kubeconfig").arg(&cluster.kubeconfig),
            "canary-controller",
        )
    };

    let mut controller = start();
    let mut last = Value::Null;
    let mut reach = |reason: &str| {
        eventually(|| {
            let rollout = first("windlass.dev/v1alpha1", "rollouts");
            let status = &rollout["status"];
            let state = json!([
                rollout["status"]["update"]["step"],
                rollout["status"]["routed"],
                weights()
            ]);
            if std::mem::replace(&mut last, state) != last {
                controller.0.kill().unwrap();
                controller = start();
            }
            let is_there = |condition: &&Value| {
                condition["type"] == "Ready"
                    && condition["reason"] == reason
                    && condition["observedGeneration"] == rollout["metadata"]["generation"]
            };
            status["conditions"]
                .items()
                .iter()
                .find(is_there)
                .map(|condition| (condition["message"].text().to_owned(), status.clone()))
                .ok_or(status.clone())
        })
    };

    let export = |status: &Value, ratio: f64| {
        let hash = status["update"]["replicaSet"]
            .text()
            .trim_start_matches("shop-");
        *ratios.lock().unwrap() =
            format!("error_ratio{{team=\"default\",revision=\"{hash}\"}} {ratio}\n");
    };

    eventually(|| kubectl("apply -f -", &text));
    reach("Complete");

    kubectl("apply -f -", &text.replace("1.36", "1.35")).unwrap();
    let (message, status) = reach("CheckPending");
    assert_says(&message, &["unknown"]);
    assert_eq!(weights(), [90, 10]);
    export(&status, 0.25);
    assert_says(
        &reach("Aborted").0,
        &["measured 0.25, above the max of 0.01"],
    );
    becomes(weights, [100, 0]);

    kubectl("apply -f -", &text.replace("1.36", "1.37")).unwrap();
    export(&reach("CheckPending").1, 0.001);
    reach("AwaitingPromotion");
    assert_eq!(weights(), [50, 50]);
    cluster
        .run("kubectl-windlass", &["rollout", "promote", "shop"], "")
        .unwrap();
    reach("Complete");
    becomes(
        || (weights(), cluster.list(resources::PODS).len()),
        ([100, 0], 4),
    );
}

#[test]
fn a_second_rollout_does_not_take_the_first_one_s_service() {
    let stage = Stage::shared();
    stage.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: front}, spec: {ports: [{port: 80}]}}",
    );
    let strategy = yaml("spec: {strategy: {type: BlueGreen, blueGreen: {activeService: front}}}");
    stage.apply(merged(
        workload("Rollout", "first", 1, &version(1)),
        &strategy,
    ));
    stage.wait("rollout/first", "Ready");
    stage.apply(merged(
        workload("Rollout", "copy", 1, &version(1)),
        &strategy,
    ));
    let status = stage.expect("rollout/copy", "/status/availableReplicas", 1)["status"].to_string();
    assert_says(&status, &["has the Service"]);
    assert_eq!(
        stage.get("service/front")["spec"]["selector"]["app"],
        "first"
    );
}
