use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, eventually, merged, yaml};

use crate::stage::{CLUSTER, Stage, assert_says, pod, pod_with, values, workload};

/// A node with 1 CPU, which only this test's pods use.
pub fn node(stage: &Stage, suffix: &str, changes: &str) -> String {
    let name = format!("{}-{suffix}", stage.namespace);
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"stage": "$NS", "kubernetes.io/hostname": name}},
        "spec": {"taints": [{"key": "stage", "effect": "NoSchedule"}]},
        "status": {"capacity": {"cpu": "1", "memory": "4Gi", "pods": "20"}},
    });
    stage.apply(merged(node, &yaml(changes)));
    name
}

pub fn wanting(name: &str, cpu: &str, changes: &str) -> Value {
    let placed = yaml(
        "spec: {schedulerName: windlass, nodeSelector: {stage: $NS}, \
         tolerations: [{key: stage, operator: Exists}]}",
    );
    merged(
        merged(
            pod_with(name, &format!("resources: {{requests: {{cpu: '{cpu}'}}}}")),
            &placed,
        ),
        &yaml(changes),
    )
}

pub fn expect_waiting(stage: &Stage, name: &str, parts: &[&str]) {
    eventually(|| {
        let message = stage.expect_reason(&format!("pod/{name}"), "PodScheduled", "Unschedulable");
        if parts.iter().all(|part| message.contains(part)) {
            Ok(())
        } else {
            Err(message)
        }
    });
}

#[test]
fn it_binds_only_the_pods_that_name_it_and_ignores_no_constraint() {
    let stage = Stage::shared();
    stage.apply(pod("theirs", "spec: {schedulerName: someone-else}"));
    stage.apply(pod(
        "gated",
        "spec: {schedulerName: windlass, schedulingGates: [{name: example.com/wait}]}",
    ));
    stage.apply(pod(
        "claiming",
        "spec: {schedulerName: windlass, resourceClaims: [{name: gpu, resourceClaimName: gpu}]}",
    ));
    stage.apply(pod("ours", "spec: {schedulerName: windlass}"));
    stage.wait("pod/ours", "Ready");
    stage.expect_event("ours", "Scheduled");

    // Before 1.34, the API server drops the field by default.
    if stage.get("pod/claiming")["spec"]["resourceClaims"].is_array() {
        expect_waiting(&stage, "claiming", &["could not find ResourceClaim"]);
    }
    assert!(
        stage.get("pod/theirs")["status"]["conditions"].is_null()
            && stage.get("pod/gated")["spec"]["nodeName"].is_null()
    );

    stage.patch("pod/gated", "spec: {schedulingGates: null}");
    stage.wait("pod/gated", "Ready");
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_pod_that_fits_nowhere_says_how_near_it_came_and_is_bound_when_room_appears() {
    let stage = Stage::simulated();
    let name = node(&stage, "a", "{}");
    stage.apply(wanting("first", "750m", "{}"));
    stage.wait("pod/first", "Ready");

    stage.apply(wanting("second", "500m", "{}"));
    expect_waiting(
        &stage,
        "second",
        &[
            "nodes are available: 1 Insufficient cpu",
            &format!("closest: {name}, short of 250m cpu"),
        ],
    );
    stage.expect_event("second", "FailedScheduling");

    stage.kubectl("delete pod/first");
    stage.expect("pod/second", "/spec/nodeName", name);
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_node_that_turns_ready_and_a_new_toleration_each_wake_a_pod() {
    let stage = Stage::simulated();
    // While a node has no condition, Kubernetes takes the not-ready taint off it.
    let name = node(
        &stage,
        "a",
        "{metadata: {annotations: {sandbox.windlass.dev/ready: 'false'}},
          status: {conditions: [{type: Ready, status: 'False'}]}}",
    );
    stage.apply(wanting("patient", "100m", "{}"));
    stage.apply(wanting("intolerant", "100m", "spec: {tolerations: null}"));
    // The nearest miss may be another test's node.
    expect_waiting(&stage, "patient", &["untolerated taint"]);

    stage.kubectl(&format!("annotate node/{name} sandbox.windlass.dev/ready-"));
    stage.wait("pod/patient", "Ready");
    let patch = r#"[{"op":"add","path":"/spec/tolerations/-","value":{"key":"stage"}}]"#;
    stage.kubectl(&format!("patch pod/intolerant --type=json --patch={patch}"));
    stage.wait("pod/intolerant", "Ready");
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_preemptor_evicts_its_victim_and_keeps_the_room() {
    let stage = Stage::simulated();
    let name = node(&stage, "a", "{}");
    stage.apply(
        "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NS}, \
         value: 100}",
    );
    let lingering = "{metadata: {annotations: {sandbox.windlass.dev/stop-after: 1h}}, \
        spec: {terminationGracePeriodSeconds: 3600}}";
    stage.apply(wanting("victim", "600m", lingering));
    stage.wait("pod/victim", "Ready");

    stage.apply(wanting("important", "1", "spec: {priorityClassName: $NS}"));
    stage.expect("pod/important", "/status/nominatedNodeName", name.as_str());
    stage.expect_reason("pod/victim", "DisruptionTarget", "PreemptionByScheduler");
    stage.expect_event("victim", "Preempted");

    stage.apply(wanting("small", "100m", "{}"));
    expect_waiting(&stage, "small", &["Insufficient cpu"]);

    stage.kubectl("delete pod/victim --force");
    stage.wait("pod/important", "Ready");
    assert!(stage.get("pod/small")["spec"]["nodeName"].is_null());
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn claims_that_wait_for_a_consumer_are_bound_before_the_pod() {
    let stage = Stage::simulated();
    let [_, near] = ["a", "b"].map(|suffix| node(&stage, suffix, "{}"));
    stage.apply(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, \
         provisioner: example.com/disks, volumeBindingMode: WaitForFirstConsumer}",
    );
    let shape = "storageClassName: $NS, accessModes: [ReadWriteOnce]";
    let volume = |name: &str, rest: &str| {
        format!(
            "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: $NS-{name}}}, \
             spec: {{{shape}, capacity: {{storage: 1Gi}}, local: {{path: /d}},
             nodeAffinity: {{required: {{nodeSelectorTerms: [{{matchExpressions: \
               [{{key: kubernetes.io/hostname, operator: In, values: [{near}]}}]}}]}}}}, {rest}}}}}"
        )
    };
    let consume = |name: &str| {
        stage.apply(format!(
            "{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: {name}}}, \
             spec: {{{shape}, resources: {{requests: {{storage: 1Gi}}}}}}}}"
        ));
        let rest = format!(
            "spec: {{nodeSelector: {{kubernetes.io/hostname: {near}}}, \
             volumes: [{{name: d, persistentVolumeClaim: {{claimName: {name}}}}}]}}"
        );
        stage.apply(wanting(name, "100m", &rest));
    };

    stage.apply(volume("static", ""));
    stage.expect("pv/$NS-static", "/status/phase", "Available");
    consume("static");
    stage.expect("pod/static", "/spec/nodeName", near.as_str());
    assert_eq!(
        stage.get("pvc/static")["spec"]["volumeName"],
        format!("{}-static", stage.namespace)
    );

    consume("dynamic");
    stage.expect(
        "pvc/dynamic",
        "/metadata/annotations/volume.kubernetes.io~1selected-node",
        near.as_str(),
    );
    assert!(stage.get("pod/dynamic")["spec"]["nodeName"].is_null());
    stage.apply(volume("made", "claimRef: {namespace: $NS, name: dynamic}"));
    stage.expect("pod/dynamic", "/spec/nodeName", near.as_str());
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn beside_the_default_scheduler_every_replica_runs_and_no_room_leaks() {
    let stage = Stage::simulated();
    let nodes = ["a", "b", "c", "d"].map(|suffix| node(&stage, suffix, "{}"));
    for name in &nodes {
        stage.expect(&format!("node/{name}"), "/spec/taints/1", Value::Null);
    }

    let sets = ["windlass", "default-scheduler"].map(|name| {
        workload(
            "ReplicaSet",
            name,
            20,
            &wanting("", "100m", &format!("spec: {{schedulerName: {name}}}")),
        )
    });
    stage.apply(json!({"apiVersion": "v1", "kind": "List", "items": sets}));
    becomes(
        || {
            stage
                .list("pods --field-selector=status.phase=Running")
                .len()
        },
        40,
    );

    stage.kubectl("delete replicasets --all");
    stage.apply(workload("ReplicaSet", "whole", 4, &wanting("", "1", "{}")));
    stage.expect("replicaset/whole", "/status/readyReplicas", 4);
}

#[test]
fn an_upgrade_with_a_changed_configuration_serves_the_new_profile() {
    let stage = Stage::alone();
    stage.apply(pod(
        "ray",
        "spec: {schedulerName: scheduler-plugins-scheduler}",
    ));

    let mut changed = values("{}");
    changed["scheduler"]["config"]["profiles"]
        .list()
        .push(json!({"schedulerName": "scheduler-plugins-scheduler"}));
    CLUSTER.install(&changed);
    stage.wait("pod/ray", "Ready");
    stage.expect_event("ray", "Scheduled");
    assert_says(
        stage.list("events --field-selector=reason=Scheduled")[0]["reportingComponent"].text(),
        &["scheduler-plugins-scheduler"],
    );
}
