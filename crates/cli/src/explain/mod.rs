//! `explain`: each object is judged alone against the state, as a CREATE.

mod claims;
mod classes;
mod kinds;
mod live;
mod state;
mod text;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::Value;
use windlass_admission::Violation;
use windlass_api::manifest;
use windlass_placement::{Config, Explanation};

use self::state::State;
use crate::{connection, files, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Manifests: files, folders, or - for standard input
    #[arg(long, short, value_name = "PATH", required = true, num_args = 1..)]
    filename: Vec<PathBuf>,
    /// Work offline, with these files as the cluster [default: read the current cluster]
    #[arg(long, value_name = "PATH", num_args = 1..)]
    state: Vec<PathBuf>,
    /// A KubeSchedulerConfiguration [default: the installed one, or else the stock profile]
    #[arg(long, value_name = "FILE")]
    scheduler_config: Option<PathBuf>,
    /// The form of the answer
    #[arg(long, short, value_enum, default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(Serialize)]
struct Results {
    results: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    object: Identity,
    admission: Admission,
    placement: Option<Explanation>,
    /// A workload that is admitted, although its pods would not be.
    #[serde(skip)]
    is_barren: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    api_version: String,
    kind: String,
    namespace: String,
    name: String,
}

#[derive(Serialize)]
struct Admission {
    allowed: bool,
    patch: Vec<Value>,
    mutated: Value,
    warnings: Vec<String>,
    violations: Vec<Violation>,
    /// The warnings that are no violation's.
    #[serde(skip)]
    notes: Vec<String>,
}

/// Returns whether everything is admitted and placeable.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let manifests = files::read(&args.filename)?;
    ensure!(!manifests.is_empty(), "no object was found; give -f a file that holds a manifest");
    let config = args.scheduler_config.as_ref().map(|path| {
        let read = || anyhow::Ok(Config::from_documents(&manifest::read_file(path)?, &[])?);
        read().with_context(|| path.display().to_string())
    });
    let config = config.transpose()?;
    let mut state = if args.state.is_empty() {
        let read =
            connection.connected(async |session| Ok((live::read(&session.client).await?, session.namespace)));
        let (objects, namespace) = read.context("cannot read the cluster; to work offline, pass --state")?;
        State::new(objects, namespace, config, false)?
    } else {
        State::new(
            files::read(&args.state)?,
            connection.namespace.clone().unwrap_or_else(|| "default".to_owned()),
            config,
            true,
        )?
    };
    let judged = manifests.into_iter().map(|own| state.judge(own.object).context(own.place));
    let results = judged.collect::<anyhow::Result<Vec<_>>>()?;
    let is_fine = results.iter().all(|own| {
        own.admission.allowed && !own.is_barren && own.placement.as_ref().is_none_or(|own| own.node.is_some())
    });
    terminal::print(&match args.output {
        Output::Text => Vec::from_iter(results.iter().map(text::of)).join("\n"),
        Output::Json => serde_json::to_string_pretty(&Results { results })? + "\n",
    })?;
    Ok(is_fine)
}
