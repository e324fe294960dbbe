//! Where mutations go beyond stock's. `e2e/tests/oracle/mutations.rs` has where they agree.

use serde_json::{Value, json};
use windlass_admission::{Policy, Stage};

use crate::world::*;

/// An expression that begins with `[` is a JSONPatch. `rest` holds further fields of the spec.
fn mutation(name: &str, operations: &str, rest: &str, expression: &str) -> String {
    let (patch_type, key) = if expression.starts_with('[') {
        ("JSONPatch", "jsonPatch")
    } else {
        ("ApplyConfiguration", "applyConfiguration")
    };
    format!(
        "{{name: {name}, spec: {{matchConstraints: {{resourceRules: [{{apiGroups: ['*'], \
         apiVersions: [v1], operations: [{operations}], resources: [pods, secrets]}}]}}, \
         mutations: [{{patchType: {patch_type}, {key}: {{expression: {expression:?}}}}}], \
         {rest}}}}}"
    )
}

fn spec_of(mutations: &[String]) -> String {
    format!("{{mutations: [{}]}}", mutations.join(", "))
}

fn add(path: &str, value: &str) -> String {
    format!("[JSONPatch{{op: 'add', path: '{path}', value: {value}}}]")
}

/// Appends its own name to the pod's hostname.
fn signing(name: &str, rest: &str) -> String {
    let value = format!("object.spec.?hostname.orValue('') + '{name}'");
    mutation(name, "CREATE", rest, &add("/spec/hostname", &value))
}

/// The pod after these stages, each of which is sent what the last one made.
fn through(world: &World, stages: &[Stage], mut object: Value) -> Value {
    for stage in stages {
        let decision = world
            .set()
            .judge(*stage, &create(&object).review(), &world.facts());
        let patch: json_patch::Patch = serde_json::from_value(decision.patch.into()).unwrap();
        json_patch::patch(&mut object, &patch).unwrap();
    }
    object
}

#[test]
fn the_order_is_by_policy_and_then_as_written_through_one_entry_or_two() {
    let again = "reinvocationPolicy: IfNeeded";
    for (first, hostname) in [("", "zbab"), (again, "zbazb")] {
        let world = World::default()
            .policy("second", &spec_of(&[signing("b", again), signing("a", "")]))
            .policy("first", &spec_of(&[signing("z", first)]));

        for stages in [
            &[Stage::Mutate][..],
            &[Stage::MutateOnce, Stage::MutateAgain],
        ] {
            assert_eq!(
                through(&world, stages, pod("{}"))["spec"]["hostname"],
                hostname
            );
        }
    }
}

#[test]
fn a_mutation_sees_the_defaults_and_can_bring_a_later_policy_into_play() {
    let copy = "Object{metadata: Object.metadata{labels: {'copy': object.metadata.labels.team}}}";
    let first = format!(
        "{{defaults: {{labels: {{team: a}}}}, mutations: [{}]}}",
        mutation("copy", "CREATE", "", copy)
    );
    let second = format!(
        "{{match: {{objectSelector: {{matchLabels: {{copy: a}}}}}}, mutations: [{}]}}",
        signing("b", "")
    );
    let world = World::default().policy("a", &first).policy("b", &second);

    assert_eq!(
        through(&world, &[Stage::Mutate], pod("{}"))["spec"]["hostname"],
        "b"
    );
}

#[test]
fn an_invalid_result_is_refused_with_the_name_of_its_mutation() {
    let harmless = mutation("harmless", "CREATE", "", &add("/spec/hostname", "'h'"));
    for (path, value, field) in [
        ("/spec/hostName", "'h'", "spec.hostName"),
        ("/spec/priority", "'high'", "spec.priority"),
        ("/spec/dnsPolicy", "'Fast'", "spec.dnsPolicy"),
        ("/spec/overhead", "{'cpu': 'lots'}", "spec.overhead.cpu"),
        (
            "/spec/containers/-",
            "{'name': 'b'}",
            "spec.containers[1].image",
        ),
        (
            "/spec/containers/-",
            "{'name': 'app', 'image': 'i'}",
            "spec.containers[1].name",
        ),
        ("/metadata/labels", "{'a': 'b c'}", "metadata.labels.a"),
        ("/metadata/namespace", "'other'", "metadata.namespace"),
        ("/kind", "'Secret'", "kind"),
    ] {
        let bad = mutation("bad", "CREATE", "", &add(path, value));
        let world = policy(&spec_of(&[bad, harmless.clone()]));
        assert_eq!(
            world.says(create(&pod("{}"))),
            [format!("Enforce mutations/bad {field}")]
        );
    }
}

#[test]
fn one_mutation_may_complete_another_and_ignore_skips_only_the_bad_patch() {
    let mount = add(
        "/spec/containers/0/volumeMounts",
        "[{'name': 'v', 'mountPath': '/v'}]",
    );
    let world = policy(&spec_of(&[
        mutation("mount", "CREATE", "", &mount),
        mutation(
            "typo",
            "CREATE",
            "failurePolicy: Ignore",
            &add("/spec/volume", "[]"),
        ),
        mutation(
            "volume",
            "CREATE",
            "",
            &add("/spec/volumes", "[{'name': 'v'}]"),
        ),
    ]));

    let (mutated, verdict) = world.admit(create(&pod("{}")));
    assert!(verdict.allowed());
    assert_eq!(mutated["spec"]["volumes"][0]["name"], "v");
    assert!(
        verdict.notes[0].contains("mutations/typo"),
        "{:?}",
        verdict.notes
    );
}

#[test]
fn an_old_pod_that_a_mutation_cannot_change_can_still_lose_its_finalizer() {
    let world = policy(&spec_of(&[mutation(
        "m",
        "'*'",
        "",
        &add("/spec/hostname", "'h'"),
    )]));
    let old = with(pod("{}"), "metadata.finalizers", "[example.com/hold]");

    assert!(world.allows(update(&old, &pod("{}"))));
    assert!(world.allows(delete(&old)));
    let labelled = with(old.clone(), "metadata.labels", "{a: b}");
    assert!(
        world
            .denial(update(&old, &labelled))
            .contains("match CREATE alone")
    );
}

#[test]
fn a_pod_with_one_variable_twice_keeps_both() {
    let set = "Object{spec: Object.spec{containers: [Object.spec.containers{name: 'app', \
        env: [Object.spec.containers.env{name: 'A', value: 'new'}]}]}}";
    let world = policy(&spec_of(&[mutation("m", "CREATE", "", set)]));
    let twice = with(
        pod("{}"),
        "spec.containers.0.env",
        "[{name: A, value: '1'}, {name: A, value: '2'}]",
    );

    assert_eq!(
        world.mutated(&twice)["spec"]["containers"][0]["env"],
        yaml("[{name: A, value: '1'}, {name: A, value: new}]")
    );
}

#[test]
fn no_value_of_a_secret_reaches_the_audit_log() {
    let copy = "[JSONPatch{op: 'copy', from: '/data/a', path: '/data/b'}]";
    let world = policy(&spec_of(&[mutation("m", "CREATE", "", copy)]));
    let secret = yaml("{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {a: aHVudGVy}}");

    let verdict = world
        .set()
        .mutate(&create(&secret).review(), &world.facts())
        .verdict;
    let logged = &verdict.audit_annotations()["changes"];
    assert!(
        logged.contains("data.b") && !logged.contains("aHVudGVy"),
        "{logged}"
    );
}

#[test]
fn a_patch_that_doubles_the_object_again_and_again_is_stopped() {
    let doubling = "[JSONPatch{op: 'add', path: '/x', value: {}}] + lists.range(60).map(n, \
        JSONPatch{op: 'copy', from: '/x', path: '/x/' + string(n)})";
    let world = policy(&spec_of(&[mutation("m", "CREATE", "", doubling)]));
    assert!(world.denial(create(&pod("{}"))).contains("more than 3 MiB"));
}

#[test]
fn a_spec_that_kubernetes_would_refuse_is_refused_by_its_field() {
    for (written, field) in [
        (
            mutation("m", "DELETE", "", "Object{}"),
            "matchConstraints.resourceRules[0].operations",
        ),
        (
            mutation("m", "CREATE", "reinvocationPolicy: Always", "Object{}"),
            "reinvocationPolicy",
        ),
        (
            mutation("m", "CREATE", "", "[JSONPatch{paht: ''}]"),
            "mutations[0].jsonPatch.expression",
        ),
    ] {
        let fault = Policy::compile(&named("p", &spec_of(&[written]))).unwrap_err();
        assert_eq!(fault.field, format!("spec.mutations[0].spec.{field}"));
    }
}

#[test]
fn only_an_enforced_mutation_widens_the_mutating_registration() {
    let once = spec_of(&[mutation("m", "'*'", "", "Object{}")]);
    let enforced = policy(&once).set().interests();
    assert_eq!(
        enforced.mutate_once[0][0]["operations"],
        json!(["CONNECT", "CREATE", "UPDATE"])
    );
    assert!(enforced.mutate_again[0].is_empty());

    let again = spec_of(&[mutation(
        "m",
        "'*'",
        "reinvocationPolicy: IfNeeded",
        "Object{}",
    )]);
    let repeated = policy(&again).set().interests();
    assert_eq!(repeated.mutate_once, enforced.mutate_once);
    assert_eq!(repeated.mutate_again, enforced.mutate_once);

    let warned = policy(&once.replacen('{', "{mode: Warn, ", 1))
        .set()
        .interests();
    assert!(warned.mutate[0].is_empty());
    assert!(
        warned.advise[0]
            .iter()
            .any(|rule| rule["resources"][0] == "secrets")
    );
}

#[test]
fn a_namespace_whose_name_is_still_to_be_generated_is_matched_by_its_prefix() {
    let label = mutation("m", "CREATE", "", &add("/metadata/labels", "{'a': 'b'}"));
    let label = label.replace("secrets", "namespaces");
    let world = policy(&format!(
        "{{match: {{namespaces: ['shop-*']}}, mutations: [{label}]}}"
    ));

    for (prefix, labels) in [("shop-", json!({"a": "b"})), ("other-", Value::Null)] {
        let namespace = with(
            yaml("{apiVersion: v1, kind: Namespace}"),
            "metadata.generateName",
            prefix,
        );
        assert_eq!(world.mutated(&namespace)["metadata"]["labels"], labels);
    }
}

#[test]
fn a_workload_waits_for_what_the_mutations_of_its_pod_ask_the_authorizer() {
    let asks =
        "matchConditions: [{name: c, expression: \"authorizer.path('/').check('get').allowed()\"}]";
    let team = mutation("m", "CREATE", asks, &add("/metadata/labels/team", "'a'"));
    let mut world = policy(&format!(
        "{{require: {{labels: [{{key: team}}]}}, mutations: [{team}]}}"
    ));
    let web = deployment(&pod("{}"));

    let (_, verdict) = world.admit(create(&web));
    assert!(!verdict.allowed());
    for need in verdict.needs {
        world.answers.insert(need, json!({"allowed": true}));
    }
    assert!(world.allows(create(&web)));
}

#[test]
fn what_only_the_api_server_can_judge_is_a_warning_with_the_mutation_s_name() {
    for (path, value) in [
        ("/spec/priorityClassName", "'high'"),
        (
            "/spec/containers/0/volumeMounts",
            "[{'name': 'v', 'mountPath': '/v'}]",
        ),
    ] {
        let world = policy(&spec_of(&[mutation("m", "CREATE", "", &add(path, value))]));
        let (_, verdict) = world.admit(create(&pod("{priority: 0}")));
        assert!(verdict.allowed());
        assert!(verdict.notes[0].starts_with("[main mutations/m]"), "{path}");
    }
}

#[test]
fn a_preview_lets_a_mutation_remove_the_priority_that_a_real_pod_would_have() {
    let class = "[JSONPatch{op: 'remove', path: '/spec/priority'}, \
        JSONPatch{op: 'add', path: '/spec/priorityClassName', value: 'high'}]";
    let world = policy(&spec_of(&[mutation("m", "CREATE", "", class)]));

    let preview = world.set().preview(&pod("{}"), "pods", &world.facts());
    assert_eq!(preview.mutated["spec"]["priorityClassName"], "high");
    assert_eq!(preview.verdict.warnings(), [""; 0]);
}

#[test]
fn a_patch_leaves_alone_the_fields_beside_those_that_it_names() {
    let secret = yaml(
        "{apiVersion: v1, kind: Secret, metadata: {name: s, labels: {a: b}}, \
        data: {one: YQ==, two: Yg==}}",
    );
    for (expression, changes) in [
        (
            "[JSONPatch{op: 'remove', path: '/data/one'}]",
            "{data: {one: null}}",
        ),
        (
            "[JSONPatch{op: 'remove', path: '/metadata/labels/a'}]",
            "{metadata: {labels: null}}",
        ),
        (
            "[JSONPatch{op: 'move', from: '/metadata/labels', path: '/metadata/annotations'}]",
            "{metadata: {labels: null, annotations: {a: b}}}",
        ),
        ("Object{metadata: Object.metadata{}, data: {}}", "{}"),
    ] {
        let world = policy(&spec_of(&[mutation("m", "CREATE", "", expression)]));
        let mut expected = secret.clone();
        json_patch::merge(&mut expected, &yaml(changes));
        assert_eq!(
            through(&world, &[Stage::Mutate], secret.clone()),
            expected,
            "{expression}"
        );
    }
}
