use serde_json::json;
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, eventually};

use crate::stage::{Stage, assert_says, pod, workload};

#[test]
fn a_report_shows_what_enforce_would_break_and_is_rewritten_only_on_change() {
    let stage = Stage::shared();
    stage.apply(workload("Deployment", "bad", 2, &pod("", "{}")));
    stage.apply(pod("good", "metadata: {labels: {team: a}}"));
    stage.enact(
        "AdmissionPolicy",
        "{mode: Audit, require: {labels: [{key: team}]}}",
    );
    stage.expect(
        "admissionpolicy/$NS",
        "/status/audit",
        json!({
            "observedGeneration": 1,
            "pass": 1,
            "fail": 1,
            "restartMends": 0,
            "skip": 0,
            "notAudited": [],
        }),
    );
    let report = stage.get("policyreport/windlass");
    let failure = &report["results"][0];
    assert_eq!(
        [
            &failure["rule"],
            &failure["resources"][0]["kind"],
            &report["summary"]["fail"]
        ],
        [&json!("require/labels"), &json!("Deployment"), &json!(1)]
    );

    stage.patch("admissionpolicy/$NS", "spec: {workloads: Warn}");
    stage.expect("admissionpolicy/$NS", "/status/audit/observedGeneration", 2);
    assert_eq!(stage.get("policyreport/windlass"), report);

    stage.patch(
        "deployment/bad",
        "spec: {template: {metadata: {labels: {team: b}}}}",
    );
    stage.expect("policyreport/windlass", "/summary/fail", 0);
    stage.kubectl("delete admissionpolicy/$NS");
    becomes(|| stage.get("policyreport/windlass").is_null(), true);
}

#[test]
fn a_policy_says_what_was_not_audited_until_a_role_allows_it() {
    let stage = Stage::shared();
    stage.apply(
        "{apiVersion: v1, kind: PodTemplate, metadata: {name: short}, \
         template: {spec: {containers: [{name: app, image: app}]}}}",
    );
    let spec = "{mode: Audit, rules: [{name: r, \
            spec: {validations: [{expression: 'object.metadata.name.size() > 5'}], matchConstraints:
        {resourceRules: [{apiGroups: [''], apiVersions: ['*'], \
              operations: [CREATE], resources: [podtemplates]}]}}}]}";
    stage.enact("AdmissionPolicy", spec);
    let policy = stage.expect("admissionpolicy/$NS", "/status/audit/observedGeneration", 1);
    assert_says(
        policy["status"]["audit"]["notAudited"][0].text(),
        &["podtemplates", "aggregate-to-audit"],
    );
    stage.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, \
         metadata: {name: $NS, labels: {windlass.dev/aggregate-to-audit: 'true'}},
          rules: [{apiGroups: [''], resources: [podtemplates], verbs: [list]}]}",
    );
    stage.expect(
        "admissionpolicy/$NS",
        "/status/audit",
        json!({
            "observedGeneration": 1,
            "pass": 0,
            "fail": 1,
            "restartMends": 0,
            "skip": 0,
            "notAudited": [],
        }),
    );
}

#[test]
fn an_audit_finds_two_objects_that_break_a_rule_on_uniqueness_once_it_may_look_them_up() {
    let stage = Stage::shared();
    stage.apply(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, \
         metadata: {name: sites.$NS.example.com},
          spec: {group: $NS.example.com, scope: Namespaced, names: {kind: Site, plural: sites},
            versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: \
                {type: object, properties: {host: {type: string}}}}}]}}",
    );
    for (name, host) in [("a", "same"), ("b", "same"), ("c", "other")] {
        let site = json!({
            "apiVersion": "$NS.example.com/v1",
            "kind": "Site",
            "metadata": {"name": name},
            "host": host,
        });
        eventually(|| stage.try_apply(&site));
    }

    let unique = "!resource.List('$NS.example.com/v1', 'sites', '').items.exists(other, \
        other.host == object.host && other.metadata.name != object.metadata.name)";
    let spec = format!(
        "{{mode: Audit, rules: [{{name: r, spec: {{validations: [{{expression: {unique:?}}}], \
         matchConstraints: {{resourceRules: [{{apiGroups: [$NS.example.com], apiVersions: [v1], \
         operations: [CREATE], resources: [sites]}}]}}}}}}]}}"
    );
    stage.apply(stage.ours("AdmissionPolicy", &spec));
    let policy = stage.expect("admissionpolicy/$NS", "/status/audit/observedGeneration", 1);
    assert_says(
        &policy["status"]["audit"]["notAudited"].to_string(),
        &["rules/r: the sites of", "aggregate-to-lookups"],
    );

    stage.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, \
         metadata: {name: $NS, labels: {windlass.dev/aggregate-to-lookups: 'true'}},
          rules: [{apiGroups: [$NS.example.com], resources: [sites], verbs: [list, watch]}]}",
    );
    let controller = "system:serviceaccount:windlass-system:windlass-controller";
    becomes(|| stage.can(controller, "list sites.$NS.example.com"), true);

    // A change to the policy starts an audit at once.
    stage.patch("admissionpolicy/$NS", "spec: {workloads: Warn}");
    let policy = stage.expect("admissionpolicy/$NS", "/status/audit/fail", 2);
    assert_eq!(policy["status"]["audit"]["notAudited"], json!([]));
    assert_says(
        &stage.windlass("audit").unwrap_err(),
        &["/a\n", "/b\n", "2 of the 3 objects"],
    );
}
