//! A cluster made of objects, and what it would do with one more.

mod built_in;
mod claims;
mod classes;
mod fit;
mod form;
pub mod inventory;
mod judge;
mod kinds;
pub mod live;
mod namespaces;
mod reapply;
pub mod rehearsal;
pub mod version;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Context;
use futures::{StreamExt, stream};
use kube::Client;
use serde_json::{Value, json};
use windlass_admission::{Catalog, PolicySet, bare_namespace};
use windlass_api::{
    API_VERSION, SYSTEM_NAMESPACES,
    decode::{FieldError, typed},
    json::Lenient,
    key::key_of,
    manifest,
    matching::glob,
    pod::defaults,
    version::KubeVersion,
};
use windlass_placement::{Config, Key, Kind, Scheduler};
use windlass_service::{client::describe, rest::Url};

use self::{claims::Storage, classes::Classes, namespaces::Namespaces};
pub use self::{
    fit::Replicas,
    judge::{Identity, Outcome},
    kinds::Kinds,
};
use crate::{
    connection,
    files::{self, Found},
    terminal,
};

/// Where the cluster comes from.
#[derive(clap::Args)]
#[group(id = "source")]
pub struct Source {
    /// Work offline, with these files as the cluster [default: read the current cluster]
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub state: Vec<PathBuf>,
    /// A KubeSchedulerConfiguration [default: the installed one, or else the stock profile]
    #[arg(long, value_name = "FILE")]
    pub scheduler_config: Option<PathBuf>,
}

impl Source {
    /// The cluster's objects, and the namespace of objects that name none.
    pub fn objects(&self, connection: &connection::Flags) -> anyhow::Result<(Vec<Found>, String)> {
        if self.state.is_empty() {
            let read = connection.connected(async |session| {
                Ok((
                    live::read(&session.client, live::Part::All).await?,
                    session.namespace,
                ))
            });
            return read.context("cannot read the cluster; to work offline, pass --state");
        }
        let objects = files::read(&self.state)?;
        inventory::report(&objects, inventory::Purpose::Preview);
        Ok((objects, connection.offline_namespace()))
    }

    pub fn build(
        &self,
        objects: Vec<Found>,
        namespace: String,
        version: Option<KubeVersion>,
    ) -> anyhow::Result<State> {
        let config = self
            .scheduler_config
            .as_ref()
            .map(|path| Config::simulating_draft(path));
        State::new(objects, namespace, config.transpose()?, version)
    }
}

const READS_AT_ONCE: usize = 16;

/// The label of the chart's objects.
pub const OURS: (&str, &str) = ("app.kubernetes.io/name", "windlass");

pub struct State {
    namespace: String,
    pub kinds: Kinds,
    classes: Classes,
    storage: Storage,
    claims: HashSet<Key>,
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

fn is_ours(object: &Value, kind: &str) -> bool {
    object["kind"] == kind && object["metadata"]["labels"][OURS.0] == OURS.1
}

/// By the chart's registration, if there is one.
fn exempt_namespaces(objects: &[Found]) -> Option<Vec<String>> {
    let registration = &objects
        .iter()
        .rfind(|own| is_ours(&own.object, "ValidatingWebhookConfiguration"))?
        .object;
    let names =
        registration["webhooks"][0]["namespaceSelector"]["matchExpressions"][0]["values"].items();
    let prefixes = registration["metadata"]["annotations"]["windlass.dev/exempt-prefixes"].text();
    let globs = prefixes
        .split_terminator(',')
        .map(|prefix| format!("{prefix}*"));
    Some(
        names
            .iter()
            .map(|name| name.text().to_owned())
            .chain(globs)
            .collect(),
    )
}

/// Anyone can label a ConfigMap, so it must be in one of the `exempt` namespaces, or else the only one.
fn installed_config(objects: &[Found], exempt: Option<&[String]>) -> anyhow::Result<Config> {
    let is_trusted = |own: &Value| {
        exempt.is_none_or(|all| all.iter().any(|name| own["metadata"]["namespace"] == *name))
    };
    let maps = objects
        .iter()
        .filter(|own| is_ours(&own.object, "ConfigMap") && is_trusted(&own.object));
    let mut texts =
        maps.filter_map(|own| Some((&own.place, own.object["data"]["config.yaml"].as_str()?)));
    let Some((place, text)) = texts.next() else {
        return Ok(Config::standard()?);
    };
    anyhow::ensure!(
        texts.all(|(_, other)| other == text),
        "{place} is one of several scheduler configurations; pass --scheduler-config"
    );
    let read = || anyhow::Ok(Config::simulating(&manifest::read(text.as_bytes())?)?);
    read().with_context(|| place.to_string())
}

impl State {
    /// A cluster may have stored a broken policy, whose broken parts are then left out. Written by hand, it is bad input.
    pub fn new(
        mut objects: Vec<Found>,
        namespace: String,
        config: Option<Config>,
        version: Option<KubeVersion>,
    ) -> anyhow::Result<Self> {
        let exempt = exempt_namespaces(&objects);
        let mut state = Self {
            scheduler: Scheduler::new(
                config.map_or_else(|| installed_config(&objects, exempt.as_deref()), Ok)?,
                0,
            ),
            exempt: exempt.unwrap_or_else(|| {
                SYSTEM_NAMESPACES
                    .iter()
                    .chain(&["windlass-system"])
                    .map(ToString::to_string)
                    .collect()
            }),
            namespace,
            kinds: Kinds::new(),
            classes: Classes::new(),
            storage: Storage::default(),
            claims: HashSet::new(),
            namespaces: Arc::default(),
            catalog: Catalog::default(),
            policies: Arc::default(),
            caller: None,
            stored: HashMap::new(),
        };
        let version = version::choose(version, &objects);
        state.scheduler.set_version(version);
        Arc::make_mut(&mut state.namespaces).platform.version = version;

        // These take defaults from the other objects.
        objects.sort_by_key(|own| {
            ["Pod", "PersistentVolumeClaim"].contains(&own.object["kind"].text())
        });
        for Found { place, object } in objects {
            let checked = if place.is_file() {
                form::check(&object)
            } else {
                Ok(())
            };
            // The API server would not have stored that, so it has been edited since.
            let was_stored = object["metadata"]["resourceVersion"].is_string()
                && (checked.is_ok() || !form::is_ours(&object));
            match checked.and_then(|()| state.add(object)) {
                Err(error) if was_stored => terminal::warn(&format!("{place} is broken: {error}")),
                outcome => outcome.map_err(|error| place.fault(&error))?,
            }
        }
        state.policies = Arc::new(state.catalog.set());
        Ok(state)
    }

    /// Warns of the namespaces and kinds that neither the cluster nor the manifests have. Returns whether there are any.
    pub fn lacks_groundwork(&mut self, manifests: &[Found]) -> bool {
        let of_kind = |kind: &'static str| {
            manifests
                .iter()
                .map(|found| &found.object)
                .filter(move |object| object["kind"] == kind)
        };
        of_kind("CustomResourceDefinition").for_each(|definition| self.kinds.define(definition));
        let coming = HashSet::<&str>::from_iter(
            of_kind("Namespace").map(|namespace| namespace["metadata"]["name"].text()),
        );

        let mut missing = BTreeSet::new();
        for Found { object, .. } in manifests {
            let mut head = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": {"namespace": object["metadata"]["namespace"]}});
            self.kinds.locate(&mut head, &self.namespace);
            let namespace = head["metadata"]["namespace"].text();

            if !self.kinds.is_defined(object) {
                missing.insert(format!(
                    "the kind {} of {}; install its definition",
                    object["kind"], object["apiVersion"]
                ));
            } else if !namespace.is_empty()
                && !coming.contains(namespace)
                && !self.namespaces.objects.contains_key(namespace)
            {
                missing.insert(format!(
                    "the namespace {namespace:?}; create it, or add it to the files"
                ));
            }
        }
        missing.iter().for_each(|what| {
            terminal::warn(&format!(
                "an apply would fail, since the cluster lacks {what}"
            ))
        });
        !missing.is_empty()
    }

    /// Finds the manifests that an apply would update. One that cannot be read is taken to be new, with a warning.
    pub async fn find_stored(&mut self, client: &Client, manifests: &[Found]) {
        let read = async |found: &Found| {
            let mut object = found.object.clone();
            let resource = self.kinds.locate(&mut object, &self.namespace);
            let identity = Identity::of(&object);
            object["metadata"]["name"]
                .as_str()
                .filter(|name| !name.is_empty())?;

            let url = Url::new(&identity.api_version, &resource, &identity.namespace)
                .join(&identity.name);
            let warn = |error| {
                terminal::warn(&format!(
                    "{identity} is judged as new, since it cannot be read: {}",
                    describe(&error)
                ))
            };
            let mut stored = url.get::<Value>(client).await.map_err(warn).ok()??;
            stored["metadata"].unset("managedFields");
            Some((identity, stored))
        };
        let found: Vec<_> = stream::iter(manifests)
            .map(read)
            .buffered(READS_AT_ONCE)
            .collect()
            .await;
        self.stored = found.into_iter().flatten().collect();
    }

    /// Whether admission leaves an object of this resource alone.
    pub fn is_exempt(&self, object: &Value, resource: &str) -> bool {
        let home = &object["metadata"][if resource == "namespaces" {
            "name"
        } else {
            "namespace"
        }];
        self.exempt.iter().any(|pattern| glob(pattern, home.text()))
    }

    /// A pod that was written by hand gains the API server's defaults.
    pub fn as_stored(&self, mut pod: Value) -> Value {
        if pod["metadata"]["resourceVersion"].is_null() {
            let ranges = self
                .namespaces
                .surroundings(pod["metadata"]["namespace"].text())
                .limit_ranges;
            defaults::admitted(pod.slot("spec"), ranges, self.scheduler.version());
            self.classes.apply(pod.slot("spec"));
        }
        pod
    }

    fn add(&mut self, mut object: Value) -> Result<(), FieldError> {
        self.kinds.locate(&mut object, &self.namespace);
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| object[key].text().to_owned());
        let [namespace, name] =
            ["namespace", "name"].map(|key| object["metadata"][key].text().to_owned());
        self.mention(&namespace)?;
        match kind.as_str() {
            _ if api_version == API_VERSION && kind != "PodApproval" => {
                // A later file replaces an earlier one, whatever their generations.
                object["metadata"].unset("generation");
                return self.catalog.apply(&kind, object).map_or(Ok(()), Err);
            }
            "CustomResourceDefinition" => self.kinds.define(&object),
            "PriorityClass" => drop(self.classes.priority.insert(name, object.clone())),
            "RuntimeClass" => drop(self.classes.runtime.insert(name, object.clone())),
            "LimitRange" => {
                let ranges = Arc::make_mut(&mut self.namespaces)
                    .limit_ranges
                    .entry(namespace)
                    .or_default();
                ranges.0.insert(name, typed(&object)?);
            }
            "Namespace" => {
                windlass_api::defaults::fill(&mut object);
                Arc::make_mut(&mut self.namespaces)
                    .objects
                    .insert(name, object.clone());
            }
            "DeviceClass" => {
                Arc::make_mut(&mut self.namespaces)
                    .platform
                    .store_device_class(&name, Some(typed(&object)?));
            }
            "StorageClass" => drop(self.storage.0.insert(name, object.clone())),
            "PersistentVolumeClaim" => {
                self.claims.insert(key_of(&object));
                if object["metadata"]["resourceVersion"].is_null() {
                    self.storage.fill_class(&mut object);
                }
            }
            "Node" => {
                let side = if object["status"]["allocatable"].is_object() {
                    "allocatable"
                } else {
                    "capacity"
                };
                object
                    .slot("status")
                    .slot(side)
                    .fill("pods", windlass_api::pod::DEFAULT_PODS_PER_NODE);
            }
            "Pod" => object = self.as_stored(object),
            _ => {}
        }
        Kind::named(&api_version, &kind).map_or(Ok(()), |kind| {
            self.scheduler
                .apply(kind, &key_of(&object), Some(&object.to_string()))
        })
    }

    /// A namespace that the state lacks exists all the same, with only its name label.
    pub fn mention(&mut self, namespace: &str) -> Result<(), FieldError> {
        if namespace.is_empty() || self.namespaces.objects.contains_key(namespace) {
            return Ok(());
        }
        let objects = &mut Arc::make_mut(&mut self.namespaces).objects;
        let bare = objects
            .entry(namespace.to_owned())
            .or_insert(bare_namespace(namespace));
        self.scheduler
            .apply(Kind::Namespace, &namespace.into(), Some(&bare.to_string()))
    }
}
