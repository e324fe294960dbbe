//! `queues`, and what `why` and `explain` say of Queues and of a Job that is a gang.

use crate::{NODE, Printed, expect, explain_with, plugin, pod, run, stream};

fn queue(quota: &str) -> String {
    format!(
        "{{apiVersion: windlass.dev/v1alpha1, kind: Queue, metadata: {{name: lab}}, \
         spec: {{quotas: [{{resource: cpu, {quota}}}]}}}}"
    )
}

/// One pod of 1 CPU runs, and `p` waits.
fn ask(line: &str, quota: &str) -> Printed {
    let waiting = pod("resources: {requests: {cpu: 1}}")
        .replace("spec: {", "spec: {schedulerName: windlass, ");
    let running = waiting
        .replace("name: p", "name: r")
        .replace("spec: {", "spec: {nodeName: n1, ");
    let state = stream(&[NODE, &queue(quota), &running, &waiting]);
    run(
        plugin(&format!("{line} --state state.yaml")),
        &[("state.yaml", &state)],
    )
}

#[test]
fn a_bar_shows_what_is_guaranteed_and_what_is_borrowed() {
    let bar = "[########++++++++                ] 1 of 2 cpu, 0.5 guaranteed, 0.5 borrowed";
    expect(
        ask("queues", "guaranteed: 25%"),
        0,
        &["lab: 1 waiting", bar],
    );
    expect(
        ask("queues", "guaranteed: 3"),
        0,
        &["add up to 3, and the nodes have 2"],
    );
    expect(
        ask("queues", "guaranteed: 2, limit: 1"),
        2,
        &["spec.quotas[0].guaranteed"],
    );
}

#[test]
fn why_names_the_queue_the_place_and_the_limit() {
    expect(
        ask("why p", "limit: 1"),
        1,
        &[
            "the Queue lab is at its limit",
            "number 1 of 1 in lab",
            "limit of 1 cpu",
        ],
    );
}

#[test]
fn a_job_that_asks_to_be_a_gang_is_judged_as_one() {
    let job = |parallelism: u32| {
        format!(
            "{{apiVersion: batch/v1, kind: Job, metadata: {{name: j}}, spec: {{parallelism: {parallelism}, \
             template: {{metadata: {{annotations: {{windlass.dev/gang: 'true'}}}}, spec: {{restartPolicy: Never, \
             schedulerName: windlass, containers: [{{name: c, image: c, resources: {{requests: {{cpu: 1}}}}}}]}}}}}}}}"
        )
    };

    expect(explain_with("", NODE, &job(2)), 0, &["all 2 replicas fit"]);
    expect(explain_with("", NODE, &job(3)), 1, &["2 of 3 fit"]);
}
