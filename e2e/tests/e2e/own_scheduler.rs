//! Schedulers that a test starts itself, beside the chart's.

use serde_json::{Value, json};
use windlass_api::resources;
use windlass_e2e::{
    becomes,
    cluster::{Cluster, url},
    eventually, merged,
    programs::{Running, free_port, logs, repository, tethered},
    proxy::Proxy,
    scrape, yaml,
};

use crate::{
    node_pools::pool,
    scheduling::{expect_waiting, node, wanting},
    stage::{CLUSTER, Stage, assert_says, pod, pod_with},
};

/// It serves the profile `$NS`.
pub fn start(stage: &Stage, program: &str, profile: &Value) -> Running {
    let profile = merged(profile.clone(), &json!({"schedulerName": stage.namespace}));
    let head = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, \
        leaderElection: {leaderElect: false}}";
    let path = CLUSTER.scratch.path().join(&stage.namespace);
    std::fs::write(
        &path,
        merged(yaml(head), &json!({"profiles": [profile]})).to_string(),
    )
    .unwrap();
    Running::logged(
        tethered(program)
            .args(["--metrics-port=0", "--config"])
            .arg(path)
            .arg("--kubeconfig")
            .arg(&CLUSTER.kubeconfig),
        &stage.namespace,
    )
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn the_example_of_a_rust_plugin_takes_part_in_every_step() {
    let stage = Stage::simulated();
    let [_, cool, _] = ["60", "20", "90"].map(|degrees| {
        node(
            &stage,
            degrees,
            &format!("metadata: {{labels: {{example.com/celsius: '{degrees}'}}}}"),
        )
    });
    stage.expect(&format!("node/{cool}"), "/spec/taints/1", Value::Null);
    let profile = "{plugins: {multiPoint: {enabled: [{name: CoolNodes, weight: 5}]}}, \
        pluginConfig: [{name: CoolNodes, args: {maxCelsius: 70}}]}";
    let _scheduler = start(&stage, "cool_nodes", &yaml(profile));
    stage.apply(wanting("a", "100m", "spec: {schedulerName: $NS}"));
    stage.expect("pod/a", "/spec/nodeName", cool);

    stage.apply(wanting(
        "b",
        "100m",
        "spec: {schedulerName: $NS, nodeSelector: {example.com/celsius: '90'}}",
    ));
    expect_waiting(&stage, "b", &["1 node(s) were too hot"]);

    stage.apply(wanting(
        "c",
        "100m",
        "{metadata: {labels: {example.com/heat: extreme}}, spec: {schedulerName: $NS}}",
    ));
    assert_says(
        &stage.expect_reason("pod/c", "PodScheduled", "SchedulerError"),
        &["Permit plugin \"CoolNodes\"", "no room can cool"],
    );

    let steps = [
        "reserve \"a\"",
        "permit \"a\"",
        "pre_bind \"a\"",
        ": bind \"a\"",
        "unreserve \"c\"",
    ];
    let log = || {
        std::fs::read_to_string(logs("programs").join(format!("{}.log", stage.namespace))).unwrap()
    };
    eventually(|| {
        Some(log())
            .filter(|text| steps.iter().all(|step| text.contains(step)))
            .ok_or_else(log)
    });
    assert!(!log().contains("unreserve \"a\""));
}

#[test]
fn a_starting_scheduler_counts_every_pod_first_and_binds_before_it_reports() {
    const HOPELESS: usize = 600;
    let cluster = Cluster::bare("backlog");
    cluster.create_namespace("shop", &json!({}));
    cluster.create(&yaml(
        "{apiVersion: v1, kind: Node, metadata: {name: only}, \
         status: {capacity: {cpu: 3, pods: 9}}}",
    ));
    let asking = |name: &str, cpu: u32, rest: &str| {
        let place =
            format!("{{metadata: {{namespace: shop}}, spec: {{schedulerName: windlass, {rest}}}}}");
        merged(
            pod_with(name, &format!("resources: {{requests: {{cpu: {cpu}}}}}")),
            &yaml(&place),
        )
    };

    // The pod that fills the node is on the last page of the list, and the one that fits is last in
    // the queue.
    cluster.create_all((0..HOPELESS).map(|index| asking(&format!("a{index}"), 2, "")));
    cluster.create_all([
        asking("y-fits", 1, ""),
        asking("z-running", 2, "nodeName: only"),
    ]);

    let mut command = tethered("windlass-scheduler");
    command
        .args([
            "--metrics-port=0",
            "--kube-api-qps=5",
            "--kube-api-burst=1",
            "--kubeconfig",
        ])
        .arg(&cluster.kubeconfig);
    let _scheduler = Running::logged(&mut command, "backlog");

    let pods = eventually(|| {
        let pods = cluster.list(resources::PODS);
        let bound = pods
            .iter()
            .filter(|pod| pod["spec"]["nodeName"].is_string());
        if bound.count() > 1 {
            Ok(pods)
        } else {
            Err("nothing is bound")
        }
    });

    let bound = pods
        .iter()
        .filter(|pod| pod["spec"]["nodeName"].is_string())
        .map(|pod| &pod["metadata"]["name"]);
    assert_eq!(Vec::from_iter(bound), ["y-fits", "z-running"]);
    assert!(
        pods.iter()
            .filter(|pod| pod["status"]["conditions"][0]["status"] == "False")
            .count()
            < HOPELESS / 2
    );
}

#[test]
fn a_new_leader_waits_until_its_watch_shows_the_last_one_s_binds() {
    let cluster = Cluster::bare("succession");
    cluster.create_namespace("shop", &json!({}));
    cluster.create(&yaml(
        "{apiVersion: v1, kind: Node, metadata: {name: only}, \
         status: {capacity: {cpu: 1, pods: 9}}}",
    ));
    let [first, second] = ["first", "second"].map(|name| {
        let place = yaml("{metadata: {namespace: shop}, spec: {schedulerName: windlass}}");
        cluster.create(&merged(
            pod_with(name, "resources: {requests: {cpu: 1}}"),
            &place,
        ))
    });

    let lease = cluster.create(&yaml(
        "{apiVersion: coordination.k8s.io/v1, kind: Lease, \
         metadata: {namespace: shop, name: windlass-scheduler},
          spec: {holderIdentity: last, leaseDurationSeconds: 3600}}",
    ));

    let proxy = Proxy::new(&cluster, &cluster.client, 0);
    let port = free_port();
    let line = format!(
        "windlass-scheduler --namespace=shop --bind-address=127.0.0.1 --metrics-port={port}"
    );
    let _heir = Running::start(&line, &proxy.kubeconfig, "succession");
    scrape::await_ready(port);

    proxy.hold_pods(true);
    let binding = json!({"metadata": {"name": "second"}, "target": {"name": "only"}});
    cluster
        .runtime
        .block_on(
            url(&second)
                .join("binding")
                .post::<Value>(&cluster.client, &binding),
        )
        .unwrap();
    cluster.patch(&lease, &yaml("spec: {holderIdentity: ''}"));

    // By its first renewal, a leader that did not wait has bound the other pod.
    becomes(
        || {
            proxy
                .writes()
                .iter()
                .filter(|write| write.path.contains("/leases"))
                .count()
                > 1
        },
        true,
    );

    proxy.hold_pods(false);
    becomes(
        || cluster.get(&first)["status"]["conditions"][0]["type"].clone(),
        "PodScheduled",
    );
    assert_eq!(cluster.get(&first)["spec"]["nodeName"], Value::Null);
}

#[test]
fn the_example_configurations_show_in_explain() {
    let state = CLUSTER.scratch.path().join("priced.yaml");
    let node = |name: &str, model: &str, price: &str| {
        let metadata = json!({
            "name": name,
            "labels": {"nvidia.com/gpu.product": model, "example.com/price": price},
        });
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": metadata,
            "status": {"allocatable": {"cpu": 8, "nvidia.com/gpu": 8}},
        })
        .to_string()
    };
    std::fs::write(
        &state,
        [
            node("a-dear", "H100", "9"),
            node("b-cheap", "H100", "4"),
            node("c-other", "T4", "1"),
        ]
        .concat(),
    )
    .unwrap();

    let gang = repository().join("manifests/examples/scheduling/gang.yaml");
    let pod = pod(
        "p",
        "{metadata: {namespace: shop, annotations: {example.com/gpu-model: H100}}, \
         spec: {schedulerName: windlass}}",
    );
    for (config, manifest, parts) in [
        (
            "expression",
            "-",
            &[
                "placed on b-cheap",
                "Expression 500",
                "Expression: node(s) had another GPU model",
            ][..],
        ),
        ("accelerator-packing", "-", &["AcceleratorPacking 1000"]),
        (
            "approval",
            gang.to_str().unwrap(),
            &["Coscheduling: PodGroup \"train\": this pod starts only with 3 others"],
        ),
    ] {
        let config = format!("--scheduler-config=manifests/scheduler-configs/{config}.yaml");
        let args = [
            "explain",
            &config,
            "-f",
            manifest,
            "--state",
            state.to_str().unwrap(),
            gang.to_str().unwrap(),
        ];
        assert_says(
            &CLUSTER
                .run("kubectl-windlass", &args, &pod.to_string())
                .unwrap()
                .0,
            parts,
        );
    }
}

#[test]
fn a_plugin_that_the_image_lacks_stops_no_controller_and_is_named_by_the_pools_and_by_doctor() {
    let cluster = Cluster::sandbox("unknown-plugin", &["--with=cloud"]);
    let mut values = yaml(
        "{webhook: {enabled: false}, scheduler: {replicas: 1}, \
         controller: {replicas: 1, controllers: {nodePool: true}}}",
    );
    cluster.install(&values);

    values["scheduler"]["config"] =
        yaml("profiles: [{plugins: {multiPoint: {enabled: [{name: CoolNodes}]}}}]");
    let upgrade = "upgrade windlass charts/windlass --namespace windlass-system --values -";
    cluster
        .run(
            "helm",
            &Vec::from_iter(upgrade.split(' ')),
            &values.to_string(),
        )
        .unwrap();

    let report = eventually(|| {
        cluster
            .run("kubectl-windlass", &["doctor"], "")
            .err()
            .filter(|report| report.contains("cannot start"))
            .ok_or("no crash is named")
    });
    assert_says(&report, &["unknown plugin \"CoolNodes\"", "helm upgrade"]);

    let pool = cluster.create(&pool(
        "cool",
        json!({"http": {"url": cluster.cloud_url()}}),
        "{}",
    ));
    eventually(|| {
        let conditions = cluster.get(&pool)["status"]["conditions"].to_string();
        if conditions.contains("cannot simulate CoolNodes") {
            Ok(())
        } else {
            Err(conditions)
        }
    });
}
