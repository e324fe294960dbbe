//! Each contender gets a fresh API server that holds the same nodes and the same pending pods.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources};
use windlass_client::rest::Url;
use windlass_e2e::{
    cluster::Cluster,
    generate::devices,
    merged,
    programs::{Running, tethered},
    within,
};

use windlass_e2e::usage;

use crate::scenario::{Pods, claim_of, config, gpus_of, node};

const SCENARIOS: [(usize, usize, Pods); 5] = [
    (1000, 5000, Pods::Plain),
    (1000, 5000, Pods::ZoneSpread),
    (1000, 5000, Pods::HostAntiAffinity),
    (1000, 5000, Pods::AllDifferent),
    (5000, 10_000, Pods::Plain),
];

/// The numbers of nodes and pods.
const DEVICE_SCENARIOS: [(usize, usize); 2] = [(500, 3000), (5000, 5000)];

const BACKLOG: &str = "Indexed Job backlog";
const BACKLOG_NODES: usize = 1000;
const BACKLOG_PODS: usize = 2000;
const ENDINGS: usize = 100;
const BETWEEN_ENDINGS: Duration = Duration::from_millis(100);

pub fn run(filter: &str, windlass_only: bool) {
    compare_throughput(filter, windlass_only);
    compare_devices(filter, windlass_only);
    if BACKLOG.contains(filter) {
        println!(
            "\n| {BACKLOG} | A newer small pod is bound after | CPU per pod that ends \
             |\n|---|---|---|"
        );
        println!(
            "| {BACKLOG_PODS} pods wait on {BACKLOG_NODES} full nodes | {} |",
            drain_backlog()
        );
    }
}

fn compare_throughput(filter: &str, windlass_only: bool) {
    println!(
        "| Nodes, pods | Pods | Scheduler | CPU per pod | Peak memory | Pods/s | Events \
         |\n|---|---|---|---|---|---|---|"
    );
    for (nodes, pods, kind) in SCENARIOS {
        let name = format!("{nodes}, {pods} | {}", kind.name());
        if !name.contains(filter) {
            continue;
        }
        let backlog = || {
            let cluster = Cluster::bare("bench");
            cluster.create_namespace("bench", &json!({}));
            cluster.create_all(
                (0..nodes)
                    .map(node)
                    .chain((0..pods).map(|index| kind.pod(index))),
            );
            cluster
        };
        let ours = ["--metrics-port=0"];
        println!(
            "| {name} | Windlass | {} |",
            contend(&backlog(), "windlass-scheduler", &ours, pods)
        );
        if !windlass_only {
            println!(
                "| {name} | kube-scheduler | {} |",
                contend(&backlog(), "kube-scheduler", &["--secure-port=0"], pods)
            );
            println!(
                "| {name} | bindings alone | | | {:.0} | |",
                bind_alone(&backlog(), nodes, pods)
            );
        }
    }
}

fn compare_devices(filter: &str, windlass_only: bool) {
    for (nodes, pods) in DEVICE_SCENARIOS {
        let name = format!("{nodes}, {pods} | a claim on one of 8 devices");
        if !name.contains(filter) {
            continue;
        }

        let ours = contend(
            &with_claims(nodes, pods),
            "windlass-scheduler",
            &["--metrics-port=0"],
            pods,
        );
        println!("| {name} | Windlass | {ours} |");
        if !windlass_only {
            let stock = contend(
                &with_claims(nodes, pods),
                "kube-scheduler",
                &["--secure-port=0"],
                pods,
            );
            println!("| {name} | kube-scheduler | {stock} |");
        }
    }
}

/// Each pod has the claim that the controller manager would make of its template.
fn with_claims(nodes: usize, pods: usize) -> Cluster {
    let cluster = Cluster::bare("bench");
    cluster.create_namespace("bench", &json!({}));
    cluster.create_all(
        devices::classes()
            .into_iter()
            .chain((0..nodes).map(node))
            .chain((0..nodes).map(gpus_of)),
    );

    let pod = |index| {
        let spec = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]});
        let status = json!({"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": format!("pod-{index}")}]});
        merged(
            Pods::Plain.pod(index),
            &json!({"spec": spec, "status": status}),
        )
    };
    cluster.create_all((0..pods).map(pod));
    cluster.create_all(cluster.list(resources::PODS).iter().map(claim_of));
    cluster
}

/// Waits until some pod matches the field selector, or with `exist` false until none does.
fn await_pods(cluster: &Cluster, fields: &str, exist: bool) -> Instant {
    let url = Url::within(resources::PODS, "bench")
        .query("fieldSelector", fields)
        .query("limit", "1");
    let any_pod_matches = || {
        let request = url.clone().require::<Value>(&cluster.client);
        let list = cluster.runtime.block_on(request).unwrap();
        !list["items"].items().is_empty()
    };

    while any_pod_matches() != exist {
        std::thread::sleep(Duration::from_millis(100));
    }
    Instant::now()
}

fn start(cluster: &Cluster, program: &str, args: &[&str]) -> Running {
    let path = cluster.scratch.path().join("config.json");
    let config = merged(
        config(),
        &json!({"clientConnection": {"kubeconfig": cluster.kubeconfig}}),
    );
    std::fs::write(&path, config.to_string()).unwrap();
    Running::logged(
        tethered(program).args(args).arg("--config").arg(path),
        program,
    )
}

/// The first pods of the Job each fill a node, but for room that only a small pod can use.
fn indexed_pod(index: usize) -> Value {
    let index_key = "batch.kubernetes.io/job-completion-index";
    let owner = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": "train",
        "uid": "train",
        "controller": true,
    });
    let metadata = json!({
        "labels": {"app": "train", index_key: index.to_string()},
        "annotations": {index_key: index.to_string()},
        "ownerReferences": [owner],
    });
    let container =
        json!({"name": "app", "image": "app:1", "resources": {"requests": {"cpu": "31"}}});
    let node_name = (index < BACKLOG_NODES).then(|| format!("node-{index}"));
    let spec = json!({
        "hostname": format!("train-{index}"),
        "nodeName": node_name,
        "containers": [container],
    });
    merged(
        Pods::Plain.pod(index),
        &json!({"metadata": metadata, "spec": spec}),
    )
}

/// Running pods end at a steady pace, and the small pod comes half way through. The CPU is all that
/// the scheduler uses meanwhile, with the bind of each pod's successor.
fn drain_backlog() -> String {
    let total = BACKLOG_NODES + BACKLOG_PODS;
    let cluster = Cluster::bare("bench");
    cluster.create_namespace("bench", &json!({}));
    cluster.create_all(
        (0..BACKLOG_NODES)
            .map(node)
            .chain((0..total).map(indexed_pod)),
    );

    let scheduler = start(&cluster, "windlass-scheduler", &["--metrics-port=0"]);
    within(Duration::from_mins(5), || {
        let pods = cluster.list(resources::PODS);
        let answered = pods
            .iter()
            .filter(|pod| pod["status"]["conditions"].is_array())
            .count();
        if answered >= BACKLOG_PODS {
            Ok(())
        } else {
            Err(answered)
        }
    });
    let cpu_before = usage::cpu_at_rest(scheduler.0.id());

    let end_pods = |indices: Range<usize>| {
        for index in indices {
            cluster.delete(&indexed_pod(index));
            std::thread::sleep(BETWEEN_ENDINGS);
        }
    };
    end_pods(0..ENDINGS / 2);
    let wait = std::thread::scope(|scope| {
        scope.spawn(|| end_pods(ENDINGS / 2..ENDINGS));

        let began = Instant::now();
        let small = cluster.create(&Pods::Plain.pod(total));
        while cluster.get(&small)["spec"]["nodeName"].is_null() {
            std::thread::sleep(Duration::from_millis(2));
        }
        began.elapsed()
    });

    let cpu = usage::cpu_at_rest(scheduler.0.id()) - cpu_before;
    let waiting = cluster
        .list(resources::PODS)
        .iter()
        .filter(|pod| pod["spec"]["nodeName"].is_null())
        .count();
    assert_eq!(
        waiting,
        BACKLOG_PODS - ENDINGS,
        "each pod that ended has a successor"
    );
    format!(
        "{} ms | {:.2} ms",
        wait.as_millis(),
        cpu.as_secs_f64() * 1000.0 / ENDINGS as f64
    )
}

/// CPU covers the whole process, from its start until it has written its events too. The rate runs
/// from the first bind to the last.
fn contend(cluster: &Cluster, program: &str, args: &[&str], pods: usize) -> String {
    let process = start(cluster, program, args);
    let first = await_pods(cluster, "spec.nodeName!=", true);
    let last = await_pods(cluster, "spec.nodeName=", false);
    let cpu = usage::cpu_at_rest(process.0.id());
    let memory = usage::peak_memory(process.0.id());

    let events = cluster
        .list(resources::CORE_EVENTS)
        .iter()
        .filter(|event| event["reason"] == "Scheduled")
        .count();
    let per_pod = cpu.as_secs_f64() * 1000.0 / pods as f64;
    let rate = pods as f64 / (last - first).as_secs_f64();
    format!("{per_pod:.3} ms | {memory:.1} MiB | {rate:.0} | {events}")
}

fn bind_alone(cluster: &Cluster, nodes: usize, pods: usize) -> f64 {
    let bind = async |index: usize| {
        let name = format!("pod-{index}");
        let binding = json!({
            "metadata": {"name": name},
            "target": {"name": format!("node-{}", index % nodes)},
        });
        Url::within(resources::PODS, "bench")
            .join(&name)
            .join("binding")
            .post::<Value>(&cluster.client, &binding)
            .await
            .unwrap();
    };
    let began = Instant::now();
    cluster
        .runtime
        .block_on(stream::iter(0..pods).for_each_concurrent(64, &bind));
    pods as f64 / began.elapsed().as_secs_f64()
}
