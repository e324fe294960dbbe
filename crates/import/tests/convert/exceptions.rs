//! PolicyExceptions of both generations.

use crate::{Engine, assert_refused, cel_policies::validating, cluster_policy, import, pod};

const RULE: &str = "validate: {pattern: {metadata: {labels: {team: '?*'}}}}";

fn classic(resources: &str, rest: &str) -> String {
    format!(
        "{{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {{name: e, namespace: ops}}, \
         spec: {{exceptions: [{{policyName: p, ruleNames: [r, autogen-r]}}], \
         match: {{any: [{{resources: {{{resources}}}}}]}}, {rest}}}}}"
    )
}

fn in_cel(expression: &str) -> String {
    format!(
        "{}\n---\n{{apiVersion: policies.kyverno.io/v1, kind: PolicyException, metadata: {{name: e}}, \
         spec: {{policyRefs: [{{name: p, kind: ValidatingPolicy}}], \
         matchConditions: [{{name: c, expression: {expression:?}}}]}}}}",
        validating("has(object.metadata.labels)", "")
    )
}

#[test]
fn namespaces_and_names_become_an_exception_of_ours() {
    let exception = classic("kinds: [Pod], namespaces: [lab], names: ['debug*']", "");
    let both = format!("{exception}\n---\n{}", cluster_policy("Pod", RULE));

    for text in [
        both,
        in_cel("object.metadata.namespace == 'lab' && object.metadata.name == 'debug'"),
    ] {
        let imported = import(&text);
        assert!(
            imported
                .objects
                .iter()
                .any(|object| object["kind"] == "AdmissionException")
        );

        let engine = Engine::of(&imported);
        assert!(engine.allows(&pod("namespace: lab, name: debug", "")));
        assert!(!engine.allows(&pod("namespace: lab", "")));
        assert!(!engine.allows(&pod("name: debug", "")));
    }
}

#[test]
fn any_other_condition_becomes_a_part_of_the_rule() {
    let conditions = "conditions: {any: [\
        {key: '{{request.object.spec.containers[0].name}}', operator: Equals, value: agent}]}";
    let both = format!(
        "{}\n---\n{}",
        cluster_policy("Pod", RULE),
        classic("kinds: [Pod]", conditions)
    );

    for text in [
        both,
        in_cel("object.spec.containers[0].name == 'agent' // why"),
    ] {
        let engine = Engine::importing(&text);
        assert!(engine.allows(&pod("", "name: agent")));
        assert!(!engine.allows(&pod("", "")));
    }
}

#[test]
fn an_exception_needs_its_policy() {
    assert_refused(
        &classic("namespaces: [lab]", ""),
        "only together with the policy \"p\"",
    );
}
