//! `explain`: how manifests would be admitted and placed.

mod diff;
pub mod text;

use std::path::PathBuf;

use anyhow::ensure;
use rayon::prelude::*;
use serde::Serialize;
use windlass_preview::Outcome;

use crate::{
    connection, files,
    source::{self, Source, rehearsal::Rehearsal},
    terminal::{self, Output, Page},
};

const NOT_CHECKED: &str = "not checked: the API server's own validation and admission, \
    and other webhooks; without --state, they are";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Against the current cluster
  kubectl windlass explain -f deployment.yaml

  # Offline, with a folder of policies and a snapshot of the cluster
  helm template shop ./chart | kubectl windlass explain -f - --state policies/ cluster.yaml")]
pub struct Args {
    /// Manifests: files, folders, or - for standard input
    #[arg(long, short, value_name = "PATH", required = true, num_args = 1..)]
    #[arg(value_delimiter = ',')]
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

    let cluster = args.source.read(connection)?;
    let mut state = args.source.build(cluster, connection.kube_version)?;
    state.caller = connection.offline_caller();

    let rehearsal = if args.source.is_live() {
        connection
            .connected(async |session| Rehearsal::run(&session, &mut state, &manifests).await)?
    } else {
        Rehearsal::default()
    };
    let lacks_prerequisites = rehearsal.lacks_prerequisites;

    let mut results = source::judge(&mut state, manifests)?;
    rehearsal.apply_to(&mut results);
    let all_run = results
        .iter()
        .all(|outcome| outcome.admission.allowed && outcome.fits());

    let answer = Results { results };
    args.output
        .format
        .print(&answer, |page| show(page, &answer.results))?;
    if !args.source.is_live() {
        terminal::note(NOT_CHECKED);
    }

    // The process ends next, and freeing thousands of objects one by one takes long.
    std::mem::forget(answer);
    Ok(all_run && !lacks_prerequisites)
}

fn show(page: &mut Page, outcomes: &[Outcome]) {
    let sections: Vec<Page> = outcomes.par_iter().map(text::outcome).collect();
    for (index, section) in sections.iter().enumerate() {
        if index > 0 {
            page.add(&[]);
        }
        page.append(section);
    }
}
