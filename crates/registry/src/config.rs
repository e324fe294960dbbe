//! How each registry is reached, and what keyless signatures are checked against.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;
use windlass_api::{decode::typed, image::is_host, manifest};
use windlass_signature::{Digest, Trust, canonical_host};

#[derive(Clone, Default, clap::Args)]
#[group(id = "registries")]
pub struct Flags {
    /// JSON or YAML: by host, a registry's plainHttp, caFile and dockerConfigFile
    #[arg(long, value_name = "FILE")]
    pub registry_config: Option<PathBuf>,
    /// A Sigstore trusted root, for keyless signatures [default: that of the public instance]
    #[arg(long, value_name = "FILE")]
    pub trusted_root: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("{source_name}: {problem}")]
pub struct ConfigError {
    source_name: String,
    problem: String,
}

impl ConfigError {
    fn new(source_name: impl ToString, problem: impl ToString) -> Self {
        Self {
            source_name: source_name.to_string(),
            problem: problem.to_string(),
        }
    }
}

/// The files are read when they are needed, so that a rotation needs no restart.
#[derive(Clone, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map of settings"
)]
pub(crate) struct HostConfig {
    pub plain_http: bool,
    pub ca_file: Option<PathBuf>,
    pub docker_config_file: Option<PathBuf>,
}

pub(crate) type Hosts = BTreeMap<String, HostConfig>;

#[derive(Default)]
pub struct Config {
    hosts: Hosts,
    /// Without one, the public root is trusted.
    trust: Option<Trust>,
}

impl Config {
    pub fn load(flags: &Flags) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        config.take_flags(flags)?;
        Ok(config)
    }

    /// Takes what a laptop can use of the chart's settings, whose files lie in a pod.
    pub fn of_chart(registries: &str, trusted_root: Option<&str>) -> Result<Self, ConfigError> {
        let fault = |problem: String| ConfigError::new("the chart's registries", problem);
        let written = serde_json::from_str(registries).map_err(|error| fault(error.to_string()))?;

        let mut hosts = read_hosts(&written).map_err(fault)?;
        for host in hosts.values_mut() {
            host.ca_file = None;
            host.docker_config_file = None;
        }
        let trust = trusted_root.map(Trust::from_json).transpose();

        Ok(Self {
            hosts,
            trust: trust.map_err(|error| ConfigError::new("the chart's trustedRoot", error))?,
        })
    }

    /// An answer holds only for the trusted root with this fingerprint.
    pub fn trust_fingerprint(&self) -> Digest {
        let given = self.trust.as_ref().map(|trust| trust.fingerprint);
        given.unwrap_or_else(Trust::public_fingerprint)
    }

    pub(crate) fn into_parts(self) -> Result<(Hosts, Trust), ConfigError> {
        let trust = self.trust.map_or_else(Trust::public, Ok);
        let trust = trust.map_err(|error| ConfigError::new("the built-in trusted root", error))?;
        Ok((self.hosts, trust))
    }

    /// Replaces the settings that the flags give.
    pub fn take_flags(&mut self, flags: &Flags) -> Result<(), ConfigError> {
        if let Some(path) = &flags.registry_config {
            let fault = |problem| ConfigError::new(path.display(), problem);
            self.hosts = read_hosts(&read_file(path)?).map_err(fault)?;

            let folder = path.parent().unwrap_or(Path::new(""));
            for host in self.hosts.values_mut() {
                let files = [&mut host.ca_file, &mut host.docker_config_file];
                for file in files.into_iter().flatten() {
                    *file = folder.join(&*file);
                }
            }
        }

        if let Some(path) = &flags.trusted_root {
            let trust = Trust::from_json(&read_file(path)?.to_string());
            self.trust = Some(trust.map_err(|error| ConfigError::new(path.display(), error))?);
        }
        Ok(())
    }
}

fn read_file(path: &Path) -> Result<Value, ConfigError> {
    manifest::read_settings(path).map_err(|error| ConfigError::new(path.display(), error))
}

fn read_hosts(written: &Value) -> Result<Hosts, String> {
    if written.get("registries").is_some() {
        return Err("registries: give only what lies below this key".to_owned());
    }
    let written: Option<BTreeMap<String, Option<HostConfig>>> =
        typed(written).map_err(|error| error.to_string())?;

    let mut hosts = Hosts::new();
    for (host, config) in written.unwrap_or_default() {
        if !is_host(&host) || host.contains(['/', '*', '@', ' ']) {
            return Err(format!(
                "{host:?} is no host; write it as images do, such as registry.example.com:5000"
            ));
        }
        let earlier = hosts.insert(canonical_host(&host), config.unwrap_or_default());
        if earlier.is_some() {
            return Err(format!("{host:?} is given twice; keep one spelling"));
        }
    }
    Ok(hosts)
}
