//! Files past each limit, given to the plugin under a cap of 1 GiB and 20 s of CPU.

use std::time::Instant;

use serde_json::json;

use super::load;
use crate::{merged, programs::command, yaml};

fn with_rule(expression: &str) -> String {
    let pods = yaml(
        "{resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], \
             resources: [pods]}]}",
    );
    let rule = json!({
        "name": "r",
        "spec": {"matchConstraints": pods, "validations": [{"expression": expression}]},
    });
    merged(load::policy(), &json!({"spec": {"rules": [rule]}})).to_string()
}

pub fn run() {
    let folder = tempfile::tempdir().unwrap();

    let aliases: String = (1..40)
        .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1))
        .collect();
    let range = "lists.range(1000)";
    let doubling = (0..40).fold("s == ''".to_owned(), |inner, _| {
        format!("cel.bind(s, s + s, {inner})")
    });
    std::fs::write(folder.path().join("pod"), load::pod("p", 1).to_string()).unwrap();

    for (name, state, says) in [
        ("An endless file", None, "larger than 256 MiB"),
        (
            "YAML aliases, 2^40",
            Some(format!("a0: &a0 [x, x]\n{aliases}")),
            "not valid YAML",
        ),
        (
            "A million levels of YAML",
            Some("[".repeat(1_000_000)),
            "not valid YAML",
        ),
        (
            "A million levels of JSON",
            Some("{\"a\":".repeat(1_000_000)),
            "not valid YAML",
        ),
        (
            "CEL of 10^9 steps",
            Some(with_rule(&format!(
                "{range}.all(a, {range}.all(b, {range}.all(c, c >= 0)))"
            ))),
            "cost",
        ),
        (
            "CEL that doubles a string 40 times",
            Some(with_rule(&format!("cel.bind(s, 'ab', {doubling})"))),
            "cost",
        ),
        (
            "CEL nested 20,000 deep",
            Some(with_rule(&format!(
                "{}1{} == []",
                "[".repeat(20_000),
                "]".repeat(20_000)
            ))),
            "expression",
        ),
        (
            "A regular expression of 10^9 states",
            Some(with_rule("'a'.matches('((a{1000}){1000}){1000}')")),
            "exceeds size limit",
        ),
    ] {
        let path = state
            .as_ref()
            .map_or("/dev/zero".into(), |_| folder.path().join("state"));
        if let Some(text) = &state {
            std::fs::write(&path, text).unwrap();
        }

        let began = Instant::now();
        let script =
            "ulimit -d 1048576 -t 20 && exec kubectl-windlass explain -f \"$1\" --state \"$2\"";

        let output = command("bash")
            .args(["-c", script, "bash"])
            .arg(folder.path().join("pod"))
            .arg(&path)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            matches!(output.status.code(), Some(1 | 2)) && said.contains(says) && said.len() < 2000,
            "{name}: {} {said:.2000}",
            output.status
        );
        println!("{name}: refused in {:.0?}", began.elapsed());
    }
}
