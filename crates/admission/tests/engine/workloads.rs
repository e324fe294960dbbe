use windlass_admission::Need;

use crate::world::*;

const NO_LATEST: &str = "require: {images: {forbidLatest: true}}";

fn latest() -> serde_json::Value {
    pod("{containers: [{name: app, image: app}]}")
}

#[test]
fn a_workload_is_judged_by_its_pod_after_mutation_and_never_changed() {
    let workload = deployment(&pod("{}"));
    let (after, verdict) =
        policy("{defaults: {podSecurityContext: {runAsNonRoot: true}}, require: {nonRoot: {}}}")
            .admit(create(&workload));
    assert_eq!(after, workload);
    assert!(verdict.allowed());

    let world = policy(&format!("{{{NO_LATEST}}}")).template(
        "logs",
        "{inject: Always, containers: [{name: logs, image: logs}]}",
    );
    assert_eq!(
        world.says(create(&deployment(&pod(
            "{initContainers: [{name: setup, image: setup}]}"
        )))),
        [
            r#"Enforce require/images injected initContainers["logs"].image"#,
            "Enforce require/images spec.template.spec.initContainers[0].image"
        ]
    );
}

#[test]
fn workloads_can_warn_or_be_ignored() {
    let says = |mode: &str| {
        policy(&format!("{{workloads: {mode}, {NO_LATEST}}}")).says(create(&deployment(&latest())))
    };
    assert_eq!(
        says("Warn"),
        ["Warn require/images spec.template.spec.containers[0].image"]
    );
    assert!(says("Ignore").is_empty());
}

#[test]
fn an_old_workload_can_be_scaled_with_a_warning() {
    let world = policy(&format!("{{{NO_LATEST}}}"));
    let old = deployment(&latest());

    let (_, verdict) = world.admit(update(&old, &with(old.clone(), "spec.replicas", "5")));
    assert!(
        verdict.allowed() && verdict.warnings()[0].contains("its next pods will be denied"),
        "{verdict:?}"
    );
    assert!(!world.allows(update(
        &old,
        &with(
            old.clone(),
            "spec.template.spec.containers.0.image",
            "other"
        )
    )));
}

#[test]
fn a_controller_may_replace_pods_with_the_violations_of_its_stored_template() {
    let mut world = policy(&format!("{{existingWorkloads: Warn, {NO_LATEST}}}"));
    let owned = with(
        latest(),
        "metadata.ownerReferences",
        "[{kind: ReplicaSet, controller: true}]",
    );
    let (_, verdict) = world.admit(create(&owned));
    assert!(
        !verdict.allowed() && verdict.needs == [Need::Owner],
        "an ownerReference alone is not enough"
    );

    world.answers.insert(
        Need::Owner,
        with(deployment(&latest()), "kind", "ReplicaSet"),
    );
    assert_eq!(
        world.says(create(&owned)),
        ["Warn require/images spec.containers[0].image"]
    );
    assert!(!world.allows(create(&with(owned, "spec.containers.0.image", "other"))));
}

#[test]
fn an_old_job_s_pods_are_replaced_too() {
    let mut world = policy(&format!("{{existingWorkloads: Warn, {NO_LATEST}}}"));
    world.answers.insert(
        Need::Owner,
        with(
            with(deployment(&latest()), "kind", "Job"),
            "apiVersion",
            "batch/v1",
        ),
    );
    assert!(world.allows(create(&with(
        latest(),
        "metadata.ownerReferences",
        "[{kind: Job, controller: true}]"
    ))));
}

#[test]
fn a_preview_patches_the_manifest_as_it_was_written() {
    let world = policy(
        "{defaults: {podSecurityContext: {fsGroup: 1}, \
        tolerations: [{key: k, operator: Exists}]}}",
    )
    .template(
        "logs",
        "{inject: Always, volumes: [{name: v, emptyDir: {}}], \
            app: {volumeMounts: [{name: v, mountPath: /v}]}}",
    );

    let preview = world.set().preview(&pod("{}"), "pods", &world.facts());
    assert_eq!(preview.mutated, world.mutated(&pod("{}")));
    assert_eq!(
        preview.pod.unwrap()["spec"]["tolerations"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}
