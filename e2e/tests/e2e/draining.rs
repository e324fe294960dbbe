//! NodePools that shrink beside Jobs, Rollouts, Cluster API's pauses, and Helm.

use serde_json::{Value, json};
use windlass_api::resources;
use windlass_e2e::{becomes, cluster::Cluster, eventually, merged, yaml};

use crate::{
    autoscalers::{QUEUE, autoscaler},
    node_pools::{machine_deployment, nodes, pool, tenant},
    stage::{CLUSTER, Stage, assert_says, pod, workload},
};

fn says(stage: &Stage, words: &str) {
    eventually(|| {
        let machines = stage.get("nodepool/$NS")["status"]["machines"].to_string();
        if machines.contains(words) {
            Ok(())
        } else {
            Err(machines)
        }
    });
}

fn on_node(node: &Value, pod: &Value) -> Value {
    let term = json!({
        "matchFields": [{
            "key": "metadata.name",
            "operator": "In",
            "values": [node["metadata"]["name"]],
        }],
    });
    let affinity = json!({
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{
                "weight": 100,
                "preference": term,
            }],
        },
    });
    merged(pod.clone(), &json!({"spec": {"affinity": affinity}}))
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_job_keeps_its_node_and_a_single_replica_is_replaced_before_it_is_evicted() {
    let stage = Stage::simulated_alone();
    let provider = json!({"http": {"url": CLUSTER.cloud_url()}});
    stage.apply(pool("$NS", provider, "minNodes: 2"));
    stage.expect("nodepool/$NS", "/status/readyNodes", 2);

    let both = nodes(&stage);
    stage.apply(workload(
        "Job",
        "work",
        1,
        &on_node(&both[0], &tenant("$NS")),
    ));
    stage.apply(workload(
        "Rollout",
        "web",
        1,
        &on_node(&both[1], &tenant("$NS")),
    ));
    stage.kubectl("create poddisruptionbudget web --selector=app=web --min-available=1");
    stage.wait("rollout/web", "Ready");
    stage.expect("job/work", "/status/ready", 1);
    stage.expect("poddisruptionbudget/web", "/status/currentHealthy", 1);

    // The budget lets the only pod go only if another is ready.
    stage.patch("nodepool/$NS", "spec: {minNodes: 0}");
    says(&stage, "is a Job's");
    becomes(|| nodes(&stage).len(), 1);
    stage.expect_event("$NS", "Evicted");
    becomes(|| stage.list("pods -l app=web").len(), 1);
    assert_eq!(stage.get("job/work")["status"]["failed"], Value::Null);

    stage.kubectl("delete job/work rollout/web");
    becomes(|| nodes(&stage).len(), 0);
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn nothing_is_removed_while_the_cluster_or_the_machine_deployment_is_paused() {
    let stage = Stage::simulated_alone();
    stage.apply(
        "{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: fleet}, \
         spec: {paused: true}}",
    );
    stage.apply(merged(
        machine_deployment("$NS"),
        &yaml("spec: {clusterName: fleet, replicas: 1}"),
    ));
    stage.apply(pool(
        "$NS",
        json!({"clusterApi": {"namespace": "$NS", "machineDeployment": "$NS"}}),
        "{}",
    ));
    says(&stage, "the Cluster fleet is paused");

    stage.kubectl("annotate machinedeployment/$NS cluster.x-k8s.io/paused=");
    stage.patch("clusters.cluster.x-k8s.io/fleet", "spec: {paused: false}");
    says(
        &stage,
        &format!("the MachineDeployment {} is paused", stage.namespace),
    );
    assert_eq!(nodes(&stage).len(), 1);

    stage.kubectl("annotate machinedeployment/$NS cluster.x-k8s.io/paused-");
    stage.expect("nodepool/$NS", "/status/nodes", 0);
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn the_pool_an_event_and_why_say_that_a_gang_is_too_large() {
    let stage = Stage::simulated_alone();
    stage.apply(pool(
        "$NS",
        json!({"http": {"url": CLUSTER.cloud_url()}}),
        "maxNodes: 1",
    ));
    stage.apply(
        "{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: team}, \
         spec: {minMember: 3}}",
    );
    for name in ["a", "b", "c"] {
        let member = json!({
            "metadata": {"name": name, "labels": {"scheduling.x-k8s.io/pod-group": "team"}},
            "spec": {"schedulerName": "windlass"},
        });
        stage.apply(merged(tenant("$NS"), &member));
    }

    let reason = "it needs 2 more machines, and maxNodes of 1 leaves room for 1";
    eventually(|| {
        Some(stage.expect_reason("nodepool/$NS", "Ready", "CannotGrow"))
            .filter(|said| said.contains(reason))
            .ok_or(reason)
    });
    stage.expect_event("$NS", "CannotGrow");
    assert_says(
        &stage.windlass("why c").unwrap_err(),
        &["will not grow for it", reason],
    );
    stage.kubectl("delete pods --all");
}

#[test]
fn removing_the_pools_in_mid_drain_leaves_no_cordon_and_doctor_names_what_is_at_zero() {
    let cluster = Cluster::sandbox("mid-drain", &["--with=metrics,cloud"]);
    let kubectl = |line: &str| {
        cluster
            .run("kubectl", &Vec::from_iter(line.split(' ')), "")
            .unwrap()
            .0
    };
    let create =
        |object: Value| cluster.create(&merged(object, &yaml("metadata: {namespace: default}")));
    let install = |has_pools: bool| {
        let controller = json!({
            "replicas": 1,
            "controllers": {"nodePool": has_pools},
            "extraArgs": ["--autoscaler-period=1s", "--node-pool-period=1s"],
        });
        cluster.install(&json!({
            "webhook": {"enabled": false},
            "scheduler": {"enabled": false},
            "controller": controller,
        }));
    };
    let cordoned = || {
        cluster
            .list(resources::NODES)
            .iter()
            .filter(|node| node["spec"]["unschedulable"] == true)
            .count()
    };

    install(true);
    kubectl("annotate namespace/default sandbox.windlass.dev/metric.queue=0");
    let idle = create(workload("Deployment", "idle", 1, &pod("", "{}")));
    create(autoscaler(
        "Deployment",
        "idle",
        &format!("{{minReplicas: 0, idleAfter: 1s, {QUEUE}}}"),
    ));

    // A pod that takes an hour to stop holds the drain open.
    let slow = yaml(
        "{metadata: {name: slow, annotations: {sandbox.windlass.dev/stop-after: 1h}}, \
         spec: {terminationGracePeriodSeconds: 3600}}",
    );
    cluster.create(&pool(
        "p",
        json!({"http": {"url": cluster.cloud_url()}}),
        "{}",
    ));
    create(merged(tenant("p"), &slow));
    kubectl("wait --timeout=2m --for=condition=Ready pod/slow");
    kubectl("delete pod/slow --wait=false");
    becomes(cordoned, 1);
    becomes(|| cluster.get(&idle)["spec"]["replicas"].clone(), 0);

    install(false);
    assert_eq!(cordoned(), 0);
    install(true);
    becomes(cordoned, 1);

    cluster
        .run(
            "helm",
            &["uninstall", "windlass", "--namespace", "windlass-system"],
            "",
        )
        .unwrap();
    assert_eq!(cordoned(), 0);
    assert!(
        !kubectl("get clusterroles,clusterrolebindings,jobs --all-namespaces -o name")
            .contains("windlass")
    );

    let report = cluster
        .run("kubectl-windlass", &["doctor"], "")
        .unwrap_err();
    assert_says(&report, &["scaled to zero", "deployment/idle in default"]);
}
