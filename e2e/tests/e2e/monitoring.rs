//! What the chart offers to those who run it.

use serde_json::{Value, json};
use windlass_api::{json::Lenient, manifest};
use windlass_e2e::{
    cluster::Cluster, eventually, merged, programs::repository, prometheus::Prometheus, yaml,
};

use crate::{
    autoscalers::autoscaler,
    stage::{CLUSTER, Stage, assert_says, pod, workload},
};

pub fn rendered(cluster: &Cluster, values: &Value) -> Vec<Value> {
    let words = "template windlass charts/windlass --namespace windlass-system \
        --kube-version 1.34.0 --values -";
    let (text, _) = cluster
        .run(
            "helm",
            &Vec::from_iter(words.split(' ')),
            &values.to_string(),
        )
        .unwrap();
    manifest::read(text.as_bytes())
        .unwrap()
        .into_iter()
        .map(|document| document.object)
        .collect()
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn every_query_of_the_dashboard_and_every_metric_of_the_alerts_has_data() {
    let stage = Stage::simulated();
    let kubeconfig = manifest::read_file(&CLUSTER.kubeconfig)
        .unwrap()
        .remove(0)
        .object;
    let job = |pod: &Value| {
        let name = pod["metadata"]["name"].text();
        let part = pod["metadata"]["labels"]["app.kubernetes.io/component"].text();
        let target = &kubeconfig["clusters"][0]["cluster"]["server"].text()["https://".len()..];
        json!({
            "job_name": name,
            "scheme": "https",
            "tls_config": {"insecure_skip_verify": true},
            "authorization": {"credentials": kubeconfig["users"][0]["user"]["token"]},
            "metrics_path": format!(
                "/api/v1/namespaces/windlass-system/pods/{name}:8080/proxy/metrics",
            ),
            "static_configs": [{
                "targets": [target],
                "labels": {"job": format!("windlass-{part}"), "instance": name},
            }],
        })
    };

    let prometheus = Prometheus::start(&json!({
        "scrape_configs": Vec::from_iter(stage.list("-n windlass-system pods").iter().map(job)),
    }));

    stage.enact("AdmissionPolicy", "{mode: Warn, require: {nonRoot: {}}}");
    stage.apply(workload(
        "Rollout",
        "web",
        1,
        &pod("", "spec: {schedulerName: windlass}"),
    ));
    stage.apply(autoscaler("Rollout", "web", "{}"));
    stage.apply(
        "{apiVersion: windlass.dev/v1alpha1, kind: Queue, metadata: {name: $NS}, spec: \
         {match: {namespaces: [$NS]}, quotas: [{resource: pods, guaranteed: 1, limit: 9}]}}",
    );

    let read = |file: &str| {
        std::fs::read_to_string(repository().join("charts/windlass/monitoring").join(file)).unwrap()
    };
    let dashboard = serde_json::from_str::<Value>(&read("dashboard.json")).unwrap();
    let alerts = read("alerts.yaml");
    let panels = dashboard["panels"]
        .items()
        .iter()
        .flat_map(|panel| panel["targets"].items());
    let names = alerts
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.matches('_').count() > 1 && !word.ends_with("_time"));
    let queries = Vec::from_iter(
        panels
            .map(|target| target["expr"].text().replace("$__rate_interval", "1m"))
            .chain(names.map(str::to_owned)),
    );

    assert!(queries.len() > 20);
    for query in queries {
        eventually(|| {
            prometheus
                .query(&query)
                .unwrap()
                .get(0)
                .cloned()
                .ok_or(&query)
        });
    }
}

#[test]
fn the_optional_objects_are_valid_and_select_what_they_should() {
    let _stage = Stage::shared();
    let on = "{networkPolicies: {enabled: true, egress: [{ports: [{port: 443}]}]},
        monitoring: {serviceMonitors: {enabled: true}, \
          alerts: {enabled: true, labels: {release: a}}, dashboard: {enabled: true}}}";
    let all = rendered(&CLUSTER, &yaml(on));
    let usual = rendered(&CLUSTER, &json!({}));
    let added = Vec::from_iter(all.iter().filter(|object| !usual.contains(object)));
    let of = |kind: &'static str| added.iter().filter(move |object| object["kind"] == kind);
    assert_eq!(
        [
            "NetworkPolicy",
            "Service",
            "ServiceMonitor",
            "PrometheusRule",
            "ConfigMap"
        ]
        .map(|kind| of(kind).count()),
        [3, 3, 3, 1, 1]
    );

    let built_in = json!({
        "apiVersion": "v1",
        "kind": "List",
        "items": Vec::from_iter(of("NetworkPolicy").chain(of("Service")).chain(of("ConfigMap"))),
    });
    CLUSTER
        .run(
            "kubectl",
            &["create", "--dry-run=server", "-f", "-"],
            &built_in.to_string(),
        )
        .unwrap();
    for (monitor, service) in of("ServiceMonitor").zip(of("Service")) {
        assert!(windlass_api::json::contains(
            &service["metadata"]["labels"],
            &monitor["spec"]["selector"]["matchLabels"]
        ));
    }
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_denial_a_mutation_and_a_bind_each_leave_one_audit_line_without_values() {
    let stage = Stage::simulated();
    stage.enact(
        "AdmissionPolicy",
        "{defaults: {schedulerName: windlass}, require: {labels: [{key: team, values: [a]}]}}",
    );
    stage
        .try_apply(pod("refused", "metadata: {labels: {team: hunter2}}"))
        .unwrap_err();
    stage.apply(merged(
        pod("changed", "{}"),
        &yaml("metadata: {labels: {team: a}}"),
    ));

    let lines = |name: &str, decision: &str| {
        let logs = windlass_e2e::programs::logs("e2e")
            .read_dir()
            .unwrap()
            .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap_or_default());
        let about = format!(
            "audit decision=\"{decision}\" kind=\"Pod\" object=\"{}/{name}\"",
            stage.namespace
        );
        Vec::from_iter(
            logs.collect::<String>()
                .lines()
                .filter(|line| line.contains(&about))
                .map(str::to_owned),
        )
    };

    for (name, decision, says) in [
        ("changed", "Scheduled", "assigned"),
        ("changed", "Mutated", "defaults/schedulerName"),
        ("refused", "Denied", "require/labels"),
    ] {
        let found = eventually(|| {
            Some(lines(name, decision))
                .filter(|found| !found.is_empty())
                .ok_or(decision)
        });
        assert_says(&found[0], &[says]);
        assert!(
            found.len() == 1 && !found[0].contains("hunter2"),
            "{found:?}"
        );
    }
}
