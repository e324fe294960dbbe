//! Follows the cluster's admission objects as they come and go, and makes snapshots of them.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use windlass_api::{decode::FieldError, json::Lenient};

use crate::{Exception, Policy, PolicySet, Template};

/// A stored object and what it compiled to. A broken object has no effect, except that the sound
/// parts of a policy stay in force.
#[derive(Debug)]
pub struct Stored<T> {
    /// The object is kept without its spec, which is in `compiled`.
    pub object: Value,
    pub compiled: Result<Arc<T>, FieldError>,
}

/// The objects of one kind, by name.
pub type Store<T> = BTreeMap<String, Arc<Stored<T>>>;

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub policies: Store<Policy>,
    pub exceptions: Store<Exception>,
    pub templates: Store<Template>,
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
                insert(&mut self.policies, object, Policy::salvage)
                    .or_else(|| self.policy(&name)?.fault.clone())
            }
            "AdmissionException" => insert(&mut self.exceptions, object, Exception::compile),
            "SidecarTemplate" => insert(&mut self.templates, object, Template::compile),
            _ => None,
        }
    }

    /// Applies `object`, or removes the object of that name if `object` is `None`.
    pub fn store(&mut self, kind: &str, name: &str, object: Option<Value>) -> Option<FieldError> {
        if let Some(object) = object {
            return self.apply(kind, object);
        }

        match kind {
            "AdmissionPolicy" => {
                self.policies.remove(name);
            }
            "AdmissionException" => {
                self.exceptions.remove(name);
            }
            "SidecarTemplate" => {
                self.templates.remove(name);
            }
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

/// Stores `object`, and returns its fault. It is compiled again only if its generation is new.
fn insert<T>(
    store: &mut Store<T>,
    mut object: Value,
    compile: fn(&Value) -> Result<T, FieldError>,
) -> Option<FieldError> {
    let name = object["metadata"]["name"].text().to_owned();
    let generation = object["metadata"].get("generation");
    let has_same_spec = |old: &Stored<T>| {
        generation.is_some() && old.object["metadata"].get("generation") == generation
    };
    let compiled = match store.get(&name) {
        Some(old) if has_same_spec(old) => old.compiled.clone(),
        _ => compile(&object).map(Arc::new),
    };
    let fault = compiled.as_ref().err().cloned();

    object.unset("spec");
    object.slot("metadata").unset("managedFields");
    object.slot("metadata").unset("annotations");
    store.insert(name, Arc::new(Stored { object, compiled }));
    fault
}

/// The objects that compiled.
fn sound<T>(store: &Store<T>) -> impl Iterator<Item = Arc<T>> {
    store
        .values()
        .filter_map(|stored| stored.compiled.clone().ok())
}
