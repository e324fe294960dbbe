//! A cluster made of objects, and what it would do with one more.

mod add;
mod admit;
mod existing;
mod fit;
mod gangs;
mod join;
mod judge;
mod lookups;
mod second_hand;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;
use windlass_admission::{Catalog, Lookups, PolicySet, bare_namespace};
use windlass_api::{
    decode::FieldError, json::Lenient, matching::glob, pod::defaults, version::KubeVersion,
};
use windlass_placement::{Config, Key, Kind, Scheduler};

pub use self::admit::Operation;
use self::lookups::Filed;
use crate::{
    Caller, Error, Found, Identity, Kinds, Namespaces, chart, claims::Storage, classes::Classes,
    form, kinds::OUR_DEFINITIONS, version,
};

/// A cluster as it was read, before any engine has seen it.
#[derive(Clone)]
pub struct Cluster {
    pub objects: Vec<Found>,
    /// The namespace of objects that name none.
    pub namespace: String,
    /// Files hold all that lookups can find, whereas a live cluster has to be asked.
    pub is_live: bool,
    pub hidden: Hidden,
}

/// What the objects leave out, so that no answer may rest on it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Hidden {
    /// The cluster's policies, exceptions and sidecar templates are not known.
    pub policies: bool,
    /// The nodes, or some of what takes room on them, are not known.
    pub placement: bool,
}

impl Cluster {
    pub fn of_files(objects: Vec<Found>, namespace: String) -> Self {
        Self {
            objects,
            namespace,
            is_live: false,
            hidden: Hidden::default(),
        }
    }
}

/// Where lookups find their objects.
enum LookedUp {
    /// These are all the objects of the files, of which a later one replaces an earlier one.
    InFiles(Vec<Filed>),
    Listed(Lookups),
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
    device_claims: HashSet<Key>,
    /// The names and globs of the namespaces that admission leaves alone.
    exempt: Vec<String>,
    pub namespaces: Arc<Namespaces>,
    pub catalog: Catalog,
    pub policies: Arc<PolicySet>,
    pub scheduler: Scheduler,
    pub hidden: Hidden,
    pub registry_settings: Option<chart::RegistrySettings>,
    pub caller: Caller,
    /// What the caller does with the manifests.
    pub operation: Operation,
    looked_up: LookedUp,
    has_our_schemas: bool,
    /// The manifests that the cluster has already, as it has them.
    stored: HashMap<Identity, Value>,
}

impl State {
    /// `warn` is told of what is doubtful about the cluster, such as a broken object.
    /// `on_progress` is told how many objects have been loaded so far.
    pub fn new(
        cluster: Cluster,
        options: Options,
        mut warn: impl FnMut(&str),
        on_progress: impl Fn(usize),
    ) -> Result<Self, Error> {
        let Cluster {
            mut objects,
            namespace,
            is_live,
            hidden,
        } = cluster;
        let exempt = chart::exempt_namespaces(&objects);
        let config = match options.scheduler_config {
            Some(config) => config,
            None => chart::scheduler_config(&objects, exempt.as_deref())?,
        };

        let looked_up = if is_live {
            LookedUp::Listed(Lookups::default())
        } else {
            LookedUp::InFiles(Vec::new())
        };

        let mut state = Self {
            registry_settings: chart::registry_settings(&objects, exempt.as_deref()),
            namespace,
            kinds: Kinds::new(),
            classes: Classes::new(),
            storage: Storage::default(),
            claims: HashSet::new(),
            device_claims: HashSet::new(),
            exempt: exempt.unwrap_or_else(chart::default_exempt_namespaces),
            namespaces: Arc::default(),
            catalog: Catalog::default(),
            policies: Arc::default(),
            scheduler: Scheduler::new(config, 0),
            hidden,
            caller: Caller::default(),
            operation: Operation::Apply,
            looked_up,
            has_our_schemas: false,
            stored: HashMap::new(),
        };
        state.namespaces_mut().now = options.now;

        let version = version::choose(options.version, &objects);
        if let Some(caveat) = version.caveat() {
            warn(&caveat);
        }
        state.scheduler.set_version(version);
        state.scheduler.set_time(options.now.as_second());
        state.namespaces_mut().version = version;

        // Pods and claims go last, since they take defaults from the other objects.
        objects.sort_by_key(|found| matches!(found.kind(), "Pod" | "PersistentVolumeClaim"));
        for (position, found) in objects.into_iter().enumerate() {
            state.load(found, &mut warn)?;
            on_progress(position + 1);
        }
        state.enact_policies();
        Ok(state)
    }

    /// Puts the catalog into force, with what its policies need.
    fn enact_policies(&mut self) {
        self.policies = Arc::new(self.catalog.set());
        self.reset_lookups();

        // Reading schemas takes time, and most states have no mutation.
        if self.policies.reads_schemas() && !self.has_our_schemas {
            self.has_our_schemas = true;
            for definition in OUR_DEFINITIONS.iter() {
                self.namespaces_mut().schemas.add_definition(definition);
            }
        }
    }

    /// A cluster may have stored a broken object, which gets a warning, and whose broken parts are
    /// left out. The same object written by hand is bad input.
    fn load(&mut self, found: Found, mut warn: impl FnMut(&str)) -> Result<(), Error> {
        let packed = found.packed.clone();
        let Found {
            place, mut object, ..
        } = found.unpacked();
        let checked = if place.is_file() {
            form::check(&object)
        } else {
            Ok(())
        };

        // The API server stores no malformed object of our kinds, so such a one has been edited.
        let was_edited = checked.is_err() && form::is_ours(&object);
        let was_stored = object["metadata"]["resourceVersion"].is_string() && !was_edited;

        match checked.and_then(|()| self.add(&mut object)) {
            Ok(()) if let LookedUp::InFiles(objects) = &mut self.looked_up => {
                objects.push(packed.map_or(Filed::Whole(object), Filed::Packed));
            }
            Ok(()) => {}
            Err(error) if was_stored => warn(&format!("{place} is broken: {error}")),
            Err(error) => return Err(place.fault(&error)),
        }
        Ok(())
    }

    pub fn namespaces_mut(&mut self) -> &mut Namespaces {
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
