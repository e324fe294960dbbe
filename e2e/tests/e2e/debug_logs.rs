//! At the debug level, the logs follow one decision and quote nothing from its object.

use std::fs;

use serde_json::json;
use windlass_e2e::{becomes, cluster::Cluster, eventually, programs::logs};

use crate::stage::{pod_with, workload};

const NAME: &str = "debug-logs";
const SECRET: &str = "hunter2";

fn logs_of_our_pods() -> String {
    let mut text = String::new();
    for entry in logs(NAME).read_dir().unwrap() {
        let entry = entry.unwrap();
        if entry.file_name().to_string_lossy().starts_with("windlass-") {
            text += &fs::read_to_string(entry.path()).unwrap();
        }
    }
    text
}

#[test]
#[cfg_attr(given_cluster, ignore)]
fn a_review_a_placement_and_a_reconcile_each_have_a_span() {
    let cluster = Cluster::sandbox(NAME, &[]);
    cluster.install(&json!({"logLevel": "debug"}));

    let mut pod = pod_with("", &format!("env: [{{name: PASSWORD, value: {SECRET}}}]"));
    pod["spec"]["schedulerName"] = "windlass".into();
    let rollout = workload("Rollout", "web", 1, &pod).to_string();
    eventually(|| cluster.run("kubectl", &["apply", "-f", "-"], &rollout));

    for parts in [
        ["review{uid=", r#"name="web""#, "answered"],
        ["reconcile{", r#"object="default/web""#, "reconciled"],
        ["schedule{", r#"pod="default/web-"#, "reserved room"],
        ["schedule{", r#"pod="default/web-"#, "bound"],
    ] {
        let has_parts = |line: &str| parts.iter().all(|part| line.contains(part));
        becomes(
            || (parts, logs_of_our_pods().lines().any(has_parts)),
            (parts, true),
        );
    }
    assert!(!logs_of_our_pods().contains(SECRET));
}
