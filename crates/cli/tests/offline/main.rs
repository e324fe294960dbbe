//! The commands that need no cluster, as users run them.

mod devices;
mod explain;
mod habits;
mod import;
mod lookups;
mod mutations;
mod placement;
mod policy_tests;
mod queues;
mod release;
mod reports;
mod requests;
mod signatures;
mod silence;
mod why;

use std::process::Command;

const NODE: &str = "{apiVersion: v1, kind: Node, metadata: {name: n1}, \
    status: {allocatable: {cpu: 2, memory: 4Gi}}}";

fn pod(container: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, \
         spec: {{containers: [{{name: c, image: c, {container}}}]}}}}"
    )
}

fn policy(spec: &str) -> String {
    format!(
        "{{apiVersion: windlass.dev/v1alpha1, kind: AdmissionPolicy, \
         metadata: {{name: rules}}, spec: {{{spec}}}}}"
    )
}

/// The `matchConstraints` of one resource in the version v1.
fn matching(group: &str, resource: &str, operations: &str) -> String {
    format!(
        "matchConstraints: {{resourceRules: [{{apiGroups: ['{group}'], apiVersions: [v1], \
         resources: [{resource}], operations: [{operations}]}}]}}"
    )
}

/// A policy's `rules`, with one validation.
fn validating(head: &str, expression: &str) -> String {
    format!("rules: [{{name: r, spec: {{{head}, validations: [{{expression: {expression:?}}}]}}}}]")
}

/// A policy's `mutations`, with one apply configuration.
fn mutating(head: &str, expression: &str) -> String {
    format!(
        "mutations: [{{name: m, spec: {{{head}, mutations: [{{patchType: ApplyConfiguration, \
         applyConfiguration: {{expression: {expression:?}}}}}]}}}}]"
    )
}

const JOB: &str = "{apiVersion: batch/v1, kind: Job, metadata: {name: j}, \
    spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: c}]}}}}";

fn explain_with(flags: &str, state: &str, manifests: &str) -> Printed {
    run(
        plugin(format!("explain -f app.yaml --state state.yaml {flags}").trim_end()),
        &[("state.yaml", state), ("app.yaml", manifests)],
    )
}

/// Runs a PolicyTest of one case, which has these fields.
fn test_case(state: &str, fields: &str) -> Printed {
    let suite = format!(
        "{{apiVersion: windlass.dev/v1alpha1, kind: PolicyTest, metadata: {{name: t}}, \
         state: [state.yaml], cases: [{{name: one, {fields}}}]}}"
    );
    run(
        plugin("test ."),
        &[("state.yaml", state), ("a.test.yaml", &suite)],
    )
}

fn stream(documents: &[&str]) -> String {
    documents
        .iter()
        .map(|document| format!("---\n{document}\n"))
        .collect()
}

fn plugin(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-windlass"));
    command.args(line.split(' ')).env_clear();
    command
}

struct Printed {
    code: i32,
    /// Standard output is followed by standard error.
    text: String,
}

/// Runs the command in a folder that holds these files.
fn run(mut command: Command, files: &[(&str, &str)]) -> Printed {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }

    let output = command.current_dir(&folder).output().unwrap();
    Printed {
        code: output.status.code().unwrap(),
        text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    }
}

/// Checks the exit code, and that each of the parts was printed.
#[track_caller]
fn expect(printed: Printed, expected_code: i32, parts: &[&str]) {
    let Printed { code, text } = printed;
    assert!(
        code == expected_code && parts.iter().all(|part| text.contains(part)),
        "expected {expected_code} and {parts:?}, and got {code}:\n{text}"
    );
}

/// Reads the JSON at the start of the text, and ignores the notes after it.
fn json_in(text: &str) -> serde_json::Value {
    serde_json::Deserializer::from_str(text)
        .into_iter()
        .next()
        .unwrap()
        .unwrap()
}
