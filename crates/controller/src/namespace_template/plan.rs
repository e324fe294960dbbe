//! Which objects a template must write or remove. Pure.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
};

use serde_json::{Value, json};
use windlass_api::{
    API_VERSION, fingerprint,
    json::{Lenient, controller_of},
    matching::Match,
    v1alpha1::NAMESPACE_KINDS,
};
use windlass_client::watch::{Key, split_key};

/// This label is on every object that a template makes, so that we watch no other.
pub const LABEL: &str = "windlass.dev/templated";

/// Lists what the template has set where others may set things too, so that it can take those back.
const TEMPLATED_KEYS: &str = "windlass.dev/templated-keys";

/// Fields of a ServiceAccount that other controllers fill in.
const SHARED: [&str; 2] = ["secrets", "imagePullSecrets"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub namespace: String,
    /// A position in `NAMESPACE_KINDS`.
    pub kind: usize,
    pub name: String,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}/{}",
            NAMESPACE_KINDS[self.kind].1, self.namespace, self.name
        )
    }
}

/// The UID of the template that made an object.
pub fn owner_of(object: &Value) -> Option<&str> {
    let owner = controller_of(object)?;
    if owner["kind"] != "NamespaceTemplate" {
        return None;
    }
    owner["uid"].as_str()
}

/// A fingerprint of everything that a template decides about an object.
fn fingerprint_of(object: &Value) -> u64 {
    let mut decided = object.clone();
    for key in ["apiVersion", "kind", "status"] {
        decided.unset(key);
    }
    *decided.slot("metadata") = json!({
        "labels": object["metadata"]["labels"],
        "annotations": object["metadata"]["annotations"],
    });
    fingerprint::of(&decided)
}

/// What a template's resource sets where others may set things too.
fn templated_keys(resource: &Value) -> Vec<String> {
    let mut keys = Vec::new();
    for map in ["labels", "annotations"] {
        for (key, _) in resource["metadata"][map].entries() {
            keys.push(format!("{map}/{key}"));
        }
    }
    for field in SHARED {
        if resource.get(field).is_some() {
            keys.push(field.to_owned());
        }
    }
    keys
}

/// One of a template's resources, as it is created.
pub struct Wanted {
    kind: usize,
    pub object: Value,
    fingerprint: u64,
}

impl Wanted {
    pub fn new(resource: &Value, template: &Value) -> Option<Self> {
        let kind = NAMESPACE_KINDS
            .iter()
            .position(|(_, kind, _)| resource["kind"] == *kind)?;
        let owner = &template["metadata"];
        let keys = templated_keys(resource);

        let mut object = resource.clone();
        let metadata = object.slot("metadata");
        metadata.unset("namespace");
        if !keys.is_empty() {
            *metadata.slot("annotations").slot(TEMPLATED_KEYS) = keys.join(",").into();
        }
        *metadata.slot("labels").slot(LABEL) = "true".into();
        metadata["ownerReferences"] = json!([{
            "apiVersion": API_VERSION,
            "kind": "NamespaceTemplate",
            "name": owner["name"],
            "uid": owner["uid"],
            "controller": true,
        }]);

        Some(Self {
            kind,
            fingerprint: fingerprint_of(&object),
            object,
        })
    }

    /// The object that replaces `live`, so that rules added to it go too. Other people's labels and
    /// annotations stay.
    pub fn onto(&self, live: &Value) -> Value {
        let earlier_keys: Vec<&str> = live["metadata"]["annotations"][TEMPLATED_KEYS]
            .text()
            .split(',')
            .collect();

        let mut metadata = live["metadata"].clone();
        let earlier_entries = earlier_keys.iter().filter_map(|key| key.split_once('/'));
        for (map, key) in earlier_entries.chain([("annotations", TEMPLATED_KEYS)]) {
            if let Some(entries) = metadata.get_mut(map) {
                entries.unset(key);
            }
        }
        for map in ["labels", "annotations"] {
            let entries = &self.object["metadata"][map];
            if entries.is_object() {
                json_patch::merge(metadata.slot(map), entries);
            }
        }

        let mut object = self.object.clone();
        object["metadata"] = metadata;
        for field in SHARED {
            if let Some(value) = live.get(field)
                && !earlier_keys.contains(&field)
            {
                object.fill(field, value.clone());
            }
        }
        object
    }
}

/// Write `wanted` at the address; without it, remove what is there.
pub struct Step<'a> {
    pub address: Address,
    pub wanted: Option<&'a Wanted>,
}

pub struct Plan<'a> {
    /// How many namespaces the template matches.
    pub namespaces: usize,
    pub steps: Vec<Step<'a>>,
}

/// Which watch an object comes from.
#[derive(Clone, Copy)]
pub enum Source {
    Namespace,
    /// The number is the kind's position in `NAMESPACE_KINDS`.
    Templated(usize),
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

#[derive(Default)]
pub struct Known {
    /// The labels of each namespace that is not being deleted.
    namespaces: BTreeMap<Key, Value>,
    objects: HashMap<Address, Live>,
    written: HashMap<Address, Written>,
}

impl Known {
    /// Returns whether a plan could differ now.
    pub fn store(&mut self, source: Source, key: &Key, object: Option<&Value>) -> bool {
        let object = object.filter(|object| object["metadata"]["deletionTimestamp"].is_null());
        match source {
            Source::Namespace => self.store_namespace(key, object),
            Source::Templated(kind) => self.store_templated(kind, key, object),
        }
    }

    fn store_namespace(&mut self, name: &Key, namespace: Option<&Value>) -> bool {
        let labels = namespace.map(|namespace| namespace["metadata"]["labels"].clone());
        let has_changed = self.namespaces.remove(name) != labels;
        if let Some(labels) = labels {
            self.namespaces.insert(name.clone(), labels);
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

    fn is_up_to_date(&self, address: &Address, wanted: &Wanted) -> bool {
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

    pub fn plan<'a>(
        &self,
        uid: &str,
        matching: &Match,
        resources: &'a [Wanted],
        is_exempt: impl Fn(&str) -> bool,
    ) -> Plan<'a> {
        let mut surplus: BTreeSet<&Address> = self
            .objects
            .iter()
            .filter(|(_, live)| live.owner_uid == uid)
            .map(|(address, _)| address)
            .collect();

        let mut namespaces = 0;
        let mut steps = Vec::new();
        for (namespace, labels) in &self.namespaces {
            if is_exempt(namespace)
                || !matching.covers_namespace(namespace, labels)
                || !matching.object_selector.matches(labels)
            {
                continue;
            }
            namespaces += 1;

            for wanted in resources {
                let address = Address {
                    namespace: namespace.to_string(),
                    kind: wanted.kind,
                    name: wanted.object["metadata"]["name"].text().to_owned(),
                };
                let is_ours = surplus.remove(&address);
                if !is_ours || !self.is_up_to_date(&address, wanted) {
                    steps.push(Step {
                        address,
                        wanted: Some(wanted),
                    });
                }
            }
        }

        // A namespace that is being deleted keeps its policies and quotas until its pods have gone.
        surplus.retain(|address| self.namespaces.contains_key(address.namespace.as_str()));
        for address in surplus {
            steps.push(Step {
                address: address.clone(),
                wanted: None,
            });
        }
        Plan { namespaces, steps }
    }
}
