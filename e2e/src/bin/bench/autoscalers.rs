//! Many Autoscalers at their default period, each with a Deployment of one pod under steady CPU
//! load.

use std::time::Duration;

use serde_json::json;
use windlass_api::resources;
use windlass_e2e::{
    becomes,
    cluster::Cluster,
    merged,
    programs::{Running, free_port},
    scrape::Scrape,
    yaml,
};

use crate::controller::writes;
use windlass_e2e::usage;

const SPAN: Duration = Duration::from_secs(60);

pub fn run(count: usize) {
    let cluster = Cluster::sandbox(
        "bench",
        &[
            "--without=kube-scheduler,kube-controller-manager,kubelets",
            "--with=metrics",
        ],
    );
    cluster.install_definitions();
    for index in 0..count.div_ceil(10) {
        cluster.create_namespace(&format!("team-{index}"), &json!({}));
    }

    cluster.create_all((0..count).flat_map(|index| {
        let name = format!("app-{index}");
        let spec = yaml("containers: [{name: a, image: a, resources: {requests: {cpu: 100m}}}]");
        let template = json!({
            "metadata": {
                "labels": {"app": name},
                "annotations": {"sandbox.windlass.dev/cpu": "80m"},
            },
            "spec": spec,
        });
        let status = yaml(
            "{phase: Running, startTime: '2020-01-01T00:00:00Z', \
             conditions: [{type: Ready, status: 'True'}]}",
        );
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        [
            merged(
                template.clone(),
                &json!({"apiVersion": "v1", "kind": "Pod", "status": status}),
            ),
            merged(
                target.clone(),
                &json!({
                    "name": null,
                    "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
                }),
            ),
            json!({
                "apiVersion": "windlass.dev/v1alpha1",
                "kind": "Autoscaler",
                "spec": {"scaleTargetRef": target, "maxReplicas": 9},
            }),
        ]
        .map(|object| {
            merged(
                object,
                &json!({
                    "metadata": {"namespace": format!("team-{}", index / 10), "name": name},
                }),
            )
        })
    }));

    let port = free_port();
    let line = format!(
        "windlass-controller --controllers=autoscaler --leader-elect=false \
         --bind-address=127.0.0.1 --metrics-port={port}"
    );
    let process = Running::start(&line, &cluster.kubeconfig, "windlass-controller");

    let ready = || {
        cluster
            .list(resources::AUTOSCALERS)
            .iter()
            .filter(|autoscaler| autoscaler["status"]["currentMetrics"][0].is_object())
            .count()
    };
    becomes(ready, count);
    std::thread::sleep(Duration::from_secs(30));

    let read = || {
        let scrape = Scrape::of(port).unwrap();
        let [passes, delay] = ["count", "sum"]
            .map(|part| scrape.sum(&format!("windlass_autoscaler_delay_seconds_{part}")));
        [
            passes,
            delay,
            writes(&cluster, &["autoscalers", "deployments", "events"]) as f64,
            usage::cpu(process.0.id()).as_secs_f64(),
        ]
    };

    let before = read();
    std::thread::sleep(SPAN);
    let after = read();
    let [passes, delay, writes, cpu] = [0, 1, 2, 3].map(|index| after[index] - before[index]);

    println!(
        "| Autoscalers | Passes in {SPAN:?} | Mean delay | Writes | CPU | Peak memory \
         |\n|---|---|---|---|---|---|"
    );
    println!(
        "| {count} | {passes} | {:.0} ms | {writes} | {cpu:.1} s | {:.0} MiB |",
        delay / passes * 1e3,
        usage::peak_memory(process.0.id())
    );
}
