//! What a drain must know beyond nodes and pods: disruption budgets, and the Rollouts that pods
//! belong to.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, de::IgnoredAny};
use windlass_api::{API_VERSION, v1alpha1::StrategyType};
use windlass_client::watch::{Key, split_key};
use windlass_placement::{Kind, eviction::Budget};

use super::views::{Metadata, Pod};

#[derive(Default)]
pub struct Workloads {
    /// The budgets are kept by namespace, and then by key.
    budgets: HashMap<Box<str>, BTreeMap<Key, Budget>>,
    rollouts: HashMap<Key, Rollout>,
    /// Revisions and owners are kept by UID, which is how a pod names its controller.
    revisions: HashMap<Box<str>, Revision>,
    uids: HashMap<Key, Box<str>>,
    owners: HashMap<Box<str>, Owner>,
    owner_uids: HashMap<(Kind, Key), Box<str>>,
}

/// A controller that keeps a count of pods.
pub struct Owner {
    pub replicas: usize,
    /// Its template has a `nodeName`.
    pub names_a_node: bool,
}

/// A ReplicaSet that a Rollout controls.
pub struct Revision {
    pub key: Key,
    pub rollout: Key,
    pub available: i64,
    /// The node for whose drain it has a second pod.
    pub replacing: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplicaSet {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerView {
    metadata: Metadata,
    spec: OwnerSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerSpec {
    replicas: usize,
    template: Pod,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rollout {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: i64,
    strategy: Strategy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Strategy {
    r#type: StrategyType,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    available_replicas: i64,
    updated_replicas: i64,
    update: Option<Update>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Update {
    aborted: Option<IgnoredAny>,
}

impl Rollout {
    /// An update that was aborted lasts until its pods have gone.
    pub fn is_updating(&self) -> bool {
        self.status
            .update
            .as_ref()
            .is_some_and(|update| update.aborted.is_none() || self.status.updated_replicas > 0)
    }

    /// Recreate says that two pods must not run at once.
    pub fn wants_replacement_first(&self) -> bool {
        self.spec.replicas == 1 && self.spec.strategy.r#type != StrategyType::Recreate
    }
}

impl Workloads {
    pub fn store_budget(&mut self, key: &Key, json: Option<&str>) -> serde_json::Result<()> {
        let namespace = split_key(key).0;
        let budget = json.map(serde_json::from_str).transpose()?;
        let budgets = self.budgets.entry(namespace.into()).or_default();

        match budget {
            Some(budget) => budgets.insert(key.clone(), budget),
            None => budgets.remove(key),
        };
        if budgets.is_empty() {
            self.budgets.remove(namespace);
        }
        Ok(())
    }

    pub fn store_rollout(&mut self, key: &Key, json: Option<&str>) -> serde_json::Result<()> {
        match json {
            Some(json) => self
                .rollouts
                .insert(key.clone(), serde_json::from_str(json)?),
            None => self.rollouts.remove(key),
        };
        Ok(())
    }

    pub fn store_replica_set(&mut self, key: &Key, json: Option<&str>) -> serde_json::Result<()> {
        if let Some(uid) = self.uids.remove(key) {
            self.revisions.remove(&uid);
        }
        let Some(json) = json else { return Ok(()) };
        let ReplicaSet { metadata, status } = serde_json::from_str(json)?;
        let Some(owner) = metadata
            .controller()
            .filter(|owner| owner.api_version == API_VERSION)
        else {
            return Ok(());
        };

        let revision = Revision {
            key: key.clone(),
            rollout: format!("{}/{}", split_key(key).0, owner.name).into(),
            available: status.available_replicas,
            replacing: metadata.annotations.replacing,
        };
        self.uids.insert(key.clone(), metadata.uid.as_str().into());
        self.revisions.insert(metadata.uid.into(), revision);
        Ok(())
    }

    pub fn store_owner(
        &mut self,
        kind: Kind,
        key: &Key,
        json: Option<&str>,
    ) -> serde_json::Result<()> {
        if let Some(uid) = self.owner_uids.remove(&(kind, key.clone())) {
            self.owners.remove(&uid);
        }
        let Some(json) = json else { return Ok(()) };
        let OwnerView { metadata, spec } = serde_json::from_str(json)?;

        if spec.replicas > 0 {
            let owner = Owner {
                replicas: spec.replicas,
                names_a_node: !spec.template.spec.node_name.is_empty(),
            };
            self.owner_uids
                .insert((kind, key.clone()), metadata.uid.as_str().into());
            self.owners.insert(metadata.uid.into(), owner);
        }
        Ok(())
    }

    pub fn owner(&self, uid: &str) -> Option<&Owner> {
        self.owners.get(uid)
    }

    pub fn budgets_in(&self, namespace: &str) -> impl Iterator<Item = (&Key, &Budget)> + use<'_> {
        self.budgets.get(namespace).into_iter().flatten()
    }

    pub fn rollout_of(&self, owner_uid: &str) -> Option<(&Revision, &Rollout)> {
        let revision = self.revisions.get(owner_uid)?;
        Some((revision, self.rollouts.get(&revision.rollout)?))
    }

    /// Yields each revision with its UID.
    pub fn revisions(&self) -> impl Iterator<Item = (&str, &Revision)> {
        self.revisions
            .iter()
            .map(|(uid, revision)| (&**uid, revision))
    }
}
