use serde_json::json;
use windlass_api::json::Lenient;
use windlass_e2e::becomes;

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
