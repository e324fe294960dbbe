//! The cluster as all pools see it. Watches feed `apply`.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use windlass_api::{pod::defaults, resources, v1alpha1::Machine, workload::Workload};
use windlass_client::watch::{Key, LIVE_PODS, SharedWatches, Watch, split_key};
use windlass_placement::{Config, Kind, Simulator, eviction::Health};
use windlass_server::namespaces::Namespaces;

use super::{
    Pool,
    pins::{self, Pin},
    views,
    workloads::Workloads,
};

/// A pod that no scheduler has taken up after this long may never be.
const FIRST_TRY: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Placement(Kind),
    DaemonSet,
    Rollout,
    Pool,
}

pub fn watches(shared: &SharedWatches) -> Vec<(Source, Watch)> {
    let mut watches = Vec::new();
    for &kind in Kind::ALL {
        let watch = match kind {
            Kind::Approval | Kind::Quota => continue,
            Kind::Pod => shared.watch(kind.resource()).fields(LIVE_PODS),
            _ => shared.watch(kind.resource()),
        };
        watches.push((Source::Placement(kind), watch));
    }

    watches.extend([
        (Source::DaemonSet, shared.watch(resources::DAEMON_SETS)),
        (Source::Rollout, shared.watch(resources::ROLLOUTS)),
        (Source::Pool, shared.watch(resources::NODE_POOLS)),
    ]);
    watches
}

/// A pod that is no fixture of its node.
pub struct Resident {
    /// The pod as it would be placed anew.
    pub draft: Arc<windlass_placement::Pod>,
    pub owner: Arc<str>,
    pub pin: Option<Pin>,
    pub health: Health,
    pub created: Option<Timestamp>,
    pub is_leaving: bool,
    pub is_unschedulable: bool,
    /// The name is empty while the pod waits, as in `spec.nodeName`.
    node: Arc<str>,
    is_being_scheduled: bool,
}

impl Resident {
    fn is_placed(&self) -> bool {
        !self.node.is_empty() && !self.is_leaving
    }

    /// Whether a waiting pod will take room. One that was denied, or names no scheduler, must not
    /// keep a machine.
    pub fn is_expected(&self, now: Timestamp) -> bool {
        self.is_being_scheduled
            || self
                .created
                .is_none_or(|since| now.duration_since(since) < FIRST_TRY)
    }
}

pub struct World {
    /// The engine holds only bound pods.
    pub engine: Simulator,
    pub facts: Facts,
}

pub struct KnownNode {
    pub view: views::Node,
    /// This is kept out of the view, so that a heartbeat does not count as a change.
    pub resource_version: String,
}

#[derive(Default)]
pub struct Facts {
    pub pools: BTreeMap<Key, Pool>,
    pub nodes: HashMap<Key, KnownNode>,
    by_provider: HashMap<String, Key>,
    /// They are boxed, since up to half of a table is empty.
    pub residents: HashMap<Key, Box<Resident>>,
    by_node: HashMap<Arc<str>, BTreeSet<Key>>,
    /// The owners and the nodes that residents name.
    names: windlass_api::pool::Pool<str>,
    /// By the UID of a controller, how many of its pods are bound and staying.
    pub placed: HashMap<Arc<str>, usize>,
    /// The fixtures that forbid disruption, each with its node.
    pub guards: BTreeMap<Key, String>,
    /// The pod of each DaemonSet.
    daemons: BTreeMap<Key, Value>,
    namespaces: Namespaces,
    pub workloads: Workloads,
}

impl World {
    pub fn new(config: Config, namespaces: Namespaces) -> Self {
        Self {
            engine: Simulator::new(config, 0),
            facts: Facts {
                namespaces,
                ..Facts::default()
            },
        }
    }

    pub fn follow_version(&mut self) {
        self.engine.set_version(self.facts.namespaces.version());
    }

    /// Returns whether the pools should look at once.
    pub fn apply(&mut self, source: Source, key: &Key, json: Option<&str>) -> bool {
        self.store(source, key, json).unwrap_or_else(|error| {
            tracing::warn!(
                ?source,
                object = &**key,
                error = error.to_string(),
                "cannot read an object"
            );
            false
        })
    }

    fn store(&mut self, source: Source, key: &Key, json: Option<&str>) -> anyhow::Result<bool> {
        let facts = &mut self.facts;
        match source {
            Source::Placement(Kind::Pod) => return self.store_pod(key, json),
            Source::Placement(Kind::Node) => {
                self.engine.apply(Kind::Node, key, json)?;
                return facts.store_node(key, json);
            }
            Source::Placement(Kind::Budget) => facts.workloads.store_budget(key, json)?,
            Source::Placement(
                kind @ (Kind::ReplicaSet | Kind::StatefulSet | Kind::ReplicationController),
            ) => {
                self.engine.apply(kind, key, json)?;
                facts.workloads.store_owner(kind, key, json)?;
                if kind == Kind::ReplicaSet {
                    facts.workloads.store_replica_set(key, json)?;
                }
            }
            Source::Rollout => facts.workloads.store_rollout(key, json)?,
            Source::Placement(kind) => self.engine.apply(kind, key, json)?,
            Source::Pool => facts.store_pool(key, json.map(serde_json::from_str).transpose()?),
            Source::DaemonSet => facts.store_daemon_set(key, json)?,
        }
        Ok(false)
    }

    /// Returns whether the pod has just become unschedulable.
    fn store_pod(&mut self, key: &Key, json: Option<&str>) -> anyhow::Result<bool> {
        let view = json.map(serde_json::from_str::<views::Pod>).transpose()?;
        let is_bound = view
            .as_ref()
            .is_some_and(|pod| !pod.spec.node_name.is_empty());
        self.engine
            .apply(Kind::Pod, key, if is_bound { json } else { None })?;

        let before = self.facts.remove_resident(key);
        self.facts.guards.remove(key);
        let Some((view, json)) = view.zip(json) else {
            return Ok(false);
        };

        if view.is_fixture() {
            if view.metadata.annotations.forbids_disruption() {
                self.facts.guards.insert(key.clone(), view.spec.node_name);
            }
            return Ok(false);
        }
        let is_leaving = view.metadata.deletion_timestamp.is_some();
        if !view.spec.scheduling_gates.is_empty() || (is_leaving && !is_bound) {
            return Ok(false);
        }

        let draft = self.engine.draft(key, json)?;
        let resident = Resident {
            owner: view.owner().into(),
            pin: pins::of(&view, &draft, &self.engine),
            draft,
            health: view.health(),
            created: view.metadata.creation_timestamp,
            is_leaving,
            is_unschedulable: !is_bound && view.is_unschedulable(),
            is_being_scheduled: view.is_being_scheduled(),
            node: view.spec.node_name.into(),
        };
        let was_unschedulable = before.is_some_and(|pod| pod.is_unschedulable);
        let is_news = resident.is_unschedulable && !was_unschedulable;
        self.facts.add_resident(key, resident);
        Ok(is_news)
    }

    /// The pods that DaemonSets would put on a new node, if they fit it.
    pub fn daemons(&mut self) -> Vec<Arc<windlass_placement::Pod>> {
        let version = self.engine.version();
        let draft = |(key, pod): (&Key, &Value)| {
            let mut pod = pod.clone();
            defaults::admitted(
                &mut pod["spec"],
                &self.facts.namespaces.get(split_key(key).0).limit_ranges,
                version,
            );
            self.engine.draft(key, &pod).ok()
        };
        self.facts.daemons.iter().filter_map(draft).collect()
    }
}

impl Facts {
    fn add_resident(&mut self, key: &Key, mut resident: Resident) {
        self.names.intern(&mut resident.owner);
        self.names.intern(&mut resident.node);

        if resident.is_placed() {
            *self.placed.entry(resident.owner.clone()).or_default() += 1;
        }
        self.by_node
            .entry(resident.node.clone())
            .or_default()
            .insert(key.clone());
        self.residents.insert(key.clone(), Box::new(resident));
    }

    fn remove_resident(&mut self, key: &Key) -> Option<Box<Resident>> {
        let resident = self.residents.remove(key)?;

        if resident.is_placed()
            && let Some(count) = self.placed.get_mut(&resident.owner)
        {
            *count -= 1;
            if *count == 0 {
                self.placed.remove(&resident.owner);
            }
        }

        if let Some(neighbours) = self.by_node.get_mut(&resident.node) {
            neighbours.remove(key);
            if neighbours.is_empty() {
                self.by_node.remove(&resident.node);
            }
        }
        Some(resident)
    }

    fn store_daemon_set(&mut self, key: &Key, json: Option<&str>) -> serde_json::Result<()> {
        let object = json.map(serde_json::from_str::<Value>).transpose()?;

        self.daemons.remove(key);
        if let Some(object) = object
            && object.is_object()
            && let Some(kind) = Workload::by_resource("apps", "daemonsets")
        {
            self.daemons
                .insert(key.clone(), kind.pod(&object, split_key(key).0));
        }
        Ok(())
    }

    /// Returns whether anything that we read of the node has changed.
    fn store_node(&mut self, name: &Key, json: Option<&str>) -> anyhow::Result<bool> {
        let view = json.map(serde_json::from_str::<views::Node>).transpose()?;

        let before = self.nodes.remove(name).map(|known| known.view);
        if let Some(before) = &before
            && self.by_provider.get(&before.spec.provider_id) == Some(name)
        {
            self.by_provider.remove(&before.spec.provider_id);
        }
        let Some(mut view) = view else {
            return Ok(before.is_some());
        };

        let resource_version = std::mem::take(&mut view.metadata.resource_version);
        let is_news = before.as_ref() != Some(&view);
        self.by_provider
            .insert(view.spec.provider_id.clone(), name.clone());
        self.nodes.insert(
            name.clone(),
            KnownNode {
                view,
                resource_version,
            },
        );
        Ok(is_news)
    }

    /// A watch that lags does not undo what we have stored, or are about to.
    pub fn store_pool(&mut self, name: &Key, pool: Option<Pool>) {
        let Some(pool) = pool.filter(|pool| pool.metadata.deletion_timestamp.is_none()) else {
            self.pools.remove(name);
            return;
        };

        let version = |pool: &Pool| pool.metadata.resource_version.parse::<u128>().ok();
        let known_version = self.pools.get(name).and_then(version);
        if known_version.is_none() || version(&pool) > known_version {
            self.pools.insert(name.clone(), pool);
        }
    }

    pub fn knows(&self, pool: &Pool) -> bool {
        self.pools
            .get(&*pool.metadata.name)
            .is_some_and(|known| known.metadata.uid == pool.metadata.uid)
    }

    pub fn other_pools<'a>(&'a self, pool: &Pool) -> impl Iterator<Item = &'a Pool> {
        self.pools
            .values()
            .filter(|other| other.metadata.name != pool.metadata.name)
    }

    /// The machines of all pools.
    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.pools.values().flat_map(|pool| &pool.status.machines)
    }

    /// An older pool with the same MachineDeployment.
    pub fn rival_of(&self, pool: &Pool) -> Option<Key> {
        let seniority =
            |pool: &Pool| (pool.metadata.creation_timestamp, pool.metadata.name.clone());
        let is_rival = |other: &Pool| {
            other.spec.provider == pool.spec.provider
                && other.spec.provider.cluster_api.is_some()
                && seniority(other) < seniority(pool)
        };

        let (name, _) = self.pools.iter().find(|(_, other)| is_rival(other))?;
        Some(name.clone())
    }

    pub fn node_of(&self, provider_id: &str) -> Option<&views::Node> {
        if provider_id.is_empty() {
            return None;
        }
        let name = self.by_provider.get(provider_id)?;
        Some(&self.nodes.get(name)?.view)
    }

    pub fn residents_on(&self, node: &str) -> impl Iterator<Item = &Resident> + use<'_> {
        self.by_node
            .get(node)
            .into_iter()
            .flatten()
            .filter_map(|key| self.residents.get(key).map(Box::as_ref))
    }

    /// The pods that are bound to no node.
    pub fn waiting(&self) -> impl Iterator<Item = &Resident> {
        self.residents_on("")
    }
}
