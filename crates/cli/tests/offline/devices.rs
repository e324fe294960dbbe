//! `explain` for pods with claims.

use crate::{NODE, Printed, expect, explain_with, stream};

const HEAD: &str = "apiVersion: resource.k8s.io/v1, kind";

fn explain(replicas: u32, exactly: &str) -> Printed {
    let class = format!("{{{HEAD}: DeviceClass, metadata: {{name: gpu}}, spec: {{}}}}");
    let slice = format!(
        "{{{HEAD}: ResourceSlice, metadata: {{name: s}}, spec: {{driver: gpu.io, nodeName: n1, \
         pool: {{name: n1, generation: 1, resourceSliceCount: 1}}, \
         devices: [{{name: a, allowMultipleAllocations: true, capacity: {{memory: {{value: 10Gi}}}}}}]}}}}"
    );
    let template = format!(
        "{{{HEAD}: ResourceClaimTemplate, metadata: {{name: t}}, \
         spec: {{spec: {{devices: {{requests: [{{name: r, exactly: {{deviceClassName: gpu, {exactly}}}}}]}}}}}}}}"
    );
    let deployment = format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: d}}, spec: {{replicas: {replicas}, \
         selector: {{matchLabels: {{a: b}}}}, template: {{metadata: {{labels: {{a: b}}}}, \
         spec: {{containers: [{{name: c, image: c}}], resourceClaims: [{{name: g, resourceClaimTemplateName: t}}]}}}}}}}}"
    );
    explain_with(
        "",
        &stream(&[NODE, &class, &slice]),
        &stream(&[&deployment, &template]),
    )
}

#[test]
fn each_replica_gets_a_claim_of_its_own() {
    let share = "capacity: {requests: {memory: 4Gi}}";
    expect(
        explain(2, share),
        0,
        &["all 2 replicas fit", "gpu.io/n1/a for r, 4Gi memory"],
    );
    expect(explain(3, share), 1, &["only 2 of 3 replicas fit"]);
}

#[test]
fn a_node_says_which_request_it_cannot_meet() {
    expect(
        explain(1, "count: 2"),
        1,
        &[
            "DynamicResources",
            "request r: wants 2 devices, of 1 that match",
        ],
    );
}
