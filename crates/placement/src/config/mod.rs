//! A KubeSchedulerConfiguration.

mod file;
mod profile;
mod simulation;

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use windlass_api::{
    decode::{FieldError, typed},
    json::drop_nulls,
    manifest::Document,
    scheduler_process::ProcessSettings,
};

pub use self::file::{ConfigError, ConfigFile};
use crate::{
    approval::ApprovalEndpoint,
    cluster::Kind,
    model::excerpt::Reach,
    plugins::{REGISTRY, external::Custom, within},
    profile::Profile,
};

const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";

pub struct Config {
    /// The wait after the first failed bind, which doubles with each further one.
    pub(crate) initial_backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) profiles: Vec<Profile>,
    /// What the plugins of all profiles read of pods and nodes.
    pub(crate) reach: Reach,
    warnings: Vec<FieldError>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct File {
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
                let is_read_elsewhere = ["apiVersion", "kind"].contains(&name.as_str())
                    || ProcessSettings::FIELDS.contains(&name.as_str());
                !is_read_elsewhere && !WITHOUT_EFFECT.contains(&name.as_str())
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

fn build_profiles(
    specs: &[profile::Spec],
    registry: &profile::Registry,
) -> Result<Vec<Profile>, FieldError> {
    let mut profiles: Vec<Profile> = Vec::new();
    for (index, spec) in specs.iter().enumerate() {
        let field = format!("profiles[{index}]");
        let profile = spec.build(registry).map_err(|error| error.under(&field))?;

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
        // The engine has no use for these, but must refuse what the scheduler refuses.
        ProcessSettings::read(object)?;

        let initial = file.pod_initial_backoff_seconds.unwrap_or(1);
        let max = file.pod_max_backoff_seconds.unwrap_or(10);
        within("podInitialBackoffSeconds", initial.into(), 1..=86_400)?;
        within("podMaxBackoffSeconds", max.into(), initial.into()..=86_400)?;

        if file.profiles.is_empty() {
            file.profiles.push(profile::Spec::default());
        }
        let registry: Vec<_> = custom
            .iter()
            .map(|plugin| plugin.0)
            .chain(REGISTRY)
            .collect();
        let profiles = build_profiles(&file.profiles, &registry)?;

        let mut warnings = Vec::new();
        for (index, spec) in file.profiles.iter().enumerate() {
            let unknown = spec.unknown_disabled(&registry).into_iter();
            warnings.extend(unknown.map(|warning| warning.under(&format!("profiles[{index}]"))));
        }

        Ok(Self {
            initial_backoff: Duration::from_secs(initial.into()),
            max_backoff: Duration::from_secs(max.into()),
            reach: reach_of(&profiles),
            profiles,
            warnings,
        })
    }

    /// What is probably a mistake in the file, and stops nothing.
    pub fn warnings(&self) -> &[FieldError] {
        &self.warnings
    }

    /// The values of `schedulerName` that it serves.
    pub fn profile_names(&self) -> impl Iterator<Item = &str> {
        self.profiles.iter().map(|profile| &*profile.name)
    }

    /// Whether any profile has a use for objects of this kind.
    pub fn reads(&self, kind: Kind) -> bool {
        self.profiles.iter().any(|profile| match kind {
            Kind::PodGroup | Kind::NativeGroup | Kind::Job | Kind::Quota => {
                profile.gangs().is_some()
            }
            Kind::Queue => profile
                .filters
                .iter()
                .any(|enabled| enabled.plugin.reads_queues()),
            Kind::Approval => profile.approver().is_some(),
            // The controller manager makes claims of these, and only a simulator must do without it.
            Kind::ClaimTemplate => false,
            Kind::DeviceClass => true,
            kind if kind.is_about_devices() => profile.allocates_devices(),
            _ => true,
        })
    }

    /// Whether the profiles may read any field of this kind, and not only those of its view.
    pub fn reads_whole(&self, kind: Kind) -> bool {
        match kind {
            Kind::Pod => !self.reach.pod.is_empty() || self.reads(Kind::Approval),
            Kind::Node => !self.reach.node.is_empty(),
            _ => false,
        }
    }

    /// Whether some plugin's allocations wait for objects of this kind.
    pub(crate) fn awaits(&self, kind: Kind) -> bool {
        let mut plugins = self.profiles.iter().flat_map(|profile| &profile.pre_binds);
        plugins.any(|enabled| enabled.plugin.awaited_kinds().contains(&kind))
    }

    /// The outside systems that approvals are asked of.
    pub fn approval_endpoints(&self) -> impl Iterator<Item = Arc<ApprovalEndpoint>> {
        self.profiles
            .iter()
            .filter_map(|profile| profile.approver()?.value.step().endpoint)
    }

    pub(crate) fn profile(&self, name: &str) -> Option<usize> {
        self.profile_names().position(|known| known == name)
    }
}
