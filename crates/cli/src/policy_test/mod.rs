//! `test`: a team's own tests of its policies.

mod junit;
mod suite;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde::Serialize;
use windlass_api::decode::FieldError;

use self::suite::{Case, Suite};
use crate::{
    files::{self, Found, Location, Place},
    state::{Source, State},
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
pub fn run(args: &Args) -> anyhow::Result<bool> {
    let (mut cases, progress) = (Vec::new(), terminal::progress().with_message("testing"));
    for file in files::tests(&args.paths)? {
        for found in files::read_file(&file)? {
            cases.extend(run_suite(&found, file.parent().unwrap_or(Path::new("")))?);
            progress.set_position(cases.len() as u64);
        }
    }
    drop(progress);
    ensure!(!cases.is_empty(), "no test was found; name a folder that holds files ending in .test.yaml");
    let failed = cases.iter().filter(|own| !own.failures.is_empty()).count();
    let report = Report { passed: cases.len() - failed, failed, cases };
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
        for Verdict { suite, name, location, failures } in &report.cases {
            let place = location
                .as_ref()
                .filter(|_| !failures.is_empty())
                .map(|own| format!("  ({own})"))
                .unwrap_or_default();
            page.add(&[
                if failures.is_empty() { (GOOD, "ok    ") } else { (BAD, "FAIL  ") },
                (PLAIN, &format!("{suite}: {name}")),
                (FAINT, &place),
            ]);
            failures.iter().for_each(|own| page.add(&[(PLAIN, &format!("      {own}"))]));
        }
        page.add(&[(BOLD, &format!("{} passed, {failed} failed", report.passed))]);
    })?;
    Ok(failed == 0)
}

fn run_suite(Found { place, object }: &Found, folder: &Path) -> anyhow::Result<Vec<Verdict>> {
    let suite = Suite::read(object).map_err(|error| place.fault(&error))?;
    let source = Source {
        state: suite.state.iter().map(|own| folder.join(own)).collect(),
        scheduler_config: suite.scheduler_config.as_ref().map(|own| folder.join(own)),
    };
    let mut state =
        source.build(files::read(&source.state)?, suite.namespace.unwrap_or_else(|| "default".to_owned()))?;
    let run = |(index, case): (usize, Case)| {
        let field = format!("cases[{index}]");
        let failures = run_case(&mut state, &case, place, &field, folder)?;
        Ok(Verdict {
            suite: suite.metadata.name.clone(),
            name: case.name,
            location: place.locate(&field),
            failures,
        })
    };
    suite.cases.into_iter().enumerate().map(run).collect()
}

fn run_case(
    state: &mut State,
    case: &Case,
    place: &Place,
    field: &str,
    folder: &Path,
) -> anyhow::Result<Vec<String>> {
    let mut inputs =
        Vec::from_iter(case.object.iter().map(|own| place.inner(&format!("{field}.object"), own.clone())));
    inputs.extend(files::read(&Vec::from_iter(case.file.iter().map(|own| folder.join(own))))?);
    if inputs.is_empty() {
        return Err(
            place.fault(&FieldError::new(field, "has no input; set object, or a file that holds a manifest"))
        );
    }
    let (mut failures, is_alone) = (Vec::new(), inputs.len() == 1);
    for input in inputs {
        let outcome = state.judge(input)?;
        let named = |failure| if is_alone { failure } else { format!("{}: {failure}", outcome.object) };
        failures.extend(case.expect.failures(&outcome).into_iter().map(named));
    }
    Ok(failures)
}
