use windlass_admission::Policy;

use crate::world::*;

const EVERYTHING: &str = "matchConstraints: {resourceRules: [{apiGroups: ['*'], \
    apiVersions: ['*'], operations: ['*'], resources: ['*/*']}]}";

fn spec(fields: &str) -> String {
    format!("{{rules: [{{name: r, params: {{max: 2}}, spec: {{{EVERYTHING}, {fields}}}}}]}}")
}

#[test]
fn a_rule_sees_params_variables_and_the_namespace() {
    let mut world = policy(&spec(
        r#"variables: [{name: count, expression: object.spec.replicas}],
        validations: [{expression: "variables.count <= params.max", reason: Forbidden,
          messageExpression:
            "'%d is too many for %s'.format([variables.count, namespaceObject.metadata.name])"}],
        auditAnnotations: [{key: count, valueExpression: "string(variables.count)"}]"#,
    ));
    world.namespace = yaml("{metadata: {name: shop}}");
    let (_, verdict) = world.admit(create(&yaml(
        "{apiVersion: a.example/v1, kind: Herd, metadata: {namespace: shop}, spec: {replicas: 3}}",
    )));
    let (reason, message) = verdict.denial().unwrap();
    assert_eq!(
        (reason.code(), &*message),
        (403, "[main rules/r] 3 is too many for shop")
    );
    assert_eq!(verdict.audit_annotations()["count"], "3");
}

#[test]
fn an_error_follows_the_failure_policy_unless_a_condition_is_false() {
    let rows = [
        ("validations: [{expression: object.nope}]", false),
        (
            "validations: [{expression: object.nope}], failurePolicy: Ignore",
            true,
        ),
        (
            "validations: [{expression: 'true'}], \
             matchConditions: [{name: a, expression: object.nope}]",
            false,
        ),
        (
            "validations: [{expression: 'false'}], \
             matchConditions: [{name: a, expression: object.nope}, {name: b, expression: 'false'}]",
            true,
        ),
    ];
    for (fields, allowed) in rows {
        assert_eq!(
            policy(&spec(fields)).allows(create(&pod("{}"))),
            allowed,
            "{fields}"
        );
    }
}

#[test]
fn rules_apply_to_delete_and_connect() {
    let world = policy(&spec(
        "validations: [{expression: \"request.operation == 'DELETE' \
         ? !has(oldObject.spec.hostPID) : !('sh' in object.command)\"}]",
    ));
    let requests = [
        delete(&pod("{}")),
        delete(&pod("{hostPID: true}")),
        exec("[]"),
    ];
    assert_eq!(
        requests.map(|request| world.allows(request)),
        [true, false, false]
    );
}

#[test]
fn no_rule_keeps_a_policy_from_being_repaired() {
    let world = policy(&spec("validations: [{expression: 'false'}]"));
    let policy_object = |spec: &str| {
        yaml(&format!(
            "{{apiVersion: windlass.dev/v1alpha1, kind: AdmissionPolicy, metadata: {{name: p}}, \
             spec: {spec}}}"
        ))
    };
    let good = policy_object("{}");
    let bad = policy_object(&spec("validations: [{expression: '1 +'}]"));

    let requests = [
        update(&bad, &good),
        delete(&bad),
        update(&bad, &bad),
        create(&bad),
    ];
    assert_eq!(
        requests
            .map(|request| world.allows(request.field("resource.resource", "admissionpolicies"))),
        [true, true, true, false]
    );
}

#[test]
fn what_is_unsupported_or_malformed_is_refused_by_name() {
    let rows = [
        (
            r#"validations: [{expression: "has(resource.Get('v1', 'secrets', 'a', 'b').data)"}]"#,
            "no Secret can be read",
        ),
        (
            "validations: [{expression: 'object.a ==  )'}]",
            "validations[0].expression: syntax error at line 1, column 14",
        ),
        ("validation: []", "unknown field `validation`"),
    ];
    for (fields, words) in rows {
        let error = Policy::compile(&named("bad", &spec(fields)))
            .unwrap_err()
            .to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_preview_says_when_a_rule_wants_another_version() {
    let world = policy(&rules(&[rule(
        "r",
        ["autoscaling", "v2", "horizontalpodautoscalers"],
        "CREATE",
        "false",
    )]));
    let scaler = yaml(
        "{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, \
         metadata: {name: a, namespace: shop}}",
    );
    let verdict = world
        .set()
        .preview(&scaler, "horizontalpodautoscalers", &world.facts())
        .verdict;

    assert!(
        verdict.allowed() && verdict.notes[0].contains("[main rules/r] is not checked"),
        "{verdict:?}"
    );
}

#[test]
fn only_rules_that_name_different_versions_need_another_entry() {
    let layers = |others: &[[&str; 3]]| {
        let all = [["autoscaling", "v2", "horizontalpodautoscalers"]]
            .iter()
            .chain(others);
        let all = all
            .enumerate()
            .map(|(index, target)| rule(&format!("r{index}"), *target, "CREATE", "true"));
        policy(&rules(&Vec::from_iter(all)))
            .set()
            .interests()
            .enforce
            .len()
    };

    assert_eq!(
        layers(&[["", "v1", "pods"], ["policy", "v1", "poddisruptionbudgets"]]),
        1
    );
    assert_eq!(
        layers(&[["autoscaling", "v1", "horizontalpodautoscalers"]]),
        2
    );
    assert_eq!(layers(&[["*", "*", "*"]]), 2);
}

#[test]
fn a_rule_on_objects_in_no_namespace_is_refused_under_a_match_of_namespaces() {
    let rule = rule(
        "r",
        ["rbac.authorization.k8s.io", "v1", "clusterrolebindings"],
        "CREATE",
        "false",
    );
    let spec = format!("{{match: {{namespaces: ['*']}}, rules: [{rule}]}}");

    assert!(
        Policy::compile(&named("p", &spec))
            .unwrap_err()
            .message
            .contains("lie in no namespace")
    );
}

#[test]
fn an_exception_covers_objects_in_no_namespace_by_name() {
    let spec = rules(&[rule(
        "r",
        ["rbac.authorization.k8s.io", "v1", "clusterrolebindings"],
        "CREATE",
        "false",
    )]);
    let world = policy(&spec)
        .exception("{policy: main, reason: test, rules: [rules/r], clusterObjects: ['ops-*']}");
    let binding = |name: &str| {
        yaml(&format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, \
             metadata: {{name: {name}}}}}"
        ))
    };
    assert_eq!(
        ["ops-admin", "dev-admin"].map(|name| world.allows(create(&binding(name)))),
        [true, false]
    );

    let idle = yaml(
        "{apiVersion: windlass.dev/v1alpha1, kind: AdmissionException, metadata: {name: e},
        spec: {policy: main, reason: r, rules: [rules/r], match: {namespaces: ['*']}}}",
    );
    assert!(world.denial(create(&idle)).contains("clusterObjects"));
}
