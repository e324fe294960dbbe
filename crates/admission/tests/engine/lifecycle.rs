//! A policy fails closed, and wedges nothing.

use serde_json::Value;
use windlass_admission::bare_namespace;

use windlass_admission::Need;

use crate::world::*;

const PODS: [&str; 3] = ["", "v1", "pods"];
const NO_HOST_PID: &str = "!object.spec.?hostPID.orValue(false)";

fn on_pods(settings: &str, expression: &str) -> World {
    policy(&format!(
        "{{{settings} rules: [{}]}}",
        rule("r", PODS, "CREATE, UPDATE", expression)
    ))
}

fn held_pod() -> Value {
    with(
        pod("{hostPID: true}"),
        "metadata.finalizers",
        "[batch.kubernetes.io/job-tracking]",
    )
}

#[test]
fn a_broken_part_leaves_the_others_in_force_and_a_broken_rule_follows_its_failure_policy() {
    let misspelt = rule(
        "r",
        ["", "v1", "services"],
        "CREATE",
        "objct.spec.type == 'ClusterIP'",
    );
    let ignored = misspelt.replace("validations", "failurePolicy: Ignore, validations");
    let service = yaml("{apiVersion: v1, kind: Service, metadata: {name: s, namespace: shop}}");

    for (broken, allows_services) in [
        (format!("rules: [{misspelt}]"), false),
        (format!("rules: [{ignored}]"), true),
        (
            format!("rules: [{}]", misspelt.replace("validations", "validation")),
            false,
        ),
        (
            format!(
                "rules: [{}]",
                misspelt.replace("{resourceRules", "{matchPolicy: exact, resourceRules")
            ),
            false,
        ),
        (
            "rewrite: {images: [{from: 'https://a', to: b}]}".to_owned(),
            true,
        ),
    ] {
        let world = World::default().stored_policy(&format!(
            "{{require: {{podSecurity: {{level: baseline}}}}, {broken}}}"
        ));

        assert_eq!(
            ["{}", "{hostPID: true}"].map(|spec| world.allows(create(&pod(spec)))),
            [true, false],
            "{broken}"
        );
        assert_eq!(world.allows(create(&service)), allows_services, "{broken}");
    }
}

#[test]
fn an_update_is_denied_only_if_it_changes_what_the_rule_reads() {
    let world = on_pods(
        "",
        "object.spec.containers.all(c, c.image.startsWith('ok/'))",
    );
    let old = held_pod();
    let allows = |path, value| world.allows(update(&old, &with(old.clone(), path, value)));

    assert!(allows("metadata.finalizers", "[]"));
    assert!(allows("metadata.labels", "{a: b}"));
    assert!(!allows("spec.containers.0.image", "other"));
}

#[test]
fn a_finalizer_can_go_even_under_a_rule_that_reads_all_metadata() {
    let world = on_pods("", "'labels' in object.metadata");
    assert!(world.allows(update(
        &held_pod(),
        &with(held_pod(), "metadata.finalizers", "[]")
    )));
}

#[test]
fn rules_on_the_old_object_or_the_caller_see_every_update_but_the_end_of_a_deletion() {
    for expression in [
        "oldObject == null || !has(oldObject.spec.hostPID)",
        "request.userInfo.username == 'root'",
    ] {
        let released = with(held_pod(), "metadata.finalizers", "[]");
        assert!(
            !on_pods("", expression).allows(update(&held_pod(), &released)),
            "{expression}"
        );

        let deleted = |pod| with(pod, "metadata.deletionTimestamp", "'2030-01-01T00:00:00Z'");
        let held = deleted(held_pod());
        let released = deleted(released);
        assert!(
            on_pods("", expression).allows(update(&held, &released)),
            "{expression}"
        );
    }
}

#[test]
fn a_rule_on_pods_refuses_a_new_workload_and_lets_an_old_one_be_scaled() {
    let world = on_pods("", NO_HOST_PID);
    let breaking = deployment(&pod("{hostPID: true}"));

    assert!(world.allows(create(&deployment(&pod("{}")))));
    assert_eq!(
        world.says(create(&breaking)),
        ["Enforce rules/r spec.template"]
    );
    assert_eq!(
        world.says(update(
            &breaking,
            &with(breaking.clone(), "spec.replicas", "5")
        )),
        ["Warn rules/r spec.template"]
    );
}

#[test]
fn an_old_workload_s_pods_are_spared_only_what_its_template_breaks() {
    let mut world = on_pods("existingWorkloads: Warn,", NO_HOST_PID);
    let owned = with(
        pod("{hostPID: true}"),
        "metadata.ownerReferences",
        "[{kind: ReplicaSet, controller: true}]",
    );

    for (template, is_allowed) in [("{hostPID: true}", true), ("{}", false)] {
        world.answers.insert(
            Need::Owner,
            with(deployment(&pod(template)), "kind", "ReplicaSet"),
        );
        assert_eq!(world.allows(create(&owned)), is_allowed, "{template}");
    }
}

#[test]
fn a_sidecar_that_a_policy_denies_is_found_without_a_pod() {
    let clash = |spec: &str, sidecar: &str| {
        let mut world = policy(spec).template(
            "logs",
            &format!("{{inject: Always, containers: [{{name: logs, {sidecar}}}]}}"),
        );
        world.namespace = bare_namespace("shop");
        let set = world.set();
        set.clash(&set.templates()[0], &world.facts())
            .map(|denial| denial.rule.to_string())
    };
    let strict = "{require: {nonRoot: {}, labels: [{key: team}], images: {forbidLatest: true}}}";
    let limited = rules(&[rule(
        "r",
        PODS,
        "CREATE",
        "object.spec.?initContainers.orValue([]).all(c, has(c.resources.limits))",
    )]);

    assert_eq!(clash(strict, "image: 'logs:1'"), None);
    assert_eq!(
        clash(strict, "image: logs").as_deref(),
        Some("require/images")
    );
    assert_eq!(
        clash(strict, "image: 'logs:1', securityContext: {runAsUser: 0}").as_deref(),
        Some("require/nonRoot")
    );
    assert_eq!(clash(&limited, "image: logs").as_deref(), Some("rules/r"));
    assert_eq!(
        clash(
            "{mode: Warn, require: {images: {forbidLatest: true}}}",
            "image: logs"
        ),
        None
    );
}

#[test]
fn a_faulty_default_leaves_the_other_defaults() {
    let idle = "{key: node.kubernetes.io/not-ready, effect: NoExecute, operator: Exists}";
    let world = World::default().stored_policy(&format!(
        "{{defaults: {{nodeSelector: {{pool: a}}, tolerations: [{idle}]}}}}"
    ));

    assert_eq!(
        world.mutated(&pod("{}"))["spec"]["nodeSelector"]["pool"],
        "a"
    );
}

#[test]
fn a_rule_on_a_subresource_sees_every_request() {
    for resource in ["pods/ephemeralcontainers", "pods/*"] {
        let world = policy(&rules(&[rule("r", ["", "v1", resource], "'*'", "false")]));
        let debugged = with(
            pod("{}"),
            "spec.ephemeralContainers",
            "[{name: d, image: d}]",
        );
        assert!(
            !world
                .allows(update(&pod("{}"), &debugged).field("subResource", "ephemeralcontainers")),
            "{resource}"
        );
    }
}

#[test]
fn an_old_violation_of_a_rule_excuses_no_other() {
    let world = on_pods(
        "existingWorkloads: Warn,",
        "object.spec.?volumes.orValue([]).all(v, !has(v.hostPath))",
    );
    let old = deployment(&pod("{volumes: [{name: v, hostPath: {path: /var/log}}]}"));
    let allows = |path: &str, value| {
        world.allows(update(
            &old,
            &with(old.clone(), &format!("spec.template.spec.{path}"), value),
        ))
    };

    assert!(allows("containers.0.image", "'app:2'"));
    assert!(!allows("volumes.0.hostPath.path", "/"));
}

#[test]
fn no_workload_is_denied_for_what_only_its_real_pod_will_have() {
    let stateful = with(deployment(&pod("{}")), "kind", "StatefulSet");
    for (workload, expression) in [
        (
            deployment(&pod("{priorityClassName: high}")),
            "object.spec.priority < 1000000",
        ),
        (
            deployment(&pod("{volumes: [{name: v, hostPath: {path: /a}}]}")),
            "object.spec.volumes[0].hostPath.type == ''",
        ),
        (
            stateful,
            "object.metadata.name == 'web-0' && object.spec.hostname == 'web-0'",
        ),
    ] {
        assert!(
            on_pods("", expression).allows(create(&workload)),
            "{expression}"
        );
    }
}
