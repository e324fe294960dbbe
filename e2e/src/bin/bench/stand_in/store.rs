//! The stand-in's objects, as text, and the changes to them.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
};

use serde_json::{Value, json};
use tokio::sync::watch;
use windlass_api::{json::Lenient, key::key_of, selector::LabelSelector};

const GONE: &str = r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}}"#;

/// Which objects a list or a watch is about.
pub struct Filter {
    pub plural: String,
    /// It is empty, or a namespace and a slash.
    pub key_prefix: String,
    pub labels: LabelSelector,
}

#[derive(Clone)]
struct Stored {
    json: String,
    labels: Value,
}

struct Change {
    version: u64,
    event_type: &'static str,
    key: String,
    object: Stored,
}

#[derive(Default)]
struct Collection {
    api_version: String,
    kind: String,
    objects: BTreeMap<String, Stored>,
    changes: Vec<Change>,
}

#[derive(Default)]
pub struct Store {
    /// By their plural, which is unique among the kinds that benchmarks make.
    collections: HashMap<String, Collection>,
    pub version: watch::Sender<u64>,
    /// No watch can go on from a version before this.
    oldest_version: u64,
    pub counts: HashMap<String, usize>,
    pub machines: Vec<Value>,
}

fn plural_of(kind: &str) -> String {
    let name = kind.to_lowercase();
    match name.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if name.ends_with('s') => format!("{name}es"),
        None => format!("{name}s"),
    }
}

impl Filter {
    fn admits(&self, key: &str, object: &Stored) -> bool {
        key.starts_with(&self.key_prefix) && self.labels.matches(&object.labels)
    }
}

impl Store {
    fn next_version(&self) -> u64 {
        self.version.send_modify(|version| *version += 1);
        *self.version.borrow()
    }

    fn stamp(&self, object: &mut Value) -> Stored {
        object["metadata"]["resourceVersion"] = self.next_version().to_string().into();
        Stored {
            json: object.to_string(),
            labels: object["metadata"]["labels"].clone(),
        }
    }

    fn collection_of(&mut self, object: &Value) -> &mut Collection {
        let collection = self
            .collections
            .entry(plural_of(object["kind"].text()))
            .or_default();
        object["apiVersion"]
            .text()
            .clone_into(&mut collection.api_version);
        object["kind"].text().clone_into(&mut collection.kind);
        collection
    }

    /// Adds an object that no watch is told of.
    pub fn seed(&mut self, mut object: Value) {
        let stored = self.stamp(&mut object);
        self.collection_of(&object)
            .objects
            .insert(key_of(&object).to_string(), stored);
    }

    pub fn get(&self, plural: &str, key: &str) -> Option<Value> {
        let stored = self.collections.get(plural)?.objects.get(key)?;
        serde_json::from_str(&stored.json).ok()
    }

    /// Returns the object as it is stored. With the event type `DELETED`, it is removed.
    pub fn write(&mut self, mut object: Value, event_type: &'static str) -> Value {
        let stored = self.stamp(&mut object);
        let version = *self.version.borrow();
        let key = key_of(&object).to_string();

        let collection = self.collection_of(&object);
        if event_type == "DELETED" {
            collection.objects.remove(&key);
        } else {
            collection.objects.insert(key.clone(), stored.clone());
        }
        collection.changes.push(Change {
            version,
            event_type,
            key,
            object: stored,
        });
        object
    }

    pub fn expire(&mut self) {
        self.oldest_version = self.next_version();
    }

    pub fn count(&mut self, request: String) {
        *self.counts.entry(request).or_default() += 1;
    }

    /// The page that follows the key `after`.
    pub fn page(&mut self, filter: &Filter, after: &str, limit: usize) -> String {
        let empty = Collection::default();
        let collection = self.collections.get(&filter.plural).unwrap_or(&empty);
        let rest = collection
            .objects
            .range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        let page = Vec::from_iter(
            rest.filter(|(key, object)| filter.admits(key, object))
                .take(limit),
        );

        let is_last = page.len() < limit;
        let token = if is_last { "" } else { page[limit - 1].0 };
        let metadata =
            json!({"resourceVersion": self.version.borrow().to_string(), "continue": token});
        let items = Vec::from_iter(page.iter().map(|(_, object)| &*object.json)).join(",");
        let Collection {
            api_version, kind, ..
        } = collection;
        let text = format!(
            r#"{{"apiVersion":"{api_version}","kind":"{kind}List","metadata":{metadata},"items":[{items}]}}"#
        );

        if is_last {
            self.count(format!("LIST {}", filter.plural));
        }
        text
    }

    /// The lines of a watch after a version.
    pub fn changes_after(&self, filter: &Filter, version: u64) -> String {
        if version < self.oldest_version {
            return format!("{GONE}\n");
        }

        let changes = self
            .collections
            .get(&filter.plural)
            .map_or(&[][..], |collection| &collection.changes);
        let newer = &changes[changes.partition_point(|change| change.version <= version)..];
        let line = |change: &Change| {
            format!(
                "{{\"type\":\"{}\",\"object\":{}}}\n",
                change.event_type, change.object.json
            )
        };
        newer
            .iter()
            .filter(|change| filter.admits(&change.key, &change.object))
            .map(line)
            .collect()
    }

    pub fn discovery(&self, api_version: &str) -> Value {
        let served = self
            .collections
            .iter()
            .filter(|(_, collection)| collection.api_version == api_version);
        let resource = |(plural, collection): (&String, &Collection)| json!({"name": plural, "singularName": "", "kind": collection.kind, "namespaced": true, "verbs": ["get", "list"]});
        json!({"groupVersion": api_version, "resources": Value::from_iter(served.map(resource))})
    }
}
