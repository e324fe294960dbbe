//! Devices with the chart's rights, beside the controller manager and the kubelets.

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, merged, yaml};

use crate::{
    node_pools::{nodes, pool, tenant},
    stage::{CLUSTER, Stage, assert_says, workload},
};

fn template(name: &str, count: u32) -> String {
    format!(
        "{{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {{name: {name}}}, \
         spec: {{spec: {{devices: {{requests: [{{name: gpu, exactly: {{deviceClassName: $NS, count: {count}}}}}]}}}}}}}}"
    )
}

fn claiming(name: &str, template: &str) -> Value {
    let claim = json!({"name": "gpu", "resourceClaimTemplateName": template});
    let spec = json!({"schedulerName": "windlass", "resourceClaims": [claim]});
    let mut pod = merged(
        tenant("$NS"),
        &json!({"metadata": {"name": name}, "spec": spec}),
    );
    pod["spec"]["containers"][0].unset("resources");
    pod
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn a_pool_grows_for_claims_and_an_urgent_pod_preempts_for_its_devices() {
    let stage = Stage::simulated_alone();
    if stage.try_kubectl("get deviceclasses").is_err() {
        return println!("skipped: this version has no Dynamic Resource Allocation");
    }
    stage.apply(
        "{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: $NS}, \
         spec: {selectors: [{cel: {expression: \"device.attributes['gpu.io'].model == 'x'\"}}]}}",
    );
    stage.apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NS}, value: 100}");
    for (name, count) in [("one", 1), ("two", 2), ("three", 3)] {
        stage.apply(template(name, count));
    }

    let devices =
        "template: {devices: [{driver: gpu.io, count: 2, attributes: {model: {string: x}}}]}";
    stage.apply(pool(
        "$NS",
        json!({"http": {"url": CLUSTER.cloud_url()}}),
        devices,
    ));
    stage.apply(workload("Deployment", "train", 4, &claiming("", "one")));
    stage.expect("deployment/train", "/status/readyReplicas", 4);
    assert_eq!(nodes(&stage).len(), 2);

    stage.apply(claiming("huge", "three"));
    stage.expect_reason("pod/huge", "PodScheduled", "Unschedulable");
    assert_says(
        &stage.windlass("why pod/huge").unwrap_err(),
        &["request gpu: wants 3 devices, of 2 that match"],
    );
    assert_says(
        &stage.expect_reason("nodepool/$NS", "Ready", "CannotGrow"),
        &["wants 3 devices"],
    );

    stage.patch("nodepool/$NS", "spec: {maxNodes: 2}");
    stage.apply(merged(
        claiming("urgent", "two"),
        &yaml("spec: {priorityClassName: $NS}"),
    ));
    stage.wait("pod/urgent", "Ready");
    stage.expect("deployment/train", "/status/readyReplicas", 2);

    stage.kubectl("delete deployment/train pod/urgent pod/huge");
    becomes(|| nodes(&stage).len(), 0);
}
