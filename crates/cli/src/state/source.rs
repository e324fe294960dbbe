//! The flags that say where the cluster's objects come from.

use std::path::PathBuf;

use anyhow::Context;
use windlass_api::version::KubeVersion;
use windlass_placement::Config;

use super::{State, inventory, live};
use crate::{
    connection,
    files::{self, Found},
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

/// A cluster as it was read, before any engine has seen it.
#[derive(Clone)]
pub struct Cluster {
    pub objects: Vec<Found>,
    /// The namespace of objects that name none.
    pub namespace: String,
}

impl Source {
    pub fn is_live(&self) -> bool {
        self.state.is_empty()
    }

    pub fn read(&self, connection: &connection::Flags) -> anyhow::Result<Cluster> {
        if self.is_live() {
            let cluster = connection.connected(async |session| {
                let objects = live::read(&session.client, live::Part::All).await?;
                Ok(Cluster {
                    objects,
                    namespace: session.namespace,
                })
            });
            return cluster.context("cannot read the cluster; to work offline, pass --state");
        }

        let objects = files::read(&self.state)?;
        inventory::report(&objects, inventory::Purpose::Preview);
        Ok(Cluster {
            objects,
            namespace: connection.offline_namespace(),
        })
    }

    pub fn build(&self, cluster: Cluster, version: Option<KubeVersion>) -> anyhow::Result<State> {
        let config = match &self.scheduler_config {
            Some(path) => Some(Config::simulating_draft(path)?),
            None => None,
        };
        State::new(cluster, config, version)
    }
}
