//! Nothing passes for want of being loaded or checked.

use crate::{Printed, expect, plugin, pod, policy, run, stream};

const NO_LATEST: &str = "require: {images: {forbidLatest: true}}";

fn rule(group: &str, resource: &str, expression: &str) -> String {
    let target = format!(
        "{{apiGroups: ['{group}'], apiVersions: [v1], resources: [{resource}], \
         operations: [CREATE]}}"
    );
    policy(&format!(
        "rules: [{{name: r, spec: {{matchConstraints: {{resourceRules: [{target}]}}, \
         validations: [{{expression: {expression:?}}}]}}}}]"
    ))
}

fn explain(state: &str, manifests: &str) -> Printed {
    run(
        plugin("explain -f app.yaml --state state.yaml"),
        &[("state.yaml", state), ("app.yaml", manifests)],
    )
}

#[test]
fn the_files_join_the_state() {
    let selective = policy(&format!(
        "match: {{namespaceSelector: {{matchLabels: {{tier: prod}}}}}}, {NO_LATEST}"
    ));
    let namespace =
        "{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {tier: prod}}}";

    expect(explain(&selective, &pod("")), 0, &[]);
    expect(
        explain(&selective, &stream(&[&pod(""), namespace])),
        1,
        &["require/images"],
    );
    expect(
        explain("", &stream(&[&policy(NO_LATEST), &pod("")])),
        1,
        &["require/images"],
    );
}

#[test]
fn it_says_what_the_state_holds_and_what_it_ignores() {
    let foreign = "{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: p}}";

    expect(explain("", &pod("")), 0, &["the state has nothing"]);
    expect(
        explain(&stream(&[foreign, &policy("")]), &pod("")),
        0,
        &[
            "has 1 AdmissionPolicy",
            "ignored in the state: 1 ClusterPolicy",
        ],
    );
    expect(
        explain(&policy("").replace("windlass.dev", "windlass.io"), &pod("")),
        2,
        &["use windlass.dev/v1alpha1"],
    );
}

#[test]
fn rules_see_what_the_api_server_would_send() {
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}}";

    expect(
        explain(
            &rule("rbac.authorization.k8s.io", "roles", "object.rules == null"),
            role,
        ),
        0,
        &[],
    );
    expect(
        explain(
            &rule(
                "",
                "pods",
                "timestamp(object.metadata.creationTimestamp).getFullYear() > 2000",
            ),
            &pod(""),
        ),
        0,
        &[],
    );
}

#[test]
fn the_files_of_other_tools_are_skipped_with_a_note() {
    let files = [
        ("kustomization.yaml", "resources: [app.yaml]"),
        ("Chart.yaml", "{apiVersion: v2, name: c}"),
        ("app.yaml", &pod("")),
    ];
    expect(
        run(plugin("explain -f . --state app.yaml"), &files),
        0,
        &["kustomization.yaml", "Chart.yaml"],
    );
}

#[test]
fn a_rule_sees_the_user_that_is_named() {
    let files = [
        (
            "state.yaml",
            &*rule("", "pods", "request.userInfo.username == 'ann'"),
        ),
        ("app.yaml", &pod("")),
    ];

    expect(
        run(
            plugin("explain -f app.yaml --state state.yaml --as ann"),
            &files,
        ),
        0,
        &[],
    );
    expect(
        run(
            plugin("explain -f app.yaml --state state.yaml --as bob"),
            &files,
        ),
        1,
        &["rules/r"],
    );
}

#[test]
fn a_workload_whose_pods_are_denied_is_not_allowed_in_a_test() {
    let template = "{metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: c}]}}";
    let object = format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: d}}, \
         spec: {{selector: {{matchLabels: {{a: b}}}}, template: {template}}}}}"
    );
    let test = format!(
        "{{apiVersion: windlass.dev/v1alpha1, kind: PolicyTest, metadata: {{name: t}}, \
         state: [state.yaml],
          cases: [{{name: barren, object: {object}, expect: {{allowed: true}}}}]}}"
    );
    let state = policy(&format!("workloads: Ignore, {NO_LATEST}"));

    expect(
        run(
            plugin("test ."),
            &[("state.yaml", &state), ("a.test.yaml", &test)],
        ),
        1,
        &["barren"],
    );
}

#[test]
fn a_value_of_the_wrong_type_is_refused_and_an_unknown_field_is_named() {
    let config =
        |body: &str| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c}}, {body}}}");

    expect(
        explain("", &config("data: {debug: yes}")),
        2,
        &["data.debug"],
    );
    expect(
        explain("", &config("dta: {debug: 'yes'}")),
        0,
        &["dta is no field that we know"],
    );
}
