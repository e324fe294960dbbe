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
use windlass_service::watch::{Key, split_key};

/// On every object that a template makes, so that we watch no other.
pub const LABEL: &str = "windlass.dev/templated";

/// Lists what the template has set where others may set things too, so that it can take those back.
const OWN_KEYS: &str = "windlass.dev/templated-keys";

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
    controller_of(object).filter(|own| own["kind"] == "NamespaceTemplate")?["uid"].as_str()
}

/// Everything that a template decides about an object.
fn substance(object: &Value) -> Value {
    let mut rest = object.clone();
    ["apiVersion", "kind", "status"]
        .into_iter()
        .for_each(|key| rest.unset(key));
    *rest.slot("metadata") = json!({"labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"]});
    rest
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
        let (mut object, owner) = (resource.clone(), &template["metadata"]);
        let metadata = object.slot("metadata");
        metadata.unset("namespace");
        let keys = ["labels", "annotations"].into_iter().flat_map(|map| {
            resource["metadata"][map]
                .entries()
                .map(move |(key, _)| format!("{map}/{key}"))
        });
        let keys = Vec::from_iter(
            keys.chain(
                SHARED
                    .into_iter()
                    .filter(|key| resource.get(key).is_some())
                    .map(str::to_owned),
            ),
        );
        if !keys.is_empty() {
            *metadata.slot("annotations").slot(OWN_KEYS) = keys.join(",").into();
        }
        *metadata.slot("labels").slot(LABEL) = "true".into();
        metadata["ownerReferences"] = json!([{"apiVersion": API_VERSION, "kind": "NamespaceTemplate", "name": owner["name"], "uid": owner["uid"], "controller": true}]);
        Some(Self {
            kind,
            fingerprint: fingerprint::of(&substance(&object)),
            object,
        })
    }

    /// Replaces `live`, so that rules added to it go too. Other people's labels and annotations stay.
    pub fn onto(&self, live: &Value) -> Value {
        let (mut object, mut metadata) = (self.object.clone(), live["metadata"].clone());
        let ours: Vec<&str> = live["metadata"]["annotations"][OWN_KEYS]
            .text()
            .split(',')
            .collect();
        for (map, key) in ours
            .iter()
            .filter_map(|own| own.split_once('/'))
            .chain([("annotations", OWN_KEYS)])
        {
            metadata
                .get_mut(map)
                .into_iter()
                .for_each(|entries| entries.unset(key));
        }
        for key in ["labels", "annotations"]
            .into_iter()
            .filter(|key| object["metadata"][key].is_object())
        {
            json_patch::merge(metadata.slot(key), &object["metadata"][key]);
        }
        object["metadata"] = metadata;
        SHARED
            .into_iter()
            .filter(|key| live.get(key).is_some() && !ours.contains(key))
            .for_each(|key| object.fill(key, live[key].clone()));
        object
    }
}

/// Write `wanted` at the address; without it, remove what is there.
pub struct Step<'a> {
    pub address: Address,
    pub wanted: Option<&'a Wanted>,
}

#[derive(Default)]
pub struct Known {
    /// The labels of each namespace that is not being deleted.
    namespaces: BTreeMap<Key, Value>,
    /// The owner's UID, and the fingerprint of the object's substance.
    objects: HashMap<Address, (String, u64)>,
    /// What we last wrote, and what the API server made of it by its defaults.
    settled: HashMap<Address, (u64, u64)>,
}

impl Known {
    /// Without `kind`, the object is a Namespace. Returns whether a plan could differ now.
    pub fn store(&mut self, kind: Option<usize>, key: &Key, object: Option<&Value>) -> bool {
        let object = object.filter(|own| own["metadata"]["deletionTimestamp"].is_null());
        let Some(kind) = kind else {
            let labels = object.map(|own| own["metadata"]["labels"].clone());
            let changed = self.namespaces.remove(key) != labels;
            self.namespaces
                .extend(labels.map(|labels| (key.clone(), labels)));
            return changed;
        };
        let (namespace, name) = split_key(key);
        let address = Address {
            namespace: namespace.to_owned(),
            kind,
            name: name.to_owned(),
        };
        let seen = object
            .and_then(|own| Some((owner_of(own)?.to_owned(), fingerprint::of(&substance(own)))));
        let changed = self.objects.remove(&address) != seen;
        match seen {
            Some(seen) => drop(self.objects.insert(address, seen)),
            None => drop(self.settled.remove(&address)),
        }
        changed
    }

    pub fn settle(&mut self, address: &Address, wanted: &Wanted, written: &Value) {
        self.settled.insert(
            address.clone(),
            (wanted.fingerprint, fingerprint::of(&substance(written))),
        );
    }

    /// How many namespaces match, and what is to be done.
    pub fn plan<'a>(
        &self,
        uid: &str,
        matching: &Match,
        wanted: &'a [Wanted],
        is_exempt: impl Fn(&str) -> bool,
    ) -> (usize, Vec<Step<'a>>) {
        let mut surplus: BTreeSet<&Address> = self
            .objects
            .iter()
            .filter(|(_, (owner, _))| owner == uid)
            .map(|(own, _)| own)
            .collect();
        let (mut count, mut steps) = (0, Vec::new());
        for (namespace, labels) in &self.namespaces {
            if is_exempt(namespace)
                || !matching.covers_namespace(namespace, labels)
                || !matching.object_selector.matches(labels)
            {
                continue;
            }
            count += 1;
            for own in wanted {
                let name = own.object["metadata"]["name"].text().to_owned();
                let address = Address {
                    namespace: namespace.to_string(),
                    kind: own.kind,
                    name,
                };
                let live = self
                    .objects
                    .get(&address)
                    .filter(|_| surplus.remove(&address))
                    .map(|(_, live)| *live);
                if !live.is_some_and(|live| {
                    live == own.fingerprint
                        || self.settled.get(&address) == Some(&(own.fingerprint, live))
                }) {
                    steps.push(Step {
                        address,
                        wanted: Some(own),
                    });
                }
            }
        }
        // A namespace that is being deleted keeps its policies and quotas until its pods have gone.
        surplus.retain(|own| self.namespaces.contains_key(own.namespace.as_str()));
        steps.extend(surplus.into_iter().map(|address| Step {
            address: address.clone(),
            wanted: None,
        }));
        (count, steps)
    }
}
