use windlass_admission::Policy;

use crate::world::*;

const USER: &str = "{defaults: {podSecurityContext: {runAsNonRoot: true, runAsUser: 1234}}, \
    require: {nonRoot: {allowOptOut: true}}}";

#[test]
fn the_user_defaults_follow_the_table() {
    let rows = [
        ("{}", "{runAsNonRoot: true, runAsUser: 1234}", true),
        ("{runAsNonRoot: false}", "{runAsNonRoot: false}", true),
        ("{runAsNonRoot: true}", "{runAsNonRoot: true}", true),
        ("{runAsUser: 7}", "{runAsNonRoot: true, runAsUser: 7}", true),
        ("{runAsUser: 0}", "{runAsUser: 0}", false),
        (
            "{runAsUser: 0, runAsNonRoot: true}",
            "{runAsUser: 0, runAsNonRoot: true}",
            false,
        ),
    ];
    for (said, result, allowed) in rows {
        let (after, verdict) =
            policy(USER).admit(create(&pod(&format!("{{securityContext: {said}}}"))));
        assert_eq!(
            (&after["spec"]["securityContext"], verdict.allowed()),
            (&yaml(result), allowed),
            "{said}"
        );

        // The same for one container, while its neighbour gets the defaults.
        let two = format!(
            "{{containers: [{{name: a, image: a, securityContext: {said}}}, \
             {{name: b, image: b}}]}}"
        );
        let (after, verdict) = policy(USER).admit(create(&pod(&two)));
        let effective = |index: usize| {
            let mut context = after["spec"]["securityContext"]
                .as_object()
                .cloned()
                .unwrap_or_default();
            context.extend(
                after["spec"]["containers"][index]["securityContext"]
                    .as_object()
                    .cloned()
                    .unwrap_or_default(),
            );
            serde_json::Value::Object(context)
        };
        assert_eq!(
            (effective(0), effective(1), verdict.allowed()),
            (yaml(result), yaml(rows[0].1), allowed),
            "{said}"
        );
    }
}

#[test]
fn a_conflict_is_denied_with_the_field_and_the_fix() {
    let denial = policy(USER).denial(create(&pod(
        "{securityContext: {runAsUser: 0, runAsNonRoot: true}}",
    )));
    assert!(
        denial.starts_with("[main require/nonRoot] spec.securityContext.runAsUser: "),
        "{denial}"
    );
    assert!(denial.contains("set a non-zero runAsUser"), "{denial}");
}

#[test]
fn the_first_policy_by_name_wins_field_by_field() {
    let world = World::default()
        .policy(
            "b",
            "{defaults: {podSecurityContext: {runAsUser: 2, fsGroup: 2}, labels: {team: b}}}",
        )
        .policy(
            "a",
            "{defaults: {podSecurityContext: {runAsNonRoot: true, fsGroup: 1}, labels: {team: a}}}",
        );
    let after = world.mutated(&pod("{}"));
    assert_eq!(
        after["spec"]["securityContext"],
        yaml("{runAsNonRoot: true, runAsUser: 2, fsGroup: 1}")
    );
    assert_eq!(after["metadata"]["labels"]["team"], "a");
}

#[test]
fn a_default_label_brings_another_policy_into_play() {
    let world = policy("{defaults: {labels: {tier: web}}}").policy(
        "a",
        "{match: {objectSelector: {matchLabels: {tier: web}}}, \
         defaults: {nodeSelector: {pool: web}}}",
    );
    assert_eq!(
        world.mutated(&pod("{}"))["spec"]["nodeSelector"]["pool"],
        "web"
    );
}

#[test]
fn a_container_default_never_contradicts_the_author() {
    let world = policy(
        "{defaults: {containerSecurityContext: {allowPrivilegeEscalation: false, \
         capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}}}",
    );
    let rows = [
        ("{privileged: true}", "{privileged: true}"),
        (
            "{capabilities: {add: [SYS_ADMIN]}}",
            "{capabilities: {add: [SYS_ADMIN], drop: [ALL]}}",
        ),
        (
            "{capabilities: {drop: [NET_RAW]}}",
            "{allowPrivilegeEscalation: false, capabilities: {drop: [NET_RAW]}}",
        ),
    ];
    for (said, result) in rows {
        let written = with(
            pod("{securityContext: {seccompProfile: {type: Unconfined}}}"),
            "spec.containers.0.securityContext",
            said,
        );
        assert_eq!(
            world.mutated(&written)["spec"]["containers"][0]["securityContext"],
            yaml(result)
        );
    }
}

#[test]
fn a_windows_pod_gets_nothing_that_is_for_linux() {
    let world = policy(
        "{defaults: {podSecurityContext: {runAsNonRoot: true, runAsUser: 1, \
        fsGroup: 1}, containerSecurityContext: {readOnlyRootFilesystem: true}}}",
    )
    .template(
        "logs",
        "{inject: Always, containers: [{name: logs, image: logs}]}",
    );
    for spec in [
        "{os: {name: windows}}",
        "{nodeSelector: {kubernetes.io/os: windows}}",
    ] {
        assert_eq!(
            world.mutated(&pod(spec)),
            with(pod(spec), "spec.securityContext", "{runAsNonRoot: true}")
        );
    }
}

#[test]
fn resource_defaults_yield_to_limits_and_to_the_pod() {
    let world = policy("{defaults: {resources: {requests: {cpu: 100m}, limits: {cpu: 200m}}}}");
    let rows = [
        ("{}", "{}", "{requests: {cpu: 100m}, limits: {cpu: 200m}}"),
        ("{}", "{limits: {cpu: 50m}}", "{limits: {cpu: 50m}}"),
        ("{}", "{requests: {cpu: '1'}}", "{requests: {cpu: '1'}}"),
        ("{resources: {limits: {cpu: 50m}}}", "{}", "{}"),
    ];
    for (spec, said, result) in rows {
        let after = world.mutated(&with(pod(spec), "spec.containers.0.resources", said));
        assert_eq!(
            after["spec"]["containers"][0]["resources"],
            yaml(result),
            "{spec} {said}"
        );
    }

    let limited = world
        .limit("{type: Pod, max: {cpu: 150m}}")
        .mutated(&pod("{}"));
    assert_eq!(
        limited["spec"]["containers"][0]["resources"]["requests"]["cpu"],
        "100m"
    );

    let defaulted = policy("{defaults: {resources: {requests: {cpu: 100m}}}}")
        .limit("{type: Container, default: {cpu: 50m}}");
    assert_eq!(defaulted.mutated(&pod("{}")), pod("{}"));
}

#[test]
fn a_second_debug_session_changes_and_judges_only_the_new_container() {
    let world = policy(
        "{defaults: {containerSecurityContext: {readOnlyRootFilesystem: true}, \
         resources: {requests: {cpu: 1m}}}, require: {images: {forbidLatest: true}}}",
    );
    let old = pod("{ephemeralContainers: [{name: one, image: busybox}]}");
    let debug = |image: &str| {
        let both = format!("[{{name: one, image: busybox}}, {{name: two, image: '{image}'}}]");
        update(&old, &with(old.clone(), "spec.ephemeralContainers", &both))
            .field("subResource", "ephemeralcontainers")
    };
    let (after, verdict) = world.admit(debug("busybox:1"));
    let expected = "[{name: one, image: busybox}, \
        {name: two, image: 'busybox:1', securityContext: {readOnlyRootFilesystem: true}}]";
    assert_eq!(
        (after, verdict.allowed()),
        (
            with(old.clone(), "spec.ephemeralContainers", expected),
            true
        )
    );
    assert_eq!(
        world.says(debug("tools")),
        ["Enforce require/images spec.ephemeralContainers[1].image"]
    );
    assert!(
        world
            .except("rules: [require/images], images: [tools]")
            .allows(debug("tools"))
    );
}

#[test]
fn placement_defaults_leave_pinned_pods_alone() {
    let world = policy(
        "{defaults: {schedulerName: windlass, nodeSelector: {pool: a}, \
         tolerations: [{key: k, operator: Exists}], imagePullSecrets: [{name: s}]}}",
    );
    let plain = world.mutated(&pod(
        "{schedulerName: default-scheduler, imagePullSecrets: [{name: own}]}",
    ));
    let expected = "{schedulerName: windlass, nodeSelector: {pool: a}, \
        tolerations: [{key: k, operator: Exists}], imagePullSecrets: [{name: own}, {name: s}]}";
    assert_eq!(plain, pod(expected));

    let daemon = with(
        pod("{}"),
        "metadata.ownerReferences",
        "[{kind: DaemonSet, controller: true}]",
    );
    for exempt in [daemon, pod("{nodeName: n1}"), pod("{schedulerName: other}")] {
        assert_eq!(
            world.mutated(&exempt)["spec"]["schedulerName"],
            exempt["spec"]["schedulerName"]
        );
    }
}

#[test]
fn our_storage_class_wins_only_over_the_clusters_default() {
    let world = policy("{defaults: {storageClassName: fast}}");
    let rows = [
        ("{}", "[]", "fast"),
        (
            "{storageClassName: standard}",
            "[{fieldsV1: {'f:spec': {'f:resources': {}}}}]",
            "fast",
        ),
        (
            "{storageClassName: standard}",
            "[{fieldsV1: {'f:spec': {'f:storageClassName': {}}}}]",
            "standard",
        ),
        ("{storageClassName: ''}", "[]", ""),
    ];
    for (spec, writers, class) in rows {
        let claim = yaml(&format!(
            "{{apiVersion: v1, kind: PersistentVolumeClaim, \
             metadata: {{namespace: shop, managedFields: {writers}}}, spec: {spec}}}"
        ));
        assert_eq!(world.mutated(&claim)["spec"]["storageClassName"], class);
    }
}

#[test]
fn images_move_by_the_longest_prefix_and_only_once() {
    let world = policy(
        "{rewrite: {images: [{from: docker.io, to: m.example/hub}, \
         {from: docker.io/acme, to: docker.io/moved}]}}",
    );
    let rows = [
        ("busybox", "m.example/hub/library/busybox"),
        ("acme/app:1@sha256:ab", "docker.io/moved/app:1@sha256:ab"),
        ("acme2/app", "m.example/hub/acme2/app"),
        ("docker.io.example/app", "docker.io.example/app"),
    ];
    for (image, moved) in rows {
        let after = world.mutated(&with(
            pod("{}"),
            "spec.containers.0.image",
            &format!("'{image}'"),
        ));
        assert_eq!(after["spec"]["containers"][0]["image"], moved);
    }

    let old = pod("{}");
    assert_eq!(
        world.admit(update(&old, &old)).0,
        old,
        "an update must not restart a container"
    );
}

#[test]
fn warn_reports_its_changes_and_judges_the_pod_after_them() {
    let world = policy(&USER.replacen('{', "{mode: Warn, ", 1));
    assert_eq!(world.mutated(&pod("{}")), pod("{}"));
    let expected = ["runAsNonRoot", "runAsUser"]
        .map(|key| format!("Warn defaults/podSecurityContext spec.securityContext.{key}"));
    assert_eq!(world.says(create(&pod("{}"))), expected);
}

#[test]
fn a_bad_policy_is_refused_by_field() {
    let rows = [
        (
            "{defaults: {podSecurityContext: {runAsUsr: 1}}}",
            "spec.defaults.podSecurityContext.runAsUsr",
        ),
        (
            "{defaults: {podSecurityContext: {privileged: false}}}",
            "spec.defaults.podSecurityContext.privileged",
        ),
        (
            "{defaults: {resources: {requests: {cpu: '2'}, limits: {cpu: '1'}}}}",
            "spec.defaults.resources.requests.cpu",
        ),
        (
            "{require: {images: {registries: ['https://a.example']}}}",
            "spec.require.images.registries[0]",
        ),
        (
            "{rewrite: {images: [{from: docker.io, to: 'a.example/*'}]}}",
            "spec.rewrite.images[0].to",
        ),
    ];
    for (spec, field) in rows {
        assert_eq!(
            Policy::compile(&named("bad", spec)).unwrap_err().field,
            field
        );
    }
}

#[test]
fn a_toleration_that_the_api_server_gives_first_is_refused() {
    let spec = "{defaults: {tolerations: [{key: node.kubernetes.io/not-ready, effect: NoExecute, \
        tolerationSeconds: 30}]}}";
    assert_eq!(
        Policy::compile(&named("p", spec)).unwrap_err().field,
        "spec.defaults.tolerations[0]"
    );
}
