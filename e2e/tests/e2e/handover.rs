use serde_json::{Value, json};
use windlass_e2e::{becomes, merged, yaml};

use crate::{
    rollouts::{history, uids, version},
    stage::{CLUSTER, Stage, assert_says, workload},
};

const AUTOSCALER: &str = "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, \
    metadata: {name: web},
    spec: {minReplicas: 3, maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, \
        name: web}}}";

fn deployed(stage: &Stage) -> Vec<Value> {
    stage.apply(workload("Deployment", "web", 3, &version(1)));
    stage.apply(AUTOSCALER);
    stage.expect("deployment/web", "/status/availableReplicas", 3);
    uids(stage)
}

#[test]
fn pods_pass_to_a_rollout_and_back_and_keep_their_uids() {
    let stage = Stage::shared();
    let before = deployed(&stage);
    assert_says(
        &stage.windlass("adopt deployment/web --dry-run").unwrap(),
        &["with 3 pods", "retarget horizontalpodautoscaler/web"],
    );
    assert!(stage.get("rollout/web").is_null());

    for _ in 0..2 {
        stage.windlass("adopt deployment/web").unwrap();
    }
    stage.wait("rollout/web", "Ready");
    assert_eq!(
        (
            uids(&stage),
            stage.get("deployment/web"),
            history(&stage, "web").len()
        ),
        (before.clone(), Value::Null, 1)
    );
    assert_eq!(
        stage.get("hpa/web")["spec"]["scaleTargetRef"]["kind"],
        "Rollout"
    );

    stage.kubectl("annotate rollout/web example.com/team=shop");
    stage.windlass("release rollout/web --dry-run").unwrap();
    for _ in 0..2 {
        stage.windlass("release rollout/web").unwrap();
    }
    stage.kubectl("rollout status deployment/web");
    assert_eq!(
        (
            uids(&stage),
            stage.get("rollout/web"),
            history(&stage, "web").len()
        ),
        (before, Value::Null, 1)
    );
    assert_eq!(
        stage.get("hpa/web")["spec"]["scaleTargetRef"]["kind"],
        "Deployment"
    );
    assert_eq!(
        stage.get("deployment/web")["metadata"]["annotations"]["example.com/team"],
        "shop"
    );
}

#[test]
fn a_declared_adoption_keeps_the_autoscaled_size_and_reports_a_deployment_that_comes_back() {
    let stage = Stage::shared();
    let before = deployed(&stage);
    stage.apply(merged(
        workload("Rollout", "web", 1, &version(1)),
        &yaml("spec: {replicas: null, adopt: {deployment: web}}"),
    ));
    stage.wait("rollout/web", "Ready");
    assert_eq!(uids(&stage), before);

    stage.patch("hpa/web", "spec: {minReplicas: 4}");
    stage.expect("rollout/web", "/status/availableReplicas", 4);

    stage.apply(workload("Deployment", "web", 0, &version(2)));
    stage.kubectl("annotate rollout/web looked=again");
    stage.expect_reason("rollout/web", "DeploymentConflict", "DeploymentIsBack");
    assert_says(
        &stage.windlass("rollout status web").unwrap_err(),
        &["DeploymentConflict", "exists again"],
    );
    assert!(stage.get("deployment/web")["spec"]["paused"].is_null());
}

#[test]
fn an_interrupted_release_is_finished_by_running_it_again() {
    let stage = Stage::shared();
    stage.apply(workload("Rollout", "web", 2, &version(1)));
    stage.wait("rollout/web", "Ready");
    let before = uids(&stage);

    let begun =
        yaml("{metadata: {annotations: {windlass.dev/releasing: running}}, spec: {paused: true}}");
    stage.apply(merged(
        workload("Deployment", "web", 2, &version(1)),
        &begun,
    ));

    stage.kubectl("delete rollout/web --cascade=orphan --wait=false");
    stage.windlass("release web").unwrap();
    stage.kubectl("rollout status deployment/web");
    assert_eq!(uids(&stage), before);
}

#[test]
fn a_rollout_takes_back_the_replica_sets_that_its_namesake_left() {
    let stage = Stage::shared();
    stage.apply(workload("Rollout", "web", 2, &version(1)));
    stage.wait("rollout/web", "Ready");

    stage.kubectl("delete rollout/web --cascade=orphan");
    stage.apply(workload("Rollout", "web", 2, &version(2)));
    becomes(
        || history(&stage, "web"),
        [("1".to_owned(), 0), ("2".to_owned(), 2)],
    );
}

#[test]
fn kustomize_merges_containers_with_our_openapi_file() {
    let folder = tempfile::tempdir().unwrap();
    let patch = json!({
        "apiVersion": "windlass.dev/v1alpha1",
        "kind": "Rollout",
        "metadata": {"name": "web"},
        "spec": {"template": {"spec": {"containers": [{"name": "app", "image": "new:2"}]}}},
    });
    let kustomization = json!({
        "resources": ["rollout.json"],
        "openapi": {"path": "openapi.json"},
        "patches": [{"patch": patch.to_string()}],
    });
    for (name, text) in [
        ("kustomization.yaml", kustomization.to_string()),
        (
            "rollout.json",
            workload("Rollout", "web", 1, &version(1)).to_string(),
        ),
        (
            "openapi.json",
            include_str!("../../../manifests/gitops/kustomize-openapi.json").to_owned(),
        ),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }

    assert_says(
        &CLUSTER
            .run(
                "kubectl",
                &["kustomize", folder.path().to_str().unwrap()],
                "",
            )
            .unwrap()
            .0,
        &["image: new:2", "VERSION"],
    );
}
