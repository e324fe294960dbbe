//! Argo Rollouts with their AnalysisTemplates.

use serde_json::json;

use crate::{assert_refused, import, yaml};

pub fn rollout(strategy: &str) -> String {
    format!(
        "{{apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {{name: web, namespace: shop}}, \
         spec: {{replicas: 4, selector: {{matchLabels: {{app: web}}}}, strategy: {{{strategy}}}, \
         template: {{metadata: {{labels: {{app: web}}}}, spec: {{containers: [{{name: a, image: a}}]}}}}}}}}"
    )
}

pub fn analysed(metric: &str) -> String {
    let analysis = "analysis: {templates: [{templateName: t}], \
        args: [{name: hash, valueFrom: {podTemplateHashValue: Latest}}]}";
    format!(
        "{}\n---\n{{apiVersion: argoproj.io/v1alpha1, kind: AnalysisTemplate, \
         metadata: {{name: t, namespace: shop}}, spec: {{args: [{{name: hash}}], \
         metrics: [{{name: success, provider: {{prometheus: {{address: 'http://prom:9090', \
         query: 'ok{{hash=\"{{{{args.hash}}}}\"}}'}}}}, {metric}}}]}}}}",
        rollout(&format!(
            "canary: {{steps: [{{setWeight: 10}}, {{{analysis}}}]}}"
        ))
    )
}

#[test]
fn steps_keep_their_order_and_their_meaning() {
    let text = rollout(
        "canary: {maxSurge: 1, steps: [{setWeight: 20}, {pause: {duration: 90}}, {pause: {}}]}",
    );
    let expected = yaml(
        "{type: Canary, rollingUpdate: {maxSurge: 1}, canary: {steps: \
         [{weight: {percent: 20}}, {pause: {duration: 90s}}, {approval: {}}]}}",
    );
    assert_eq!(import(&text).objects[0]["spec"]["strategy"], expected);
}

#[test]
fn an_analysis_fails_after_as_many_bad_samples() {
    let imported = import(&analysed(
        "interval: 30s, count: 5, failureLimit: 1, successCondition: 'result[0] >= 0.95'",
    ));

    let prometheus = json!({"query": "ok{hash=\"$(revision.new)\"}", "min": "0.95"});
    assert_eq!(
        imported.objects[0]["spec"]["checks"],
        json!([{"name": "success", "interval": "30s", "successes": 4, "failures": 2, "prometheus": prometheus}])
    );
    assert!(imported.notes.contains("http://prom:9090"));
}

#[test]
fn a_strict_bound_excludes_its_number() {
    let imported = import(&analysed("failureCondition: 'result[0] >= 5'"));
    let max = imported.objects[0]["spec"]["checks"][0]["prometheus"]["max"]
        .as_str()
        .unwrap();
    assert_eq!(max.parse(), Ok(5.0_f64.next_down()));
}

#[test]
fn blue_green_keeps_its_services_and_its_manual_promotion() {
    let text =
        rollout("blueGreen: {activeService: a, previewService: b, autoPromotionEnabled: false}");
    assert_eq!(
        import(&text).objects[0]["spec"]["strategy"]["blueGreen"],
        json!({"activeService": "a", "previewService": "b", "autoPromote": false})
    );
}

#[test]
fn what_has_no_counterpart_is_refused() {
    assert_refused(
        &rollout("canary: {steps: [{experiment: {duration: 1m}}]}"),
        "steps[0].experiment",
    );
    assert_refused(
        &rollout("canary: {trafficRouting: {istio: {a: b}}}"),
        "Gateway API",
    );
    assert_refused(
        &analysed("successCondition: 'len(result) == 0'"),
        "successCondition",
    );
    assert_refused(
        analysed("").split("---").next().unwrap(),
        "\"t\" is not among the inputs",
    );
}
