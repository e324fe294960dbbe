use serde_json::{Value, json};
use windlass_e2e::{becomes, eventually};

use crate::{
    examples::example,
    stage::{CLUSTER, Stage, assert_says, pod},
};

const TEMPLATE: &str = "NamespaceTemplate";
const HOME: &str = "-n windlass-system";
const AS_CONTROLLER: &str = "--as=system:serviceaccount:windlass-system:windlass-controller";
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

    let as_controller = format!("{AS_CONTROLLER} -n kube-system");
    let refusal = stage
        .try_kubectl(&format!(
            "{as_controller} create rolebinding x --clusterrole=view --group=a --dry-run=server"
        ))
        .unwrap_err();
    assert_says(&refusal, &["exempt namespaces"]);
}

/// Waits until the template is not applied for a reason that has these words, and returns it.
#[track_caller]
fn expect_problem(stage: &Stage, words: &str) -> String {
    eventually(|| {
        let message = stage.expect_reason("namespacetemplate/$NS", "Ready", "NotApplied");
        if message.contains(words) {
            Ok(message)
        } else {
            Err(message)
        }
    })
}

#[test]
fn values_follow_the_namespace_and_a_missing_one_deletes_nothing() {
    let stage = Stage::shared();
    stage.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NS-bare}}");
    stage.kubectl("annotate namespace $NS owner=$(params.name)");
    stage.apply(stage.ours(
        TEMPLATE,
        r#"{match: {namespaces: [$NS, $NS-bare]},
            params: [{name: name, fieldPath: metadata.name},
              {name: owner, fieldPath: "metadata.annotations['owner']"}],
            resources: [{apiVersion: v1, kind: ConfigMap, metadata: {name: about},
              data: {text: "$(params.name) of $(params.owner)"}}]}"#,
    ));
    let text = |owner: &str| format!("{} of {owner}", stage.namespace);

    stage.expect("configmap/about", "/data/text", text("$(params.name)"));
    expect_problem(
        &stage,
        "-bare/about: the namespace has no metadata.annotations['owner']",
    );

    stage.kubectl("annotate namespace $NS $NS-bare owner=ann --overwrite");
    stage.wait("namespacetemplate/$NS", "Ready");
    let before = stage.expect("configmap/about", "/data/text", text("ann"));

    stage.kubectl("annotate namespace $NS owner-");
    expect_problem(&stage, &format!("{}/about", stage.namespace));
    assert_eq!(stage.get("configmap/about"), before);

    stage.patch(
        "namespacetemplate/$NS",
        "spec: {params: [{name: nmae, fieldPath: metadata.name}]}",
    );
    assert_says(
        &stage.expect_reason("namespacetemplate/$NS", "Ready", "Invalid"),
        &["spec.resources[0].data.text", "did you mean"],
    );
    assert_eq!(stage.get("configmap/about"), before);
}

#[test]
fn a_role_grants_no_more_than_the_chart_allows() {
    let stage = Stage::shared();
    let bound =
        |role: &str| binding(role, "{kind: User, name: ann}").replace("ClusterRole", "Role");
    let with_role = |rules: &str| {
        format!(
            "resources: [{}, {{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, \
             metadata: {{name: reader}}, rules: [{rules}]}}]",
            bound("reader")
        )
    };
    let rule = |resource: &str, verb: &str| {
        format!("{{apiGroups: [''], resources: ['{resource}'], verbs: ['{verb}']}}")
    };

    stage.enact(TEMPLATE, &with_role(""));
    stage.enact(TEMPLATE, &with_role(&rule("endpoints", "get")));
    becomes(|| stage.can("ann", "get endpoints"), true);
    stage.patch(
        "role/reader",
        &format!("rules: [{}]", rule("secrets", "get")),
    );
    let allowed = stage.expect("role/reader", "/rules/0/resources/0", "endpoints");

    // The controller itself may list pods, so RBAC alone would let the first of these through.
    for (resource, verb) in [("pods", "list"), ("*", "get"), ("endpoints", "*")] {
        stage.apply(stage.ours(TEMPLATE, &with_role(&rule(resource, verb))));
        let generation = stage.get("namespacetemplate/$NS")["metadata"]["generation"].take();
        stage.expect(
            "namespacetemplate/$NS",
            "/status/observedGeneration",
            generation,
        );
        expect_problem(&stage, "controller.grantableRules");
        assert_eq!(stage.get("role/reader"), allowed);
    }

    stage.kubectl("create role theirs --verb=get --resource=secrets");
    stage.apply(stage.ours(TEMPLATE, &format!("resources: [{}]", bound("theirs"))));
    expect_problem(&stage, "which this template has not made");
    assert_eq!(stage.get("rolebinding/team")["roleRef"]["name"], "reader");
    becomes(|| stage.get("role/reader"), Value::Null);
}

#[test]
fn copies_follow_their_originals_and_outlast_them() {
    let stage = Stage::shared();
    stage.kubectl(&format!(
        "{HOME} create configmap copied --from-literal=a=one"
    ));
    stage.kubectl(&format!(
        "{HOME} create secret generic copied --from-literal=a=one"
    ));
    stage.enact(
        TEMPLATE,
        "copies: [{kind: Secret, name: copied}, {kind: ConfigMap, name: copied}]",
    );
    stage.expect("secret/copied", "/data/a", "b25l");

    stage.patch(
        &format!("{HOME} configmap/copied"),
        "data: {a: null, b: two}",
    );
    stage.expect("configmap/copied", "/data", json!({"b": "two"}));
    stage.patch(&format!("{HOME} secret/copied"), "stringData: {a: two}");
    stage.expect("secret/copied", "/data/a", "dHdv");
    stage.patch("secret/copied", "{immutable: true, stringData: {a: mine}}");
    let copy = stage.expect("secret/copied", "/data/a", "dHdv");

    stage.kubectl(&format!("{HOME} delete secret copied"));
    expect_problem(&stage, "its copies stay");
    assert_eq!(stage.get("secret/copied"), copy);

    stage.kubectl(&format!(
        "{HOME} create secret generic copied --type=a/b --from-literal=a=one"
    ));
    stage.expect("secret/copied", "/type", "a/b");
    stage.enact(TEMPLATE, "copies: []");
    becomes(|| stage.get("secret/copied"), Value::Null);
    stage.kubectl(&format!("{HOME} delete secret/copied configmap/copied"));
}

#[test]
fn only_the_secrets_that_the_chart_lists_are_within_reach() {
    let stage = Stage::shared();
    stage.apply(stage.ours(
        TEMPLATE,
        "copies: [{kind: Secret, name: windlass-webhook-tls}]",
    ));
    expect_problem(&stage, "controller.copyableSecrets");
    assert!(stage.list("secrets").is_empty());

    for line in [
        "get secrets",
        "get secret windlass-webhook-tls -n windlass-system",
    ] {
        let refusal = stage.try_kubectl(&format!("{AS_CONTROLLER} {line}"));
        assert_says(&refusal.unwrap_err(), &["forbidden"]);
    }
    for metadata_and_type in [
        "metadata: {name: other}",
        "metadata: {name: copied, annotations: {kubernetes.io/service-account.name: default}}, \
         type: kubernetes.io/service-account-token",
    ] {
        let secret = format!("---\n{{apiVersion: v1, kind: Secret, {metadata_and_type}}}");
        let words = [AS_CONTROLLER, "create", "--dry-run=server", "-f", "-"];
        let refusal = stage.run("kubectl", &words, &secret);
        assert_says(&refusal.unwrap_err(), &["controller.copyableSecrets"]);
    }

    for name in ["windlass-webhook-tls", "machines"] {
        let values = json!({"controller": {
            "controllers": {"namespaceTemplate": true},
            "providerSecrets": ["machines"],
            "copyableSecrets": [name],
        }});
        let line =
            "template windlass charts/windlass -n windlass-system --kube-version 1.34.0 -f -";
        let refusal = CLUSTER.run(
            "helm",
            &Vec::from_iter(line.split(' ')),
            &values.to_string(),
        );
        assert_says(&refusal.unwrap_err(), &[name, "own key or credentials"]);
    }
}

#[test]
fn the_team_example_binds_the_group_that_the_label_names() {
    let stage = Stage::shared();
    stage.apply(example("policies/team-binding.yaml").replace("team-binding", "$NS"));

    for team in ["red", "blue"] {
        stage.kubectl(&format!(
            "label namespace $NS example.com/team={team} --overwrite"
        ));
        stage.expect(
            "rolebinding/team",
            "/subjects/0/name",
            format!("team-{team}"),
        );
    }
    becomes(
        || stage.can("ann", "create pods --as-group=team-blue"),
        true,
    );
    assert!(!stage.can("ann", "create pods --as-group=team-red"));

    stage.kubectl("label namespace $NS example.com/team-");
    becomes(|| stage.get("rolebinding/team"), Value::Null);
}

#[test]
fn the_pull_secret_example_reaches_new_pods_and_no_refusal_quotes_it() {
    const EXTRA: &str = "data: {extra: aHVudGVy}";

    let stage = Stage::shared();
    let original = format!("{HOME} secret/registry-credentials");
    stage.kubectl(&format!(
        "{HOME} create secret docker-registry registry-credentials \
         --docker-server=registry.example.com --docker-username=a --docker-password=b"
    ));
    stage.apply(example("policies/pull-secret.yaml").replace("pull-secret", "$NS"));
    stage.wait("namespacetemplate/$NS admissionpolicy/$NS", "Ready");

    let copy = stage.get("secret/registry-credentials");
    assert_eq!(copy["type"], "kubernetes.io/dockerconfigjson");
    assert_eq!(copy["data"], stage.get(&original)["data"]);
    let admitted = stage.dry_run(&pod("p", "{}")).unwrap();
    assert_eq!(
        admitted["spec"]["imagePullSecrets"][0]["name"],
        "registry-credentials"
    );

    stage.enact(
        "AdmissionPolicy",
        r#"rules: [{name: quote, spec: {
            matchConstraints: {resourceRules: [
              {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: ["*"]}]},
            validations: [{expression: "object == null || !has(object.data.extra)",
              messageExpression: "'found ' + object.data.extra"}]}}]"#,
    );
    let trial = || stage.try_patch("secret/registry-credentials --dry-run=server", EXTRA);
    assert_says(
        &eventually(|| trial().err().ok_or("admitted")),
        &["aHVudGVy"],
    );

    stage.patch(&original, EXTRA);
    assert!(!expect_problem(&stage, "could quote the Secret").contains("aHVudGVy"));
    stage.kubectl(&format!("delete {original}"));
}
