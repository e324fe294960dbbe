//! Memory under long churn, and cost in a cluster ten times as large.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use windlass_api::resources;

use super::{
    load,
    rig::{PARTS, Rig},
};
use crate::{
    cluster::Cluster,
    merged,
    programs::{Running, free_port},
    scrape::{self, Scrape},
    usage,
    webhook::{Authority, Standalone},
    yaml,
};

fn object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {name: name}}})
}

fn policy(name: &str) -> Value {
    merged(
        load::policy(),
        &json!({"metadata": {"name": name}, "spec": {"match": {"namespaces": [name]}}}),
    )
}

/// Beside the load's pods and gangs, a node, a namespace, a policy and a Rollout come and go every
/// two seconds. Returns each program's heap after each sixth of the span.
pub fn run(span: Duration, seed: u64) -> Vec<[f64; 3]> {
    let mut rig = Rig::new("churn", 15, seed);
    let replicas = PARTS.map(|part| rig.replica(part));
    let pids = [
        rig.webhook.process.0.id(),
        replicas[0].process.0.id(),
        replicas[1].process.0.id(),
    ];

    let began = Instant::now();
    let mut standing = Vec::new();
    let mut heaps = Vec::new();
    let mut longest_queue = 0.0_f64;
    for serial in 0.. {
        let name = format!("churn-{serial}");
        let rollout = merged(
            load::rollout(),
            &json!({
                "metadata": {"name": name},
                "spec": {"replicas": 1, "template": {"metadata": {"labels": {"of": name}}}},
            }),
        );
        let fresh = [
            object("Node", &name),
            object("Namespace", &name),
            policy(&name),
            rollout,
        ]
        .map(|object| rig.cluster.create(&object));
        for object in &standing {
            rig.cluster.delete(object);
        }
        standing = fresh.to_vec();

        std::thread::sleep(Duration::from_secs(2));
        longest_queue = longest_queue.max(
            Scrape::of(replicas[0].port)
                .unwrap()
                .sum("scheduler_pending_pods"),
        );

        let mark = span * (heaps.len() as u32 + 1) / 6;
        if began.elapsed() >= mark {
            let [webhook, scheduler, controller] = pids.map(usage::heap);
            let finished = rig.load.tally().finished;
            let queue = std::mem::take(&mut longest_queue);
            let dropped = Scrape::of(replicas[0].port)
                .unwrap()
                .sum("windlass_events_dropped_total");
            println!(
                "After {mark:.0?} and {finished} pods and gangs: {webhook:.1}, \
                 {scheduler:.1} and {controller:.1} MiB; at most {queue} pods waited; {dropped} \
                 Events dropped"
            );
            // The load never has more than 27 pods, and a few Rollouts have one each.
            assert!(
                queue < 50.0,
                "the scheduler's queue holds pods that are gone"
            );
            heaps.push([webhook, scheduler, controller]);
        }
        if heaps.len() == 6 {
            break;
        }
    }

    rig.expect_sound();
    assert_eq!(rig.load.tally().failures, Vec::<String>::new());
    heaps
}

/// Each program starts on a cluster that has everything, and runs until it rests. Returns the CPU
/// seconds and the peak memory of each in turn.
pub fn scale(factor: usize) -> Vec<f64> {
    let cluster = Cluster::bare("scale");
    let [nodes, pods, policies, namespaces] = [100, 1000, 20, 100].map(|count| count * factor);
    cluster.add_shared_definitions();
    cluster.install_definitions();

    let team = |index: usize| format!("team-{}", index % namespaces);
    for index in 0..namespaces {
        cluster.create_namespace(&team(index), &json!({}));
    }
    let roomy = yaml(
        "{metadata: {labels: {topology.kubernetes.io/zone: a}}, \
         status: {capacity: {cpu: '16', pods: '110'}}}",
    );
    cluster.create_all(
        (0..nodes).map(|index| merged(object("Node", &format!("node-{index}")), &roomy)),
    );
    cluster.create_all((0..policies).map(|index| policy(&team(index))));
    cluster.create_all((0..pods).map(|index| {
        merged(
            load::pod(&format!("p{index}"), 1),
            &json!({"metadata": {"namespace": team(index)}}),
        )
    }));

    let mut figures = Vec::new();
    let mut costs = Vec::new();
    let mut measure = |part: &str, process: &Running, port: u16| {
        scrape::await_ready(port);
        let cpu = usage::cpu_at_rest(process.0.id());
        let memory = usage::peak_memory(process.0.id());
        costs.extend([cpu.as_secs_f64(), memory]);
        figures.push(format!(
            "{part} {:.2} s and {memory:.0} MiB",
            cpu.as_secs_f64()
        ));
    };

    let webhook = Standalone::start(&cluster, Authority::default(), &["--kube-api-qps=0"]);
    measure("webhook", &webhook.process, webhook.metrics_port);
    for part in PARTS {
        let port = free_port();
        let line = format!(
            "windlass-{part} --kube-api-qps=0 --bind-address=127.0.0.1 --metrics-port={port}"
        );
        measure(
            part,
            &Running::start(&line, &cluster.kubeconfig, part),
            port,
        );
    }

    assert!(
        cluster
            .list(resources::PODS)
            .iter()
            .all(|pod| pod["spec"]["nodeName"].is_string())
    );
    println!(
        "{nodes} nodes, {pods} pending pods, {policies} policies and {namespaces} namespaces: {}",
        figures.join(", ")
    );
    costs
}
