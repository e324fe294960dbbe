//! The commands that need no cluster, as users run them.

mod explain;
mod habits;
mod placement;
mod policy_tests;
mod release;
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
