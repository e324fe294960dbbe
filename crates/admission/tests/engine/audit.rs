use serde_json::Value;
use windlass_admission::audit::Audit;

use crate::world::*;

const NO_LATEST: &str = "require: {images: {forbidLatest: true}}";

fn latest() -> Value {
    with(
        pod("{containers: [{name: app, image: app}]}"),
        "metadata.name",
        "p",
    )
}

/// For each object, one text of findings for each policy. A policy that passes has an empty text.
fn audit(world: &World, objects: &[Value]) -> Vec<Vec<String>> {
    let set = world.set();
    let mut audit = Audit::new(&set);
    let mut judge = |object: &Value| {
        let resource = object["kind"].as_str().unwrap().to_lowercase() + "s";
        let outcomes = audit.judge(object, &resource, &world.facts()).into_iter();
        let words = outcomes.map(|outcome| {
            let findings = outcome
                .findings
                .iter()
                .map(|finding| format!("{} {:?}", finding.violation.rule, finding.standing));
            Vec::from_iter(findings).join(", ")
        });
        words.collect()
    };
    objects.iter().map(&mut judge).collect()
}

fn owned(pod: Value, name: &str) -> Value {
    with(
        pod,
        "metadata.ownerReferences",
        &format!("[{{apiVersion: apps/v1, kind: Deployment, name: {name}, controller: true}}]"),
    )
}

#[test]
fn workloads_are_judged_whatever_the_mode() {
    let world = policy(&format!(
        "{{mode: Audit, workloads: Ignore, defaults: {{labels: {{a: b}}}}, {NO_LATEST}}}"
    ))
    .policy(
        "elsewhere",
        &format!("{{match: {{namespaces: [other]}}, {NO_LATEST}}}"),
    );

    assert_eq!(
        audit(&world, &[deployment(&latest()), deployment(&pod("{}"))]),
        [["require/images Failing"], [""]]
    );
}

#[test]
fn a_pod_is_judged_as_it_runs_and_what_a_restart_would_mend_is_told_apart() {
    let world = policy(
        "{rewrite: {images: [{from: docker.io, to: mirror.example}]}, \
         defaults: {podSecurityContext: {runAsNonRoot: true}},
          require: {nonRoot: {}, images: {registries: [mirror.example]}}}",
    );
    let mended = ["require/nonRoot RestartMends, require/images RestartMends"];

    assert_eq!(audit(&world, &[latest()]), [mended]);
    assert_eq!(
        audit(&world, &[deployment(&latest()), owned(latest(), "web")]),
        [[""], mended]
    );
}

#[test]
fn a_false_owner_hides_no_pod_and_a_true_one_is_reported_once() {
    let world = policy(&format!("{{{NO_LATEST}}}"));
    let counts = |objects: &[Value]| {
        Vec::from_iter(
            audit(&world, objects)
                .iter()
                .map(|found| found.concat().matches("require/images").count()),
        )
    };

    assert_eq!(counts(&[owned(latest(), "absent")]), [1]);
    assert_eq!(
        counts(&[deployment(&pod("{}")), owned(latest(), "web")]),
        [0, 1]
    );
    assert_eq!(
        counts(&[
            deployment(&pod("{}")),
            owned(with(deployment(&latest()), "metadata.name", "b"), "web")
        ]),
        [0, 1]
    );
    assert_eq!(
        counts(&[deployment(&latest()), owned(latest(), "web")]),
        [1, 0]
    );
}

#[test]
fn a_waived_finding_names_its_exception() {
    let world = policy(&format!("{{{NO_LATEST}}}")).except("rules: [require/images]");
    assert_eq!(
        audit(&world, &[latest()]),
        [[r#"require/images Waived("waiver")"#]]
    );
}

#[test]
fn only_a_rule_that_reads_the_caller_is_left_out() {
    let found = |expression| {
        audit(
            &policy(&rules(&[rule(
                "r",
                ["", "v1", "pods"],
                "CREATE",
                expression,
            )])),
            &[latest()],
        )
        .concat()
    };

    assert_eq!(found("'userInfo' == ''"), ["rules/r Failing"]);
    assert_eq!(found("request.userInfo.username == 'root'"), [""; 0]);
}

#[test]
fn an_object_that_is_being_deleted_is_left_out() {
    let leaving = with(
        latest(),
        "metadata.deletionTimestamp",
        "'2030-01-01T00:00:00Z'",
    );
    assert_eq!(
        audit(&policy(&format!("{{{NO_LATEST}}}")), &[leaving]),
        [[""; 0]]
    );
}

#[test]
fn each_rule_is_audited_on_its_own_version_and_once() {
    let on = |name, version| rule(name, ["example.com", version, "widgets"], "CREATE", "false");
    let world = policy(&rules(&[on("old", "v1"), on("new", "v2"), on("any", "*")]));
    let widget = |version: &str| {
        yaml(&format!(
            "{{apiVersion: example.com/{version}, kind: Widget, metadata: {{name: w}}}}"
        ))
    };

    assert_eq!(
        audit(&world, &[widget("v1"), widget("v2")]),
        [
            ["rules/old Failing, rules/any Failing"],
            ["rules/new Failing"]
        ]
    );
}
