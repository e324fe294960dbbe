use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, eventually, merged, responder::Responder, yaml};

use crate::stage::{CLUSTER, Stage, assert_says, pod_with, workload};

/// Only pods that ask for a `name` fit its machines, and they fit nowhere else.
pub fn pool(name: &str, provider: Value, changes: &str) -> Value {
    let template = json!({
        "labels": {"pool": name},
        "taints": [{"key": "pool", "effect": "NoSchedule"}],
        "allocatable": capacity(),
    });
    let spec = json!({
        "maxNodes": 5,
        "template": template,
        "provider": provider,
        "scaleDown": {"after": "1s", "maxUnavailable": 2},
    });
    json!({
        "apiVersion": "windlass.dev/v1alpha1",
        "kind": "NodePool",
        "metadata": {"name": name},
        "spec": merged(spec, &yaml(changes)),
    })
}

fn capacity() -> Value {
    json!({"cpu": "2", "memory": "8Gi"})
}

pub fn tenant(pool: &str) -> Value {
    let spec = json!({
        "nodeSelector": {"pool": pool},
        "tolerations": [{"key": "pool", "operator": "Exists"}],
    });
    merged(
        pod_with("", "resources: {requests: {cpu: 1}}"),
        &json!({"spec": spec}),
    )
}

pub fn machine_deployment(name: &str) -> Value {
    let spec = json!({"replicas": 0, "template": {"capacity": capacity()}});
    json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "MachineDeployment",
        "metadata": {"name": name},
        "spec": spec,
    })
}

pub fn nodes(stage: &Stage) -> Vec<Value> {
    stage.list("nodes -l pool=$NS")
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn quota_shows_a_budget_keeps_a_node_and_deleting_the_pool_deletes_nothing() {
    let stage = Stage::simulated_alone();
    let http = json!({"http": {"url": CLUSTER.cloud_url()}});
    stage.apply(pool(
        "$NS",
        http.clone(),
        "{scaleDown: null, template: {labels: {sandbox.windlass.dev/quota: '2'}}}",
    ));
    stage.apply(workload("Deployment", "web", 5, &tenant("$NS")));
    assert_says(
        &stage.expect_reason("nodepool/$NS", "Ready", "OutOfQuota"),
        &["the quota is used up"],
    );
    stage.expect("deployment/web", "/status/readyReplicas", 4);
    assert!(nodes(&stage).iter().all(|node| {
        node["spec"]["taints"]
            .items()
            .iter()
            .any(|taint| taint["key"] == "pool")
    }));

    let pods = stage.list("pods --field-selector=spec.nodeName!=");
    for node in nodes(&stage) {
        let pod = pods
            .iter()
            .find(|pod| pod["spec"]["nodeName"] == node["metadata"]["name"])
            .unwrap();
        stage.kubectl(&format!(
            "annotate pod/{} controller.kubernetes.io/pod-deletion-cost=-1",
            pod["metadata"]["name"].text()
        ));
    }

    stage.kubectl("scale deployment/web --replicas=2");
    stage.kubectl("create poddisruptionbudget web --selector=app=web --min-available=2");
    becomes(|| stage.list("pods").len(), 2);
    stage.apply(pool("$NS", http.clone(), "{}"));
    stage.expect(
        "nodepool/$NS",
        "/status/machines/0/message",
        format!(
            "the PodDisruptionBudget {}/web allows no eviction",
            stage.namespace
        ),
    );
    stage.patch("poddisruptionbudget/web", "spec: {minAvailable: 1}");
    becomes(|| nodes(&stage).len(), 1);
    stage.expect("deployment/web", "/status/readyReplicas", 2);

    // As if the pool went in the middle of a drain.
    stage.kubectl("delete nodepool/$NS");
    let node = format!("node/{}", nodes(&stage)[0]["metadata"]["name"].text());
    stage.patch(
        &node,
        "{metadata: {annotations: {windlass.dev/draining: $NS}}, spec: {unschedulable: true}}",
    );
    stage.expect(&node, "/spec/unschedulable", Value::Null);
    stage.kubectl("delete deployment/web");
    stage.apply(pool("$NS", http, "{}"));
    becomes(|| nodes(&stage).len(), 0);
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_machine_deployment_is_refused_under_cluster_autoscaler_and_not_shrunk_while_it_rolls() {
    let stage = Stage::simulated_alone();
    let provider = json!({"clusterApi": {"namespace": "$NS", "machineDeployment": "$NS"}});
    let managed = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
    stage.apply(merged(
        machine_deployment("$NS"),
        &json!({"metadata": {"annotations": {managed: "3", "sandbox.windlass.dev/stall": "true"}}}),
    ));
    stage.apply(pool("$NS", provider.clone(), "minNodes: 2"));
    assert_says(
        &stage.expect_reason("nodepool/$NS", "Ready", "ProviderUnusable"),
        &["cluster-autoscaler manages"],
    );

    stage.kubectl(&format!("annotate machinedeployment/$NS {managed}-"));
    stage.expect("nodepool/$NS", "/status/readyNodes", 2);
    stage.patch("machinedeployment/$NS", "spec: {template: {version: 2}}");
    stage.expect("nodepool/$NS", "/status/readyNodes", 3);

    stage.apply(pool("$NS", provider, "minNodes: 0"));
    stage.expect("nodepool/$NS", "/status/observedGeneration", 2);
    stage.expect(
        "nodepool/$NS",
        "/status/machines/0/message",
        "the MachineDeployment is rolling",
    );
    assert_eq!(stage.get("machinedeployment/$NS")["spec"]["replicas"], 2);

    // The MachineSet would by itself pick the first Machine, which is the one that must stay.
    stage.patch("nodepool/$NS", "spec: {scaleDown: null}");
    stage.kubectl("annotate machinedeployment/$NS sandbox.windlass.dev/stall-");
    let kept = format!("{}-3", stage.namespace);
    becomes(
        || {
            Vec::from_iter(
                nodes(&stage)
                    .iter()
                    .map(|node| node["metadata"]["name"].text().to_owned()),
            )
        },
        [kept.clone(), format!("{}-4", stage.namespace)],
    );
    stage.kubectl(&format!(
        "annotate node/{kept} cluster-autoscaler.kubernetes.io/scale-down-disabled=true"
    ));
    stage.patch("nodepool/$NS", "spec: {scaleDown: {after: 1s}}");
    stage.expect("nodepool/$NS", "/status/nodes", 1);
    assert_eq!(
        (
            nodes(&stage)[0]["metadata"]["name"].text(),
            &stage.get("machinedeployment/$NS")["status"]["created"]
        ),
        (&*kept, &json!(4))
    );
    stage.kubectl(&format!(
        "annotate node/{kept} cluster-autoscaler.kubernetes.io/scale-down-disabled-"
    ));
    becomes(|| nodes(&stage).len(), 0);
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_provider_is_called_with_its_secret_and_a_bad_list_is_no_empty_list() {
    let stage = Stage::simulated();
    let provider = Responder::secure(|_: &str| {
        (
            200,
            r#"{"machines": [{"id": "a", "state": "Stopped"}]}"#.to_owned(),
        )
    });
    let [ca, token] = [provider.ca_file(), provider.token_file()]
        .map(|path| std::fs::read_to_string(path).unwrap());
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "machines"},
        "stringData": {"ca.crt": ca, "token": token},
    });
    CLUSTER
        .run(
            "kubectl",
            &["-n", "windlass-system", "apply", "-f", "-"],
            &secret.to_string(),
        )
        .unwrap();

    for (secret, says) in [
        ("windlass-webhook-tls", "controller.providerSecrets"),
        ("machines", "machines[0].state"),
    ] {
        stage.apply(pool(
            "$NS",
            json!({"http": {"url": provider.url, "secretName": secret}}),
            "{}",
        ));
        eventually(|| {
            Some(stage.expect_reason("nodepool/$NS", "Ready", "ProviderUnusable"))
                .filter(|message| message.contains(says))
                .ok_or(says)
        });
    }
    stage.kubectl("create --dry-run=server -f manifests/examples/scaling/node-pool.yaml");
}
