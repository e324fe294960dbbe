//! Gives the preview engine its input, from files or from the current cluster.

pub mod images;
pub mod live;
mod needs;
pub mod rehearsal;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Context;
use jiff::Timestamp;
use windlass_api::{packed::Packing, version::KubeVersion};
use windlass_placement::Config;
use windlass_preview::{
    Cluster, Found, Options, Outcome, State,
    inventory::{Inventory, Purpose},
};

use self::live::Part;
use crate::{connection, files, terminal};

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
    pub fn is_live(&self) -> bool {
        self.state.is_empty()
    }

    /// The `manifests` tell which namespaces and lookups matter, beside the cluster's own.
    pub fn read(
        &self,
        connection: &connection::Flags,
        part: Part,
        packing: Packing,
        manifests: &[Found],
    ) -> anyhow::Result<Cluster> {
        if self.is_live() {
            return connection
                .connected(async |session| live::read(&session, part, packing, manifests).await)
                .context("cannot read the cluster; to work offline, pass --state");
        }

        let progress = terminal::progress().with_message("reading the state");
        let objects = files::read_packing(&self.state, packing);
        progress.finish_and_clear();

        let objects = objects?;
        report_inventory(&Inventory::of(&objects, manifests, Purpose::Preview));

        let mut cluster = Cluster::of_files(objects, connection.offline_namespace());
        cluster.hidden.placement = part == Part::Admission;
        Ok(cluster)
    }

    pub fn build(&self, cluster: Cluster, version: Option<KubeVersion>) -> anyhow::Result<State> {
        let config = match &self.scheduler_config {
            Some(path) => Some(Config::simulating_draft(path)?),
            None => None,
        };
        build_state(cluster, config, version)
    }
}

/// Builds the state as of now, and prints its warnings.
pub fn build_state(
    cluster: Cluster,
    scheduler_config: Option<Config>,
    version: Option<KubeVersion>,
) -> anyhow::Result<State> {
    let options = Options {
        scheduler_config,
        version,
        now: Timestamp::now(),
    };
    let progress = terminal::progress().with_message("loading objects");
    let warn = |text: &str| progress.suspend(|| terminal::warn(text));
    Ok(State::new(cluster, options, warn, |done| {
        progress.set_position(done as u64)
    })?)
}

/// Judges the manifests, and shows the progress meanwhile.
pub fn judge(state: &mut State, manifests: Vec<Found>) -> anyhow::Result<Vec<Outcome>> {
    let progress = terminal::progress().with_message("judging");
    Ok(state.judge(manifests, |done| progress.set_position(done as u64))?)
}

/// Says what the files of a state hold, so that a wrong path or kind is never a quiet pass.
pub fn report_inventory(Inventory { loaded, ignored }: &Inventory) {
    if loaded.is_empty() {
        terminal::note("the state has nothing");
    } else {
        terminal::note(&format!("the state has {}", listed(loaded)));
    }
    if !ignored.is_empty() {
        terminal::warn(&format!("ignored in the state: {}", listed(ignored)));
    }
}

/// An empty list may be the truth, or a file that was forgotten.
pub fn report_empty_sources(state: &State) {
    for source in state.empty_sources() {
        terminal::note(&format!(
            "policies look up {source}, and the state has none"
        ));
    }
}

fn listed(counts: &BTreeMap<String, usize>) -> String {
    let entries: Vec<String> = counts
        .iter()
        .map(|(kind, count)| format!("{count} {kind}"))
        .collect();
    entries.join(", ")
}
