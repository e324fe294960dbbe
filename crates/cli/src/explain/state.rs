//! A cluster made of objects, and what it would do with one more.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Context;
use jiff::Timestamp;
use serde_json::Value;
use windlass_admission::{Catalog, PolicySet, Surroundings, bare_namespace};
use windlass_api::{
    API_VERSION, SYSTEM_NAMESPACES,
    decode::{FieldError, typed},
    json::Lenient,
    manifest,
    pod::{defaults, limit_range::LimitRanges},
    v1alpha1::Mode,
    workload::Workload,
};
use windlass_placement::{Config, Key, Kind, Scheduler};

use super::{
    Admission, Identity, Outcome,
    claims::Storage,
    classes::Classes,
    kinds::{Kinds, check_pod},
};
use crate::{files::Found, terminal};

/// The label of the chart's objects.
pub const OURS: (&str, &str) = ("app.kubernetes.io/name", "windlass");
const NAME_LABEL: &str = "kubernetes.io/metadata.name";
/// A kubelet's default, for a node that was written by hand and does not say.
const POD_SLOTS: i64 = 110;

pub struct State {
    namespace: String,
    kinds: Kinds,
    classes: Classes,
    storage: Storage,
    claims: HashSet<Key>,
    exempt: Vec<String>,
    namespaces: BTreeMap<String, Value>,
    limit_ranges: HashMap<String, LimitRanges>,
    policies: PolicySet,
    scheduler: Scheduler,
}

fn key_of(object: &Value) -> Key {
    match ["namespace", "name"].map(|key| object["metadata"][key].text()) {
        ["", name] => name.into(),
        [namespace, name] => format!("{namespace}/{name}").into(),
    }
}

fn is_ours(object: &Value, kind: &str) -> bool {
    object["kind"] == kind && object["metadata"]["labels"][OURS.0] == OURS.1
}

fn installed_config(objects: &[Found]) -> anyhow::Result<Config> {
    let mut texts = objects.iter().filter(|own| is_ours(&own.object, "ConfigMap"));
    let Some((place, text)) =
        texts.find_map(|own| Some((&own.place, own.object["data"]["config.yaml"].as_str()?)))
    else {
        return Ok(Config::standard()?);
    };
    let read = || anyhow::Ok(Config::from_documents(&manifest::read(text.as_bytes())?, &[])?);
    read().context(place.clone())
}

impl State {
    /// A live cluster may hold a broken policy, which then has no effect. In files, that is bad input.
    pub fn new(
        mut objects: Vec<Found>,
        namespace: String,
        config: Option<Config>,
        is_offline: bool,
    ) -> anyhow::Result<Self> {
        let mut state = Self {
            scheduler: Scheduler::new(config.map_or_else(|| installed_config(&objects), Ok)?, 0),
            exempt: SYSTEM_NAMESPACES.iter().chain(&["windlass-system"]).map(ToString::to_string).collect(),
            namespace,
            kinds: Kinds::new(),
            classes: Classes::new(),
            storage: Storage::default(),
            claims: HashSet::new(),
            namespaces: BTreeMap::new(),
            limit_ranges: HashMap::new(),
            policies: PolicySet::default(),
        };
        // These take defaults from the other objects.
        objects.sort_by_key(|own| ["Pod", "PersistentVolumeClaim"].contains(&own.object["kind"].text()));
        let mut catalog = Catalog::default();
        for Found { place, object } in objects {
            let checked = if is_offline { state.kinds.check(&object) } else { Ok(()) };
            match checked.and_then(|()| state.add(object, &mut catalog)) {
                Err(error) if !is_offline => {
                    eprintln!("warning: {}", terminal::line(&format!("{place} has no effect: {error}")))
                }
                outcome => outcome.context(place)?,
            }
        }
        state.policies = catalog.set();
        Ok(state)
    }

    fn add(&mut self, mut object: Value, catalog: &mut Catalog) -> Result<(), FieldError> {
        self.kinds.locate(&mut object, &self.namespace);
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| object[key].text().to_owned());
        let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].text().to_owned());
        self.mention(&namespace)?;
        match kind.as_str() {
            _ if api_version == API_VERSION && kind != "PodApproval" => {
                // A later file replaces an earlier one, whatever their generations.
                object["metadata"].unset("generation");
                return catalog.apply(&kind, object).map_or(Ok(()), Err);
            }
            "CustomResourceDefinition" => self.kinds.define(&object),
            "PriorityClass" => drop(self.classes.priority.insert(name, object.clone())),
            "RuntimeClass" => drop(self.classes.runtime.insert(name, object.clone())),
            "LimitRange" => {
                drop(self.limit_ranges.entry(namespace).or_default().0.insert(name, typed(&object)?))
            }
            "Namespace" => {
                *object["metadata"].slot("labels").slot(NAME_LABEL) = name.as_str().into();
                self.namespaces.insert(name, object.clone());
            }
            "StorageClass" => drop(self.storage.0.insert(name, object.clone())),
            "PersistentVolumeClaim" => {
                self.claims.insert(key_of(&object));
                if object["metadata"]["resourceVersion"].is_null() {
                    self.storage.fill_class(&mut object);
                }
            }
            "Node" => {
                let side =
                    if object["status"]["allocatable"].is_object() { "allocatable" } else { "capacity" };
                object.slot("status").slot(side).fill("pods", POD_SLOTS);
            }
            "Pod" if object["metadata"]["resourceVersion"].is_null() => {
                defaults::pod(
                    object.slot("spec"),
                    self.limit_ranges.get(&namespace).unwrap_or(&LimitRanges::default()),
                );
                self.classes.apply(object.slot("spec"));
            }
            _ if is_ours(&object, "ValidatingWebhookConfiguration") => {
                let names =
                    object["webhooks"][0]["namespaceSelector"]["matchExpressions"][0]["values"].items();
                self.exempt = names.iter().map(|own| own.text().to_owned()).collect();
            }
            _ => {}
        }
        Kind::named(&api_version, &kind)
            .map_or(Ok(()), |kind| self.scheduler.apply(kind, &key_of(&object), Some(&object.to_string())))
    }

    /// A namespace that the state lacks exists all the same, with only its name label.
    fn mention(&mut self, namespace: &str) -> Result<(), FieldError> {
        if namespace.is_empty() || self.namespaces.contains_key(namespace) {
            return Ok(());
        }
        let bare = self.namespaces.entry(namespace.to_owned()).or_insert(bare_namespace(namespace));
        self.scheduler.apply(Kind::Namespace, &namespace.into(), Some(&bare.to_string()))
    }

    pub(super) fn judge(&mut self, mut manifest: Value) -> Result<Outcome, FieldError> {
        let mut notes = self.kinds.check(&manifest).and_then(|()| check_pod(&manifest))?;
        let had_namespace = manifest["metadata"].get("namespace").is_some();
        let resource = self.kinds.locate(&mut manifest, &self.namespace);
        let metadata = &manifest["metadata"];
        let object = Identity {
            api_version: manifest["apiVersion"].text().to_owned(),
            kind: manifest["kind"].text().to_owned(),
            namespace: metadata["namespace"].text().to_owned(),
            name: metadata["name"].as_str().unwrap_or(metadata["generateName"].text()).to_owned(),
        };
        self.mention(&object.namespace)?;
        let (no_policies, no_ranges) = (PolicySet::default(), LimitRanges::default());
        let home = if resource == "namespaces" { &object.name } else { &object.namespace };
        let is_exempt = self.exempt.contains(home);
        notes.extend(is_exempt.then(|| format!("the namespace {home:?} is exempt from admission")));
        let around = Surroundings::new(
            self.namespaces.get(&object.namespace).unwrap_or(&Value::Null),
            self.limit_ranges.get(&object.namespace).unwrap_or(&no_ranges),
            Timestamp::now(),
        );
        let mut preview =
            if is_exempt { &no_policies } else { &self.policies }.preview(&manifest, &resource, &around);
        let (allowed, workload) = (preview.verdict.allowed(), Workload::of(&manifest));
        let (mut placement, is_barren) = (None, workload.is_some() && preview.pod.is_none());
        if let Some(mut pod) = preview.pod {
            notes.extend(self.classes.apply(pod.slot("spec")));
            let key = format!("{}/{}", object.namespace, object.name).into();
            let claims = self.storage.claims_for(&manifest, &mut pod, |name| {
                self.claims.contains(&*format!("{}/{name}", object.namespace))
            });
            claims.iter().try_for_each(|own| {
                self.scheduler.apply(Kind::Claim, &key_of(own), Some(&own.to_string()))
            })?;
            let explained = self.scheduler.explain(&key, &pod.to_string());
            claims.iter().try_for_each(|own| self.scheduler.apply(Kind::Claim, &key_of(own), None))?;
            let explained = explained
                .map_err(|error| workload.map_or(error.clone(), |kind| error.under(kind.template_path)))?;
            placement = Some(explained).filter(|own| allowed && !own.nodes.is_empty());
            notes.extend(placement.iter().flat_map(|own| own.warnings.clone()));
        }
        if !had_namespace && workload.is_none() {
            preview.mutated["metadata"].unset("namespace");
        }
        preview.verdict.notes.extend(notes);
        let (warnings, mut violations) = (preview.verdict.warnings(), preview.verdict.violations);
        violations.retain(|own| !(own.is_change && own.mode == Mode::Enforce));
        let admission = Admission {
            allowed,
            patch: preview.patch,
            mutated: preview.mutated,
            warnings,
            violations,
            notes: preview.verdict.notes,
        };
        Ok(Outcome { object, admission, placement, is_barren })
    }
}
