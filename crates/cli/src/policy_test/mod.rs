//! `test`: a team's own tests of its policies.

mod junit;
mod suite;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde::Serialize;
use windlass_api::decode::FieldError;

use self::suite::{Case, Suite};
use crate::{
    connection,
    files::{self, Found, Location, Place},
    state::{Outcome, Source, State, inventory},
    terminal::{self, BAD, BOLD, FAINT, Format, GOOD, PLAIN},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Every *.test.yaml below a folder
  kubectl windlass test policies/

  # With a report for CI
  kubectl windlass test policies/ --junit report.xml")]
pub struct Args {
    /// Folders, which are searched for *.test.yaml, or test files
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    /// The form of the answer
    #[arg(long, short, value_enum, default_value = "text")]
    output: Output,
    /// Also write a JUnit report to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
    Yaml,
    Junit,
}

#[derive(Serialize)]
struct Report {
    passed: usize,
    failed: usize,
    cases: Vec<Verdict>,
}

#[derive(Serialize)]
struct Verdict {
    suite: String,
    name: String,
    #[serde(flatten)]
    location: Option<Location>,
    failures: Vec<String>,
}

/// Returns whether every case passed.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let mut cases = Vec::new();
    for file in files::tests(&args.paths)? {
        for found in files::read_file(&file)? {
            cases.extend(run_suite(
                &found,
                file.parent().unwrap_or(Path::new("")),
                connection,
            )?);
        }
    }
    ensure!(
        !cases.is_empty(),
        "no test was found; name a folder that holds files ending in .test.yaml"
    );
    let failed = cases.iter().filter(|own| !own.failures.is_empty()).count();
    let report = Report {
        passed: cases.len() - failed,
        failed,
        cases,
    };
    if let Some(path) = &args.junit {
        std::fs::write(path, junit::of(&report))
            .map_err(|error| anyhow::anyhow!("{}: {error}", path.display()))?;
    }
    let format = match args.output {
        Output::Junit => return Ok(terminal::print(&junit::of(&report)).map(|()| failed == 0)?),
        Output::Text => Format::Text,
        Output::Json => Format::Json,
        Output::Yaml => Format::Yaml,
    };
    format.print(&report, |page| {
        for Verdict {
            suite,
            name,
            location,
            failures,
        } in &report.cases
        {
            let place = location
                .as_ref()
                .filter(|_| !failures.is_empty())
                .map(|own| format!("  ({own})"))
                .unwrap_or_default();
            page.add(&[
                if failures.is_empty() {
                    (GOOD, "ok    ")
                } else {
                    (BAD, "FAIL  ")
                },
                (PLAIN, &format!("{suite}: {name}")),
                (FAINT, &place),
            ]);
            failures
                .iter()
                .for_each(|own| page.add(&[(PLAIN, &format!("      {own}"))]));
        }
        page.add(&[(BOLD, &format!("{} passed, {failed} failed", report.passed))]);
    })?;
    Ok(failed == 0)
}

fn run_suite(
    Found { place, object }: &Found,
    folder: &Path,
    connection: &connection::Flags,
) -> anyhow::Result<Vec<Verdict>> {
    let suite = Suite::read(object).map_err(|error| place.fault(&error))?;
    let source = Source {
        state: suite.state.iter().map(|own| folder.join(own)).collect(),
        scheduler_config: suite.scheduler_config.as_ref().map(|own| folder.join(own)),
    };
    let (objects, namespace) = (
        files::read(&source.state)?,
        suite.namespace.as_deref().unwrap_or("default"),
    );
    if objects.is_empty()
        || !objects
            .iter()
            .all(|found| inventory::is_read(&found.object))
    {
        inventory::report(&objects, inventory::Purpose::Preview);
    }
    let pinned = suite.kube_version.as_deref().map(str::parse).transpose();
    let pinned =
        pinned.map_err(|advice: String| place.fault(&FieldError::new("kubeVersion", advice)))?;
    let fresh = || {
        source.build(
            objects.clone(),
            namespace.to_owned(),
            connection.kube_version.or(pinned),
        )
    };
    let (mut state, mut verdicts) = (fresh()?, Vec::new());
    for (index, case) in suite.cases.iter().enumerate() {
        let field = format!("cases[{index}]");
        let inputs = inputs(case, place, &field, folder)?;
        let changes_state = inputs
            .iter()
            .any(|input| State::is_joined_by(&input.object));
        state.caller = connection.offline_caller();
        let outcomes = state.judge(inputs)?;
        // What has joined the state must not reach the next case.
        if changes_state {
            state = fresh()?;
        }
        let of = |outcome: &Outcome| {
            let prefix = if outcomes.len() == 1 {
                String::new()
            } else {
                format!("{}: ", outcome.object)
            };
            Vec::from_iter(
                case.expect
                    .failures(outcome)
                    .iter()
                    .map(|own| format!("{prefix}{own}")),
            )
        };
        let (suite, failures) = (
            suite.metadata.name.clone(),
            outcomes.iter().flat_map(of).collect(),
        );
        verdicts.push(Verdict {
            suite,
            name: case.name.clone(),
            location: place.locate(&field),
            failures,
        });
    }
    Ok(verdicts)
}

fn inputs(case: &Case, place: &Place, field: &str, folder: &Path) -> anyhow::Result<Vec<Found>> {
    let mut inputs = Vec::from_iter(
        case.object
            .iter()
            .map(|own| place.inner(&format!("{field}.object"), own.clone())),
    );
    inputs.extend(files::read(&Vec::from_iter(
        case.file.iter().map(|own| folder.join(own)),
    ))?);
    if inputs.is_empty() {
        return Err(place.fault(&FieldError::new(
            field,
            "has no input; set object, or a file that holds a manifest",
        )));
    }
    Ok(inputs)
}
