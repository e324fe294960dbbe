//! `audit`: what already exists, and breaks a policy.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::ensure;
use serde::Serialize;
use serde_json::Value;
use windlass_admission::{
    Violation,
    audit::{Audit, RESTART_MENDS, Scope, Standing, Target, rank},
};
use windlass_api::json::Lenient;
use windlass_service::{
    client::{describe, is_out_of_reach},
    discovery::Discovery,
};

use crate::{
    connection, files,
    session::{Session, words},
    state::{Identity, State, inventory, live},
    terminal::{self, BAD, BOLD, DOUBTFUL, FAINT, GOOD, Output, Page},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # What breaks the policies that are in the cluster
  kubectl windlass audit -A

  # What a policy would break, before it is applied
  kubectl windlass audit -A -f restricted.yaml")]
pub struct Args {
    /// Audit by the policies in these files; they need not be applied [default: by all in the cluster]
    #[arg(long, short, value_name = "PATH", num_args = 1.., value_delimiter = ',')]
    filename: Vec<PathBuf>,
    /// Every namespace, and the objects that have none
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// Work offline, with these files as the cluster [default: read the current cluster]
    #[arg(long, value_name = "PATH", num_args = 1..)]
    state: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// How many objects a policy applies to.
    audited: usize,
    /// Those that break one.
    results: Vec<Finding>,
    /// Those for which an exception waives one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<Finding>,
    not_audited: BTreeSet<String>,
    /// Whether some kind could not be listed.
    #[serde(skip)]
    is_partial: bool,
}

#[derive(Serialize)]
struct Finding {
    object: Identity,
    violations: Vec<Reported>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reported {
    #[serde(flatten)]
    violation: Violation,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    restart_mends: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    exception: Option<Arc<str>>,
}

struct Auditor {
    state: State,
    policies: BTreeSet<Arc<str>>,
    /// Empty for all.
    namespace: String,
    report: Report,
}

/// Returns whether all could be read, and nothing breaks a policy.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let given = files::read(&args.filename)?;
    let report = if args.state.is_empty() {
        connection.connected(async |session| {
            let objects = live::read(&session.client, live::Part::Admission).await?;
            let is_meant = |found: &files::Found| {
                found.object["kind"] == "Namespace"
                    && found.object["metadata"]["name"] == session.namespace
            };
            ensure!(
                args.all_namespaces || objects.iter().any(is_meant),
                "there is no namespace {:?}; check -n, or pass -A",
                session.namespace
            );
            Auditor::new(args, connection, objects, given, session.namespace.clone())?
                .live(&session)
                .await
        })?
    } else {
        let (objects, namespace) = (files::read(&args.state)?, connection.offline_namespace());
        inventory::report(&objects, inventory::Purpose::Audit);
        let mut auditor =
            Auditor::new(args, connection, objects.clone(), given, namespace.clone())?;
        let locate =
            |mut object: Value| (auditor.state.kinds.locate(&mut object, &namespace), object);
        let mut objects = Vec::from_iter(objects.into_iter().map(|found| locate(found.object)));
        objects.sort_by_key(|(resource, _)| rank(resource));

        let policies = Arc::clone(&auditor.state.policies);
        let mut audit = Audit::new(&policies);
        objects
            .into_iter()
            .for_each(|(resource, object)| auditor.judge(&mut audit, object, &resource));
        auditor.report
    };
    args.output
        .format
        .print(&report, |page| show(page, &report))?;
    Ok(report.results.is_empty() && !report.is_partial)
}

impl Auditor {
    fn new(
        args: &Args,
        connection: &connection::Flags,
        mut objects: Vec<files::Found>,
        mut given: Vec<files::Found>,
        namespace: String,
    ) -> anyhow::Result<Self> {
        let policies = given
            .iter()
            .filter(|own| own.object["kind"] == "AdmissionPolicy");
        let chosen =
            Vec::from_iter(policies.map(|own| own.object["metadata"]["name"].text().to_owned()));
        ensure!(
            args.filename.is_empty() || !chosen.is_empty(),
            "no AdmissionPolicy was found; give -f a file that holds one"
        );
        // They may be edited exports, whose faults must not pass for those of stored objects.
        given
            .iter_mut()
            .for_each(|own| own.object.slot("metadata").unset("resourceVersion"));
        objects.extend(given);
        let state = State::new(
            objects,
            namespace.clone(),
            Some(windlass_placement::Config::standard()?),
            connection.kube_version,
        )?;
        let names = state
            .catalog
            .policies
            .keys()
            .filter(|name| chosen.is_empty() || chosen.contains(name));
        let (policies, namespace) = (
            names.map(|name| name.as_str().into()).collect(),
            if args.all_namespaces {
                String::new()
            } else {
                namespace
            },
        );
        let mut auditor = Self {
            state,
            policies,
            namespace,
            report: Report::default(),
        };
        for name in &auditor.policies {
            let gaps = auditor
                .state
                .catalog
                .policy(name)
                .map(|policy| policy.audit_scope().gaps);
            auditor.report.not_audited.extend(
                gaps.into_iter()
                    .flatten()
                    .map(|gap| format!("{gap} [{name}]")),
            );
        }
        Ok(auditor)
    }

    fn scopes(&self) -> Vec<Scope> {
        self.policies
            .iter()
            .filter_map(|name| Some(self.state.catalog.policy(name)?.audit_scope()))
            .collect()
    }

    async fn live(mut self, Session { client, .. }: &Session) -> anyhow::Result<Report> {
        let (scopes, discovery, progress) =
            (self.scopes(), Discovery::default(), terminal::progress());
        let policies = Arc::clone(&self.state.policies);
        let mut audit = Audit::new(&policies);
        for target in Target::of_all(&scopes) {
            progress.set_message(format!("auditing {target}"));
            let url = discovery
                .collection(
                    client,
                    &target.api_version,
                    &target.resource,
                    &self.namespace,
                )
                .await
                .map_err(words)?;
            let judge = |object| {
                self.judge(&mut audit, object, &target.resource);
                progress.inc(1);
            };
            match url.list(client, judge).await {
                Err(error) if is_out_of_reach(&error) => {
                    self.report.is_partial = true;
                    self.report
                        .not_audited
                        .extend([format!("{target}: {}", describe(&error))]);
                }
                outcome => drop(outcome.map_err(words)?),
            }
        }
        Ok(self.report)
    }

    fn judge(&mut self, audit: &mut Audit<'_>, mut object: Value, resource: &str) {
        let identity = Identity::of(&object);
        let is_in_scope = self.namespace.is_empty() || self.namespace == identity.namespace;
        if !is_in_scope
            || self.state.is_exempt(&object, resource)
            || self.state.mention(&identity.namespace).is_err()
        {
            return;
        }
        object.slot("metadata").unset("managedFields");
        let mut outcomes = audit.judge(
            &object,
            resource,
            &self.state.namespaces.surroundings(&identity.namespace),
        );
        outcomes.retain(|outcome| self.policies.contains(&outcome.policy));
        self.report.audited += usize::from(!outcomes.is_empty());

        let reported = outcomes
            .into_iter()
            .flat_map(|outcome| outcome.findings)
            .map(|finding| Reported {
                violation: finding.violation,
                restart_mends: finding.standing == Standing::RestartMends,
                exception: if let Standing::Waived(name) = finding.standing {
                    Some(name)
                } else {
                    None
                },
            });
        let (waived, failing): (Vec<_>, Vec<_>) =
            reported.partition(|reported| reported.exception.is_some());
        for (violations, list) in [
            (failing, &mut self.report.results),
            (waived, &mut self.report.skipped),
        ] {
            if !violations.is_empty() {
                list.push(Finding {
                    object: Identity::of(&object),
                    violations,
                });
            }
        }
    }
}

fn show(
    page: &mut Page,
    Report {
        audited,
        results,
        skipped,
        not_audited,
        ..
    }: &Report,
) {
    for Finding { object, violations } in results.iter().chain(skipped) {
        page.add(&[(BOLD, &object.to_string())]);
        for Reported {
            violation,
            restart_mends,
            exception,
        } in violations
        {
            match exception {
                Some(exception) => page.note(
                    FAINT,
                    "skip",
                    &format!("{violation} (waived by {exception})"),
                ),
                None if *restart_mends => page.note(
                    DOUBTFUL,
                    violation.mode.as_str(),
                    &format!("{violation} ({RESTART_MENDS})"),
                ),
                None => page.note(BAD, violation.mode.as_str(), &violation.to_string()),
            }
        }
    }
    not_audited
        .iter()
        .for_each(|own| page.add(&[(DOUBTFUL, &format!("not audited: {own}"))]));
    let style = if results.is_empty() { GOOD } else { BAD };
    page.add(&[(
        style.bold(),
        &format!(
            "{} of the {audited} objects that a policy applies to break one",
            results.len()
        ),
    )]);
}
