//! Each program's peak memory in the largest clusters, through a relist of everything.

use std::io::Write;

use serde_json::{Value, json};
use windlass_api::{API_VERSION, json::Lenient};
use windlass_e2e::{
    generate::real::{self, PODS_PER_APP},
    merged,
    programs::Running,
    scrape, usage,
    webhook::{Authority, Standalone},
};

use crate::{figure::Figure, launch, stand_in::StandIn};

const NAMESPACES: usize = 500;

/// Each gives the names of what it has measured, with their peaks in MiB.
type Scenario = fn(usize) -> Vec<(&'static str, Vec<f64>)>;

const SCENARIOS: [(&str, Scenario); 4] = [
    ("5,000 nodes and 150,000 pods", largest_cluster),
    ("10,000 Deployments with 14 failures each", audit),
    ("5,000 Rollouts of 4 KB", rollouts),
    ("A state of 1,000 nodes and 30,000 pods", explain),
];

pub fn run(filter: &str, runs: usize) {
    println!("| Cluster | Program | Peak MiB |\n|---|---|---|");
    for (name, scenario) in SCENARIOS.iter().filter(|(name, _)| name.contains(filter)) {
        for (program, peaks) in scenario(runs) {
            println!(
                "| {name} | {program} | {} |",
                Figure::of(&peaks, |peak| *peak)
            );
        }
    }
}

fn namespace_of(app: usize) -> String {
    format!("team-{}", app % NAMESPACES)
}

fn namespaces() -> impl Iterator<Item = Value> {
    (0..NAMESPACES).map(|index| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace_of(index)}}))
}

/// Every pod has a sidecar of ours.
fn cluster_of(nodes: usize) -> impl Iterator<Item = Value> {
    let pods = 30 * nodes;
    let pod = move |index: usize| {
        let mut pod = real::running(
            real::pod(index, &namespace_of(index / PODS_PER_APP)),
            index % nodes,
        );
        pod["metadata"]["annotations"]["windlass.dev/injected"] = "proxy=bcdfghjklm".into();
        pod
    };
    let owners = (0..pods / PODS_PER_APP).filter_map(|app| real::owner(app, &namespace_of(app)));

    namespaces()
        .chain((0..nodes).map(real::node))
        .chain(owners)
        .chain((0..pods).map(pod))
}

/// No generated pod has any of the labels that it requires.
fn policy(failures: usize) -> Value {
    let labels =
        Value::from_iter((0..failures).map(|index| json!({"key": format!("required-{index}")})));
    json!({"apiVersion": API_VERSION, "kind": "AdmissionPolicy", "metadata": {"name": "labels"}, "spec": {"require": {"labels": labels}}})
}

/// Lets a program work until it has made this many more requests and rests, and then list again.
fn peak_through_relist(
    server: &StandIn,
    start: impl FnOnce() -> Running,
    awaited: (&str, usize),
    listed: &str,
) -> f64 {
    let (request, count) = awaited;
    let earlier = server.count(request);
    let process = start();
    server.await_count(request, earlier + count);
    usage::cpu_at_rest(process.0.id());

    let lists = server.count(listed);
    server.expire_watches();
    server.await_count(listed, lists + 1);
    usage::at_rest(process.0.id()).memory
}

fn largest_cluster(runs: usize) -> Vec<(&'static str, Vec<f64>)> {
    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "app-1"});
    let autoscaler = json!({
        "apiVersion": API_VERSION,
        "kind": "Autoscaler",
        "metadata": {"name": "app-1", "namespace": namespace_of(1)},
        "spec": {"scaleTargetRef": target, "maxReplicas": 200},
    });
    let server = StandIn::with(cluster_of(5000).chain([autoscaler, policy(1)]));
    let cluster = &server.cluster;

    let webhook = || {
        let webhook = Standalone::start(cluster, Authority::default(), &[]);
        scrape::await_ready(webhook.metrics_port);
        webhook.process
    };
    let peaks = |start: &dyn Fn() -> Running, request: &str, listed: &str| {
        Vec::from_iter((0..runs).map(|_| peak_through_relist(&server, start, (request, 1), listed)))
    };

    // An Autoscaler asks for metrics once it knows every pod.
    let metrics = "LIST metrics";
    let with_pools = "--controllers=rollout,autoscaler,audit,sidecartemplate,nodepool";
    vec![
        (
            "Webhook",
            peaks(&webhook, "LIST namespaces", "LIST namespaces"),
        ),
        (
            "Scheduler",
            peaks(
                &|| launch::scheduler(cluster, launch::WINDLASS),
                "LIST pods",
                "LIST pods",
            ),
        ),
        (
            "Controller, with an Autoscaler and an audit",
            peaks(&|| launch::controller(cluster, ""), metrics, "LIST pods"),
        ),
        (
            "The same, with NodePools on",
            peaks(
                &|| launch::controller(cluster, with_pools),
                metrics,
                "LIST pods",
            ),
        ),
    ]
}

fn audit(runs: usize) -> Vec<(&'static str, Vec<f64>)> {
    let peak = |_| {
        let deployments =
            (0..10_000).map(|app| real::workload("apps/v1", "Deployment", app, &namespace_of(app)));
        let server = StandIn::with(namespaces().chain(deployments).chain([policy(14)]));

        // The second audit also reads the reports of the first.
        let start = || launch::controller(&server.cluster, "--audit-interval=5s");
        let peak = peak_through_relist(
            &server,
            start,
            ("LIST clusterpolicyreports", 2),
            "LIST deployments",
        );

        let report = json!({"apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": "PolicyReport", "metadata": {"name": "windlass", "namespace": namespace_of(0)}});
        assert_eq!(
            server.cluster.get(&report)["results"].items().len(),
            14 * 10_000 / NAMESPACES
        );
        peak
    };
    vec![("Controller", (0..runs).map(peak).collect())]
}

fn rollouts(runs: usize) -> Vec<(&'static str, Vec<f64>)> {
    const COUNT: usize = 5000;

    let rollout = |app: usize| {
        let mut rollout = real::workload(API_VERSION, "Rollout", app, &namespace_of(app));
        let containers = rollout["spec"]["template"]["spec"]["containers"].list();
        containers.push(merged(containers[0].clone(), &json!({"name": "worker"})));
        rollout
    };
    let peak = |_| {
        let server = StandIn::with(namespaces().chain((0..COUNT).map(rollout)));
        let start = || launch::controller(&server.cluster, "");
        peak_through_relist(
            &server,
            start,
            ("PATCH rollouts/status", COUNT),
            "LIST rollouts",
        )
    };
    vec![("Controller", (0..runs).map(peak).collect())]
}

/// The state is as `snapshot` writes it: YAML, with no managedFields.
fn explain(runs: usize) -> Vec<(&'static str, Vec<f64>)> {
    let folder = tempfile::tempdir().unwrap();
    let file = std::fs::File::create(folder.path().join("state")).unwrap();
    let mut state = std::io::BufWriter::new(file);
    for object in cluster_of(1000) {
        let mut object = real::stored(object);
        object["metadata"].unset("managedFields");
        writeln!(state, "---\n{}", serde_saphyr::to_string(&object).unwrap()).unwrap();
    }
    state.flush().unwrap();

    let deployment = real::workload("apps/v1", "Deployment", 0, "shop");
    std::fs::write(folder.path().join("manifests"), deployment.to_string()).unwrap();
    vec![(
        "`explain`",
        (0..runs)
            .map(|_| launch::explain(folder.path()).memory)
            .collect(),
    )]
}
