//! Starts the programs that benchmarks measure.

use std::{path::Path, process::Stdio, time::Duration};

use serde_json::json;
use windlass_e2e::{
    cluster::Cluster,
    merged,
    programs::{Running, command, tethered},
    usage::{self, Usage},
};

use crate::scenario::config;

pub const WINDLASS: &str = "windlass-scheduler --metrics-port=0";
pub const STOCK: &str = "kube-scheduler --secure-port=0";

/// `line` is [`WINDLASS`] or [`STOCK`].
pub fn scheduler(cluster: &Cluster, line: &str) -> Running {
    let path = cluster.scratch.path().join("config.json");
    let config = merged(
        config(),
        &json!({"clientConnection": {"kubeconfig": cluster.kubeconfig}}),
    );
    std::fs::write(&path, config.to_string()).unwrap();

    let (program, flag) = line.split_once(' ').unwrap();
    Running::logged(
        tethered(program).args([flag, "--config"]).arg(path),
        program,
    )
}

/// It leads at once, and has no rate limit.
pub fn controller(cluster: &Cluster, flags: &str) -> Running {
    let line = format!(
        "windlass-controller --leader-elect=false --kube-api-qps=0 --metrics-port=0 {flags}"
    );
    Running::start(&line, &cluster.kubeconfig, "windlass-controller")
}

/// Runs `explain` on the files `manifests` and `state` of a folder, from its start to its exit.
pub fn explain(folder: &Path) -> Usage {
    let before = usage::cpu_of_ended_children();
    let mut plugin = command("kubectl-windlass");
    plugin
        .current_dir(folder)
        .args(["explain", "-f", "manifests", "--state", "state"]);
    let mut child = plugin
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();

    // A process that has ended has no peak to read.
    let mut memory = 0.0;
    while let Some(peak) = usage::try_peak_memory(child.id()) {
        memory = peak;
        std::thread::sleep(Duration::from_millis(2));
    }

    assert!(child.wait().unwrap().success(), "explain has failed");
    Usage {
        cpu: usage::cpu_of_ended_children() - before,
        memory,
    }
}
