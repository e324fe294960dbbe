//! The cluster as all pools see it. Watches feed `apply`.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde_json::Value;
use windlass_api::{API_VERSION, pod::defaults, workload::Workload};
use windlass_placement::{Config, Kind, Scheduler, eviction::Health};
use windlass_service::{
    namespaces::Namespaces,
    watch::{Key, LIVE_PODS, Watch, resource, split_key},
};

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

pub fn watches(client: &Client) -> Vec<(Source, Watch)> {
    let placement = Kind::ALL
        .iter()
        .filter(|(kind, ..)| !matches!(kind, Kind::Approval | Kind::Quota | Kind::DeviceClass));
    let placement = placement.map(|&(kind, api_version, name, plural)| {
        (Source::Placement(kind), api_version, name, plural)
    });
    let own = [
        (Source::DaemonSet, "apps/v1", "DaemonSet", "daemonsets"),
        (Source::Rollout, API_VERSION, "Rollout", "rollouts"),
        (Source::Pool, API_VERSION, "NodePool", "nodepools"),
    ];
    let watch = |(source, api_version, kind, plural): (Source, &str, &str, &str)| {
        let watch = Watch::new(client, resource(api_version, kind, plural));
        (
            source,
            if kind == "Pod" {
                watch.fields(LIVE_PODS)
            } else {
                watch
            },
        )
    };
    placement.chain(own).map(watch).collect()
}

/// A pod that is no fixture of its node.
pub struct Resident {
    /// As it would be placed anew.
    pub draft: Arc<windlass_placement::Pod>,
    pub owner: Box<str>,
    pub pin: Option<Pin>,
    pub health: Health,
    pub created: Option<Timestamp>,
    pub is_leaving: bool,
    pub is_unschedulable: bool,
    /// Empty while it waits.
    node: Box<str>,
    is_being_scheduled: bool,
}

impl Resident {
    fn is_placed(&self) -> bool {
        !self.node.is_empty() && !self.is_leaving
    }

    /// Whether a waiting pod will take room. One that was denied, or names no scheduler, must not keep a machine.
    pub fn is_expected(&self, now: Timestamp) -> bool {
        self.is_being_scheduled
            || self
                .created
                .is_none_or(|since| now.duration_since(since) < FIRST_TRY)
    }
}

pub struct World {
    /// Holds only bound pods, and never decides.
    pub engine: Scheduler,
    pub facts: Facts,
}

#[derive(Default)]
pub struct Facts {
    pub pools: BTreeMap<Key, Pool>,
    /// Each with its resourceVersion.
    pub nodes: HashMap<Key, (views::Node, String)>,
    by_provider: HashMap<String, Key>,
    pub residents: HashMap<Key, Resident>,
    by_node: HashMap<Box<str>, BTreeSet<Key>>,
    /// By the UID of a controller, how many of its pods are bound and staying.
    pub placed: HashMap<Box<str>, usize>,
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
            engine: Scheduler::new(config, 0),
            facts: Facts {
                namespaces,
                ..Facts::default()
            },
        }
    }

    pub fn follow_version(&mut self) {
        self.engine
            .set_version(self.facts.namespaces.platform().version);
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
            Source::DaemonSet => {
                let object: Value = json
                    .map(serde_json::from_str)
                    .transpose()?
                    .unwrap_or_default();
                let kind =
                    Workload::by_resource("apps", "daemonsets").filter(|_| object.is_object());
                facts.daemons.remove(key);
                facts
                    .daemons
                    .extend(kind.map(|kind| (key.clone(), kind.pod(&object, split_key(key).0))));
            }
        }
        Ok(false)
    }

    fn store_pod(&mut self, key: &Key, json: Option<&str>) -> anyhow::Result<bool> {
        let (facts, view) = (
            &mut self.facts,
            json.map(serde_json::from_str::<views::Pod>).transpose()?,
        );
        let is_bound = view
            .as_ref()
            .is_some_and(|own| !own.spec.node_name.is_empty());
        self.engine
            .apply(Kind::Pod, key, json.filter(|_| is_bound))?;
        let before = facts.residents.remove(key);
        if let Some(before) = &before {
            if before.is_placed()
                && let Some(count) = facts
                    .placed
                    .remove(&before.owner)
                    .filter(|count| *count > 1)
            {
                facts.placed.insert(before.owner.clone(), count - 1);
            }
            let others = facts.by_node.entry(before.node.clone()).or_default();
            others.remove(key);
            if others.is_empty() {
                facts.by_node.remove(&before.node);
            }
        }
        facts.guards.remove(key);
        if let Some(view) = &view
            && view.is_fixture()
            && view.metadata.annotations.forbids_disruption()
        {
            facts
                .guards
                .insert(key.clone(), view.spec.node_name.clone());
        }
        let counts = |(own, _): &(views::Pod, &str)| {
            !own.is_fixture()
                && own.spec.scheduling_gates.is_empty()
                && (is_bound || own.metadata.deletion_timestamp.is_none())
        };
        let Some((view, json)) = view.zip(json).filter(counts) else {
            return Ok(false);
        };
        let draft = self.engine.draft(key, json)?;
        let resident = Resident {
            owner: view.owner().into(),
            pin: pins::of(&view, &draft, &self.engine),
            draft,
            health: view.health(),
            created: view.metadata.creation_timestamp,
            is_leaving: view.metadata.deletion_timestamp.is_some(),
            is_unschedulable: !is_bound && view.is_unschedulable(),
            is_being_scheduled: view.is_being_scheduled(),
            node: view.spec.node_name.into(),
        };
        let is_news = resident.is_unschedulable && before.is_none_or(|own| !own.is_unschedulable);
        if resident.is_placed() {
            *facts.placed.entry(resident.owner.clone()).or_default() += 1;
        }
        facts
            .by_node
            .entry(resident.node.clone())
            .or_default()
            .insert(key.clone());
        facts.residents.insert(key.clone(), resident);
        Ok(is_news)
    }

    /// The pods that DaemonSets would put on a new node, if they fit it.
    pub fn daemons(&mut self) -> Vec<Arc<windlass_placement::Pod>> {
        let version = self.engine.version();
        let draft = |(key, pod): (&Key, &Value)| {
            let mut pod = pod.clone();
            defaults::admitted(
                &mut pod["spec"],
                &self.facts.namespaces.get(split_key(key).0).1,
                version,
            );
            self.engine.draft(key, &pod.to_string()).ok()
        };
        self.facts.daemons.iter().filter_map(draft).collect()
    }
}

impl Facts {
    fn store_node(&mut self, name: &Key, json: Option<&str>) -> anyhow::Result<bool> {
        // The version is kept apart, since a heartbeat is no news.
        let node = json
            .map(serde_json::from_str::<views::Node>)
            .transpose()?
            .map(|mut node| {
                let version = std::mem::take(&mut node.metadata.resource_version);
                (node, version)
            });
        let before = self.nodes.remove(name).map(|(node, _)| node);
        if let Some(before) = before
            .as_ref()
            .filter(|own| self.by_provider.get(&own.spec.provider_id) == Some(name))
        {
            self.by_provider.remove(&before.spec.provider_id);
        }
        let is_news = before.as_ref() != node.as_ref().map(|(node, _)| node);
        if let Some(node) = node {
            self.by_provider
                .insert(node.0.spec.provider_id.clone(), name.clone());
            self.nodes.insert(name.clone(), node);
        }
        Ok(is_news)
    }

    /// A watch that lags does not undo what we have stored, or are about to.
    pub fn store_pool(&mut self, name: &Key, pool: Option<Pool>) {
        let version = |own: &Pool| own.metadata.resource_version.parse::<u128>().ok();
        match pool.filter(|own| own.metadata.deletion_timestamp.is_none()) {
            Some(pool)
                if self
                    .pools
                    .get(name)
                    .and_then(version)
                    .is_some_and(|known| Some(known) >= version(&pool)) => {}
            Some(pool) => drop(self.pools.insert(name.clone(), pool)),
            None => drop(self.pools.remove(name)),
        }
    }

    pub fn knows(&self, pool: &Pool) -> bool {
        self.pools
            .get(&*pool.metadata.name)
            .is_some_and(|own| own.metadata.uid == pool.metadata.uid)
    }

    /// An older pool with the same MachineDeployment.
    pub fn rival_of(&self, pool: &Pool) -> Option<Key> {
        let age = |own: &Pool| (own.metadata.creation_timestamp, own.metadata.name.clone());
        let same = |other: &Pool| {
            other.spec.provider == pool.spec.provider && other.spec.provider.cluster_api.is_some()
        };
        self.pools
            .iter()
            .find(|(_, other)| same(other) && age(other) < age(pool))
            .map(|(name, _)| name.clone())
    }

    pub fn node_of(&self, provider_id: &str) -> Option<&views::Node> {
        Some(
            &self
                .nodes
                .get(
                    self.by_provider
                        .get(provider_id)
                        .filter(|_| !provider_id.is_empty())?,
                )?
                .0,
        )
    }

    /// With an empty name, those that wait.
    pub fn residents_on(&self, node: &str) -> impl Iterator<Item = &Resident> + use<'_> {
        self.by_node
            .get(node)
            .into_iter()
            .flatten()
            .filter_map(|key| self.residents.get(key))
    }
}
