//! Each contender gets a fresh API server that holds the same nodes and the same pending pods.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{
    cluster::Cluster,
    merged,
    programs::{Running, tethered},
};
use windlass_service::rest::Url;

use windlass_e2e::usage;

use crate::scenario::{Pods, config, node};

const SCENARIOS: [(usize, usize, Pods); 5] = [
    (1000, 5000, Pods::Plain),
    (1000, 5000, Pods::ZoneSpread),
    (1000, 5000, Pods::HostAntiAffinity),
    (1000, 5000, Pods::AllDifferent),
    (5000, 10_000, Pods::Plain),
];

pub fn run(filter: &str, windlass_only: bool) {
    println!(
        "| Nodes, pods | Pods | Scheduler | CPU per pod | Peak memory | Pods/s | Events |\n|---|---|---|---|---|---|---|"
    );
    for (nodes, pods, kind) in SCENARIOS {
        let name = format!("{nodes}, {pods} | {}", kind.name());
        if !name.contains(filter) {
            continue;
        }
        let backlog = || {
            let cluster = Cluster::bare("bench");
            cluster.create_namespace("bench", &json!({}));
            cluster.create_all((0..nodes).map(node).chain((0..pods).map(|index| kind.pod(index))));
            cluster
        };
        let ours = ["--metrics-port=0"];
        println!("| {name} | Windlass | {} |", contend(&backlog(), "windlass-scheduler", &ours, pods));
        if !windlass_only {
            println!(
                "| {name} | kube-scheduler | {} |",
                contend(&backlog(), "kube-scheduler", &["--secure-port=0"], pods)
            );
            println!("| {name} | bindings alone | | | {:.0} | |", bind_alone(&backlog(), nodes, pods));
        }
    }
}

fn await_pods(cluster: &Cluster, fields: &str, exist: bool) -> Instant {
    let url = Url::new("v1", "pods", "bench").query("fieldSelector", fields).query("limit", "1");
    while cluster.runtime.block_on(url.clone().get::<Value>(&cluster.client)).unwrap().unwrap()["items"]
        .items()
        .is_empty()
        == exist
    {
        std::thread::sleep(Duration::from_millis(100));
    }
    Instant::now()
}

/// CPU covers the whole process, from its start until it has written its events too. The rate runs
/// from the first bind to the last.
fn contend(cluster: &Cluster, program: &str, args: &[&str], pods: usize) -> String {
    let path = cluster.scratch.path().join("config.json");
    std::fs::write(
        &path,
        merged(config(), &json!({"clientConnection": {"kubeconfig": cluster.kubeconfig}})).to_string(),
    )
    .unwrap();
    let process = Running::logged(tethered(program).args(args).arg("--config").arg(path), program);
    let (first, last) =
        (await_pods(cluster, "spec.nodeName!=", true), await_pods(cluster, "spec.nodeName=", false));
    let (cpu, memory) = (usage::cpu_at_rest(process.0.id()), usage::peak_memory(process.0.id()));
    let events = cluster.list("v1", "events").iter().filter(|own| own["reason"] == "Scheduled").count();
    let (per_pod, rate) =
        (cpu.as_secs_f64() * 1000.0 / pods as f64, pods as f64 / (last - first).as_secs_f64());
    format!("{per_pod:.3} ms | {memory:.1} MiB | {rate:.0} | {events}")
}

fn bind_alone(cluster: &Cluster, nodes: usize, pods: usize) -> f64 {
    let bind = async |index: usize| {
        let name = format!("pod-{index}");
        let binding =
            json!({"metadata": {"name": name}, "target": {"name": format!("node-{}", index % nodes)}});
        Url::new("v1", "pods", "bench")
            .join(&name)
            .join("binding")
            .post::<Value>(&cluster.client, &binding)
            .await
            .unwrap();
    };
    let began = Instant::now();
    cluster.runtime.block_on(stream::iter(0..pods).for_each_concurrent(64, &bind));
    pods as f64 / began.elapsed().as_secs_f64()
}
