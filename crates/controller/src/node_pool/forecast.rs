//! The cluster as it is about to be: with the machines that are coming, and without those that
//! leave.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_client::watch::Key;
use windlass_placement::{Pod, Trial};

use super::{
    Pool,
    machine::{is_coming, is_leaving},
    views::POOL_LABEL,
    world::{Facts, World},
};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// The labels that a kubelet sets, and what to assume of a pool that has no node yet.
const PLATFORM: [(&str, &str); 2] = [
    ("kubernetes.io/os", "linux"),
    ("kubernetes.io/arch", "amd64"),
];

pub struct Forecast<'a> {
    pub trial: Trial<'a>,
    pub facts: &'a Facts,
    pub now: Timestamp,
    /// The nodes that a waiting or a moving pod is counting on.
    pub needed: HashSet<Key>,
    daemons: Vec<Arc<Pod>>,
    stand_ins: usize,
}

/// The pool of a node that stands for a machine to come. Their names sort after all real ones,
/// oldest first.
pub fn pool_of(node: &str) -> Option<&str> {
    Some(node.strip_prefix('~')?.split_once(' ')?.1)
}

impl<'a> Forecast<'a> {
    pub fn new(world: &'a mut World, now: Timestamp) -> Self {
        let has_waiting = world.facts.waiting().next().is_some();
        let daemons = if has_waiting {
            world.daemons()
        } else {
            Vec::new()
        };
        let mut forecast = Self {
            trial: world.engine.trial(),
            facts: &world.facts,
            now,
            needed: HashSet::new(),
            daemons,
            stand_ins: 0,
        };

        for pool in world.facts.pools.values() {
            for machine in &pool.status.machines {
                let is_expected = is_coming(pool, machine, now);
                if (is_expected || is_leaving(machine)) && !machine.node.is_empty() {
                    forecast.remove(&machine.node);
                }
                if is_expected && has_waiting {
                    forecast.add(pool);
                }
            }
        }
        forecast
    }

    pub fn remove(&mut self, node: &str) {
        for resident in self.facts.residents_on(node) {
            self.trial.lift(&resident.draft.key);
        }
        self.trial.remove_node(node);
    }

    /// The labels that a new node of the pool will have, but for its hostname.
    pub fn labels(&self, pool: &Pool) -> Value {
        let mut labels = json!(pool.spec.template.labels);
        let real = pool
            .status
            .machines
            .iter()
            .find_map(|machine| self.facts.node_of(&machine.provider_id));
        for (key, usual) in PLATFORM {
            labels.fill(
                key,
                real.and_then(|node| node.metadata.labels.get(key))
                    .map_or(usual, String::as_str),
            );
        }
        labels[POOL_LABEL] = json!(pool.metadata.name);
        labels
    }

    /// Adds a node as the pool's template describes it, with the DaemonSets' pods.
    pub fn add(&mut self, pool: &Pool) -> Key {
        self.stand_ins += 1;
        let name = Key::from(format!("~{:08} {}", self.stand_ins, pool.metadata.name));

        let template = &pool.spec.template;
        let mut labels = self.labels(pool);
        labels[HOSTNAME] = json!(name);
        let mut allocatable = json!(template.allocatable);
        allocatable.fill("pods", windlass_api::pod::DEFAULT_PODS_PER_NODE);

        let node = json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": template.taints},
            "status": {"allocatable": allocatable},
        });
        // The JSON is made of typed parts, so it cannot be refused.
        let _ = self.trial.add_node(&name, &node);
        for (index, devices) in template.devices.iter().enumerate() {
            let slice = format!("{name} {index}");
            let _ = self
                .trial
                .add_slice(&slice, &json!({"spec": devices.slice_spec(&name, &slice)}));
        }

        for daemon in &self.daemons {
            self.trial.seat_on(&daemon.copy(self.stand_ins), &name);
        }
        name
    }
}
