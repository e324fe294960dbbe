//! ValidatingPolicy and MutatingPolicy.

use serde_json::json;

use crate::{Engine, assert_refused, deployment_of, import, pod};

pub const PODS: &str = "matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], \
    operations: [CREATE, UPDATE], resources: [pods]}]}";

pub fn validating(expression: &str, rest: &str) -> String {
    format!(
        "{{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {{name: p}}, \
         spec: {{{PODS}, validations: [{{expression: {expression:?}}}], {rest}}}}}"
    )
}

#[test]
fn the_actions_become_the_mode() {
    for (rest, mode) in [
        ("", "Enforce"),
        ("validationActions: [Audit]", "Audit"),
        ("validationActions: [Audit, Warn]", "Warn"),
        (
            "validationActions: [Deny], evaluation: {admission: {enabled: false}}",
            "Audit",
        ),
    ] {
        assert_eq!(
            import(&validating("true", rest)).objects[0]["spec"]["mode"],
            mode,
            "{rest}"
        );
    }
}

#[test]
fn workloads_are_judged_unless_autogen_is_off() {
    let expression = "object.spec.containers.all(c, has(c.workingDir))";
    let workload = deployment_of(&pod("", ""));
    assert!(!Engine::importing(&validating(expression, "")).allows(&workload));

    let off = "autogen: {podControllers: {controllers: []}}";
    assert!(Engine::importing(&validating(expression, off)).allows(&workload));
}

#[test]
fn a_policy_that_denies_outright_stops_every_update() {
    let engine = Engine::importing(&validating("false", ""));
    assert!(
        !engine
            .update(&pod("", ""), &pod("labels: {a: b}", ""))
            .allowed()
    );
}

#[test]
fn one_patch_can_fill_the_empty_map_that_another_has_added() {
    let patch = |path: &str, value: &str| {
        let expression = format!("[JSONPatch{{op: 'add', path: '{path}', value: {value}}}]");
        format!("{{patchType: JSONPatch, jsonPatch: {{expression: {expression:?}}}}}")
    };
    let policy = format!(
        "{{apiVersion: policies.kyverno.io/v1, kind: MutatingPolicy, metadata: {{name: p}}, \
         spec: {{{PODS}, mutations: [{}, {}]}}}}",
        patch("/metadata/labels", "{}"),
        patch("/metadata/labels/a", "'b'"),
    );

    let mutated = Engine::importing(&policy).create(&pod("", "")).mutated;
    assert_eq!(mutated["metadata"]["labels"], json!({"a": "b"}));
}

#[test]
fn a_library_that_we_lack_is_refused_at_its_expression() {
    let policy = validating("http.Get('https://example.com').ok", "");
    assert_refused(&policy, "spec.validations[0].expression");
}
