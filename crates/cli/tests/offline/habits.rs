//! kubectl's habits.

use std::{io::Write, process::Stdio};

use crate::{expect, plugin, pod, run};

#[test]
fn colour_is_for_terminals_that_want_it() {
    for (variables, is_coloured) in [
        (&[][..], false),
        (&["CLICOLOR_FORCE"], true),
        (&["CLICOLOR_FORCE", "NO_COLOR"], false),
    ] {
        let mut command = plugin("explain -f p.yaml --state p.yaml");
        command.envs(variables.iter().map(|name| (name, "1")));
        assert_eq!(
            run(command, &[("p.yaml", &pod(""))])
                .text
                .contains('\u{1b}'),
            is_coloured
        );
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let mut command = plugin("explain -f - --state /dev/null -o yaml");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    child
        .stdin
        .take()
        .unwrap()
        .write_all(pod("").as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(0));
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .lines()
            .all(|line| line.starts_with("note: "))
    );
}

#[test]
fn kubectl_and_shells_can_complete() {
    for (line, answer) in [
        ("ex", "explain\n:4\n"),
        ("rollout pro", "promote\n:4\n"),
        ("why --sta", "--state\n:4\n"),
        ("audit -o y", "yaml\n:4\n"),
        ("explain -f ", ":0\n"),
    ] {
        let printed = run(plugin(&format!("__complete {line}")), &[]);
        assert_eq!(printed.code, 0);
        assert_eq!(printed.text, answer);
    }

    expect(
        run(plugin("completion bash"), &[]),
        0,
        &["--scheduler-config"],
    );
}
