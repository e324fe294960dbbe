//! The state and the manifests answer `resource.Get` and `resource.List`.

use crate::{
    JOB, expect, explain_with, json_in, matching, plugin, policy, run, stream, validating,
};

fn ingress(name: &str, host: &str) -> String {
    format!(
        "{{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {{name: {name}}}, \
         spec: {{rules: [{{host: {host}}}]}}}}"
    )
}

fn unique_hosts() -> String {
    policy(&validating(
        &matching("networking.k8s.io", "ingresses", "CREATE"),
        "!resource.List('networking.k8s.io/v1', 'ingresses', '').items.exists(other, \
         other.metadata.name != object.metadata.name && \
         other.spec.rules[0].host == object.spec.rules[0].host)",
    ))
}

#[test]
fn the_state_answers_and_is_not_said_to_be_ignored() {
    let state = stream(&[&unique_hosts(), &ingress("old", "a.test")]);

    let printed = explain_with("", &state, &ingress("new", "a.test"));
    assert!(!printed.text.contains("ignored"), "{}", printed.text);
    expect(printed, 1, &["rules/r", "1 Ingress"]);
    expect(explain_with("", &state, &ingress("new", "b.test")), 0, &[]);
}

#[test]
fn of_two_manifests_that_clash_the_second_is_denied() {
    let manifests = stream(&[&ingress("first", "a.test"), &ingress("second", "a.test")]);
    expect(
        explain_with("", &unique_hosts(), &manifests),
        1,
        &[
            "default/first: admitted",
            "default/second: denied",
            "look up ingresses of networking.k8s.io/v1, and the state has none",
        ],
    );
}

#[test]
fn a_workload_finds_the_budget_beside_it() {
    let state = policy(&validating(
        &matching("batch", "jobs", "CREATE"),
        "resource.List('policy/v1', 'poddisruptionbudgets', request.namespace).items.size() > 0",
    ));
    let budget = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, \
        spec: {maxUnavailable: 1, selector: {}}}";

    expect(explain_with("", &state, JOB), 1, &["failed expression"]);
    expect(
        explain_with("", &state, &stream(&[JOB, budget])),
        0,
        &["2 passed"],
    );
}

#[test]
fn an_audit_finds_both_that_clash_and_names_a_rule_that_it_cannot_run() {
    let audit = |second: &str| {
        let state = stream(&[&unique_hosts(), &ingress("first", "a.test"), second]);
        run(
            plugin("audit --state state.yaml -o json"),
            &[("state.yaml", &state)],
        )
    };

    let report = json_in(&audit(&ingress("second", "a.test")).text);
    assert_eq!(report["results"].as_array().unwrap().len(), 2, "{report}");
    expect(
        audit(&ingress("second", "b.test").replace("/v1", "/v2")),
        1,
        &["rules/r: the ingresses of networking.k8s.io/v1 cannot be looked up"],
    );
}

#[test]
fn a_source_that_a_snapshot_could_not_list_is_not_empty() {
    let record = windlass_preview::unlisted::record("ingresses of networking.k8s.io/v1", "down");
    let state = stream(&[&unique_hosts(), &record.to_string()]);

    let printed = explain_with("", &state, &ingress("new", "a.test"));
    expect(printed, 1, &["the snapshot lacks them: down"]);
}
