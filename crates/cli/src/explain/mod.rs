//! `explain`: how manifests would be admitted and placed.

mod diff;
pub mod text;

use std::{collections::HashMap, path::PathBuf};

use anyhow::ensure;
use serde::Serialize;
use windlass_placement::Key;

use crate::{
    connection,
    files::{self, Found},
    state::{Outcome, Source},
    terminal::{self, Output},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Against the current cluster
  kubectl windlass explain -f deployment.yaml

  # Offline, with a folder of policies and a snapshot of the cluster
  helm template shop ./chart | kubectl windlass explain -f - --state policies/ cluster.yaml")]
pub struct Args {
    /// Manifests: files, folders, or - for standard input
    #[arg(long, short, value_name = "PATH", required = true, num_args = 1..)]
    filename: Vec<PathBuf>,
    /// Accepted as kubectl has it; folders are always read with all below them
    #[arg(long, short = 'R', hide = true)]
    recursive: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Results {
    results: Vec<Outcome>,
}

/// Returns whether everything is admitted and placeable.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let manifests = files::read(&args.filename)?;
    ensure!(!manifests.is_empty(), "no object was found; give -f a file that holds a manifest");
    let (mut objects, namespace) = args.source.objects(connection)?;
    // A gang's pods mean nothing without the PodGroup that comes with them.
    objects.extend(manifests.iter().filter(|own| own.object["kind"] == "PodGroup").cloned());
    let mut state = args.source.build(objects, namespace)?;
    let progress = terminal::progress().with_message("judging");
    let judge = |manifest: Found| state.judge(manifest).inspect(|_| progress.inc(1));
    let mut results = manifests.into_iter().map(judge).collect::<anyhow::Result<Vec<_>>>()?;
    drop(progress);
    let mut gangs: HashMap<Option<Key>, Vec<_>> = HashMap::new();
    results
        .iter()
        .flat_map(|own| &own.members)
        .for_each(|pod| gangs.entry(pod.group()).or_default().push(pod.clone()));
    for group in results.iter_mut().filter(|own| own.object.kind == "PodGroup") {
        let key = format!("{}/{}", group.object.namespace, group.object.name).into();
        group.gang = gangs.get(&Some(key)).and_then(|members| state.fit_gang(members));
    }
    let answer = Results { results };
    args.output.format.print(&answer, |page| {
        for (index, outcome) in answer.results.iter().enumerate() {
            (index > 0).then(|| page.add(&[]));
            text::outcome(page, outcome);
        }
    })?;
    Ok(answer.results.iter().all(|own| own.admission.allowed && own.fits()))
}
