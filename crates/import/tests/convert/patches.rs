//! A classic rule's `mutate`.

use serde_json::{Value, json};

use crate::{Engine, assert_refused, cluster_policy, pod};

fn mutated(mutate: &str, object: &Value) -> Value {
    let engine = Engine::importing(&cluster_policy("Pod", &format!("mutate: {{{mutate}}}")));
    let preview = engine.create(object);
    assert!(
        preview.verdict.allowed(),
        "{:?}",
        preview.verdict.violations
    );
    preview.mutated
}

#[test]
fn a_field_is_added_only_if_it_is_absent() {
    let patch =
        "patchStrategicMerge: {metadata: {labels: {+(team): ops, a/b: '{{request.namespace}}'}}}";

    for (metadata, team) in [("", "ops"), ("labels: {team: web, a/b: old}", "web")] {
        let labels = &mutated(patch, &pod(metadata, ""))["metadata"]["labels"];
        assert_eq!(*labels, json!({"team": team, "a/b": "shop"}));
    }
}

#[test]
fn a_condition_chooses_the_items_to_patch() {
    let patch = "patchStrategicMerge: {spec: {containers: [{(image): '*:dev', workingDir: /tmp}]}}";
    let mut object = pod("", "");
    let containers = object["spec"]["containers"].as_array_mut().unwrap();
    containers.push(json!({"name": "second", "image": "app:dev"}));

    let containers = &mutated(patch, &object)["spec"]["containers"];
    assert_eq!(containers[0]["workingDir"], Value::Null);
    assert_eq!(containers[1]["workingDir"], "/tmp");
}

#[test]
fn a_global_anchor_guards_the_whole_patch() {
    let patch = "patchStrategicMerge: {spec: {containers: [{<(image): 'corp.io/*'}], \
        imagePullSecrets: [{name: corp}]}}";
    let secrets = |image| mutated(patch, &pod("", image))["spec"]["imagePullSecrets"].take();

    assert_eq!(secrets("image: corp.io/a"), json!([{"name": "corp"}]));
    assert_eq!(secrets(""), Value::Null);
}

#[test]
fn a_json_patch_makes_missing_parents_and_forgives_a_missing_target() {
    let operations = json!([
        {"op": "add", "path": "/spec/tolerations/-", "value": {"key": "gpu", "operator": "Exists"}},
        {"op": "add", "path": "/metadata/annotations/a~1b", "value": "c"},
        {"op": "remove", "path": "/metadata/labels/old"},
    ]);
    let patch = format!("patchesJson6902: {:?}", operations.to_string());

    let after = mutated(&patch, &pod("", ""));
    assert_eq!(
        after["spec"]["tolerations"],
        json!([{"key": "gpu", "operator": "Exists"}])
    );
    assert_eq!(after["metadata"]["annotations"], json!({"a/b": "c"}));

    let after = mutated(&patch, &pod("labels: {old: a, new: b}", ""));
    assert_eq!(after["metadata"]["labels"], json!({"new": "b"}));
}

#[test]
fn foreach_patches_each_item() {
    let patch = "foreach: [{list: request.object.spec.containers, patchStrategicMerge: \
        {spec: {containers: [{name: '{{element.name}}', image: 'mirror.io/{{element.image}}'}]}}}]";

    assert_eq!(
        mutated(patch, &pod("", ""))["spec"]["containers"][0]["image"],
        "mirror.io/app:1"
    );
}

#[test]
fn an_escaped_reference_is_left_for_the_kubelet() {
    let patch = r"patchStrategicMerge: {spec: {containers: [{(name): '*', args: ['\$(POD)']}]}}";
    let after = mutated(patch, &pod("", ""));

    assert_eq!(after["spec"]["containers"][0]["args"], json!(["$(POD)"]));
}

#[test]
fn pasted_text_becomes_the_number_that_its_field_holds() {
    let patch = "patchesJson6902: '[{op: add, path: /spec/activeDeadlineSeconds, \
        value: {{request.object.metadata.labels.limit}} }]'";
    let after = mutated(patch, &pod("labels: {limit: '90'}", ""));

    assert_eq!(after["spec"]["activeDeadlineSeconds"], 90);
}

#[test]
fn a_patch_that_would_change_the_wrong_place_is_refused() {
    for (mutate, says) in [
        (
            "patchStrategicMerge: {spec: {tolerations: [{key: a, +(operator): Exists}]}}",
            "which items",
        ),
        (
            "patchesJson6902: '[{op: add, path: /spec/containers/0, value: {name: s, image: s}}, \
             {op: add, path: /spec/containers/0/args/-, value: a}]'",
            "an earlier one has changed",
        ),
        (
            "foreach: [{list: request.object.spec.containers, \
             patchStrategicMerge: {metadata: {labels: {+(first): '{{element.name}}'}}}}]",
            "first element",
        ),
        (
            "foreach: [{list: request.object.spec.containers, \
             patchesJson6902: '[{op: add, path: /metadata/finalizers/-, value: a.io/b}]'}]",
            "for every element",
        ),
    ] {
        assert_refused(
            &cluster_policy("Pod", &format!("mutate: {{{mutate}}}")),
            says,
        );
    }
}
