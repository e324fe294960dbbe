use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources};
use windlass_e2e::{
    becomes, cluster::Cluster, eventually, merged, programs::Running, prometheus::Prometheus,
    responder::Responder, yaml,
};

use crate::stage::{CLUSTER, Stage, assert_says, pod_with, workload};

pub fn autoscaler(kind: &str, name: &str, changes: &str) -> Value {
    let target = json!({
        "apiVersion": workload(kind, "", 0, &Value::Null)["apiVersion"],
        "kind": kind,
        "name": name,
    });
    let spec = json!({
        "scaleTargetRef": target,
        "maxReplicas": 4,
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
    });
    json!({
        "apiVersion": "windlass.dev/v1alpha1",
        "kind": "Autoscaler",
        "metadata": {"name": name},
        "spec": merged(spec, &yaml(changes)),
    })
}

pub const QUEUE: &str = "metrics: [{type: External, external: {metric: {name: queue}, \
        target: {type: AverageValue, averageValue: 10}}}]";

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn it_recommends_beside_an_hpa_holds_against_it_and_scales_alone() {
    let stage = Stage::simulated();
    let busy = merged(
        pod_with("", "resources: {requests: {cpu: 100m}}"),
        &yaml("metadata: {annotations: {sandbox.windlass.dev/cpu: 80m}}"),
    );
    stage.apply(workload("Deployment", "web", 3, &busy));
    let ours = autoscaler(
        "Deployment",
        "web",
        "metrics: [{type: Resource, \
           resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}]",
    );
    stage.apply(merged(
        ours.clone(),
        &yaml(
            "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, \
             spec: {minReplicas: 3, maxReplicas: 3}}",
        ),
    ));
    stage.apply(merged(ours.clone(), &yaml("spec: {mode: Recommend}")));
    stage.expect(
        "autoscaler/web",
        "/status/explanation",
        "cpu 80% of a 50% target on 3 pods → 5, held at 4 by maxReplicas",
    );

    stage.apply(ours);
    assert_says(
        &stage.expect_reason("autoscaler/web", "Ready", "Conflict"),
        &["HorizontalPodAutoscaler \"web\""],
    );
    assert_eq!(stage.get("deployment/web")["spec"]["replicas"], 3);

    stage.kubectl("delete hpa/web");
    stage.expect("deployment/web", "/spec/replicas", 4);
    stage.expect_event("web", "Scaled");
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn targets_that_select_the_same_pods_are_held_until_one_autoscaler_goes() {
    let stage = Stage::simulated();
    let load = |length: u32| {
        stage.kubectl(&format!(
            "annotate --overwrite namespace/$NS sandbox.windlass.dev/metric.queue={length}"
        ))
    };
    load(10);
    let canary = yaml("spec: {template: {metadata: {labels: {tier: web}}}}");
    let web = json!({
        "spec": {
            "selector": {"matchLabels": {"app": null, "tier": "web"}},
            "template": canary["spec"]["template"],
        },
    });
    for (name, changes) in [("web", web), ("canary", canary)] {
        stage.apply(merged(
            workload("Deployment", name, 1, &pod_with("", "{}")),
            &changes,
        ));
        stage.apply(autoscaler("Deployment", name, QUEUE));
    }

    for (name, other) in [("web", "canary"), ("canary", "web")] {
        let said = || {
            stage.get(&format!("autoscaler/{name}"))["status"]["explanation"]
                .text()
                .to_owned()
        };
        becomes(
            || said().contains(&format!("{other:?} selects some of the same pods")),
            true,
        );
    }

    load(30);
    stage.kubectl("delete autoscaler/canary");
    stage.expect("deployment/web", "/spec/replicas", 3);
    assert_eq!(stage.get("deployment/canary")["spec"]["replicas"], 1);
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn it_scales_to_zero_and_back() {
    let stage = Stage::simulated();
    stage.apply(workload("StatefulSet", "worker", 2, &pod_with("", "{}")));
    stage.apply(autoscaler(
        "StatefulSet",
        "worker",
        &format!("{{minReplicas: 0, idleAfter: 1s, {QUEUE}}}"),
    ));
    assert_says(
        &stage.expect_reason("autoscaler/worker", "Ready", "MetricUnknown"),
        &["queue is unknown"],
    );
    for (length, replicas) in [(0, 0), (25, 3)] {
        stage.kubectl(&format!(
            "annotate --overwrite namespace/$NS sandbox.windlass.dev/metric.queue={length}"
        ));
        stage.expect("statefulset/worker", "/spec/replicas", replicas);
    }
}

#[test]
fn a_warning_that_comes_again_is_counted_in_its_first_event() {
    let stage = Stage::shared();
    stage.apply(autoscaler("Deployment", "web", "{}"));
    stage.expect_event("web", "CannotScale");
    stage.apply(workload("Deployment", "web", 1, &pod_with("", "{}")));
    stage.expect_reason("autoscaler/web", "Ready", "MetricUnknown");
    stage.kubectl("delete deployment/web");
    let counts = || {
        let events = stage.list("events --field-selector=reason=CannotScale");
        let absent = events
            .iter()
            .filter(|event| event["message"].text().contains("there is no Deployment"));
        Vec::from_iter(absent.map(|event| event["series"]["count"].as_u64()))
    };
    becomes(counts, vec![Some(2)]);
}

#[test]
fn mistakes_are_refused_with_the_field() {
    let stage = Stage::shared();
    for (changes, says) in [
        ("minReplicas: 0", "nothing would bring a pod back"),
        ("metrics: [{type: Pods}]", "set the field that type names"),
        (
            "scaleTargetRef: {name: ../other}",
            "spec.scaleTargetRef.name",
        ),
        (
            "schedules: [{start: '0 8 * * *', end: '0 9 * * *', timeZone: Seoul, minReplicas: 1}]",
            "spec.schedules[0].timeZone",
        ),
    ] {
        assert_says(
            &stage
                .try_apply(autoscaler("Deployment", "web", changes))
                .unwrap_err(),
            &[says],
        );
    }
    stage.apply(autoscaler(
        "Deployment",
        "web",
        "behavior: {scaleUp: {tolerance: 0.05}}",
    ));
    assert_says(
        &stage.expect_reason("autoscaler/web", "Ready", "FailedGetScale"),
        &["there is no Deployment \"web\""],
    );
    CLUSTER
        .run(
            "kubectl",
            &[
                "create",
                "--dry-run=server",
                "-n",
                &stage.namespace,
                "-f",
                "manifests/examples/scaling/autoscaler.yaml",
            ],
            "",
        )
        .unwrap();
}

#[test]
fn prometheus_is_queried_a_silent_source_delays_nobody_else_and_history_survives_a_restart() {
    let cluster = Cluster::bare("autoscalers");
    let prometheus = Prometheus::start(&json!({}));
    let silent = Responder::plain(|_: &str| {
        loop {
            std::thread::park();
        }
    });
    let sources = cluster.scratch.path().join("sources.json");
    let wordy = Responder::plain(|_: &str| (200, " ".repeat(2 << 20)));
    let answer = json!({
        "status": "success",
        "warnings": ["a store is down"],
        "data": {"resultType": "scalar", "result": [0, "0"]},
    });
    let partial = Responder::plain(move |_: &str| (200, answer.to_string()));
    let all = json!({
        "partial": {"url": partial.url, "namespaces": ["*"]},
        "default": {"url": prometheus.url, "namespaces": ["*"]},
        "silent": {"url": silent.url, "namespaces": ["*"]},
        "wordy": {"url": wordy.url, "namespaces": ["*"]},
        "theirs": {"url": prometheus.url, "namespaces": ["other"]},
    });
    std::fs::write(&sources, all.to_string()).unwrap();

    cluster.install_definitions();
    let scaled = |name: &str, source: &str, query: &str| {
        let metric = json!({
            "type": "Prometheus",
            "prometheus": {
                "source": source,
                "query": query,
                "target": {"type": "AverageValue", "averageValue": "10"},
            },
        });
        let ours = autoscaler(
            "Deployment",
            name,
            &json!({"behavior": null, "metrics": [metric]}).to_string(),
        );
        [workload("Deployment", name, 2, &pod_with("", "{}")), ours]
            .map(|object| merged(object, &yaml("metadata: {namespace: default}")))
    };
    cluster.create_all((0..100).flat_map(|index| scaled(&format!("slow-{index}"), "silent", "up")));

    let line = format!(
        "windlass-controller --controllers=autoscaler --leader-elect=false --metrics-port=0 \
         --autoscaler-period=200ms --metric-sources={}",
        sources.display()
    );
    let controller = Running::start(&line, &cluster.kubeconfig, "autoscalers");

    let says = |object: &Value, words: &str| {
        eventually(|| {
            let explanation = cluster.get(object)["status"]["explanation"]
                .text()
                .to_owned();
            if explanation.contains(words) {
                Ok(())
            } else {
                Err(explanation)
            }
        })
    };
    let expect = |(name, source, query, words)| {
        let objects = scaled(name, source, query);
        cluster.create_all(objects.clone());
        says(&objects[1], words);
    };

    expect((
        "web",
        "default",
        "vector(35)",
        "vector(35) 35 at 10 for each pod → 4",
    ));
    // The silent source has a hundred callers and lets a few wait at a time, so some still have no
    // answer.
    assert!(
        cluster
            .list(resources::AUTOSCALERS)
            .iter()
            .any(|autoscaler| autoscaler["status"]["observedGeneration"] == -1)
    );

    for case in [
        (
            "empty",
            "default",
            "no_such_series",
            "stays at 2 (no_such_series is unknown: the query has no result)",
        ),
        ("infinite", "default", "1 / 0", "not a finite number"),
        ("nan", "default", "0 / 0", "not a number"),
        (
            "partial",
            "partial",
            "up or vector(0)",
            "stays at 2 (up or vector(0) is unknown: the answer is partial: a store is down)",
        ),
        ("large", "wordy", "up", "larger than 1 MiB"),
        (
            "foreign",
            "theirs",
            "vector(35)",
            "this namespace has no metric source \"theirs\"",
        ),
    ] {
        expect(case);
    }

    drop(controller);
    let [target, quiet] = scaled("web", "default", "vector(5)");
    cluster.patch(&target, &yaml("spec: {replicas: 3}"));
    cluster.patch(&quiet, &quiet);
    let _controller = Running::start(&line, &cluster.kubeconfig, "autoscalers");
    says(&quiet, "→ 1, held at 3 by the stabilisation window");
}
