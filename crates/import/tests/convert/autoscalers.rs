//! HorizontalPodAutoscalers and KEDA's ScaledObjects.

use serde_json::json;

use crate::{assert_refused, import, rollouts::rollout, yaml};

pub const PROMETHEUS: &str = "{type: prometheus, metadata: {serverAddress: 'http://prom', \
    query: 'sum(jobs)', threshold: '10', activationThreshold: '2'}}";

pub fn scaled_object(triggers: &str, rest: &str) -> String {
    format!(
        "{{apiVersion: keda.sh/v1alpha1, kind: ScaledObject, metadata: {{name: s, namespace: shop}}, \
         spec: {{scaleTargetRef: {{name: web}}, triggers: [{triggers}], {rest}}}}}"
    )
}

#[test]
fn an_hpa_loses_its_status_and_follows_an_imported_rollout() {
    let hpa = "{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, \
        metadata: {name: h, namespace: shop, uid: u}, status: {desiredReplicas: 3}, \
        spec: {maxReplicas: 9, targetCPUUtilizationPercentage: 60, \
        scaleTargetRef: {apiVersion: argoproj.io/v1alpha1, kind: Rollout, name: web}}}";
    let expected = yaml(
        "{apiVersion: windlass.dev/v1alpha1, kind: Autoscaler, metadata: {name: h, namespace: shop}, \
         spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: windlass.dev/v1alpha1, kind: Rollout, name: web}, \
         metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}]}}",
    );

    assert_eq!(
        import(&format!("{hpa}\n---\n{}", rollout("canary: {}"))).objects[0],
        expected
    );
}

#[test]
fn a_scaled_object_keeps_kedas_defaults() {
    let spec = import(&scaled_object(PROMETHEUS, "")).objects[0]["spec"].take();

    assert_eq!([&spec["minReplicas"], &spec["maxReplicas"]], [0, 100]);
    assert_eq!(spec["idleAfter"], "300s");
    assert_eq!(
        spec["metrics"][0]["prometheus"],
        json!({
            "query": "(sum(jobs)) or on() vector(0)",
            "activation": "2",
            "target": {"type": "AverageValue", "averageValue": "10"},
        })
    );
}

#[test]
fn cpu_alone_never_scales_to_zero() {
    let cpu = "{type: cpu, metricType: Utilization, metadata: {value: '70'}}";
    assert_eq!(
        import(&scaled_object(cpu, "")).objects[0]["spec"]["minReplicas"],
        1
    );
}

#[test]
fn a_cron_trigger_becomes_a_schedule() {
    let cron = "{type: cron, metadata: {timezone: Asia/Tokyo, start: '0 8 * * *', end: '0 18 * * *', desiredReplicas: '5'}}";
    assert_eq!(
        import(&scaled_object(cron, "")).objects[0]["spec"]["schedules"],
        json!([{"start": "0 8 * * *", "end": "0 18 * * *", "timeZone": "Asia/Tokyo", "minReplicas": 5}])
    );
}

#[test]
fn other_triggers_are_refused() {
    assert_refused(
        &scaled_object("{type: kafka, metadata: {}}", ""),
        "spec.triggers[0].type",
    );
    assert_refused(
        &scaled_object(PROMETHEUS, "idleReplicaCount: 0"),
        "idleReplicaCount",
    );
}

#[test]
fn the_hpa_that_keda_keeps_gives_no_second_autoscaler() {
    let imported = import(
        "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, \
         metadata: {name: keda-hpa-s, ownerReferences: [{kind: ScaledObject, name: s}]}, \
         spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}",
    );

    assert!(imported.objects.is_empty());
    assert!(imported.notes.contains("import its ScaledObject"));
}
