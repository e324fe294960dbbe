//! Follows the cluster's admission objects as they are stored and removed, and makes snapshots of them.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use windlass_api::{decode::FieldError, json::Lenient};

use crate::{Exception, Policy, PolicySet, Template};

/// A stored object and what became of it. One that is broken has no effect, but for the sound parts of a policy.
#[derive(Debug)]
pub struct Stored<T> {
    /// Without its spec, which lives on in `compiled`.
    pub object: Value,
    pub compiled: Result<Arc<T>, FieldError>,
}

/// The objects of one kind, by name.
pub type Shelf<T> = BTreeMap<String, Arc<Stored<T>>>;

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub policies: Shelf<Policy>,
    pub exceptions: Shelf<Exception>,
    pub templates: Shelf<Template>,
}

impl Catalog {
    /// The kinds that a catalog holds, with their resources.
    pub const KINDS: [(&str, &str); 3] = [
        ("AdmissionException", "admissionexceptions"),
        ("AdmissionPolicy", "admissionpolicies"),
        ("SidecarTemplate", "sidecartemplates"),
    ];

    /// Stores `object`, and says what is wrong with it, if anything is.
    pub fn apply(&mut self, kind: &str, object: Value) -> Option<FieldError> {
        match kind {
            "AdmissionPolicy" => {
                let name = object["metadata"]["name"].text().to_owned();
                shelve(&mut self.policies, object, Policy::salvage)
                    .or_else(|| self.policy(&name)?.fault.clone())
            }
            "AdmissionException" => shelve(&mut self.exceptions, object, Exception::compile),
            "SidecarTemplate" => shelve(&mut self.templates, object, Template::compile),
            _ => None,
        }
    }

    /// As `apply`; without `object`, it removes the one of that name.
    pub fn store(&mut self, kind: &str, name: &str, object: Option<Value>) -> Option<FieldError> {
        if let Some(object) = object {
            return self.apply(kind, object);
        }
        match kind {
            "AdmissionPolicy" => drop(self.policies.remove(name)),
            "AdmissionException" => drop(self.exceptions.remove(name)),
            "SidecarTemplate" => drop(self.templates.remove(name)),
            _ => {}
        }
        None
    }

    pub fn policy(&self, name: &str) -> Option<&Policy> {
        self.policies.get(name)?.compiled.as_deref().ok()
    }

    pub fn set(&self) -> PolicySet {
        PolicySet::new(
            sound(&self.policies),
            sound(&self.exceptions),
            sound(&self.templates),
        )
    }
}

fn shelve<T>(
    shelf: &mut Shelf<T>,
    mut object: Value,
    compile: fn(&Value) -> Result<T, FieldError>,
) -> Option<FieldError> {
    let name = object["metadata"]["name"].text().to_owned();
    let generation = object["metadata"].get("generation");
    let same_spec = shelf.get(&name).filter(|old| {
        generation.is_some() && old.object["metadata"].get("generation") == generation
    });
    let compiled = same_spec.map_or_else(
        || compile(&object).map(Arc::new),
        |old| old.compiled.clone(),
    );
    let problem = compiled.as_ref().err().cloned();
    object.unset("spec");
    ["managedFields", "annotations"]
        .into_iter()
        .for_each(|key| object.slot("metadata").unset(key));
    shelf.insert(name, Arc::new(Stored { object, compiled }));
    problem
}

fn sound<T>(shelf: &Shelf<T>) -> impl Iterator<Item = Arc<T>> {
    shelf
        .values()
        .filter_map(|stored| stored.compiled.clone().ok())
}
