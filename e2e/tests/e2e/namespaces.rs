use serde_json::{Value, json};
use windlass_e2e::becomes;

use crate::stage::{Stage, assert_says};

const TEMPLATE: &str = "NamespaceTemplate";
const CLOSED: &str = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, \
    metadata: {name: closed}, spec: {podSelector: {}}}";

fn binding(role: &str, subject: &str) -> String {
    let role = format!("{{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {role}}}");
    format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: team}}, \
         roleRef: {role}, subjects: [{subject}]}}"
    )
}

#[test]
fn objects_are_created_repaired_replaced_and_pruned() {
    let stage = Stage::shared();
    let team = "{kind: Group, name: team}";
    stage.enact(
        TEMPLATE,
        &format!("resources: [{CLOSED}, {}]", binding("view", team)),
    );

    stage.patch(
        "networkpolicy/closed",
        "{metadata: {labels: {theirs: kept}}, spec: {ingress: [{}]}}",
    );
    let policy = stage.expect("networkpolicy/closed", "/spec/ingress", Value::Null);
    assert_eq!(policy["metadata"]["labels"]["theirs"], "kept");

    stage.kubectl("delete networkpolicy/closed --wait=false");
    stage.expect(
        "networkpolicy/closed",
        "/metadata/labels",
        json!({"windlass.dev/templated": "true"}),
    );

    stage.enact(TEMPLATE, &format!("resources: [{}]", binding("edit", team)));
    stage.expect("rolebinding/team", "/roleRef/name", "edit");
    becomes(|| stage.get("networkpolicy/closed"), Value::Null);
    stage.patch(
        "namespacetemplate/$NS",
        "spec: {match: {namespaces: [elsewhere]}}",
    );
    becomes(|| stage.get("rolebinding/team"), Value::Null);
}

#[test]
fn what_leaves_the_template_leaves_the_object() {
    let stage = Stage::shared();
    let account = |rest: &str| {
        format!(
            "resources: [{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: app{rest}}}]"
        )
    };
    stage.enact(
        TEMPLATE,
        &account(", annotations: {example.com/role: admin}}, imagePullSecrets: [{name: a}]"),
    );
    stage.enact(TEMPLATE, &account("}"));
    let stored = stage.expect("serviceaccount/app", "/metadata/annotations", Value::Null);
    assert!(stored["imagePullSecrets"].is_null());
}

#[test]
fn an_object_that_someone_else_made_is_left_alone() {
    let stage = Stage::shared();
    stage.apply(CLOSED.replace("podSelector: {}", "podSelector: {}, ingress: [{}]"));
    let theirs = stage.get("networkpolicy/closed");

    stage.apply(stage.ours(TEMPLATE, &format!("resources: [{CLOSED}]")));
    assert_says(
        &stage.expect_reason("namespacetemplate/$NS", "Ready", "NotApplied"),
        &["NetworkPolicy", "did not make it"],
    );
    stage.enact(TEMPLATE, "resources: []");
    assert_eq!(stage.get("networkpolicy/closed"), theirs);
}

#[test]
fn only_listed_roles_are_bound_and_never_to_the_controller() {
    let stage = Stage::shared();
    for (role, subject, why) in [
        ("cluster-admin", "{kind: Group, name: team}", "forbidden"),
        (
            "edit",
            "{kind: ServiceAccount, name: windlass-controller, namespace: windlass-system}",
            "own account",
        ),
        (
            "edit",
            "{kind: Group, name: 'system:authenticated'}",
            "own account",
        ),
    ] {
        stage.apply(stage.ours(
            TEMPLATE,
            &format!("resources: [{}]", binding(role, subject)),
        ));
        assert_says(
            &stage.expect_reason("namespacetemplate/$NS", "Ready", "NotApplied"),
            &[why],
        );
        stage.kubectl("delete namespacetemplate/$NS");
    }

    let as_controller =
        "--as=system:serviceaccount:windlass-system:windlass-controller -n kube-system";
    let refusal = stage
        .try_kubectl(&format!(
            "{as_controller} create rolebinding x --clusterrole=view --group=a --dry-run=server"
        ))
        .unwrap_err();
    assert_says(&refusal, &["exempt namespaces"]);
}
