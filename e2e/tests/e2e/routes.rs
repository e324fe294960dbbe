//! Routed canaries beside a gateway, other backends, and the tools that own the route.

use std::sync::LazyLock;

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{
    becomes,
    gateway::{Gateway, REFUSE},
    merged, yaml,
};

use crate::{
    autoscalers::autoscaler,
    mid_flight::{MEMORY, SERVICES, begin, loaded, reaches, rollout},
    rollouts::version,
    stage::{CLUSTER, Stage, assert_says, crashing},
};

static GATEWAY: LazyLock<Gateway> = LazyLock::new(|| Gateway::start(&CLUSTER));

fn route(kind: &str, legacy: u32) -> Value {
    LazyLock::force(&GATEWAY);
    let backends = [("web", 1), ("web-new", 0), ("legacy", legacy)];
    let backends =
        backends.map(|(name, weight)| json!({"name": name, "port": 80, "weight": weight}));
    let spec = json!({"parentRefs": [{"name": "public"}], "rules": [{"backendRefs": backends}]});
    json!({
        "apiVersion": "gateway.networking.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": "web"},
        "spec": spec,
    })
}

fn routed(kind: &str) -> String {
    let traffic = format!(
        "{{routes: [{{kind: {kind}, name: web}}], stableService: web, canaryService: web-new, \
         scaleDownDelay: 1s}}"
    );
    format!(
        "strategy: {{type: Canary, \
         canary: {{steps: [{{weight: {{percent: 50}}}}, {{approval: {{}}}}], traffic: {traffic}}}}}"
    )
}

fn weights(stage: &Stage, kind: &str) -> Vec<i64> {
    let route = stage.get(&format!("{kind}/web"));
    route["spec"]["rules"][0]["backendRefs"]
        .items()
        .iter()
        .map(|backend| backend["weight"].as_i64().unwrap())
        .collect()
}

fn rule_owners(stage: &Stage) -> Vec<Value> {
    let route = stage.get("httproute/web --show-managed-fields");
    let owners = route["metadata"]["managedFields"]
        .items()
        .iter()
        .filter(|entry| entry["fieldsV1"]["f:spec"]["f:rules"].is_object());
    owners
        .map(|entry| json!([entry["manager"], entry["operation"]]))
        .collect()
}

/// Installs or upgrades a chart of these objects.
fn helm(stage: &Stage, objects: &[Value], flags: &[&str]) -> Result<(String, String), String> {
    let chart = tempfile::tempdir().unwrap();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    std::fs::write(
        chart.path().join("Chart.yaml"),
        "{apiVersion: v2, name: app, version: 1.0.0}",
    )
    .unwrap();
    for (index, object) in objects.iter().enumerate() {
        let text = serde_saphyr::to_string(object).unwrap();
        std::fs::write(chart.path().join(format!("templates/{index}.yaml")), text).unwrap();
    }
    stage.run(
        "helm",
        &[
            &[
                "upgrade",
                "--install",
                "app",
                chart.path().to_str().unwrap(),
            ],
            flags,
        ]
        .concat(),
        "",
    )
}

#[test]
fn helm_keeps_its_route_and_other_backends_keep_their_share() {
    let stage = Stage::shared();
    let release = |number: u32, legacy: u32| {
        helm(
            &stage,
            &[
                route("HTTPRoute", legacy),
                rollout(2, &version(number), &routed("HTTPRoute")),
            ],
            &[],
        )
        .unwrap()
    };
    stage.apply(SERVICES);
    release(1, 1);
    reaches(&stage, "Complete");
    let owners = rule_owners(&stage);
    assert_eq!(weights(&stage, "httproute"), [1, 0, 1]);

    release(2, 1);
    reaches(&stage, "AwaitingPromotion");
    assert_eq!(
        (weights(&stage, "httproute"), rule_owners(&stage)),
        (vec![50, 50, 100], owners.clone())
    );
    release(2, 3);
    becomes(|| weights(&stage, "httproute"), [50, 50, 300]);

    stage.windlass("rollout promote web").unwrap();
    becomes(
        || (weights(&stage, "httproute"), rule_owners(&stage)),
        (vec![1, 0, 3], owners),
    );
    release(2, 1);
}

#[test]
fn helm_4_waits_for_a_rollout_that_never_starts() {
    let stage = Stage::shared();
    let broken = rollout(1, &crashing(), "{}");
    assert_eq!(
        stage.dry_run(&broken).unwrap()["status"]["observedGeneration"],
        -1
    );

    assert_says(
        &helm(&stage, &[broken], &["--wait", "--timeout=3s"]).unwrap_err(),
        &["Rollout"],
    );
}

#[test]
fn a_grpc_route_s_weight_waits_for_the_gateway_and_follows_the_pods() {
    let stage = Stage::shared();
    stage.apply(SERVICES);
    stage.apply(merged(
        route("GRPCRoute", 0),
        &json!({"metadata": {"annotations": {REFUSE: "yes"}}}),
    ));
    begin(&stage, 2, &routed("GRPCRoute"));
    assert_says(
        &reaches(&stage, "WaitingForGateway"),
        &["step 1 of 2", "GRPCRoute"],
    );

    stage.kubectl(&format!("annotate grpcroute/web {REFUSE}-"));
    reaches(&stage, "AwaitingPromotion");
    assert_eq!(weights(&stage, "grpcroute"), [50, 50, 0]);

    stage.kubectl("create quota full --hard=pods=1");
    stage.expect("quota/full", "/status/hard/pods", "1");
    let canary = stage.get("service/web-new")["spec"]["selector"]["pod-template-hash"].take();
    stage.kubectl(&format!(
        "delete pods -l pod-template-hash={}",
        canary.text()
    ));
    reaches(&stage, "PodsUnavailable");
    assert_eq!(weights(&stage, "grpcroute"), [1, 0, 0]);
    stage.patch("rollout/web", "spec: {progressDeadlineSeconds: 1}");
    assert_says(
        &reaches(&stage, "Aborted"),
        &["0 of its 1 pods are available"],
    );
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn neither_kind_of_autoscaler_grows_for_a_canary_s_extra_pods() {
    let stage = Stage::simulated();
    stage.apply(SERVICES);
    stage.apply(route("HTTPRoute", 0));
    for (memory, reason) in [(60, "Complete"), (59, "AwaitingPromotion")] {
        stage.apply(rollout(3, &loaded(1, memory), &routed("HTTPRoute")));
        reaches(&stage, reason);
    }

    stage.apply(autoscaler("Rollout", "web", MEMORY));
    let explanation = "memory 60% of a 80% target on 3 pods of the busier revision → 3";
    stage.expect("autoscaler/web", "/status/explanation", explanation);
    stage.kubectl("delete autoscaler/web");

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

    stage.kubectl("scale rollout/web --replicas=2");
    stage.expect("rollout/web", "/status/held/replicas", 3);
}
