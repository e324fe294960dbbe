//! `kubectl windlass explain`, offline, from its start to its exit.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use windlass_e2e::{merged, programs::command, yaml};

use crate::{admission, scenario};

pub fn run() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, objects: Vec<Value>| {
        std::fs::write(
            folder.path().join(name),
            serde_saphyr::to_string_multiple(&objects).unwrap(),
        )
        .unwrap()
    };

    let shared = yaml(
        "{defaults: {podSecurityContext: {runAsNonRoot: true}}, \
         require: {podSecurity: {level: baseline}}}",
    );
    let policy = |index: usize| {
        let spec = json!({"rules": [{"name": "r", "spec": admission::rule(index)}]});
        admission::ours(
            "AdmissionPolicy",
            &format!("p{index}"),
            &if index == 0 {
                merged(spec, &shared)
            } else {
                spec
            },
        )
    };
    write(
        "state",
        (0..50)
            .map(policy)
            .chain((0..3).map(scenario::node))
            .collect(),
    );

    for (count, runs) in [(1, 51), (10_000, 5)] {
        write(
            "pods",
            (0..count)
                .map(|index| {
                    merged(
                        admission::pod("windlass"),
                        &json!({"metadata": {"name": format!("p{index}")}}),
                    )
                })
                .collect(),
        );

        let time = |_| {
            let began = Instant::now();
            let output = command("kubectl-windlass")
                .current_dir(&folder)
                .args(["explain", "-f", "pods", "--state", "state"])
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "{:.1000}",
                String::from_utf8_lossy(&[output.stderr, output.stdout].concat())
            );
            began.elapsed()
        };

        let mut times: Vec<Duration> = (0..runs).map(time).collect();
        times.sort_unstable();
        println!(
            "{count} pods against 50 policies and 3 nodes: median {:.1?} of {runs} runs",
            times[runs / 2]
        );
    }
}
