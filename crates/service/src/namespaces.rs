//! Every Namespace and its LimitRanges, which admission and its audit both consult.

use std::sync::{Arc, PoisonError, RwLock};

use futures::{StreamExt, future::Either, stream};
use kube::Client;
use rustc_hash::FxHashMap;
use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::limit_range::{LimitRange, LimitRanges},
};

use crate::{
    health::Gate,
    outages::Outages,
    watch::{Change, Key, Watch, resource, split_key},
};

#[derive(Clone, Default)]
pub struct Namespaces {
    known: Arc<RwLock<Known>>,
    pub outages: Outages,
}

#[derive(Default)]
struct Known {
    objects: FxHashMap<Key, Arc<Value>>,
    limit_ranges: FxHashMap<String, Arc<LimitRanges>>,
}

impl Namespaces {
    pub fn get(&self, name: &str) -> (Option<Arc<Value>>, Arc<LimitRanges>) {
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        (known.objects.get(name).cloned(), known.limit_ranges.get(name).cloned().unwrap_or_default())
    }

    /// In order.
    pub fn names(&self) -> Vec<Key> {
        let mut names =
            Vec::from_iter(self.known.read().unwrap_or_else(PoisonError::into_inner).objects.keys().cloned());
        names.sort();
        names
    }

    /// Follows the cluster for ever. Opens `loaded` once both kinds are listed.
    pub async fn follow(self, client: Client, loaded: Gate) {
        let watch =
            |kind, plural| Watch::new(&client, resource("v1", kind, plural)).reporting_to(&self.outages);
        let namespaces = watch("Namespace", "namespaces").changes::<Value>();
        let ranges = watch("LimitRange", "limitranges").changes::<LimitRange>();
        let mut changes =
            std::pin::pin!(stream::select(namespaces.map(Either::Left), ranges.map(Either::Right)));
        let mut lists = 0;
        while let Some(change) = changes.next().await {
            let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
            match change {
                Either::Left(Change::Apply(name, mut object)) => {
                    object.slot("metadata").unset("managedFields");
                    known.objects.insert(name, Arc::new(object));
                }
                Either::Left(Change::Delete(name)) => drop(known.objects.remove(&name)),
                Either::Right(Change::Apply(key, range)) => known.set_range(&key, Some(range)),
                Either::Right(Change::Delete(key)) => known.set_range(&key, None),
                Either::Left(Change::Loaded) | Either::Right(Change::Loaded) => lists += 1,
            }
            if lists == 2 {
                loaded.open();
            }
        }
    }
}

impl Known {
    fn set_range(&mut self, key: &str, range: Option<LimitRange>) {
        let (namespace, name) = split_key(key);
        let ranges = Arc::make_mut(self.limit_ranges.entry(namespace.to_owned()).or_default());
        ranges.0.remove(name);
        ranges.0.extend(range.map(|range| (name.to_owned(), range)));
        if ranges.is_empty() {
            self.limit_ranges.remove(namespace);
        }
    }
}
