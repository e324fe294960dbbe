use serde_json::Value;
use windlass_admission::Template;

use crate::world::*;

const LOGS: &str = "containers: [{name: logs, image: 'logs:1'}]";

fn names(pod: &Value, list: &str) -> String {
    let names: Vec<_> = pod["spec"][list]
        .as_array()
        .into_iter()
        .flatten()
        .map(|item| item["name"].as_str().unwrap())
        .collect();
    names.join(" ")
}

fn asking(annotations: &str) -> Value {
    with(pod("{}"), "metadata.annotations", annotations)
}

#[test]
fn sidecars_start_in_order_before_the_pods_own_init_containers() {
    let world = template(&format!(
        "{{inject: Always, {LOGS}, \
        volumes: [{{name: a}}, {{name: b}}]}}"
    ))
    .template(
        "proxy",
        "{inject: Always, order: -1, \
            initContainers: [{name: setup, image: s}], containers: [{name: proxy, image: p}]}",
    );
    let after = world.mutated(&pod(
        "{initContainers: [{name: own, image: o, future: 1}], volumes: [{name: z}]}",
    ));
    assert_eq!(
        [names(&after, "initContainers"), names(&after, "volumes")],
        ["setup proxy logs own", "z a b"]
    );

    let policies = after["spec"]["initContainers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|container| container["restartPolicy"] == "Always");
    assert_eq!(Vec::from_iter(policies), [false, true, true, false]);
    assert_eq!(after["spec"]["initContainers"][3]["future"], 1);

    let record = after["metadata"]["annotations"]["windlass.dev/injected"]
        .as_str()
        .unwrap();
    assert_eq!(
        Vec::from_iter(windlass_admission::sidecar::revisions(record).into_keys()),
        ["logs", "proxy"]
    );
}

#[test]
fn a_classic_sidecar_turns_native_so_that_a_job_completes() {
    let world = template(&format!("{{inject: Always, style: Classic, {LOGS}}}"));
    assert_eq!(names(&world.mutated(&pod("{}")), "containers"), "app logs");
    assert_eq!(
        names(
            &world.mutated(&pod("{restartPolicy: Never}")),
            "initContainers"
        ),
        "logs"
    );
}

#[test]
fn pods_opt_in_and_out() {
    let rows = [
        ("inject: OnRequest", "{}", ""),
        (
            "inject: OnRequest",
            "{windlass.dev/sidecars: ' logs, '}",
            "logs",
        ),
        (
            "inject: Always",
            "{windlass.dev/skip-sidecars: logs}",
            "logs",
        ),
        (
            "inject: Always, allowOptOut: true",
            "{windlass.dev/skip-sidecars: logs}",
            "",
        ),
    ];
    for (fields, annotations, expected) in rows {
        assert_eq!(
            names(
                &template(&format!("{{{fields}, {LOGS}}}")).mutated(&asking(annotations)),
                "initContainers"
            ),
            expected
        );
    }
}

#[test]
fn asking_for_a_missing_or_unmatched_template_is_an_error() {
    let world = template(&format!("{{match: {{namespaces: [other]}}, {LOGS}}}"));
    assert!(
        world
            .denial(create(&asking("{windlass.dev/sidecars: log}")))
            .contains(r#"does not exist or is not Ready; did you mean "logs""#)
    );
    assert!(
        world
            .denial(create(&asking("{windlass.dev/sidecars: logs}")))
            .contains("does not match")
    );
    assert!(
        world
            .denial(create(&deployment(&asking(
                "{windlass.dev/sidecars: logs}"
            ))))
            .contains("spec.template.metadata.annotations")
    );
}

#[test]
fn a_parameter_comes_from_the_pod_then_the_namespace_and_stays_text() {
    let mut world = template(
        "{inject: Always, params: [{name: out, default: d, pattern: '[^!]+'}], \
         containers: [{name: logs, image: l, args: ['--to=$(params.out)']}]}",
    );
    let argument = |world: &World, pod: &Value| {
        world.mutated(pod)["spec"]["initContainers"][0]["args"][0].clone()
    };
    assert_eq!(argument(&world, &pod("{}")), "--to=d");
    world.namespace = yaml("{metadata: {annotations: {params.windlass.dev/logs.out: shared}}}");
    assert_eq!(argument(&world, &pod("{}")), "--to=shared");
    assert_eq!(
        argument(
            &world,
            &asking(r#"{params.windlass.dev/logs.out: '"$(TOKEN) $(params.out)'}"#)
        ),
        r#"--to="$$(TOKEN) $$(params.out)"#
    );
    assert!(
        world
            .denial(create(&asking("{params.windlass.dev/logs.out: 'a!'}")))
            .contains("is not allowed")
    );
}

#[test]
fn the_app_gains_variables_and_mounts_that_it_lacks() {
    let world = template(&format!(
        "{{inject: Always, style: Classic, {LOGS}, \
         app: {{env: [{{name: A, value: x}}, {{name: B, value: x}}], \
         volumeMounts: [{{name: v, mountPath: /v}}]}}}}"
    ));
    let after = world.mutated(&with(
        pod("{}"),
        "spec.containers.0.env",
        "[{name: A, value: own}]",
    ));
    let app = "{name: app, image: 'app:1', env: [{name: A, value: own}, {name: B, value: x}], \
        volumeMounts: [{name: v, mountPath: /v}]}";
    assert_eq!(
        after["spec"]["containers"],
        yaml(&format!("[{app}, {{name: logs, image: 'logs:1'}}]"))
    );
}

#[test]
fn replace_spares_our_edited_output_and_not_a_forgery() {
    let world = template(&format!("{{inject: Always, onConflict: Replace, {LOGS}}}"));
    let ours = world.mutated(&pod("{}"));
    let edited = with(
        ours.clone(),
        "spec.initContainers.0.env",
        "[{name: ADDED, value: x}]",
    );
    assert_eq!(world.mutated(&edited), edited);

    for (field, value) in [("image", "evil"), ("command", "[sleep]")] {
        assert_eq!(
            world.mutated(&with(
                ours.clone(),
                &format!("spec.initContainers.0.{field}"),
                value
            )),
            ours
        );
    }

    let with_namesake = pod("{containers: [{name: app, image: a}, {name: logs, image: own}]}");
    assert_eq!(names(&world.mutated(&with_namesake), "containers"), "app");
    assert_eq!(
        template(&format!("{{inject: Always, {LOGS}}}")).mutated(&with_namesake),
        with_namesake
    );
}

#[test]
fn a_sidecar_fits_a_limit_range_or_the_denial_names_it() {
    let hungry = || {
        template(
            "{inject: Always, containers: [{name: logs, image: l, \
             resources: {requests: {cpu: 100m}}}]}",
        )
    };
    let after = hungry()
        .limit("{type: Container, default: {cpu: 50m}}")
        .mutated(&pod("{}"));
    assert_eq!(
        after["spec"]["initContainers"][0]["resources"]["limits"]["cpu"],
        "100m"
    );
    assert!(
        hungry()
            .limit("{type: Container, max: {cpu: 50m}}")
            .denial(create(&pod("{}")))
            .contains(r#"LimitRange "limits""#)
    );
    assert!(
        hungry()
            .denial(create(&pod("{resources: {requests: {cpu: 50m}}}")))
            .contains("spec.resources.requests.cpu")
    );
}

#[test]
fn an_update_gets_no_sidecar() {
    assert_eq!(
        template(&format!("{{inject: Always, {LOGS}}}"))
            .admit(update(&pod("{}"), &pod("{}")))
            .0,
        pod("{}")
    );
}

#[test]
fn a_variable_comes_before_its_use() {
    let world = template(
        "{inject: Always, app: {env: [{name: AGENT, value: localhost}, \
         {name: TAG, value: '$(TEAM)'}]}}",
    );
    let env = "[{name: TEAM, value: a}, {name: URL, value: 'http://$(AGENT)/v1'}]";
    let after = world.mutated(&pod(&format!(
        "{{containers: [{{name: app, image: app, env: {env}}}]}}"
    )));

    let names = after["spec"]["containers"][0]["env"]
        .as_array()
        .unwrap()
        .iter()
        .map(|variable| variable["name"].as_str().unwrap());
    let names = Vec::from_iter(names);
    let position = |name: &str| names.iter().position(|other| *other == name).unwrap();
    assert!(
        position("AGENT") < position("URL") && position("TEAM") < position("TAG"),
        "{names:?}"
    );
}

#[test]
fn a_revision_changes_only_with_what_is_injected() {
    let revision = |app: &str, rest: &str| {
        let spec = format!(
            "{{{LOGS}, params: [{{name: out, default: d}}], \
             app: {{env: [{{name: A, value: x}}], {app}}}, {rest}}}"
        );
        Template::compile(&named("logs", &spec)).unwrap().revision
    };

    let stored = "5jnh9s4whr";
    assert_eq!(revision("", ""), stored);
    assert_eq!(
        revision("initContainers: false", "requestedBy: [{label: a}]"),
        stored
    );
    assert_ne!(revision("initContainers: true", ""), stored);
}

#[test]
fn a_pod_asks_with_an_annotation_or_a_label_that_it_already_has() {
    let marks = "requestedBy: [{annotation: old/inject, values: ['true']}, {label: logged}]";
    let world = template(&format!("{{{marks}, {LOGS}}}"));
    for (pod, expected) in [
        (asking("{old/inject: 'true'}"), "logs"),
        (asking("{old/inject: 'false'}"), ""),
        (asking("{logged: x}"), ""),
        (with(pod("{}"), "metadata.labels", "{logged: ''}"), "logs"),
        (asking("{windlass.dev/sidecars: logs}"), "logs"),
        (
            asking("{old/inject: 'true', windlass.dev/skip-sidecars: logs}"),
            "",
        ),
    ] {
        assert_eq!(
            names(&world.mutated(&pod), "initContainers"),
            expected,
            "{pod}"
        );
    }

    let elsewhere = template(&format!(
        "{{match: {{namespaces: [other]}}, {marks}, {LOGS}}}"
    ));
    let marked = asking("{old/inject: 'true'}");
    assert!(elsewhere.allows(create(&marked)));
    assert_eq!(elsewhere.mutated(&marked), marked);

    for mark in ["{}", "{label: a, annotation: b}"] {
        let fault = Template::compile(&named("logs", &format!("{{requestedBy: [{mark}]}}")));
        assert_eq!(fault.unwrap_err().field, "spec.requestedBy[0]");
    }
}

#[test]
fn the_app_section_can_cover_the_pods_own_init_containers() {
    for (covers, expected) in [(false, [false, false]), (true, [false, true])] {
        let world = template(&format!(
            "{{inject: Always, {LOGS}, app: {{initContainers: {covers}, env: [{{name: A}}]}}}}"
        ));
        let after = world.mutated(&pod("{initContainers: [{name: own, image: o}]}"));

        let has_variable = |list: &str, index: usize| after["spec"][list][index]["env"].is_array();
        assert_eq!(
            [0, 1].map(|index| has_variable("initContainers", index)),
            expected
        );
        assert!(has_variable("containers", 0));
    }
}

fn with_level() -> World {
    template(&format!(
        "{{inject: Always, params: [{{name: level, default: info}}], {LOGS}}}"
    ))
}

#[test]
fn a_misspelt_parameter_denies_a_pod_and_a_workload() {
    for (key, advice) in [
        ("logs.levle", r#"did you mean "level"?"#),
        ("log.level", r#"did you mean "logs.level"?"#),
        ("level", "use one of logs.level"),
    ] {
        let pod = asking(&format!("{{params.windlass.dev/{key}: debug}}"));
        for object in [deployment(&pod), pod] {
            let denial = with_level().denial(create(&object));
            assert!(
                denial.contains(advice) && !denial.contains("violations"),
                "{denial}"
            );
        }
    }
}

#[test]
fn a_parameter_that_the_template_dropped_stops_nothing_that_runs() {
    let world = with_level();
    let stale = asking("{params.windlass.dev/logs.dropped: x}");
    let owned = |object: Value| {
        with(
            object,
            "metadata.ownerReferences",
            "[{kind: X, name: x, controller: true}]",
        )
    };

    let (replacement, verdict) = world.admit(create(&owned(stale.clone())));
    assert_eq!(names(&replacement, "initContainers"), "logs");
    assert!(verdict.allowed() && verdict.warnings()[0].contains("logs.dropped"));
    assert!(world.allows(create(&owned(deployment(&stale)))));

    let stored = deployment(&stale);
    let edited = with(
        stored.clone(),
        "spec.template.spec.containers.0.image",
        "'app:2'",
    );
    let (_, verdict) = world.admit(update(&stored, &edited));
    assert!(verdict.allowed() && !verdict.denies_pods());
    assert!(verdict.warnings()[0].contains("logs.dropped"));
    assert!(!world.allows(update(&deployment(&pod("{}")), &stored)));
}

#[test]
fn a_misspelt_parameter_on_a_namespace_is_a_warning() {
    let mut world = with_level();
    world.namespace = yaml("{metadata: {annotations: {params.windlass.dev/logs.levle: debug}}}");

    let (_, verdict) = world.admit(create(&pod("{}")));
    assert!(verdict.allowed());
    assert!(verdict.warnings()[0].contains("namespace's annotations"));
}

#[test]
fn a_misspelt_reference_is_refused_and_a_stored_one_is_still_injected() {
    for (argument, fix) in [
        ("$(param.level)", Some("write $(params.level)")),
        ("$(parmas.level)", Some("write $(params.level)")),
        ("$(params.level", Some("is not closed")),
        (
            "$(params.level) $$(param.level) $(POD.NAME) $(cat a.txt)",
            None,
        ),
    ] {
        let spec = format!(
            "{{inject: Always, params: [{{name: level, default: info}}], \
             containers: [{{name: logs, image: l, args: ['{argument}']}}]}}"
        );
        assert_eq!(
            names(&template(&spec).mutated(&pod("{}")), "initContainers"),
            "logs"
        );

        let object = with(named("logs", &spec), "kind", "SidecarTemplate");
        let request = create(&with(object, "apiVersion", "windlass.dev/v1alpha1"));
        match fix {
            None => assert!(World::default().allows(request)),
            Some(fix) => {
                let denial = World::default().denial(request);
                assert!(denial.contains("spec.containers[0].args[0]"), "{denial}");
                assert!(denial.contains(fix), "{denial}");
            }
        }
    }
}
