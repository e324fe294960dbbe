use windlass_admission::Policy;

use crate::world::*;

const EVERYTHING: &str = "matchConstraints: {resourceRules: [{apiGroups: ['*'], apiVersions: ['*'], operations: ['*'], resources: ['*/*']}]}";

fn spec(fields: &str) -> String {
    format!("{{rules: [{{name: r, params: {{max: 2}}, spec: {{{EVERYTHING}, {fields}}}}}]}}")
}

#[test]
fn a_rule_sees_params_variables_and_the_namespace() {
    let mut world = policy(&spec(
        r#"variables: [{name: count, expression: object.spec.replicas}],
        validations: [{expression: "variables.count <= params.max", reason: Forbidden,
          messageExpression: "'%d is too many for %s'.format([variables.count, namespaceObject.metadata.name])"}],
        auditAnnotations: [{key: count, valueExpression: "string(variables.count)"}]"#,
    ));
    world.namespace = yaml("{metadata: {name: shop}}");
    let (_, verdict) = world.admit(create(&with(deployment(&pod("{}")), "spec.replicas", "3")));
    let (reason, message) = verdict.denial().unwrap();
    assert_eq!((reason.code(), &*message), (403, "[main rules/r] 3 is too many for shop"));
    assert_eq!(verdict.audit_annotations()["count"], "3");
}

#[test]
fn an_error_follows_the_failure_policy_unless_a_condition_is_false() {
    let rows = [
        ("validations: [{expression: object.nope}]", false),
        ("validations: [{expression: object.nope}], failurePolicy: Ignore", true),
        ("validations: [{expression: 'true'}], matchConditions: [{name: a, expression: object.nope}]", false),
        (
            "validations: [{expression: 'false'}], matchConditions: [{name: a, expression: object.nope}, {name: b, expression: 'false'}]",
            true,
        ),
    ];
    for (fields, allowed) in rows {
        assert_eq!(policy(&spec(fields)).allows(create(&pod("{}"))), allowed, "{fields}");
    }
}

#[test]
fn rules_apply_to_delete_and_connect() {
    let world = policy(&spec(
        r#"validations: [{expression: "request.operation == 'DELETE' ? !has(oldObject.spec.hostPID) : !('sh' in object.command)"}]"#,
    ));
    let requests = [delete(&pod("{}")), delete(&pod("{hostPID: true}")), exec("[]")];
    assert_eq!(requests.map(|request| world.allows(request)), [true, false, false]);
}

#[test]
fn no_rule_keeps_a_policy_from_being_repaired() {
    let world = policy(&spec("validations: [{expression: 'false'}]"));
    let own = |spec: &str| {
        yaml(&format!(
            "{{apiVersion: windlass.dev/v1alpha1, kind: AdmissionPolicy, metadata: {{name: p}}, spec: {spec}}}"
        ))
    };
    let (good, bad) = (own("{}"), own(&spec("validations: [{expression: '1 +'}]")));
    let requests = [update(&bad, &good), delete(&bad), update(&bad, &bad), create(&bad)];
    assert_eq!(
        requests.map(|request| world.allows(request.field("resource.resource", "admissionpolicies"))),
        [true, true, true, false]
    );
}

#[test]
fn what_is_unsupported_or_malformed_is_refused_by_name() {
    let rows = [
        (r#"validations: [{expression: "authorizer.group('').allowed()"}]"#, "authorizer"),
        (
            "validations: [{expression: 'object.a ==  )'}]",
            "validations[0].expression: syntax error at line 1, column 14",
        ),
        ("validation: []", "unknown field `validation`"),
    ];
    for (fields, words) in rows {
        let error = Policy::compile(&named("bad", &spec(fields))).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn another_version_of_a_resource_does_not_slip_past_an_equivalent_rule() {
    let spec = |policy: &str| {
        let other =
            "[{apiGroups: [apps], apiVersions: [v2], operations: [CREATE], resources: [deployments]}]";
        format!(
            "{{rules: [{{name: r, spec: {{matchConstraints: {{matchPolicy: {policy}, resourceRules: {other}}}, validations: [{{expression: 'false'}}]}}}}]}}"
        )
    };
    assert_eq!(
        ["Equivalent", "Exact"].map(|own| policy(&spec(own)).allows(create(&deployment(&pod("{}"))))),
        [false, true]
    );
}
