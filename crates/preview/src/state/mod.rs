//! A cluster made of objects, and what it would do with one more.

mod admit;
mod existing;
mod fit;
mod gangs;
mod join;
mod judge;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;
use windlass_admission::{Catalog, PolicySet, bare_namespace};
use windlass_api::{
    API_VERSION,
    decode::{FieldError, typed},
    json::Lenient,
    key::key_of,
    matching::glob,
    pod::{DEFAULT_PODS_PER_NODE, defaults},
    version::KubeVersion,
};
use windlass_placement::{Config, Key, Kind, Scheduler};

use crate::{
    Error, Found, Identity, Kinds, Namespaces, chart, claims::Storage, classes::Classes, form,
    version,
};

/// A cluster as it was read, before any engine has seen it.
#[derive(Clone)]
pub struct Cluster {
    pub objects: Vec<Found>,
    /// The namespace of objects that name none.
    pub namespace: String,
}

pub struct Options {
    /// Without one, the scheduler has the installed configuration.
    pub scheduler_config: Option<Config>,
    /// Without one, the version is the recorded one, or else the newest.
    pub version: Option<KubeVersion>,
    pub now: Timestamp,
}

pub struct State {
    /// The namespace of objects that name none.
    namespace: String,
    pub kinds: Kinds,
    classes: Classes,
    storage: Storage,
    claims: HashSet<Key>,
    /// The names and globs of the namespaces that admission leaves alone.
    exempt: Vec<String>,
    pub namespaces: Arc<Namespaces>,
    pub catalog: Catalog,
    pub policies: Arc<PolicySet>,
    pub scheduler: Scheduler,
    /// The `userInfo` of whoever would apply the manifests, if that is known.
    pub caller: Option<Value>,
    /// The manifests that the cluster has already, as it has them.
    stored: HashMap<Identity, Value>,
}

impl State {
    /// `warn` is told of what is doubtful about the cluster, such as a broken object.
    pub fn new(
        cluster: Cluster,
        options: Options,
        mut warn: impl FnMut(&str),
    ) -> Result<Self, Error> {
        let Cluster {
            mut objects,
            namespace,
        } = cluster;
        let exempt = chart::exempt_namespaces(&objects);
        let config = match options.scheduler_config {
            Some(config) => config,
            None => chart::scheduler_config(&objects, exempt.as_deref())?,
        };

        let mut state = Self {
            namespace,
            kinds: Kinds::new(),
            classes: Classes::new(),
            storage: Storage::default(),
            claims: HashSet::new(),
            exempt: exempt.unwrap_or_else(chart::default_exempt_namespaces),
            namespaces: Arc::default(),
            catalog: Catalog::default(),
            policies: Arc::default(),
            scheduler: Scheduler::new(config, 0),
            caller: None,
            stored: HashMap::new(),
        };
        state.namespaces_mut().now = options.now;

        let version = version::choose(options.version, &objects);
        if let Some(caveat) = version.caveat() {
            warn(&caveat);
        }
        state.scheduler.set_version(version);
        state.namespaces_mut().platform.version = version;

        // Pods and claims go last, since they take defaults from the other objects.
        objects.sort_by_key(|found| {
            matches!(found.object["kind"].text(), "Pod" | "PersistentVolumeClaim")
        });
        for found in objects {
            state.load(found, &mut warn)?;
        }
        state.policies = Arc::new(state.catalog.set());
        Ok(state)
    }

    /// A cluster may have stored a broken object, which gets a warning, and whose broken parts are
    /// left out. The same object written by hand is bad input.
    fn load(
        &mut self,
        Found { place, object }: Found,
        mut warn: impl FnMut(&str),
    ) -> Result<(), Error> {
        let checked = if place.is_file() {
            form::check(&object)
        } else {
            Ok(())
        };

        // The API server stores no malformed object of our kinds, so such a one has been edited.
        let was_edited = checked.is_err() && form::is_ours(&object);
        let was_stored = object["metadata"]["resourceVersion"].is_string() && !was_edited;

        match checked.and_then(|()| self.add(object)) {
            Ok(()) => {}
            Err(error) if was_stored => warn(&format!("{place} is broken: {error}")),
            Err(error) => return Err(place.fault(&error)),
        }
        Ok(())
    }

    fn namespaces_mut(&mut self) -> &mut Namespaces {
        Arc::make_mut(&mut self.namespaces)
    }

    /// Whether admission leaves an object of this resource alone.
    pub fn is_exempt(&self, object: &Value, resource: &str) -> bool {
        let namespace = match resource {
            "namespaces" => object["metadata"]["name"].text(),
            _ => object["metadata"]["namespace"].text(),
        };
        self.is_exempt_namespace(namespace)
    }

    pub fn is_exempt_namespace(&self, namespace: &str) -> bool {
        self.exempt.iter().any(|pattern| glob(pattern, namespace))
    }

    /// A pod that was written by hand gains the API server's defaults.
    pub fn as_stored(&self, mut pod: Value) -> Value {
        if pod["metadata"]["resourceVersion"].is_null() {
            let ranges = self
                .namespaces
                .facts(pod["metadata"]["namespace"].text())
                .limit_ranges;
            defaults::admitted(pod.slot("spec"), ranges, self.scheduler.version());
            self.classes.apply(pod.slot("spec"));
        }
        pod
    }

    fn add(&mut self, mut object: Value) -> Result<(), FieldError> {
        self.kinds.locate(&mut object, &self.namespace);
        let api_version = object["apiVersion"].text().to_owned();
        let kind = object["kind"].text().to_owned();
        let namespace = object["metadata"]["namespace"].text().to_owned();
        let name = object["metadata"]["name"].text().to_owned();
        self.ensure_namespace(&namespace)?;

        if api_version == API_VERSION && kind != "PodApproval" {
            // A later file replaces an earlier one, whatever their generations.
            object["metadata"].unset("generation");
            return match self.catalog.apply(&kind, object) {
                Some(error) => Err(error),
                None => Ok(()),
            };
        }

        match kind.as_str() {
            "CustomResourceDefinition" => self.kinds.define(&object),
            "PriorityClass" => {
                self.classes.priority.insert(name, object.clone());
            }
            "RuntimeClass" => {
                self.classes.runtime.insert(name, object.clone());
            }
            "StorageClass" => {
                self.storage.classes.insert(name, object.clone());
            }
            "LimitRange" => {
                let ranges = self.namespaces_mut().limit_ranges.entry(namespace);
                ranges.or_default().0.insert(name, typed(&object)?);
            }
            "Namespace" => {
                windlass_api::defaults::fill(&mut object);
                self.namespaces_mut().objects.insert(name, object.clone());
            }
            "DeviceClass" => {
                let platform = &mut self.namespaces_mut().platform;
                platform.store_device_class(&name, Some(typed(&object)?));
            }
            "PersistentVolumeClaim" => {
                self.claims.insert(key_of(&object));
                if object["metadata"]["resourceVersion"].is_null() {
                    self.storage.fill_class(&mut object);
                }
            }
            "Node" => {
                let status = object.slot("status");
                let resources = if status["allocatable"].is_object() {
                    "allocatable"
                } else {
                    "capacity"
                };
                status.slot(resources).fill("pods", DEFAULT_PODS_PER_NODE);
            }
            "Pod" => object = self.as_stored(object),
            _ => {}
        }

        if let Some(kind) = Kind::named(&api_version, &kind) {
            self.scheduler
                .apply_value(kind, &key_of(&object), &object)?;
        }
        Ok(())
    }

    /// A namespace that the state lacks exists all the same, with only its name label.
    pub fn ensure_namespace(&mut self, name: &str) -> Result<(), FieldError> {
        if name.is_empty() || self.namespaces.objects.contains_key(name) {
            return Ok(());
        }

        let namespace = bare_namespace(name);
        self.scheduler
            .apply_value(Kind::Namespace, &name.into(), &namespace)?;
        self.namespaces_mut()
            .objects
            .insert(name.to_owned(), namespace);
        Ok(())
    }
}
