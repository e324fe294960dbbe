//! What managed clusters and GitOps tools need of the chart.

use serde_json::{Value, json};
use windlass_api::{json::Lenient, manifest};
use windlass_e2e::{becomes, merged, programs::repository, yaml};

use crate::{
    monitoring::rendered,
    stage::{CLUSTER, Stage, assert_says, pod},
};

#[test]
fn namespaces_are_exempt_by_a_prefix_for_the_webhook_the_audit_and_the_plugin() {
    let stage = Stage::shared();
    let exempt = format!("exempt-{}", stage.namespace);
    let everything =
        "{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [namespaces]}";
    let rule = format!(
        "{{name: r, spec: {{matchConstraints: {{resourceRules: [{everything}]}}, \
           validations: [{{expression: 'false'}}]}}}}"
    );
    stage.enact(
        "AdmissionPolicy",
        &format!(
            "{{match: {{namespaces: ['*$NS*']}}, defaults: {{labels: {{seen: 'yes'}}}}, \
             require: {{labels: [{{key: team}}]}}, rules: [{rule}]}}"
        ),
    );
    let namespace =
        |name: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    becomes(|| stage.dry_run(&namespace("other-$NS")).is_err(), true);

    stage.apply(namespace(&exempt));
    becomes(
        || {
            stage
                .try_kubectl(&format!("get -n {exempt} serviceaccount/default"))
                .is_ok()
        },
        true,
    );
    let bare = merged(pod("p", "{}"), &json!({"metadata": {"namespace": exempt}}));
    assert!(CLUSTER.create(&bare)["metadata"]["labels"]["seen"].is_null());

    let (said, _) = stage
        .run(
            "kubectl-windlass",
            &["explain", "-f", "-"],
            &bare.to_string(),
        )
        .unwrap();
    assert_says(&said, &["is exempt from admission"]);
    assert_says(
        &stage.windlass(&format!("audit -n {exempt}")).unwrap(),
        &["0 of the 0 objects"],
    );
}

#[test]
fn the_chart_takes_annotations_and_variables_and_leaves_the_user_to_openshift() {
    let values = yaml(
        "{webhook: {registrationAnnotations: {a: b}}, \
         controller: {env: [{name: HTTPS_PROXY, value: p}], serviceAccountAnnotations: {c: d}}}",
    );
    let objects = rendered(&CLUSTER, &values);
    let named = |kind: &str, name: &str| {
        objects
            .iter()
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
            .unwrap()
    };

    for kind in [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ] {
        let annotations = &named(kind, "windlass-webhook")["metadata"]["annotations"];
        assert_eq!(
            [
                &annotations["a"],
                &annotations["admissions.enforcer/disabled"]
            ],
            ["b", "true"]
        );
    }
    assert_eq!(
        named("ServiceAccount", "windlass-controller")["metadata"]["annotations"],
        json!({"c": "d"})
    );
    let spec = &named("Deployment", "windlass-controller")["spec"]["template"]["spec"];
    assert_eq!(spec["containers"][0]["env"], values["controller"]["env"]);
    assert_eq!(
        spec["securityContext"],
        yaml("{runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}")
    );

    let line = "template w charts/windlass -n w --kube-version 1.34.0 \
        --api-versions security.openshift.io/v1";
    let (on_openshift, _) = CLUSTER
        .run("helm", &Vec::from_iter(line.split(' ')), "")
        .unwrap();
    assert_says(
        &on_openshift,
        &["openshift,openshift-*", "startsWith('openshift-')"],
    );
}

#[test]
fn a_metric_source_must_name_its_namespaces() {
    let line = "template w charts/windlass -n w --kube-version 1.34.0 \
        --set metricSources.default.url=http://p";
    assert_says(
        &CLUSTER
            .run("helm", &Vec::from_iter(line.split(' ')), "")
            .unwrap_err(),
        &["namespaces"],
    );
}

#[test]
fn argo_cd_ignores_the_weights_of_marked_routes_and_nothing_else() {
    let settings = manifest::read_file(&repository().join("manifests/gitops/argocd-cm.yaml"))
        .unwrap()
        .remove(0);
    for kind in ["HTTPRoute", "GRPCRoute"] {
        let key =
            format!("resource.customizations.ignoreDifferences.gateway.networking.k8s.io_{kind}");
        let paths = yaml(settings.object["data"][key].text())["jqPathExpressions"].take();
        // Argo CD deletes the paths from both sides, and compares the rest.
        let normalized = |route: &Value| {
            let (text, _) = CLUSTER
                .run(
                    "jq",
                    &[&format!("del({})", paths[0].text())],
                    &route.to_string(),
                )
                .unwrap();
            serde_json::from_str::<Value>(&text).unwrap()
        };

        let other = yaml(
            "{metadata: {name: r}, \
             spec: {rules: [{filters: []}, {backendRefs: [{name: a, weight: 1}]}]}}",
        );
        assert_eq!(normalized(&other), other);
        let ours = merged(
            other,
            &yaml("metadata: {annotations: {windlass.dev/weighted: 'true'}}"),
        );
        assert_eq!(
            normalized(&ours)["spec"],
            yaml("rules: [{filters: []}, {backendRefs: [{name: a}]}]")
        );
        let empty = merged(ours, &yaml("spec: {rules: null}"));
        assert_eq!(normalized(&empty), empty);
    }
}
