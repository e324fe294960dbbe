//! A cluster, a scheduler and a provider, as plain data around the real plan. A tick is 10 s.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use windlass_api::{
    condition::READY,
    json::Lenient,
    key::key_of,
    v1alpha1::{MachinePhase, REPLACING},
};
use windlass_placement::{Config, Kind, Seat};

use crate::node_pool::{
    Pool,
    action::Action,
    drain::finished_replacements,
    observed::Observed,
    plan,
    provider::{Fault, Listed, Listing, State},
    setbacks,
    world::{Source, World},
};

/// A machine as the provider has it.
pub struct CloudMachine {
    pub pool: String,
    pub listed: Listed,
}

pub struct Cloud {
    world: World,
    objects: BTreeMap<(String, String), Value>,
    pub pools: BTreeMap<String, Pool>,
    pub machines: Vec<CloudMachine>,
    pub created: usize,
    pub quota: usize,
    /// What the Nodes of new machines really look like; null if they never join.
    pub real_nodes: Value,
    pub frozen: Option<String>,
    pub evictions_pass: bool,
    pub replaces_pods: bool,
    /// The keys of the pods that have been evicted, in order.
    pub evicted: Vec<String>,
    /// Whether the controller dies after the write that it has just made.
    pub dies: Box<dyn FnMut() -> bool>,
    now: Timestamp,
}

pub fn merged(mut base: Value, changes: &Value) -> Value {
    json_patch::merge(&mut base, changes);
    base
}

/// A controller's pod.
pub fn pod(name: &str, cpu: &str) -> Value {
    let owner = json!({"kind": "ReplicaSet", "uid": "owner", "controller": true});
    let metadata = json!({"namespace": "n", "name": name, "uid": name, "ownerReferences": [owner]});
    let spec = json!({
        "schedulerName": "windlass",
        "containers": [{"name": "a", "resources": {"requests": {"cpu": cpu}}}],
    });
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": spec,
        "status": {"conditions": [refused]},
    })
}

fn empty_world() -> World {
    World::new(
        Config::standard().unwrap().with_stock_profile().unwrap(),
        Default::default(),
    )
}

impl Cloud {
    /// With one pool, `p`, of up to ten machines of 4 CPUs.
    pub fn new(changes: Value) -> Self {
        let mut cloud = Self {
            world: empty_world(),
            objects: BTreeMap::new(),
            pools: BTreeMap::new(),
            machines: Vec::new(),
            created: 0,
            quota: usize::MAX,
            real_nodes: json!({}),
            frozen: None,
            evictions_pass: true,
            replaces_pods: true,
            evicted: Vec::new(),
            dies: Box::new(|| false),
            now: "2026-01-01T00:00:00Z".parse().unwrap(),
        };
        cloud.add_pool("p", changes);
        cloud
    }

    pub fn add_pool(&mut self, name: &str, changes: Value) {
        let template = json!({"allocatable": {"cpu": "4", "memory": "16Gi"}});
        let spec = json!({
            "maxNodes": 10,
            "template": template,
            "provider": {},
            "scaleDown": {"after": "1m"},
        });
        let pool = json!({
            "metadata": {"name": name, "uid": name, "generation": 1},
            "spec": merged(spec, &changes),
        });
        self.pools
            .insert(name.to_owned(), serde_json::from_value(pool).unwrap());
        self.world
            .facts
            .pools
            .insert(name.into(), self.pools[name].clone());
    }

    fn feed(&mut self, object: &Value, exists: bool) {
        let kind = Kind::named(object["apiVersion"].text(), object["kind"].text());
        let source = match kind {
            Some(kind) => Source::Placement(kind),
            None if object["kind"] == "Rollout" => Source::Rollout,
            None => Source::DaemonSet,
        };
        let json = exists.then(|| object.to_string());
        self.world.apply(source, &key_of(object), json.as_deref());
    }

    pub fn put(&mut self, object: Value) {
        self.feed(&object, true);
        self.objects.insert(
            (
                object["kind"].text().to_owned(),
                key_of(&object).to_string(),
            ),
            object,
        );
    }

    pub fn remove(&mut self, kind: &str, key: &str) -> Value {
        let object = self
            .objects
            .remove(&(kind.to_owned(), key.to_owned()))
            .unwrap();
        self.feed(&object, false);
        object
    }

    pub fn patch(&mut self, kind: &str, key: &str, changes: &Value) {
        self.put(merged(
            self.objects[&(kind.to_owned(), key.to_owned())].clone(),
            changes,
        ));
    }

    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.objects
            .values()
            .filter(|object| object["kind"] == kind)
            .cloned()
            .collect()
    }

    pub fn pods_on(&self, node: &str) -> usize {
        self.all("Pod")
            .iter()
            .filter(|pod| pod["spec"]["nodeName"].text() == node)
            .count()
    }

    pub fn reason(&self) -> &str {
        &self.pools["p"].status.conditions.get(READY).unwrap().reason
    }

    pub fn phases(&self) -> Vec<MachinePhase> {
        self.pools["p"]
            .status
            .machines
            .iter()
            .map(|machine| machine.phase)
            .collect()
    }

    pub fn set_ready(&mut self, node: &str, status: &str) {
        self.patch(
            "Node",
            node,
            &json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}),
        );
    }

    pub fn run(&mut self, seconds: usize) -> &mut Self {
        for _ in 0..seconds / 10 {
            self.now += SignedDuration::from_secs(10);
            self.boot();
            for name in Vec::from_iter(self.pools.keys().cloned()) {
                if self.pass(&name).is_none() {
                    self.restart_controller();
                }
            }
            for replica_set in finished_replacements(&self.world.facts) {
                self.set_replacing(&replica_set, None);
            }
            self.schedule();
        }
        self
    }

    fn restart_controller(&mut self) {
        self.world = empty_world();
        for object in self.objects.clone().values() {
            self.feed(object, true);
        }
        for (name, pool) in &self.pools {
            self.world
                .facts
                .pools
                .insert(name.as_str().into(), pool.clone());
        }
    }

    /// A machine takes two ticks to become a node, and one to go.
    fn boot(&mut self) {
        self.machines
            .retain(|machine| machine.listed.state != State::Deleting);

        for index in 0..self.machines.len() {
            let CloudMachine {
                pool,
                listed: machine,
            } = &mut self.machines[index];
            if machine.provider_id.is_empty() {
                machine.provider_id = format!("cloud://{}", machine.id);
            } else if machine.state == State::Pending && !self.real_nodes.is_null() {
                machine.state = State::Running;
                let allocatable = merged(
                    json!(self.pools[pool].spec.template.allocatable),
                    &json!({"pods": 110}),
                );
                let status = json!({
                    "allocatable": allocatable,
                    "conditions": [{"type": "Ready", "status": "True"}],
                });
                let metadata = json!({"name": machine.id, "uid": machine.id});
                let node = json!({
                    "apiVersion": "v1",
                    "kind": "Node",
                    "metadata": metadata,
                    "spec": {"providerID": machine.provider_id},
                    "status": status,
                });
                self.put(merged(node, &self.real_nodes));
            }
        }
    }

    fn schedule(&mut self) {
        let waiting: Vec<_> = self
            .world
            .facts
            .waiting()
            .filter(|pod| pod.draft.scheduler() != "nobody")
            .map(|pod| pod.draft.clone())
            .collect();

        let mut trial = self.world.engine.trial();
        let (members, singles): (Vec<_>, Vec<_>) = waiting
            .into_iter()
            .partition(|pod| trial.gang_needs(pod).is_some());
        let mut seats = trial.seat_gang(&members).unwrap_or_default();
        for pod in &singles {
            if let Some(node) = trial.seat(pod) {
                seats.push(Seat {
                    pod: pod.key.clone(),
                    node,
                });
            }
        }
        drop(trial);

        for Seat { pod, node } in &seats {
            self.patch("Pod", pod, &json!({"spec": {"nodeName": node}}));
        }
    }

    fn set_replacing(&mut self, replica_set: &str, node: Option<&str>) {
        self.patch(
            "ReplicaSet",
            replica_set,
            &json!({"metadata": {"annotations": {REPLACING: node}}}),
        );
    }

    fn survives(&mut self) -> Option<()> {
        (!(self.dies)()).then_some(())
    }

    fn observe(&self, pool: &str) -> Observed {
        let machines = self
            .machines
            .iter()
            .filter(|machine| machine.pool == pool)
            .map(|machine| machine.listed.clone())
            .collect();
        let is_drained = |node: &&Value| {
            node["spec"]["unschedulable"] == true
                && self.pods_on(node["metadata"]["name"].text()) == 0
        };
        let drained = self
            .all("Node")
            .iter()
            .filter(is_drained)
            .map(|node| node["spec"]["providerID"].text().to_owned())
            .collect();

        Observed {
            listing: Listing {
                machines,
                frozen: self.frozen.clone(),
                ..Listing::default()
            },
            drained,
            now: self.now,
        }
    }

    /// Returns `None` if the controller dies during the pass.
    fn pass(&mut self, name: &str) -> Option<()> {
        let observed = self.observe(name);
        let plan = plan::plan(&mut self.world, &self.pools[name], &observed);

        let stored = &mut self.pools.get_mut(name)?.status;
        if *stored != plan.status {
            *stored = plan.status;
            self.survives()?;
        }

        for action in plan.actions {
            match action {
                Action::PatchNode(node, patch) => self.patch("Node", &node, &patch),
                Action::DeleteNode(node, _) => {
                    self.remove("Node", &node);
                }
                Action::Evict { now, .. } if self.evictions_pass => {
                    for eviction in now {
                        let anew = json!({
                            "metadata": {"creationTimestamp": self.now},
                            "spec": {"nodeName": null},
                        });
                        self.patch("Pod", &eviction.pod, &anew);
                        if !self.replaces_pods {
                            self.remove("Pod", &eviction.pod);
                        }
                        self.evicted.push(eviction.pod.to_string());
                    }
                }
                Action::Evict { .. } => {}
                Action::Replace { replica_set, node } => {
                    self.set_replacing(&replica_set, Some(&node))
                }
                Action::DeleteMachine(id) => {
                    let machine = self
                        .machines
                        .iter_mut()
                        .find(|machine| machine.listed.id == id)?;
                    machine.listed.state = State::Deleting;
                }
                Action::Ensure(keys) => self.ensure(name, &keys)?,
            }
            self.survives()?;
        }
        Some(())
    }

    fn ensure(&mut self, pool: &str, keys: &[String]) -> Option<()> {
        for key in keys {
            if self
                .machines
                .iter()
                .any(|machine| machine.listed.key == *key)
            {
                continue;
            }
            if self.machines.len() >= self.quota {
                let status = setbacks::after_failed_action(
                    &self.pools[pool],
                    &Fault::Quota("no more".into()),
                    std::slice::from_ref(key),
                    self.now,
                );
                self.pools.get_mut(pool)?.status = status;
                self.world
                    .facts
                    .pools
                    .insert(pool.into(), self.pools[pool].clone());
                break;
            }

            self.created += 1;
            let listed = Listed {
                id: format!("m{}", self.created),
                key: key.clone(),
                ..Listed::default()
            };
            self.machines.push(CloudMachine {
                pool: pool.to_owned(),
                listed,
            });
            self.survives()?;
        }
        Some(())
    }
}
