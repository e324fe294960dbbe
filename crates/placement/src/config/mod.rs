//! A KubeSchedulerConfiguration.

mod profile;
mod simulation;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use windlass_api::{
    decode::{FieldError, typed},
    json::drop_nulls,
    manifest::{self, Document},
};

use crate::{
    cluster::Kind,
    model::excerpt::Reach,
    plugins::{
        REGISTRY,
        approval::{Approval, ApprovalEndpoint},
        coscheduling::Coscheduling,
        external::Custom,
        within,
    },
    profile::{Enabled, Profile},
    strict::duration,
};

const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

pub struct Config {
    pub client_connection: ClientConnection,
    pub leader_election: LeaderElection,
    /// The wait after the first failed bind, which doubles with each further one.
    pub(crate) initial_backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) profiles: Vec<Profile>,
    /// What the plugins of all profiles read of pods and nodes.
    pub(crate) reach: Reach,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientConnection {
    /// It is empty if it is not set.
    pub kubeconfig: PathBuf,
    /// It is 0 if it is not set, and negative for no limit.
    pub qps: f64,
    /// It is 0 if it is not set.
    pub burst: u32,
    #[serde(rename = "contentType")]
    _content_type: IgnoredAny,
    #[serde(rename = "acceptContentTypes")]
    _accept_content_types: IgnoredAny,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LeaderElection {
    pub leader_elect: bool,
    #[serde(deserialize_with = "duration")]
    pub lease_duration: Duration,
    #[serde(deserialize_with = "duration")]
    pub renew_deadline: Duration,
    #[serde(deserialize_with = "duration")]
    pub retry_period: Duration,
    /// An empty name stands for the scheduler's default Lease.
    pub resource_name: String,
    /// An empty name stands for the scheduler's namespace.
    pub resource_namespace: String,
    resource_lock: String,
}

impl Default for LeaderElection {
    fn default() -> Self {
        Self {
            leader_elect: true,
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            resource_name: String::new(),
            resource_namespace: String::new(),
            resource_lock: String::new(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct File {
    client_connection: ClientConnection,
    leader_election: LeaderElection,
    pod_initial_backoff_seconds: Option<u32>,
    pod_max_backoff_seconds: Option<u32>,
    profiles: Vec<profile::Spec>,
    extenders: Vec<Value>,
}

impl File {
    fn parse(object: &Value) -> Result<Self, FieldError> {
        for (field, expected) in [("kind", KIND), ("apiVersion", API_VERSION)] {
            if object[field] != expected {
                let advice = format!("{} is not supported; use {expected}", object[field]);
                return Err(FieldError::new(field, advice));
            }
        }

        let mut rest = object.clone();
        drop_nulls(&mut rest);
        if let Some(fields) = rest.as_object_mut() {
            fields.retain(|name, _| {
                name != "apiVersion" && name != "kind" && !WITHOUT_EFFECT.contains(&name.as_str())
            });
        }
        typed(&rest)
    }
}

/// Stock fields that change nothing here: every node is scored, on one thread.
const WITHOUT_EFFECT: [&str; 5] = [
    "parallelism",
    "percentageOfNodesToScore",
    "enableProfiling",
    "enableContentionProfiling",
    "delayCacheUntilActive",
];

fn read_file(path: &Path) -> Result<Vec<Document>, ConfigError> {
    manifest::read_file(path).map_err(|error| ConfigError(format!("{}: {error}", path.display())))
}

fn locate(error: &FieldError, path: &Path, documents: &[Document]) -> ConfigError {
    let line = documents
        .first()
        .map_or(1, |document| document.origin.line_of(&error.field));
    ConfigError(format!("{}:{line}: {error}", path.display()))
}

fn build_profiles(specs: &[profile::Spec], custom: &[Custom]) -> Result<Vec<Profile>, FieldError> {
    let registry: Vec<_> = custom
        .iter()
        .map(|plugin| plugin.0)
        .chain(REGISTRY)
        .collect();

    let mut profiles: Vec<Profile> = Vec::new();
    for (index, spec) in specs.iter().enumerate() {
        let field = format!("profiles[{index}]");
        let profile = spec.build(&registry).map_err(|error| error.under(&field))?;

        let name = &profile.name;
        if profiles.iter().any(|other| other.name == *name) {
            let advice = format!("{name:?} is used twice; give each profile its own name");
            return Err(FieldError::new("schedulerName", advice).under(&field));
        }
        profiles.push(profile);
    }
    Ok(profiles)
}

fn reach_of(profiles: &[Profile]) -> Reach {
    let mut total = Reach::default();
    for profile in profiles {
        for enabled in profile.filters.iter().chain(&profile.scores) {
            let reach = enabled.plugin.reach();
            total.pod.extend(reach.pod);
            total.node.extend(reach.node);
        }
    }
    total
}

impl Config {
    /// One profile, `windlass`, with kube-scheduler's default plugins.
    pub fn standard() -> Result<Self, FieldError> {
        Self::from_json(&json!({"apiVersion": API_VERSION, "kind": KIND}))
    }

    /// An error names the file, and the line if there is one.
    pub fn from_file(path: &Path, custom: &[Custom]) -> Result<Self, ConfigError> {
        let documents = read_file(path)?;
        Self::from_documents(&documents, custom).map_err(|error| locate(&error, path, &documents))
    }

    /// The configuration in a file that holds nothing else.
    pub fn from_documents(documents: &[Document], custom: &[Custom]) -> Result<Self, FieldError> {
        match documents {
            [only] => Self::read(&only.object, custom),
            _ => Err(FieldError::new(
                "kind",
                format!("found {} objects; give one {KIND}", documents.len()),
            )),
        }
    }

    pub fn from_json(object: &Value) -> Result<Self, FieldError> {
        Self::read(object, &[])
    }

    fn read(object: &Value, custom: &[Custom]) -> Result<Self, FieldError> {
        let mut file = File::parse(object)?;
        if let Some(extender) = file.extenders.first() {
            let url = &extender["urlPrefix"];
            let advice = format!("the extender {url} is not supported; remove it");
            return Err(FieldError::new("extenders[0]", advice));
        }
        file.leader_election
            .validate()
            .map_err(|error| error.under("leaderElection"))?;

        let initial = file.pod_initial_backoff_seconds.unwrap_or(1);
        let max = file.pod_max_backoff_seconds.unwrap_or(10);
        within("podInitialBackoffSeconds", initial.into(), 1..=86_400)?;
        within("podMaxBackoffSeconds", max.into(), initial.into()..=86_400)?;

        if file.profiles.is_empty() {
            file.profiles.push(profile::Spec::default());
        }
        let profiles = build_profiles(&file.profiles, custom)?;

        Ok(Self {
            client_connection: file.client_connection,
            leader_election: file.leader_election,
            initial_backoff: Duration::from_secs(initial.into()),
            max_backoff: Duration::from_secs(max.into()),
            reach: reach_of(&profiles),
            profiles,
        })
    }

    /// Adds kube-scheduler's default profile, and one with gangs that stands for other schedulers.
    pub fn with_stock_profile(mut self) -> Result<Self, FieldError> {
        let no_gangs = json!({"multiPoint": {"disabled": [{"name": "Coscheduling"}]}});
        let stock = Self::from_json(&json!({
            "apiVersion": API_VERSION,
            "kind": KIND,
            "profiles": [
                {"schedulerName": "any-other"},
                {"schedulerName": "default-scheduler", "plugins": no_gangs},
            ],
        }))?;

        if self.profile("default-scheduler").is_none() {
            self.profiles.splice(..0, stock.profiles);
        }
        Ok(self)
    }

    /// The values of `schedulerName` that it serves.
    pub fn profile_names(&self) -> impl Iterator<Item = &str> {
        self.profiles.iter().map(|profile| &*profile.name)
    }

    /// Whether any profile has a use for objects of this kind.
    pub fn reads(&self, kind: Kind) -> bool {
        self.profiles.iter().any(|profile| match kind {
            Kind::PodGroup | Kind::Quota => {
                Enabled::find::<Coscheduling>(&profile.filters).is_some()
            }
            Kind::Approval => Enabled::find::<Approval>(&profile.permits).is_some(),
            _ => true,
        })
    }

    /// The outside systems that approvals are asked of.
    pub fn approval_endpoints(&self) -> impl Iterator<Item = &Arc<ApprovalEndpoint>> {
        self.profiles.iter().filter_map(|profile| {
            Enabled::find::<Approval>(&profile.permits)?
                .endpoint
                .as_ref()
        })
    }

    pub(crate) fn profile(&self, name: &str) -> Option<usize> {
        self.profile_names().position(|known| known == name)
    }
}

impl LeaderElection {
    fn validate(&self) -> Result<(), FieldError> {
        if !["", "leases"].contains(&self.resource_lock.as_str()) {
            return Err(FieldError::new("resourceLock", "use leases"));
        }
        if self.lease_duration <= self.renew_deadline {
            return Err(FieldError::new(
                "leaseDuration",
                "make it longer than renewDeadline",
            ));
        }
        if self.renew_deadline <= self.retry_period {
            return Err(FieldError::new(
                "renewDeadline",
                "make it longer than retryPeriod",
            ));
        }
        Ok(())
    }
}
