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
    /// The first and the longest wait after a failed bind.
    pub(crate) backoff: (Duration, Duration),
    pub(crate) profiles: Vec<Profile>,
    /// Of all profiles together.
    pub(crate) reach: Reach,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientConnection {
    /// Empty if it is not set.
    pub kubeconfig: PathBuf,
    /// 0 if it is not set; negative for no limit.
    pub qps: f64,
    /// 0 if it is not set.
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
    /// Empty for our own.
    pub resource_name: String,
    /// Empty for our own.
    pub resource_namespace: String,
    resource_lock: String,
}

impl Default for LeaderElection {
    fn default() -> Self {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        let [resource_name, resource_namespace, resource_lock] = Default::default();
        Self {
            leader_elect: true,
            lease_duration,
            renew_deadline,
            retry_period,
            resource_name,
            resource_namespace,
            resource_lock,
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
        for (field, expected) in [("kind", KIND), ("apiVersion", API_VERSION)] {
            if object[field] != expected {
                return Err(FieldError::new(
                    field,
                    format!("{} is not supported; use {expected}", object[field]),
                ));
            }
        }
        let mut rest = object.clone();
        drop_nulls(&mut rest);
        if let Some(fields) = rest.as_object_mut() {
            fields.retain(|name, _| {
                !["apiVersion", "kind"]
                    .iter()
                    .chain(&WITHOUT_EFFECT)
                    .any(|own| own == name)
            });
        }
        let mut file: File = typed(&rest)?;
        if let Some(extender) = file.extenders.first() {
            let advice = format!(
                "the extender {} is not supported; remove it",
                extender["urlPrefix"]
            );
            return Err(FieldError::new("extenders[0]", advice));
        }
        file.leader_election
            .validate()
            .map_err(|error| error.under("leaderElection"))?;
        let (first, longest) = (
            file.pod_initial_backoff_seconds.unwrap_or(1),
            file.pod_max_backoff_seconds.unwrap_or(10),
        );
        within("podInitialBackoffSeconds", first.into(), 1..=86_400)?;
        within(
            "podMaxBackoffSeconds",
            longest.into(),
            first.into()..=86_400,
        )?;
        if file.profiles.is_empty() {
            file.profiles.push(profile::Spec::default());
        }
        let registry: Vec<_> = custom.iter().map(|own| own.0).chain(REGISTRY).collect();
        let mut profiles: Vec<Profile> = Vec::new();
        for (index, spec) in file.profiles.iter().enumerate() {
            let field = format!("profiles[{index}]");
            let profile = spec.build(&registry).map_err(|error| error.under(&field))?;
            if profiles.iter().any(|other| other.name == profile.name) {
                let advice = format!(
                    "{:?} is used twice; give each profile its own name",
                    profile.name
                );
                return Err(FieldError::new("schedulerName", advice).under(&field));
            }
            profiles.push(profile);
        }
        let mut reach = Reach::default();
        for own in profiles
            .iter()
            .flat_map(|own| own.filters.iter().chain(&own.scores))
            .map(|own| own.plugin.reach())
        {
            reach.pod.extend(own.pod);
            reach.node.extend(own.node);
        }
        Ok(Self {
            reach,
            client_connection: file.client_connection,
            leader_election: file.leader_election,
            backoff: (
                Duration::from_secs(first.into()),
                Duration::from_secs(longest.into()),
            ),
            profiles,
        })
    }

    /// Adds kube-scheduler's default profile, and one with gangs that stands for every other scheduler.
    pub fn with_stock_profile(mut self) -> Result<Self, FieldError> {
        let no_gangs = json!({"multiPoint": {"disabled": [{"name": "Coscheduling"}]}});
        let profiles = json!([{"schedulerName": "any-other"}, {"schedulerName": "default-scheduler", "plugins": no_gangs}]);
        let stock = Self::from_json(
            &json!({"apiVersion": API_VERSION, "kind": KIND, "profiles": profiles}),
        )?;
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
        self.profiles.iter().any(|own| match kind {
            Kind::PodGroup | Kind::Quota => Enabled::find::<Coscheduling>(&own.filters).is_some(),
            Kind::Approval => Enabled::find::<Approval>(&own.permits).is_some(),
            _ => true,
        })
    }

    /// The outside systems that approvals are asked of.
    pub fn approval_endpoints(&self) -> impl Iterator<Item = &Arc<ApprovalEndpoint>> {
        self.profiles
            .iter()
            .filter_map(|own| Enabled::find::<Approval>(&own.permits)?.endpoint.as_ref())
    }

    pub(crate) fn profile(&self, name: &str) -> Option<usize> {
        self.profile_names().position(|own| own == name)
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
