//! Kubernetes' own policies with their bindings, and Gatekeeper's constraints.

use serde_json::json;

use crate::{Engine, assert_refused, cel_policies::PODS, deployment_of, import, pod};

const HEAD: &str = "apiVersion: admissionregistration.k8s.io/v1, kind";

fn bound(binding: &str) -> String {
    format!(
        "{{{HEAD}: ValidatingAdmissionPolicy, metadata: {{name: p}}, spec: {{{PODS}, \
         paramKind: {{apiVersion: v1, kind: ConfigMap}}, \
         validations: [{{expression: 'object.spec.containers[0].image == params.data.image'}}]}}}}\n---\n\
         {{{HEAD}: ValidatingAdmissionPolicyBinding, metadata: {{name: b}}, \
         spec: {{policyName: p, validationActions: [Deny], {binding}}}}}\n---\n\
         {{apiVersion: v1, kind: ConfigMap, metadata: {{name: c, namespace: ops}}, data: {{image: good}}}}"
    )
}

fn constraint(engine: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: templates.gatekeeper.sh/v1, kind: ConstraintTemplate, metadata: {{name: needlabel}}, \
         spec: {{crd: {{spec: {{names: {{kind: NeedLabel}}, validation: {{openAPIV3Schema: \
         {{properties: {{key: {{default: team}}}}}}}}}}}}, \
         targets: [{{code: [{{engine: {engine}, source: {{validations: [{{expression: \
         'variables.params.key in variables.anyObject.metadata.?labels.orValue({{}})'}}]}}}}]}}]}}}}\n---\n\
         {{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: NeedLabel, metadata: {{name: c}}, \
         spec: {{parameters: {{}}, {spec}}}}}"
    )
}

#[test]
fn a_binding_gives_its_params_and_narrows_the_policy() {
    let engine = Engine::importing(&bound(
        "paramRef: {name: c, namespace: ops}, \
         matchResources: {namespaceSelector: {matchLabels: {team: shop}}}",
    ));

    assert!(engine.allows(&pod("", "image: good")));
    assert!(!engine.allows(&pod("", "")));
    assert!(engine.allows(&pod("namespace: lab", "")));
    assert!(engine.allows(&deployment_of(&pod("", ""))));
}

#[test]
fn missing_params_and_bindings_are_asked_for() {
    let text = bound("paramRef: {name: other, namespace: ops}");
    assert_refused(&text, "the params are not among the inputs");
    assert_refused(text.split("---").next().unwrap(), "give its bindings too");
}

#[test]
fn a_mutating_admission_policy_mutates_as_before() {
    let text = format!(
        "{{{HEAD}: MutatingAdmissionPolicy, metadata: {{name: p}}, spec: {{{PODS}, \
         mutations: [{{patchType: ApplyConfiguration, applyConfiguration: \
         {{expression: \"Object{{metadata: Object.metadata{{labels: {{'a': 'b'}}}}}}\"}}}}]}}}}\n---\n\
         {{{HEAD}: MutatingAdmissionPolicyBinding, metadata: {{name: b}}, spec: {{policyName: p}}}}"
    );

    let mutated = Engine::importing(&text).create(&pod("", "")).mutated;
    assert_eq!(mutated["metadata"]["labels"], json!({"a": "b"}));
}

#[test]
fn a_constraint_keeps_its_match_and_the_defaults_of_its_parameters() {
    let scope = "match: {kinds: [{apiGroups: [''], kinds: [Pod]}], excludedNamespaces: ['dev-*']}";
    let engine = Engine::importing(&constraint("K8sNativeValidation", scope));

    assert!(engine.allows(&pod("labels: {team: a}", "")));
    assert!(!engine.allows(&pod("", "")));
    assert!(engine.allows(&pod("namespace: dev-1", "")));
}

#[test]
fn a_dry_run_stays_one_and_rego_is_refused() {
    let imported = import(&constraint(
        "K8sNativeValidation",
        "enforcementAction: dryrun",
    ));
    assert_eq!(imported.objects[0]["spec"]["mode"], "Audit");
    assert_refused(&constraint("Rego", ""), "only Rego");
}
