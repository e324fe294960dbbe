use serde_json::{Value, json};

use crate::world::{NOTHING, World, config, merged, node, pod};

pub fn with(plugin: &str, args: &str) -> String {
    let plugins = format!("{{multiPoint: {{enabled: [{{name: {plugin}}}]}}}}");
    let plugin_config = format!("[{{name: {plugin}, args: {{{args}}}}}]");
    format!("profiles: [{{plugins: {plugins}, pluginConfig: {plugin_config}}}]")
}

fn gpu_node(name: &str, cpu: u32, gpus: u32) -> Value {
    node(
        name,
        cpu,
        &format!("status: {{allocatable: {{nvidia.com/gpu: {gpus}}}}}"),
    )
}

fn gpu_pod(name: &str, cpu: u32, gpus: u32, changes: &str) -> Value {
    let requests = format!("{{cpu: {cpu}, nvidia.com/gpu: {gpus}}}");
    let spec = format!("spec: {{containers: [{{resources: {{requests: {requests}}}}}]}}");
    merged(pod(name, cpu, changes), &spec)
}

#[test]
fn packing_keeps_plain_pods_off_gpus_and_whole_nodes_whole() {
    let nodes = [
        gpu_node("empty", 64, 8),
        gpu_node("used", 64, 8),
        node("plain", 4, ""),
        gpu_pod("x", 4, 1, "spec: {nodeName: used}"),
    ];
    let mut world = World::configured(&with("AcceleratorPacking", ""), nodes);
    assert_eq!(
        world
            .add(pod("a", 3, ""))
            .add(gpu_pod("b", 4, 1, ""))
            .decide(),
        ["a on plain", "b on used"]
    );
}

#[test]
fn packing_does_not_leave_gpus_without_cpu() {
    let mut world = World::configured(
        &with("AcceleratorPacking", ""),
        [gpu_node("lean", 16, 4), gpu_node("rich", 96, 4)],
    );
    assert_eq!(
        world.add(gpu_pod("hungry", 15, 1, "")).decide(),
        ["hungry on rich"]
    );
}

#[test]
fn expressions_filter_and_score_and_follow_the_nodes() {
    let args = r#"filters: [{name: model, message: wrong model,
          expression: "node.metadata.labels.model == pod.metadata.annotations.model"}],
        scores: [{name: price, weight: 5,
          expression: "-double(node.metadata.annotations.price)"}]"#;
    let priced = |name, model: &str, price: &str| {
        node(
            name,
            9,
            &format!("metadata: {{labels: {{model: {model}}}, annotations: {{price: '{price}'}}}}"),
        )
    };
    let asking = |name, model: &str| {
        pod(
            name,
            1,
            &format!("metadata: {{annotations: {{model: {model}}}}}"),
        )
    };
    let mut world = World::configured(
        &with("Expression", args),
        [
            priced("dear", "a", "2.5"),
            priced("cheap", "a", "0.9"),
            node("bare", 9, ""),
        ],
    );
    assert_eq!(
        world.add(asking("p", "a")).add(asking("q", "b")).decide(),
        ["p on cheap", "q waits"]
    );
    assert!(
        world.reports["q"]
            .message
            .contains("1 node(s) made the expression model fail")
            && world.reports["q"].message.contains("2 wrong model")
    );
    assert_eq!(
        world
            .add(priced("cheap", "a", "9"))
            .add(asking("r", "a"))
            .decide(),
        ["r on dear"]
    );
    assert_eq!(world.add(priced("bare", "b", "1")).decide(), ["q on bare"]);
}

#[test]
fn mistakes_in_our_plugins_arguments_are_refused_at_start() {
    for (fields, expected) in [
        (
            with("Expression", "filters: [{name: a, expression: 'nod.x'}]"),
            "args.filters[0].expression",
        ),
        (
            with("Approval", "match: {namespace: [a]}"),
            "did you mean \"namespaces\"",
        ),
        (
            with("Approval", "endpoint: {url: 'http://a'}"),
            "args.endpoint.url",
        ),
        (
            "profiles: [{pluginConfig: [{name: Approval}]}]".to_owned(),
            "Approval has arguments and is not enabled",
        ),
    ] {
        let error = config(&fields).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_denied_pod_takes_no_room_and_evicts_nobody_until_the_denial_goes() {
    let decision = |uid: &str, decision: &str| {
        json!({
            "apiVersion": "windlass.dev/v1alpha1",
            "kind": "PodApproval",
            "metadata": {"name": "a", "namespace": "shop"},
            "spec": {"pod": {"name": "a", "uid": uid}, "decision": decision, "reason": "too dear"},
        })
    };
    let objects = [
        node("n1", 1, ""),
        pod("low", 1, "spec: {nodeName: n1}"),
        pod("a", 1, "spec: {priority: 9}"),
        decision("a", "Deny"),
    ];
    let mut world = World::configured(&with("Approval", ""), objects);
    assert_eq!(world.decide(), ["a waits"]);
    assert_eq!(
        &*world.reports["a"].message,
        "denied by the PodApproval \"a\": too dear"
    );
    assert_eq!(world.delete("low").decide(), NOTHING);
    assert_eq!(
        world.add(decision("an earlier pod", "Deny")).decide(),
        ["a on n1"]
    );
    assert!(world.reserved["a"].1.approval.is_some());
}

#[test]
fn a_kubelet_refuses_only_a_no_execute_taint() {
    for (effect, is_taken) in [("NoSchedule", true), ("NoExecute", false)] {
        let mut world = World::with([node(
            "n1",
            1,
            &format!("spec: {{taints: [{{key: a, effect: {effect}}}]}}"),
        )]);
        let pinned = pod("a", 1, "spec: {nodeName: n1}");
        assert_eq!(
            world
                .engine
                .explain(&"shop/a".into(), &pinned)
                .unwrap()
                .node
                .is_some(),
            is_taken
        );
    }
}
