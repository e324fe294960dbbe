//! `explain`: how manifests would be admitted and placed.

mod diff;
mod findings;
mod sarif;
mod summary;
pub mod text;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, ensure};
use rayon::prelude::*;
use serde::Serialize;
use windlass_api::packed::Packing;
use windlass_preview::{Caller, Found, Outcome, secrets};

use crate::{
    connection, files, junit,
    source::{self, Source, images, live::Part, rehearsal::Rehearsal},
    terminal::{self, Format, Page},
};

const NOT_CHECKED: &str = "not checked: the API server's own validation and admission, \
    and other webhooks; without --state, they are";
const SECOND_HAND: &str = "you may not read the policies, so the verdicts and changes are those of \
    the API server's dry run, which does not show what policies in Audit find";
const PLACEMENT_FORBIDDEN: &str = "placement, since you may not read all of the cluster";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Against the current cluster
  kubectl windlass explain -f deployment.yaml

  # Offline, with a folder of policies and a snapshot of the cluster
  helm template shop ./chart | kubectl windlass explain -f - --state policies/ cluster.yaml

  # In CI, with only the failures in the log
  kubectl windlass explain -f app/ --state policies/ --admission-only -q --sarif windlass.sarif")]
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
    registries: windlass_registry::Flags,
    /// Leave out placement, so that no node or pod is read
    #[arg(long)]
    admission_only: bool,
    /// In text, show only the objects that fail, and the summary
    #[arg(long, short)]
    quiet: bool,
    /// The form of the answer
    #[arg(long, short, value_enum, default_value = "text")]
    output: Output,
    /// Also write a JUnit report to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write a SARIF report to this file
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
    Yaml,
    Junit,
    Sarif,
}

#[derive(Serialize)]
struct Results {
    results: Vec<Outcome>,
    /// The namespaces and definitions for want of which an apply would fail.
    #[serde(skip)]
    missing: BTreeSet<String>,
}

/// Returns whether everything is admitted and placeable.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let manifests = files::read(&args.filename)?;
    ensure!(
        !manifests.is_empty(),
        "no object was found; give -f a file that holds a manifest"
    );

    let answer = judge(args, connection, manifests)?;
    print(args, &answer)?;
    if !args.source.is_live() {
        terminal::note(NOT_CHECKED);
    }
    let is_well = answer.missing.is_empty() && answer.results.iter().all(Outcome::passes);

    // The process ends next, and freeing thousands of objects one by one takes long.
    std::mem::forget(answer);
    Ok(is_well)
}

fn judge(
    args: &Args,
    connection: &connection::Flags,
    manifests: Vec<Found>,
) -> anyhow::Result<Results> {
    let part = if args.admission_only {
        Part::Admission
    } else {
        Part::All
    };
    let cluster = args
        .source
        .read(connection, part, Packing::On, &manifests)?;
    let mut state = args.source.build(cluster, connection.kube_version)?;
    state.caller = Caller::named(connection.offline_caller());

    let rehearsal = if args.source.is_live() {
        connection
            .connected(async |session| Rehearsal::run(&session, &mut state, &manifests).await)?
    } else {
        Rehearsal::default()
    };
    let missing = rehearsal.missing.clone();

    // The policies among the manifests count too.
    state.join(&manifests)?;
    if let Some(checker) = images::checker(&args.registries, &state, args.source.is_live())? {
        connection::block_on(images::resolve(&checker, &mut state, &manifests))?;
    }

    let mut results = source::judge(&mut state, manifests)?;
    rehearsal.apply_to(&state, &mut results);
    source::report_empty_sources(&state);
    if state.hidden.policies {
        terminal::note(SECOND_HAND);
    }

    let is_placement_forbidden = state.hidden.placement && !args.admission_only;
    for Outcome { admission, .. } in &mut results {
        secrets::hide_changed(admission);
        if is_placement_forbidden && admission.allowed && admission.original["kind"] == "Pod" {
            admission.not_checked.push(PLACEMENT_FORBIDDEN.to_owned());
        }
    }
    Ok(Results { results, missing })
}

fn print(args: &Args, answer: &Results) -> anyhow::Result<()> {
    let junit = || junit::of(&findings::cases(&answer.results, &answer.missing));
    let sarif = || sarif::of(&findings::all(&answer.results, &answer.missing));
    let write = |path: &PathBuf, report: String| {
        std::fs::write(path, report).with_context(|| path.display().to_string())
    };
    if let Some(path) = &args.junit {
        write(path, junit()?)?;
    }
    if let Some(path) = &args.sarif {
        write(path, sarif())?;
    }

    let print = |format: Format| format.print(answer, |page| show(page, answer, args.quiet));
    match args.output {
        Output::Text => print(Format::Text),
        Output::Json => print(Format::Json),
        Output::Yaml => print(Format::Yaml),
        Output::Junit => Ok(terminal::print(&junit()?)?),
        Output::Sarif => Ok(terminal::print(&sarif())?),
    }
}

fn show(page: &mut Page, answer: &Results, is_quiet: bool) {
    let sections: Vec<Page> = answer
        .results
        .par_iter()
        .filter(|outcome| !is_quiet || !outcome.passes())
        .map(text::outcome)
        .collect();
    for section in &sections {
        page.append(section);
        page.add(&[]);
    }
    summary::show(page, &answer.results, &answer.missing);
}
