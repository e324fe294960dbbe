//! `explain`: how manifests would be admitted and placed.

mod diff;
pub mod text;

use std::path::PathBuf;

use anyhow::ensure;
use rayon::prelude::*;
use serde::Serialize;

use crate::{
    connection, files,
    state::{Outcome, Source, rehearsal},
    terminal::{self, Output},
};

const NOT_CHECKED: &str = "not checked: the API server's own validation and admission, and other webhooks; \
    without --state, they are";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Against the current cluster
  kubectl windlass explain -f deployment.yaml

  # Offline, with a folder of policies and a snapshot of the cluster
  helm template shop ./chart | kubectl windlass explain -f - --state policies/ cluster.yaml")]
pub struct Args {
    /// Manifests: files, folders, or - for standard input
    #[arg(long, short, value_name = "PATH", required = true, num_args = 1.., value_delimiter = ',')]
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
    ensure!(
        !manifests.is_empty(),
        "no object was found; give -f a file that holds a manifest"
    );
    let (objects, namespace) = args.source.objects(connection)?;
    let mut state = args
        .source
        .build(objects, namespace, connection.kube_version)?;
    state.caller = connection.offline_caller();
    let mut lacks_groundwork = false;
    let mut rehearsed = Vec::new();
    if args.source.state.is_empty() {
        connection.connected(async |session| {
            state.kinds.discover(&session.client, &manifests).await;
            lacks_groundwork = state.lacks_groundwork(&manifests);
            state.find_stored(&session.client, &manifests).await;
            rehearsed = state.rehearse(&session.client, &manifests).await;
            state.caller = Some(session.caller().await?);
            Ok(())
        })?;
    }
    let mut answer = Results {
        results: state.judge(manifests)?,
    };
    rehearsal::heed(rehearsed, &mut answer.results);
    args.output.format.print(&answer, |page| {
        for (index, own) in answer
            .results
            .par_iter()
            .map(text::outcome)
            .collect::<Vec<_>>()
            .into_iter()
            .enumerate()
        {
            (index > 0).then(|| page.add(&[]));
            page.append(&own);
        }
    })?;
    if !args.source.state.is_empty() {
        terminal::note(NOT_CHECKED);
    }
    let is_fine = !lacks_groundwork
        && answer
            .results
            .iter()
            .all(|own| own.admission.allowed && own.fits());
    // The process ends next, and freeing thousands of objects one by one takes long.
    std::mem::forget(answer);
    Ok(is_fine)
}
