//! Every Namespace, its LimitRanges and the cluster's version, which admission and its audit both consult.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use futures::{StreamExt, stream};
use kube::Client;
use rustc_hash::FxHashMap;
use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::limit_range::{LimitRange, LimitRanges},
    resources,
    version::KubeVersion,
};
use windlass_client::{
    outages::Outages,
    version,
    watch::{Change, Key, Watch, split_key},
};

use crate::health::Gate;

#[derive(Clone, Default)]
pub struct Namespaces {
    known: Arc<RwLock<Known>>,
    pub outages: Outages,
}

#[derive(Default)]
struct Known {
    objects: FxHashMap<Key, Arc<Value>>,
    limit_ranges: FxHashMap<String, Arc<LimitRanges>>,
    version: KubeVersion,
}

/// What is known of one namespace.
pub struct Cached {
    /// The Namespace may be newer than the watch.
    pub object: Option<Arc<Value>>,
    pub limit_ranges: Arc<LimitRanges>,
}

enum Update {
    Namespace(Change<Value>),
    LimitRange(Change<LimitRange>),
    Version(KubeVersion),
}

impl Namespaces {
    fn read(&self) -> RwLockReadGuard<'_, Known> {
        self.known.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, name: &str) -> Cached {
        let known = self.read();
        Cached {
            object: known.objects.get(name).cloned(),
            limit_ranges: known.limit_ranges.get(name).cloned().unwrap_or_default(),
        }
    }

    pub fn version(&self) -> KubeVersion {
        self.read().version
    }

    /// Returns the names of all Namespaces, sorted.
    pub fn names(&self) -> Vec<Key> {
        let mut names: Vec<Key> = self.read().objects.keys().cloned().collect();
        names.sort();
        names
    }

    /// Follows the cluster for ever. Opens `loaded` once all is known.
    pub async fn follow(self, client: Client, loaded: Gate) {
        let watch = |resource| Watch::new(&client, resource).reporting_to(&self.outages);
        let watches = [
            watch(resources::NAMESPACES)
                .changes()
                .map(Update::Namespace)
                .boxed(),
            watch(resources::LIMIT_RANGES)
                .changes()
                .map(Update::LimitRange)
                .boxed(),
        ];

        let mut loading = watches.len();
        let mut has_version = false;
        let versions = version::changes(client.clone())
            .map(Update::Version)
            .boxed();
        let mut updates = stream::select_all(watches.into_iter().chain([versions]));

        while let Some(update) = updates.next().await {
            let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
            match update {
                Update::Namespace(Change::Apply(name, mut object)) => {
                    object.slot("metadata").unset("managedFields");
                    known.objects.insert(name, Arc::new(object));
                }
                Update::Namespace(Change::Delete(name)) => {
                    known.objects.remove(&name);
                }
                Update::LimitRange(Change::Apply(key, range)) => known.set_range(&key, Some(range)),
                Update::LimitRange(Change::Delete(key)) => known.set_range(&key, None),
                Update::Namespace(Change::Loaded) | Update::LimitRange(Change::Loaded) => {
                    loading -= 1;
                }
                Update::Version(version) => {
                    known.version = version;
                    has_version = true;
                }
            }

            if loading == 0 && has_version {
                loaded.open();
            }
        }
    }
}

impl Known {
    fn set_range(&mut self, key: &str, range: Option<LimitRange>) {
        let (namespace, name) = split_key(key);
        let ranges = Arc::make_mut(self.limit_ranges.entry(namespace.to_owned()).or_default());
        match range {
            Some(range) => ranges.0.insert(name.to_owned(), range),
            None => ranges.0.remove(name),
        };

        if ranges.is_empty() {
            self.limit_ranges.remove(namespace);
        }
    }
}
