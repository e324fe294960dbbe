//! What `explain` offers to CI.

use serde_json::json;
use windlass_api::json::Lenient;

use crate::{NODE, Printed, expect, explain_with, json_in, plugin, pod, policy, run, stream};

fn state() -> String {
    stream(&[NODE, &policy("require: {images: {forbidLatest: true}}")])
}

/// A pod that passes on line 2, one that is denied on line 4, and one that is too large on line 6.
fn manifests() -> String {
    let pinned = |name: &str, container: &str| {
        pod(container)
            .replace("image: c", "image: 'c:1'")
            .replace("name: p", &format!("name: {name}"))
    };
    let large = pinned("large", "resources: {requests: {cpu: 9}}");
    stream(&[&pinned("good", ""), &pod(""), &large])
}

fn explain(flags: &str) -> Printed {
    explain_with(flags, &state(), &manifests())
}

#[test]
fn quiet_leaves_the_failures_and_the_summary() {
    let summary = "3 objects: 1 passed, 1 denied, 1 without room";
    expect(explain(""), 1, &["default/good", summary]);

    let quiet = explain("--quiet");
    assert!(!quiet.text.contains("default/good"), "{}", quiet.text);
    expect(quiet, 1, &["default/p: denied", "default/large", summary]);
}

#[test]
fn admission_only_places_nothing() {
    expect(
        explain("--admission-only"),
        1,
        &["3 objects: 2 passed, 1 denied\n"],
    );

    let answer = json_in(&explain("--admission-only -o json").text);
    assert!(answer["results"][0]["placement"].is_null());
}

#[test]
fn junit_has_a_case_for_each_object() {
    expect(
        explain("-o junit"),
        1,
        &[
            "<testsuite name=\"app.yaml\" tests=\"3\" failures=\"2\">",
            "name=\"Pod default/good\" file=\"app.yaml\" line=\"2\"/>",
            "Insufficient cpu",
        ],
    );
}

#[test]
fn sarif_points_at_files_and_lines() {
    let printed = run(
        plugin("explain -f ./a#b.yaml --state state.yaml -o sarif"),
        &[("state.yaml", &state()), ("a#b.yaml", &manifests())],
    );
    let log = json_in(&printed.text);
    let run = &log["runs"][0];
    assert_eq!(printed.code, 1);
    assert_eq!(log["version"], "2.1.0");

    let rules = run["tool"]["driver"]["rules"].items();
    let mut errors = run["results"].items().to_vec();
    errors.retain(|result| result["level"] == "error");
    assert_eq!(errors.len(), 2, "{log}");

    for (result, (id, line)) in errors
        .iter()
        .zip([("rules/require/images", 4), ("windlass:no-room", 6)])
    {
        assert!(rules.iter().any(|rule| rule["id"] == id));
        assert_eq!(result["ruleId"], id);
        assert_eq!(
            result["locations"][0]["physicalLocation"],
            json!({"artifactLocation": {"uri": "a%23b.yaml"}, "region": {"startLine": line}})
        );
    }
}
