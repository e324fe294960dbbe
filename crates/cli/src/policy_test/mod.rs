//! `test`: a team's own tests of its policies.

mod request;
mod suite;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::Value;
use windlass_api::{decode::FieldError, json::Lenient, version::KubeVersion};
use windlass_preview::{
    Cluster, Found, Images, Outcome, Place, State,
    inventory::{Inventory, Purpose},
};

use self::suite::{Case, Operation, Suite};
use crate::{
    connection, files,
    junit::{self, CaseResult},
    source::{self, Source},
    terminal::{self, BAD, BOLD, FAINT, Format, GOOD, PLAIN, Page},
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
    cases: Vec<CaseResult>,
}

/// Returns whether every case passed.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let mut cases = Vec::new();
    for file in files::tests(&args.paths)? {
        let folder = file.parent().unwrap_or(Path::new(""));
        let documents = files::read_file(&file)?;

        // `import` prints a policy beside the tests that hold a copy of it.
        let copies = Vec::from_iter(
            documents
                .iter()
                .flat_map(|found| found.object["state"].items()),
        );
        for suite in documents
            .iter()
            .filter(|found| !copies.contains(&&found.object))
        {
            cases.extend(run_suite(suite, folder, connection)?);
        }
    }
    ensure!(
        !cases.is_empty(),
        "no test was found; name a folder that holds files ending in .test.yaml"
    );

    let failed = cases.iter().filter(|case| case.has_failed()).count();
    let report = Report {
        passed: cases.len() - failed,
        failed,
        cases,
    };
    if let Some(path) = &args.junit {
        std::fs::write(path, junit::of(&report.cases)?)
            .with_context(|| path.display().to_string())?;
    }

    let print = |format: Format| format.print(&report, |page| show(page, &report));
    match args.output {
        Output::Text => print(Format::Text)?,
        Output::Json => print(Format::Json)?,
        Output::Yaml => print(Format::Yaml)?,
        Output::Junit => terminal::print(&junit::of(&report.cases)?)?,
    }
    Ok(failed == 0)
}

fn show(page: &mut Page, report: &Report) {
    for case in &report.cases {
        let mark = if case.has_failed() {
            (BAD, "FAIL  ")
        } else {
            (GOOD, "ok    ")
        };
        let title = format!("{}: {}", case.suite, case.name);
        let location = match &case.location {
            Some(location) if case.has_failed() => format!("  ({location})"),
            _ => String::new(),
        };

        page.add(&[mark, (PLAIN, &title), (FAINT, &location)]);
        for failure in &case.failures {
            page.add(&[(PLAIN, &format!("      {failure}"))]);
        }
    }

    let totals = format!("{} passed, {} failed", report.passed, report.failed);
    page.add(&[(BOLD, &totals)]);
}

fn run_suite(
    Found { place, object, .. }: &Found,
    folder: &Path,
    connection: &connection::Flags,
) -> anyhow::Result<Vec<CaseResult>> {
    let suite = Suite::read(object).map_err(|error| place.fault(&error))?;
    let source = Source {
        state: Vec::new(),
        scheduler_config: suite
            .scheduler_config
            .as_ref()
            .map(|path| folder.join(path)),
    };
    let namespace = suite.namespace.as_deref().unwrap_or("default");
    let cluster = Cluster::of_files(read_state(&suite, place, folder)?, namespace.to_owned());
    let pinned = pinned_version(&suite).map_err(|error| place.fault(&error))?;
    let fresh_state = || source.build(cluster.clone(), connection.kube_version.or(pinned));

    let mut state = fresh_state()?;
    source::report_empty_sources(&state);

    let mut results = Vec::new();
    for (index, case) in suite.cases.iter().enumerate() {
        let field = format!("cases[{index}]");
        let inputs = inputs(case, place, &field, folder)?;
        let changes_state = inputs
            .iter()
            .any(|input| State::is_joined_by(&input.object));

        state.caller = request::caller(case, connection);
        let stated = case.signed_images.clone().map(Images::Stated);
        state.namespaces_mut().images = stated.unwrap_or_default();
        state.namespaces_mut().skips_api_defaults = suite.api_defaults == Some(false);
        request::set_operation(&mut state, case, &inputs, place, &field)?;
        let outcomes = source::judge(&mut state, inputs)?;
        if let Some(address) = case
            .expect
            .kept_addresses()
            .find(|address| !has_rule(&state, address))
        {
            let advice = format!("{address} is no rule of the state's policies; correct it");
            return Err(place
                .fault(&FieldError::new(format!("{field}.expect.kept"), advice))
                .into());
        }
        results.push(CaseResult {
            suite: suite.metadata.name.clone(),
            name: case.name.clone(),
            location: place.locate(&field),
            failures: failures(case, &outcomes),
        });

        // What has joined the state must not reach the next case.
        if changes_state {
            state = fresh_state()?;
        }
    }
    Ok(results)
}

fn has_rule(state: &State, address: &str) -> bool {
    let (policy, rule) = address.split_once('/').unwrap_or((address, ""));
    state
        .catalog
        .policy(policy)
        .is_some_and(|policy| policy.has_part(rule))
}

/// Says what the state holds only if it is empty, or if some of it is ignored.
fn read_state(suite: &Suite, place: &Place, folder: &Path) -> anyhow::Result<Vec<Found>> {
    let mut objects = Vec::new();
    for (index, entry) in suite.state.iter().enumerate() {
        let field = format!("state[{index}]");
        match entry {
            Value::String(path) => objects.extend(files::read(&[folder.join(path)])?),
            _ if entry["kind"].is_string() => objects.push(place.inner(&field, entry.clone())),
            _ => {
                return Err(place
                    .fault(&FieldError::new(
                        field,
                        "give a path, or an object with its kind",
                    ))
                    .into());
            }
        }
    }

    let inventory = Inventory::of(&objects, &[], Purpose::Preview);
    if objects.is_empty() || !inventory.ignored.is_empty() {
        source::report_inventory(&inventory);
    }
    Ok(objects)
}

fn pinned_version(suite: &Suite) -> Result<Option<KubeVersion>, FieldError> {
    let version = suite.kube_version.as_deref().map(str::parse::<KubeVersion>);
    version
        .transpose()
        .map_err(|error| FieldError::new("kubeVersion", error.to_string()))
}

/// If the case has several objects, each failure names the one that it is about.
fn failures(case: &Case, outcomes: &[Outcome]) -> Vec<String> {
    if let [only] = outcomes {
        return case.expect.failures(only);
    }

    let mut failures = Vec::new();
    for outcome in outcomes {
        for failure in case.expect.failures(outcome) {
            failures.push(format!("{}: {failure}", outcome.object));
        }
    }
    failures
}

fn inputs(case: &Case, place: &Place, field: &str, folder: &Path) -> anyhow::Result<Vec<Found>> {
    let mut inputs = Vec::new();
    if let Some(object) = &case.object {
        inputs.push(place.inner(&format!("{field}.object"), object.clone()));
    }
    if let Some(file) = &case.file {
        inputs.extend(files::read(&[folder.join(file)])?);
    }
    if case.operation() == Operation::Delete
        && let Some(old) = &case.old_object
    {
        inputs.push(place.inner(&format!("{field}.oldObject"), old.clone()));
    }

    if inputs.is_empty() {
        let advice = "has no input; set object, or a file that holds a manifest";
        return Err(place.fault(&FieldError::new(field, advice)).into());
    }
    Ok(inputs)
}
