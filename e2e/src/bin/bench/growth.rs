//! Kinds of work whose cost can grow faster than the job, each at one size and at ten times that.

use std::time::Duration;

use serde_json::{Value, json};
use windlass_api::API_VERSION;
use windlass_e2e::{
    generate::real,
    merged,
    usage::{self, Usage},
};
use windlass_placement::POD_GROUP_LABEL;

use crate::{figure::Figure, launch, stand_in::StandIn};

const NAMESPACE: &str = "bench";
const ENDINGS: usize = 40;
const BETWEEN_ENDINGS: Duration = Duration::from_millis(100);
const STATUS_WRITES: &str = "PATCH pods/status";

/// It is given 100 or 1,000 as its size.
type Scenario = fn(usize) -> Usage;

const SCENARIOS: [(&str, Scenario); 7] = [
    (
        "100 nodes and 200 waiting pods, for each pod that ends",
        backlog,
    ),
    ("200 pods preempt on 100 nodes", preemption),
    (
        "200 unbound claims beside 2,000 bound volumes",
        provisioning,
    ),
    ("200 claims and as many free zonal volumes", free_volumes),
    (
        "A waiting gang of 100 on as many nodes, for each pod that ends",
        waiting_gang,
    ),
    ("3 NodePools, 50 nodes and 200 waiting pods", node_pools),
    ("`explain` of 100 Deployments on as many nodes", explain),
];

pub fn run(filter: &str, runs: usize) {
    println!(
        "| Work | CPU, ms | At ten times | Ratio | Peak MiB | At ten times | Ratio |\n|---|---|---|---|---|---|---|"
    );
    for (name, scenario) in SCENARIOS.iter().filter(|(name, _)| name.contains(filter)) {
        let sizes = [100, 1000].map(|size| Vec::from_iter((0..runs).map(|_| scenario(size))));
        let cells = |measure: fn(&Usage) -> f64, digits: usize| {
            let [usual, tenfold] = sizes.each_ref().map(|runs| Figure::of(runs, measure));
            format!(
                "{usual:.digits$} | {tenfold:.digits$} | {:.1}",
                tenfold.median() / usual.median()
            )
        };

        let cpu = cells(|usage| usage.cpu.as_secs_f64() * 1000.0, 1);
        println!("| {name} | {cpu} | {} |", cells(|usage| usage.memory, 0));
    }
}

fn wanting(index: usize, cpus: u32, changes: &Value) -> Value {
    let mut pod = merged(real::pod(index, NAMESPACE), changes);
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpus.to_string().into();
    pod
}

/// The running pod that fills a node.
fn filler(node: usize) -> Value {
    real::running(wanting(node, 31, &json!({})), node)
}

fn full_nodes(count: usize) -> impl Iterator<Item = Value> {
    (0..count).flat_map(|index| [real::node(index), filler(index)])
}

/// A pod of one Indexed Job, which has a label that no other has.
fn indexed(index: usize, cpus: u32, changes: &Value) -> Value {
    let metadata = json!({"name": format!("worker-{index}"), "labels": {"batch.kubernetes.io/job-completion-index": index.to_string()}});
    let first_of_a_job = 2 * real::PODS_PER_APP;
    merged(
        wanting(first_of_a_job, cpus, changes),
        &json!({"metadata": metadata}),
    )
}

/// What the scheduler uses from its start until it has made this many requests, and rests.
fn cost_until(server: &StandIn, request: &str, count: usize) -> Usage {
    let scheduler = launch::scheduler(&server.cluster, launch::WINDLASS);
    server.await_count(request, count);
    usage::at_rest(scheduler.0.id())
}

/// Once all `waiting` pods have their status, running ones end at a steady pace.
fn cost_per_ending(server: &StandIn, waiting: usize) -> Usage {
    let scheduler = launch::scheduler(&server.cluster, launch::WINDLASS);
    server.await_count(STATUS_WRITES, waiting);
    let before = usage::cpu_at_rest(scheduler.0.id());
    let earlier_writes = server.count(STATUS_WRITES);

    for node in 0..ENDINGS {
        server.cluster.delete(&filler(node));
        std::thread::sleep(BETWEEN_ENDINGS);
    }
    let Usage { cpu, memory } = usage::at_rest(scheduler.0.id());

    let writes = server.count(STATUS_WRITES) - earlier_writes;
    assert!(
        writes <= 2 * ENDINGS,
        "{writes} statuses were written for {ENDINGS} pods that ended"
    );
    Usage {
        cpu: (cpu - before) / ENDINGS as u32,
        memory,
    }
}

fn backlog(size: usize) -> Usage {
    let waiting = (0..2 * size).map(|index| indexed(index, 31, &json!({})));
    let server = StandIn::with(full_nodes(size).chain(waiting));

    let usage = cost_per_ending(&server, 2 * size);
    assert_eq!(server.count("POST pods/binding"), ENDINGS);
    usage
}

fn waiting_gang(size: usize) -> Usage {
    let group = json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": "train", "namespace": NAMESPACE},
        "spec": {"minMember": size},
    });
    let label = json!({"metadata": {"labels": {POD_GROUP_LABEL: "train"}}});
    let members = (0..size).map(|index| indexed(index, 31, &label));

    cost_per_ending(
        &StandIn::with(full_nodes(size).chain(members).chain([group])),
        size,
    )
}

fn preemption(size: usize) -> Usage {
    let victims =
        (0..2 * size).map(|index| real::running(wanting(index, 15, &json!({})), index / 2));
    let preemptors =
        (0..2 * size).map(|index| indexed(index, 15, &json!({"spec": {"priority": 100}})));
    let server = StandIn::with((0..size).map(real::node).chain(victims).chain(preemptors));

    cost_until(&server, "POST pods/binding", 2 * size)
}

fn claim(name: &str) -> Value {
    let spec = json!({"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec})
}

fn volume(index: usize) -> Value {
    let zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [format!("zone-{}", index % 10)]});
    let spec = json!({
        "storageClassName": "fast",
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "10Gi"},
        "csi": {"driver": "disk.example.com", "volumeHandle": index.to_string()},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
    });
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": format!("volume-{index}")}, "spec": spec, "status": {"phase": "Available"}})
}

/// A hundred nodes, and pods that each have a claim which waits for its first consumer.
fn claimants(count: usize, provisioner: &str) -> impl Iterator<Item = Value> {
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "fast"},
        "provisioner": provisioner,
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    let with_claim = |index: usize| {
        let name = format!("data-{index}");
        let mut pod = real::pod(index, NAMESPACE);
        pod["spec"]["volumes"][2] =
            json!({"name": "scratch", "persistentVolumeClaim": {"claimName": name}});
        [claim(&name), pod]
    };
    (0..100)
        .map(real::node)
        .chain((0..count).flat_map(with_claim))
        .chain([class])
}

fn provisioning(size: usize) -> Usage {
    let bound = |index: usize| {
        let name = format!("old-{index}");
        let status = json!({"phase": "Bound"});
        [
            merged(
                claim(&name),
                &json!({"spec": {"volumeName": format!("volume-{index}")}, "status": status}),
            ),
            merged(
                volume(index),
                &json!({"spec": {"claimRef": {"namespace": NAMESPACE, "name": name}}, "status": status}),
            ),
        ]
    };

    let server = StandIn::with(
        claimants(2 * size, "disk.example.com").chain((0..20 * size).flat_map(bound)),
    );
    cost_until(&server, "PATCH persistentvolumeclaims", 2 * size)
}

fn free_volumes(size: usize) -> Usage {
    let server = StandIn::with(
        claimants(2 * size, "kubernetes.io/no-provisioner").chain((0..2 * size).map(volume)),
    );
    cost_until(&server, "PATCH persistentvolumes", 2 * size)
}

/// Each waiting pod selects one pool, and takes a quarter of a machine. The time runs until the last
/// machine is ordered.
fn node_pools(size: usize) -> Usage {
    let pools = 3 * size / 100;
    let waiting = |index: usize| {
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        let spec = json!({"nodeSelector": {"pool": (index % pools).to_string()}});
        indexed(
            index,
            8,
            &json!({"spec": spec, "status": {"conditions": [condition]}}),
        )
    };
    let server = StandIn::with(full_nodes(size / 2).chain((0..2 * size).map(waiting)));

    server.cluster.create_all((0..pools).map(|index| {
        let template = json!({"labels": {"pool": index.to_string()}, "allocatable": {"cpu": "32", "memory": "124Gi"}});
        let spec = json!({"maxNodes": 100, "template": template, "provider": {"http": {"url": server.url}}});
        json!({"apiVersion": API_VERSION, "kind": "NodePool", "metadata": {"name": format!("pool-{index}")}, "spec": spec})
    }));

    let controller = launch::controller(&server.cluster, "--controllers=nodepool");
    server.await_count("CREATE machines", pools * (2 * size).div_ceil(4 * pools));
    Usage {
        cpu: usage::cpu(controller.0.id()),
        memory: usage::peak_memory(controller.0.id()),
    }
}

fn explain(size: usize) -> Usage {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, objects: Vec<Value>| {
        std::fs::write(
            folder.path().join(name),
            serde_saphyr::to_string_multiple(&objects).unwrap(),
        )
        .unwrap();
    };

    write(
        "state",
        (0..size)
            .map(|index| real::stored(real::node(index)))
            .collect(),
    );
    write(
        "manifests",
        (0..size)
            .map(|app| real::workload("apps/v1", "Deployment", app, NAMESPACE))
            .collect(),
    );
    launch::explain(folder.path())
}
