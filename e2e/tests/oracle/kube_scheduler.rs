//! The real kube-scheduler, and what its log says of each pod.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    process::Stdio,
    sync::mpsc::{Receiver, channel},
    time::Duration,
};

use serde_json::{Value, json};
use windlass_e2e::{
    cluster::Cluster,
    merged,
    programs::{Running, tethered},
};

pub struct KubeScheduler {
    _process: Running,
    lines: Receiver<String>,
}

#[derive(Debug, Default)]
pub struct Attempt {
    /// The node, or else the message.
    pub node: Option<String>,
    pub message: String,
    /// By node and plugin. Empty if fewer than two nodes are feasible.
    pub scores: BTreeMap<String, BTreeMap<String, i64>>,
}

/// The value after `key=` in a line of the log.
fn field(line: &str, key: &str) -> String {
    let rest = line.split_once(&format!(" {key}=")).unwrap().1;
    let value = serde_json::Deserializer::from_str(rest)
        .into_iter::<Value>()
        .next()
        .unwrap()
        .unwrap();
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

impl KubeScheduler {
    pub fn start(cluster: &Cluster, config: &Value) -> Self {
        Self::start_with(cluster, config, "")
    }

    pub fn start_with(cluster: &Cluster, config: &Value, gates: &str) -> Self {
        let path = cluster.scratch.path().join("kube-scheduler.json");
        let client = json!({
            "clientConnection": {"kubeconfig": cluster.kubeconfig, "qps": 1000, "burst": 1000},
        });
        std::fs::write(&path, merged(config.clone(), &client).to_string()).unwrap();
        let mut command = tethered("kube-scheduler");
        command
            .args([
                "--secure-port=0",
                "--vmodule=schedule_one=10,binder=4",
                "--config",
            ])
            .arg(path);
        command.arg(format!("--feature-gates={gates}"));
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            log.lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            _process: Running(child),
            lines,
        }
    }

    /// Waits for the next attempt at a pod. One whose claim must first be bound counts as placed
    /// once it is reserved.
    pub fn attempt(&self, key: &str, waits_for_volume: bool) -> Attempt {
        let mut attempt = Attempt::default();
        let mut other_lines = String::new();
        loop {
            let Ok(line) = self.lines.recv_timeout(Duration::from_secs(120)) else {
                panic!("kube-scheduler is silent about {key}, after:\n{other_lines}");
            };
            if !line.contains(&format!(" pod=\"{key}\"")) {
                other_lines += &format!("{line}\n");
                continue;
            }
            if line.contains("\"Plugin scored node for pod\"") {
                attempt
                    .scores
                    .entry(field(&line, "node"))
                    .or_default()
                    .insert(
                        field(&line, "plugin"),
                        field(&line, "score").parse().unwrap(),
                    );
            } else if line.contains("\"Successfully bound pod to node\"")
                || waits_for_volume && line.contains("\"AssumePodVolumes\"")
            {
                return Attempt {
                    node: Some(field(&line, "node")),
                    ..attempt
                };
            } else if line.contains("\"Unable to schedule pod")
                || line.contains("\"Error scheduling pod")
            {
                return Attempt {
                    message: field(&line, "err").replace("no new claims to deallocate, ", ""),
                    ..attempt
                };
            }
        }
    }
}
