//! `import` as a command: its streams, its exit code, and Kyverno's test files.

use crate::{Printed, expect, json_in, plugin, pod, run, stream};

const POLICY: &str = "
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: pull}
spec:
  rules:
  - name: always
    match: {any: [{resources: {kinds: [Pod]}}]}
    validate: {pattern: {spec: {containers: [{imagePullPolicy: Always}]}}}
";

const CLEANUP: &str =
    "{apiVersion: kyverno.io/v2, kind: ClusterCleanupPolicy, metadata: {name: old}}";

/// Imports a Kyverno test that expects `result` of one pod, and runs it.
fn imported_test(container: &str, result: &str) -> Printed {
    let test = format!(
        "{{apiVersion: cli.kyverno.io/v1alpha1, kind: Test, metadata: {{name: t}}, \
         policies: [policy.yaml], resources: [pod.yaml], \
         results: [{{policy: pull, rule: always, kind: Pod, resources: [p], result: {result}}}]}}"
    );
    let files = [
        ("policy.yaml", POLICY),
        ("pod.yaml", &pod(container)),
        ("test.yaml", &test),
    ];
    let imported = run(plugin("import -f test.yaml -o json"), &files);

    run(
        plugin("test ."),
        &[("a.test.yaml", &json_in(&imported.text).to_string())],
    )
}

#[test]
fn one_refusal_fails_the_command_and_loses_no_other_input() {
    let printed = run(
        plugin("import -f all.yaml"),
        &[("all.yaml", &stream(&[CLEANUP, POLICY]))],
    );
    expect(
        printed,
        1,
        &[
            "kind: AdmissionPolicy",
            "all.yaml:2: ClusterCleanupPolicy \"old\"",
            "converted 1 of 2",
        ],
    );
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let clean = run(plugin("import -f a.yaml"), &[("a.yaml", POLICY)]);
    let saved = format!("\u{feff}{}---\r\n", POLICY.replace('\n', "\r\n"));

    assert_eq!(clean.code, 0);
    assert_eq!(
        run(plugin("import -f a.yaml"), &[("a.yaml", &saved)]).text,
        clean.text
    );
}

#[test]
fn an_imported_test_passes_and_fails_as_the_original() {
    expect(
        imported_test("imagePullPolicy: Always", "pass"),
        0,
        &["1 passed"],
    );
    expect(
        imported_test("imagePullPolicy: Never", "fail"),
        0,
        &["1 passed"],
    );
    expect(
        imported_test("imagePullPolicy: Never", "pass"),
        1,
        &["pull/rules/always is broken"],
    );
}

/// A cluster would give an image without a tag the policy Always.
#[test]
fn an_imported_test_does_without_the_api_servers_defaults() {
    expect(imported_test("", "fail"), 0, &["1 passed"]);
}
