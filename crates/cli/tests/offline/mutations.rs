//! What mutations change, on any resource.

use serde_json::json;

use crate::{JOB, expect, explain_with, json_in, matching, mutating, policy, stream, test_case};

fn ttl() -> String {
    mutating(
        &matching("batch", "jobs", "CREATE"),
        "Object{spec: Object.spec{ttlSecondsAfterFinished: 60}}",
    )
}

#[test]
fn a_change_to_a_workload_is_shown_beside_that_to_its_pod() {
    let state = policy(&format!("defaults: {{labels: {{a: b}}}}, {}", ttl()));
    expect(
        explain_with("", &state, JOB),
        0,
        &[
            "changed  the Job",
            "+   ttlSecondsAfterFinished: 60",
            "changed  its pods",
            "a: b",
        ],
    );

    let answer = json_in(&explain_with("-o json", &state, JOB).text);
    let admission = &answer["results"][0]["admission"];
    assert_eq!(admission["mutated"]["kind"], "Pod");
    assert_eq!(
        admission["workload"]["patch"],
        json!([{"op": "add", "path": "/spec/ttlSecondsAfterFinished", "value": 60}])
    );
}

#[test]
fn warn_and_audit_say_what_would_change_and_change_nothing() {
    for (mode, label) in [("Warn", "warning"), ("Audit", "audit")] {
        let printed = explain_with("", &policy(&format!("mode: {mode}, {}", ttl())), JOB);
        assert!(!printed.text.contains("changed"), "{}", printed.text);
        expect(
            printed,
            0,
            &[label, "spec.ttlSecondsAfterFinished: would be set to 60"],
        );
    }
}

#[test]
fn a_test_can_expect_fields_of_the_workload() {
    let case = |seconds: u32| {
        let wanted = format!("{{spec: {{ttlSecondsAfterFinished: {seconds}}}}}");
        let fields = format!("object: {JOB}, expect: {{changed: true, mutatedWorkload: {wanted}}}");
        test_case(&policy(&ttl()), &fields)
    };

    expect(case(60), 0, &["1 passed"]);
    expect(case(5), 1, &["ttlSecondsAfterFinished: expected 5, got 60"]);
}

#[test]
fn a_definition_gives_the_list_keys_of_its_kind() {
    let definition = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, \
        metadata: {name: cacti.example.com}, spec: {group: example.com, scope: Namespaced, \
        names: {kind: Cactus, plural: cacti}, versions: [{name: v1, served: true, storage: true, \
        schema: {openAPIV3Schema: {type: object, properties: {arms: {type: array, \
        x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [side], \
        items: {type: object, properties: {side: {type: string}}}}}}}}]}}";
    let cactus = "{apiVersion: example.com/v1, kind: Cactus, metadata: {name: c}, \
        arms: [{side: left}]}";
    let state = policy(&mutating(
        &matching("example.com", "'*'", "CREATE"),
        "Object{arms: [Object.arms{side: 'right'}]}",
    ));

    expect(
        explain_with("", &state, cactus),
        1,
        &["give its definition"],
    );
    for (state, manifests) in [
        (stream(&[&state, definition]), stream(&[cactus])),
        (stream(&[&state]), stream(&[cactus, definition])),
    ] {
        let answer = json_in(&explain_with("-o json", &state, &manifests).text);
        let arms = &answer["results"][0]["admission"]["mutated"]["arms"];
        assert_eq!(arms.as_array().unwrap().len(), 2, "{answer}");
    }
}

#[test]
fn a_diff_shows_no_value_of_a_secret() {
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, \
        data: {name: bmFtZQ==, old: b2xk}}";
    let state = policy(&mutating(
        &matching("", "secrets", "CREATE"),
        "Object{data: {'old': 'bmV3'}}",
    ));

    let printed = explain_with("", &state, secret);
    for value in ["bmFtZQ", "b2xk", "bmV3"] {
        assert!(!printed.text.contains(value), "{}", printed.text);
    }
    expect(printed, 0, &["(hidden, new)"]);
    assert!(
        !explain_with("-o json", &state, secret)
            .text
            .contains("bmV3")
    );
}

#[test]
fn a_namespace_among_the_files_has_the_labels_that_a_mutation_gives_it() {
    let labelling = policy(&mutating(
        &matching("", "namespaces", "CREATE"),
        "Object{metadata: Object.metadata{labels: {'strict': 'yes'}}}",
    ));
    let strict = policy(
        "match: {namespaceSelector: {matchLabels: {strict: 'yes'}}}, require: {nonRoot: {}}",
    );
    let state = stream(&[&labelling, &strict.replace("name: rules", "name: strict")]);
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: new}}";

    expect(explain_with("-n new", &state, JOB), 0, &["admitted"]);
    let both = stream(&[namespace, JOB]);
    expect(
        explain_with("-n new", &state, &both),
        1,
        &["require/nonRoot"],
    );
}

#[test]
fn the_examples_pass_their_own_tests() {
    let mut command = crate::plugin("test");
    command.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../manifests/examples/tests"
    ));
    expect(crate::run(command, &[]), 0, &["passed"]);
}
