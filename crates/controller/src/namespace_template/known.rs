//! What the watches show, and what we have written. Pure.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};
use windlass_api::v1alpha1::{CopiedKind, NamespaceCopy};
use windlass_client::watch::{Key, split_key};

use super::{
    object::{Address, Wanted, fingerprint_of, owner_of},
    originals::Originals,
};

/// Which watch an object comes from.
#[derive(Clone, Copy)]
pub enum Source {
    Namespace,
    /// The number is the kind's position in `NAMESPACE_KINDS`.
    Templated(usize),
    /// An object of our own namespace that may be copied.
    Original(CopiedKind),
}

/// An object that a template has made, as the watch shows it.
#[derive(PartialEq)]
struct Live {
    owner_uid: String,
    fingerprint: u64,
}

/// The fingerprints of what we last wrote, and of what the API server's defaults made of it.
struct Written {
    sent: u64,
    stored: u64,
}

pub struct Known {
    /// The name, labels and annotations of each namespace that is not being deleted.
    pub namespaces: BTreeMap<Key, Value>,
    pub originals: Originals,
    objects: HashMap<Address, Live>,
    written: HashMap<Address, Written>,
}

impl Known {
    pub fn new(originals: Originals) -> Self {
        Self {
            namespaces: BTreeMap::new(),
            originals,
            objects: HashMap::new(),
            written: HashMap::new(),
        }
    }

    /// Returns whether a plan could differ now.
    pub fn store(&mut self, source: Source, key: &Key, object: Option<&Value>) -> bool {
        let object = object.filter(|object| object["metadata"]["deletionTimestamp"].is_null());
        match source {
            Source::Namespace => self.store_namespace(key, object),
            Source::Templated(kind) => self.store_templated(kind, key, object),
            Source::Original(kind) => {
                let name = split_key(key).1.to_owned();
                self.originals.store(&NamespaceCopy { kind, name }, object)
            }
        }
    }

    fn store_namespace(&mut self, name: &Key, namespace: Option<&Value>) -> bool {
        let metadata = namespace.map(|namespace| {
            json!({
                "name": **name,
                "labels": namespace["metadata"]["labels"],
                "annotations": namespace["metadata"]["annotations"],
            })
        });

        let has_changed = self.namespaces.remove(name) != metadata;
        if let Some(metadata) = metadata {
            self.namespaces.insert(name.clone(), metadata);
        }
        has_changed
    }

    fn store_templated(&mut self, kind: usize, key: &Key, object: Option<&Value>) -> bool {
        let (namespace, name) = split_key(key);
        let address = Address {
            namespace: namespace.to_owned(),
            kind,
            name: name.to_owned(),
        };
        let live = object.and_then(|object| {
            Some(Live {
                owner_uid: owner_of(object)?.to_owned(),
                fingerprint: fingerprint_of(object),
            })
        });

        let has_changed = self.objects.remove(&address) != live;
        if let Some(live) = live {
            self.objects.insert(address, live);
        } else {
            self.written.remove(&address);
        }
        has_changed
    }

    pub fn note_written(&mut self, address: &Address, wanted: &Wanted, stored: &Value) {
        let written = Written {
            sent: wanted.fingerprint,
            stored: fingerprint_of(stored),
        };
        self.written.insert(address.clone(), written);
    }

    /// The objects that the template with this UID has made.
    pub fn made_by(&self, uid: &str) -> BTreeSet<&Address> {
        let made = self
            .objects
            .iter()
            .filter(|(_, live)| live.owner_uid == uid);
        made.map(|(address, _)| address).collect()
    }

    pub fn is_up_to_date(&self, address: &Address, wanted: &Wanted) -> bool {
        let Some(live) = self.objects.get(address) else {
            return false;
        };
        if live.fingerprint == wanted.fingerprint {
            return true;
        }

        self.written.get(address).is_some_and(|written| {
            written.sent == wanted.fingerprint && written.stored == live.fingerprint
        })
    }
}
