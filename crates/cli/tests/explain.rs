//! `kubectl windlass explain`, offline, as users run it.

use std::process::Command;

use serde_json::{Value, json};

const NODE: &str =
    "{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {allocatable: {cpu: 2, memory: 4Gi}}}";
const TEMPLATE: &str = "selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: c}]}}";

fn pod(container: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {{containers: [{{name: c, image: c, {container}}}]}}}}"
    )
}

fn policy(spec: &str) -> String {
    format!(
        "{{apiVersion: windlass.dev/v1alpha1, kind: AdmissionPolicy, metadata: {{name: rules}}, spec: {{{spec}}}}}"
    )
}

/// The exit code, and all that is printed.
fn explain(manifest: &str, state: &[&str], format: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("manifest.yaml"), manifest).unwrap();
    std::fs::write(
        folder.path().join("state.yaml"),
        state.iter().map(|own| format!("---\n{own}\n")).collect::<String>(),
    )
    .unwrap();
    let args = ["explain", "-f", "manifest.yaml", "--state", "state.yaml", "-n", "shop", "-o", format];
    let output = Command::new(env!("CARGO_BIN_EXE_kubectl-windlass"))
        .current_dir(&folder)
        .args(args)
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn the_json_has_the_documented_shape() {
    let small = NODE.replace("n1", "n2").replace("cpu: 2", "cpu: 500m");
    let (code, text) = explain(
        &pod("resources: {limits: {cpu: 1}}"),
        &[NODE, &small, &policy("defaults: {labels: {team: a}}")],
        "json",
    );
    let result = &serde_json::from_str::<Value>(&text).unwrap()["results"][0];
    assert_eq!(
        (code, &result["object"]),
        (0, &json!({"apiVersion": "v1", "kind": "Pod", "namespace": "shop", "name": "p"}))
    );
    assert_eq!(
        result["admission"]["patch"],
        json!([{"op": "add", "path": "/metadata/labels", "value": {"team": "a"}}])
    );
    let scores = json!({"ImageLocality": 0, "NodeResourcesBalancedAllocation": 75, "NodeResourcesFit": 72, "TaintToleration": 300});
    let nodes = json!([
        {"name": "n1", "feasible": true, "scores": scores, "total": 447},
        {"name": "n2", "feasible": false, "rejectedBy": "NodeResourcesFit", "reasons": ["Insufficient cpu"]},
    ]);
    assert_eq!(result["placement"], json!({"node": "n1", "nodes": nodes}));
}

#[test]
fn the_exit_code_and_the_text_say_what_happens() {
    let workload = |kind: &str, rest: &str| {
        format!("{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: w}}, spec: {{{TEMPLATE}, {rest}}}}}")
    };
    let no_pods = policy(
        "rules: [{name: r, spec: {validations: [{expression: 'false'}], matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}}}]",
    );
    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: a, volumeBindingMode: WaitForFirstConsumer,
        metadata: {name: fast, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}";
    let cordoned = NODE.replace("status:", "spec: {unschedulable: true}, status:");
    for (manifest, state, code, expected) in [
        (pod("resources: {requests: {cpu: 3}}"), &[NODE][..], 1, "closest: n1, short of 1 cpu"),
        (pod(""), &[&policy("require: {nonRoot: {}}")], 1, "Pod shop/p: denied"),
        (pod("resource: {}"), &[NODE], 0, "spec.containers[0].resource is no field that we know"),
        (pod("").replace("name: p", "name: \"a\\u001b[2J\""), &[], 0, "Pod shop/a\\u{1b}[2J: admitted"),
        (workload("Deployment", ""), &[NODE, &no_pods], 1, "admitted, but its pods are denied"),
        (
            workload("StatefulSet", "volumeClaimTemplates: [{metadata: {name: data}, spec: {}}]"),
            &[NODE, class],
            0,
            "placed on n1",
        ),
        (workload("DaemonSet", ""), &[&cordoned], 0, "placed on n1"),
        (
            workload("Deployment", "replicas: many"),
            &[],
            2,
            "manifest.yaml:1: Deployment \"w\": spec.replicas",
        ),
        (pod("resources: {requests: {cpu: lots}}"), &[NODE], 2, "spec.containers[0].resources.requests.cpu"),
        (
            pod(""),
            &[&policy("requires: {}")],
            2,
            "state.yaml:2: AdmissionPolicy \"rules\": spec.requires: unknown field; did you mean",
        ),
        (pod("").replace("Pod", "pod"), &[], 2, "kind: unknown kind; did you mean \"Pod\"?"),
        (workload("Deployment", "").replace("apps/v1", "v1"), &[], 2, "apiVersion: use apps/v1"),
        (String::new(), &[], 2, "no object was found"),
    ] {
        let (exit, text) = explain(&manifest, state, "text");
        assert!(
            exit == code && text.contains(expected),
            "expected {code} and {expected:?}, and got {exit}:\n{text}"
        );
    }
}
