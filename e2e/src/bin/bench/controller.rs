//! Each contender starts on a fresh API server that holds the objects, and runs until it rests.

use std::time::Duration;

use serde_json::json;
use windlass_e2e::{
    becomes,
    cluster::Cluster,
    programs::{Running, tethered},
};

use windlass_e2e::usage;

const OURS: &str = "windlass-controller --controllers=rollout --metrics-port=0";
const STOCK: &str =
    "kube-controller-manager --controllers=deployment,horizontalpodautoscaling --secure-port=0";

const TOUCHED: [&str; 4] = ["rollouts", "deployments", "replicasets", "events"];

/// The writes that the API server has had to some resources.
pub fn writes(cluster: &Cluster, resources: &[&str]) -> u64 {
    let metrics = cluster
        .run("kubectl", &["get", "--raw", "/metrics"], "")
        .unwrap()
        .0;
    let has = |line: &str, label: &str, values: &[&str]| {
        values
            .iter()
            .any(|value| line.contains(&format!(",{label}=\"{value}\"")))
    };

    let lines = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total{")
            && has(line, "verb", &["POST", "PUT", "PATCH", "DELETE"])
    });
    let ours = lines.filter(|line| has(line, "resource", resources));
    ours.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

pub fn run(objects: usize, windlass_only: bool) {
    println!("| Objects | CPU | Peak memory | Writes in 10 s at rest |\n|---|---|---|---|");
    let contenders = [
        ("windlass.dev/v1alpha1", "Rollout", "rollouts", OURS),
        ("apps/v1", "Deployment", "deployments", STOCK),
    ];
    for (api_version, kind, resource, line) in
        contenders
            .into_iter()
            .take(if windlass_only { 1 } else { 2 })
    {
        let cluster = Cluster::bare("bench");
        cluster.install_definitions();

        cluster.create_all((0..objects).map(|index| {
            let name = format!("app-{index}");
            let container = json!({"name": "app", "image": "app:1"});
            let template = json!({
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": [container]},
            });
            let spec = json!({
                "replicas": 3,
                "selector": {"matchLabels": {"app": name}},
                "template": template,
            });
            json!({
                "apiVersion": api_version,
                "kind": kind,
                "metadata": {"name": name, "namespace": "default"},
                "spec": spec,
            })
        }));

        let (program, args) = line.split_once(' ').unwrap();
        let mut command = tethered(program);
        command.args(args.split(' ')).args([
            "--leader-elect=false",
            "--kube-api-qps=5000",
            "--kube-api-burst=5000",
            "--kubeconfig",
        ]);
        let process = Running::logged(command.arg(&cluster.kubeconfig), program);

        std::thread::sleep(Duration::from_secs(3));
        usage::cpu_at_rest(process.0.id());
        becomes(
            || {
                cluster
                    .list_plural(api_version, resource)
                    .iter()
                    .filter(|object| object["status"]["observedGeneration"] == 1)
                    .count()
            },
            objects,
        );

        let cpu = usage::cpu_at_rest(process.0.id());
        let before = writes(&cluster, &TOUCHED);
        std::thread::sleep(Duration::from_secs(10));
        println!(
            "| {objects} {kind}s | {:.2} s | {:.1} MiB | {} |",
            cpu.as_secs_f64(),
            usage::peak_memory(process.0.id()),
            writes(&cluster, &TOUCHED) - before
        );
    }
}
