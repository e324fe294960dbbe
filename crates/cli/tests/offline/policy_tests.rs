use crate::{Printed, expect, plugin, pod, policy, run};

fn test(expectation: &str, flags: &str) -> Printed {
    let head = "\
apiVersion: windlass.dev/v1alpha1
kind: PolicyTest
metadata: {name: 'a<b'}
state: [.]
cases:
";
    let suite = format!(
        "{head}- name: one\n  object: {}\n  expect: {{{expectation}}}\n",
        pod("")
    );
    let policy = policy("defaults: {labels: {a: b}}, require: {labels: [{key: team}]}");
    run(
        plugin(&format!("test . {flags}")),
        &[("policy.yaml", &policy), ("a.test.yaml", &suite)],
    )
}

#[test]
fn each_expectation_can_pass_and_can_fail() {
    for (right, wrong, says) in [
        (
            "allowed: false",
            "allowed: true",
            "allowed: expected true, got false",
        ),
        (
            "violations: [rules/require/labels]",
            "violations: []",
            "violations: expected []",
        ),
        (
            "broken: [rules/require]",
            "kept: [rules/require]",
            "kept: rules/require is broken",
        ),
        ("message: team", "message: tier", "nothing says \"tier\""),
        ("changed: true", "changed: false", "changed: expected false"),
        (
            "mutated: {metadata: {labels: {a: b}}}",
            "mutated: {metadata: {labels: {a: c}}}",
            "mutated.metadata.labels.a: expected \"c\", got \"b\"",
        ),
        (
            "mutated: {spec: {containers: [{args: null}]}}",
            "mutated: {spec: {containers: [{image: null}]}}",
            "expected an item like",
        ),
        (
            "allowed: false",
            "fits: false",
            "fits: expected false, got null",
        ),
    ] {
        expect(test(right, "-o text"), 0, &["1 passed, 0 failed"]);
        expect(
            test(wrong, "-o text"),
            1,
            &["FAIL  a<b: one  (./a.test.yaml:6)", says],
        );
    }
}

#[test]
fn the_junit_report_counts_the_cases_and_escapes_their_names() {
    expect(
        test("allowed: true", "-o junit"),
        1,
        &[
            "<testsuite name=\"a&lt;b\" tests=\"1\" failures=\"1\">",
            "<testcase classname=\"a&lt;b\" name=\"one\" file=\"./a.test.yaml\" line=\"6\">",
            "<failure message=\"allowed: ",
        ],
    );
}

#[test]
fn a_test_that_could_not_fail_is_bad_input() {
    expect(
        test("", "-o text"),
        2,
        &["a.test.yaml:8", "expects nothing"],
    );
    expect(
        test("alowed: true", "-o text"),
        2,
        &["a.test.yaml:8", "did you mean \"allowed\"?"],
    );
    expect(run(plugin("test ."), &[]), 2, &["no test was found"]);
}
