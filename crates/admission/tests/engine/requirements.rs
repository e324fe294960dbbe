use windlass_admission::{Entry, Exception};

use windlass_admission::Need;

use crate::world::*;

#[test]
fn registries_are_compared_by_whole_hosts_and_segments() {
    let world = policy(
        "{require: {images: {registries: [reg.example, 'reg.example:5000', ghcr.io/acme], \
         forbidLatest: true}}}",
    );
    let rows = [
        ("reg.example/a:1", true),
        ("reg.example.other.test/a:1", false),
        ("ghcr.io/acme/a:1", true),
        ("ghcr.io/acme-evil/a:1", false),
        ("reg.example:5000/app", false),
        ("reg.example:5000/app@sha256:ab", true),
    ];
    for (image, allowed) in rows {
        assert_eq!(
            world.allows(create(&with(
                pod("{}"),
                "spec.containers.0.image",
                &format!("'{image}'")
            ))),
            allowed,
            "{image}"
        );
    }
}

#[test]
fn one_denial_lists_every_violation() {
    let world = policy("{require: {labels: [{key: team}], resources: {limits: [memory]}}}")
        .policy("other", "{require: {images: {digest: true}}}");
    let denial = world.denial(create(&pod("{}")));
    for part in [
        "3 violations",
        "[main require/labels] metadata.labels.team",
        "resources.limits.memory",
        "[other require/images]",
    ] {
        assert!(denial.contains(part), "{denial}");
    }
}

#[test]
fn an_update_is_denied_only_for_what_it_adds() {
    let world = policy(
        "{require: {nonRoot: {}, images: {forbidLatest: true}, resources: {limits: [cpu]}}}",
    );
    let old = with(
        pod("{}"),
        "spec.containers.0.resources",
        "{limits: {cpu: '1'}}",
    );
    assert!(world.allows(update(
        &with(old.clone(), "metadata.finalizers", "[a/b]"),
        &old
    )));
    assert!(!world.allows(update(
        &old,
        &with(old.clone(), "spec.containers.0.image", "app")
    )));
    assert!(!world.allows(update(&old, &pod("{}")).field("subResource", "resize")));
}

#[test]
fn an_exception_covers_one_control_and_one_image_until_it_expires() {
    let baseline = || policy("{require: {podSecurity: {level: baseline}}}");
    let agent = "{name: agent, image: 'reg.example/agent:2', ports: [{hostPort: 80}], \
        volumeMounts: [{name: logs}]}";
    let spec = |other: &str| {
        pod(&format!(
            "{{volumes: [{{name: logs, hostPath: {{path: /var/log}}}}], \
             containers: [{agent}, {other}]}}"
        ))
    };
    let world = baseline().except(
        "rules: [require/podSecurity/hostPorts, \
        require/podSecurity/hostPathVolumes], images: ['reg.example/agent:*']",
    );
    assert!(world.allows(create(&spec("{name: b, image: b}"))));
    assert_eq!(
        world.says(create(&spec(
            "{name: b, image: b, ports: [{hostPort: 81}], volumeMounts: [{name: logs}]}"
        ))),
        [
            "Enforce require/podSecurity/hostPathVolumes spec.volumes[0].hostPath",
            "Enforce require/podSecurity/hostPorts spec.containers[1].ports[0].hostPort"
        ]
    );

    for (expires, allowed) in [
        ("2030-01-01T00:00:01Z", true),
        ("2030-01-01T00:00:00Z", false),
    ] {
        let world = baseline().except(&format!(
            "rules: [require/podSecurity], expires: '{expires}'"
        ));
        assert_eq!(world.allows(create(&spec("{name: b, image: b}"))), allowed);
    }
}

#[test]
fn an_exception_must_be_narrow_and_name_real_parts() {
    let error = |fields: &str| {
        Exception::compile(&named("x", &format!("{{policy: p, reason: r, {fields}}}")))
            .unwrap_err()
            .to_string()
    };
    assert!(error("rules: [require], match: {namespaces: ['*']}").starts_with("spec.match"));
    assert!(
        error("rules: [require/podSecurity/hostPort], match: {namespaces: [a]}")
            .contains("require/podSecurity/hostPorts")
    );
}

#[test]
fn exec_is_judged_by_the_stored_pods_labels() {
    let mut world = policy(
        "{match: {objectSelector: {matchLabels: {tier: db}}}, \
         require: {exec: {allowedGroups: [sre]}}}",
    );
    world.namespace = windlass_admission::bare_namespace("shop");
    assert_eq!(
        world.set().needs(&exec("[]").review(), &world.facts()),
        Some(Need::Pod)
    );
    world
        .answers
        .insert(Need::Pod, with(pod("{}"), "metadata.labels", "{tier: db}"));
    assert_eq!(
        [exec("[dev]"), exec("[sre]")].map(|request| world.allows(request)),
        [false, true]
    );
    world.answers.insert(Need::Pod, pod("{}"));
    assert!(world.allows(exec("[dev]")));
}

#[test]
fn only_a_node_can_pass_a_pod_off_as_a_mirror() {
    let world = policy("{require: {nonRoot: {}}}");
    let mirror = with(
        pod("{}"),
        "metadata.annotations",
        "{kubernetes.io/config.mirror: x}",
    );
    assert!(!world.allows(create(&mirror)));
    assert!(world.allows(create(&mirror).field("userInfo.groups", "['system:nodes']")));
}

#[test]
fn only_what_can_deny_goes_through_the_entry_that_fails_closed() {
    let resources = |rules: &[serde_json::Value]| {
        rules
            .iter()
            .map(|rule| rule["resources"][0].to_string())
            .collect::<String>()
    };
    let nothing = World::default().set().interests();
    assert!(nothing.mutate[0].is_empty() && nothing.enforce[0].is_empty());

    let audit = policy("{mode: Audit, defaults: {labels: {a: b}}, require: {nonRoot: {}}}")
        .set()
        .interests();
    assert!(
        audit.mutate[0].is_empty()
            && audit.enforce[0].is_empty()
            && resources(&audit.advise[0]).contains("deployments")
    );

    let world = policy("{workloads: Warn, require: {nonRoot: {}}}");
    assert_eq!(
        resources(&world.set().interests().enforce[0]),
        r#""pods""pods/ephemeralcontainers""#
    );
    let request = create(&deployment(&pod("{}")));
    let count = |entry| {
        world
            .set()
            .validate(&request.review(), &world.facts(), Some(entry))
            .violations
            .len()
    };
    assert_eq!([count(Entry::Enforce), count(Entry::Advise)], [0, 1]);
}

#[test]
fn a_limit_of_zero_is_no_limit() {
    let world = policy("{require: {resources: {limits: [memory]}}}");
    let limited = |amount| {
        with(
            pod("{}"),
            "spec.containers.0.resources",
            &format!("{{limits: {{memory: '{amount}'}}}}"),
        )
    };
    assert_eq!(
        ["0", "1Mi"].map(|amount| world.allows(create(&limited(amount)))),
        [false, true]
    );
}

#[test]
fn a_flood_of_violations_is_bounded_and_hides_no_new_one() {
    let world = policy("{require: {podSecurity: {level: baseline}}}");
    let mut old = pod("{}");
    old["spec"]["containers"][0]["name"] = "n".repeat(100_000).into();
    old["spec"]["containers"][0]["securityContext"] =
        serde_json::json!({"capabilities": {"add": vec!["X"; 10_000]}});

    let (_, verdict) = world.admit(create(&old));
    assert!(
        verdict
            .violations
            .iter()
            .map(|violation| violation.message.len())
            .sum::<usize>()
            < 3 << 20
    );

    let worse = with(
        old.clone(),
        "spec.securityContext",
        "{sysctls: [{name: kernel.panic}]}",
    );
    assert!(!world.allows(update(&deployment(&old), &deployment(&worse))));
    assert!(world.allows(update(
        &old,
        &with(old.clone(), "metadata.finalizers", "[]")
    )));
}

fn controls(level: &str, names: &str) -> String {
    format!("{{require: {{podSecurity: {{level: {level}, controls: [{names}]}}}}}}")
}

/// The controls that a pod with the host's processes and one of its paths breaks.
fn broken_controls(world: &World) -> Vec<String> {
    let pod = pod("{hostPID: true, volumes: [{name: root, hostPath: {path: /}}]}");
    let (_, verdict) = world.admit(create(&pod));
    let rules = verdict.violations.iter().map(|violation| &violation.rule);
    rules
        .map(|rule| rule.replace("require/podSecurity/", ""))
        .collect()
}

#[test]
fn single_controls_can_be_required() {
    for (level, names, broken) in [
        ("baseline", "", "hostNamespaces hostPathVolumes"),
        ("baseline", "hostPorts", ""),
        ("baseline", "hostPorts, hostNamespaces", "hostNamespaces"),
        ("restricted", "restrictedVolumes", "restrictedVolumes"),
        (
            "restricted",
            "restrictedVolumes, hostPathVolumes",
            "hostPathVolumes",
        ),
    ] {
        let world = policy(&controls(level, names));
        assert_eq!(broken_controls(&world).join(" "), broken, "{names}");
    }
}

#[test]
fn a_bad_control_is_refused_and_a_stored_one_switches_nothing_off() {
    for (name, fix, also_broken) in [
        ("hostPort", r#"did you mean "hostPorts"?"#, ""),
        (
            "runAsNonRoot",
            r#"set the level to "restricted""#,
            "runAsNonRoot",
        ),
    ] {
        let spec = controls("baseline", &format!("sysctls, {name}"));
        let fault = windlass_admission::Policy::compile(&named("main", &spec)).unwrap_err();
        assert_eq!(fault.field, "spec.require.podSecurity.controls[1]");
        assert!(fault.message.contains(fix), "{fault}");

        let broken = broken_controls(&World::default().stored_policy(&spec)).join(" ");
        assert_eq!(
            broken,
            format!("hostNamespaces hostPathVolumes {also_broken}").trim_end()
        );
    }
}
