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
use windlass_client::discovery::Discovery;
use windlass_placement::Config;
use windlass_preview::{Cluster, Found, Identity, State, inventory::Purpose};

use crate::{
    connection, files,
    session::Session,
    source::{self, live},
    terminal::{self, BAD, BOLD, DOUBTFUL, FAINT, GOOD, Output, Page},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # What breaks the policies that are in the cluster
  kubectl windlass audit -A

  # What a policy would break, before it is applied
  kubectl windlass audit -A -f restricted.yaml")]
pub struct Args {
    /// Audit by the policies in these files; they need not be applied [default: by all in the
    /// cluster]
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
    /// The objects that break a policy.
    results: Vec<Finding>,
    /// The objects for which an exception waives a violation.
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
    /// The one namespace to audit, or `None` for all.
    only_namespace: Option<String>,
    report: Report,
}

/// Returns whether all could be read, and nothing breaks a policy.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let given = files::read(&args.filename)?;
    let report = if args.state.is_empty() {
        connection.connected(async |session| {
            let cluster = read_live(args, &session).await?;
            let auditor = Auditor::new(args, connection, cluster, given)?;
            auditor.audit_live(&session).await
        })?
    } else {
        let cluster = Cluster {
            objects: files::read(&args.state)?,
            namespace: connection.offline_namespace(),
        };
        source::report_inventory(&cluster.objects, Purpose::Audit);
        Auditor::new(args, connection, cluster.clone(), given)?.audit_files(cluster)
    };

    args.output
        .format
        .print(&report, |page| show(page, &report))?;
    Ok(report.results.is_empty() && !report.is_partial)
}

/// Reads only what admission needs. The objects to audit are streamed later.
async fn read_live(args: &Args, session: &Session) -> anyhow::Result<Cluster> {
    let objects = live::read(&session.client, live::Part::Admission).await?;
    let namespace = session.namespace.clone();

    let is_the_namespace = |Found { object, .. }: &Found| {
        object["kind"] == "Namespace" && object["metadata"]["name"] == namespace
    };
    ensure!(
        args.all_namespaces || objects.iter().any(is_the_namespace),
        "there is no namespace {namespace:?}; check -n, or pass -A"
    );
    Ok(Cluster { objects, namespace })
}

impl Auditor {
    /// `given` holds the objects in the files of `-f`.
    fn new(
        args: &Args,
        connection: &connection::Flags,
        mut cluster: Cluster,
        given: Vec<Found>,
    ) -> anyhow::Result<Self> {
        let mut chosen = Vec::new();
        for mut found in given {
            if found.object["kind"] == "AdmissionPolicy" {
                chosen.push(found.object["metadata"]["name"].text().to_owned());
            }
            // It may be an edited export, whose faults must not pass for those of a stored object.
            found.object.slot("metadata").unset("resourceVersion");
            cluster.objects.push(found);
        }
        ensure!(
            args.filename.is_empty() || !chosen.is_empty(),
            "no AdmissionPolicy was found; give -f a file that holds one"
        );

        let only_namespace = if args.all_namespaces {
            None
        } else {
            Some(cluster.namespace.clone())
        };
        let state =
            source::build_state(cluster, Some(Config::standard()?), connection.kube_version)?;
        let policies: BTreeSet<Arc<str>> = state
            .catalog
            .policies
            .keys()
            .filter(|name| chosen.is_empty() || chosen.contains(name))
            .map(|name| name.as_str().into())
            .collect();

        let mut report = Report::default();
        for name in &policies {
            if let Some(policy) = state.catalog.policy(name) {
                for gap in policy.audit_scope().gaps {
                    report.not_audited.insert(format!("{gap} [{name}]"));
                }
            }
        }
        Ok(Self {
            state,
            policies,
            only_namespace,
            report,
        })
    }

    fn scopes(&self) -> Vec<Scope> {
        self.policies
            .iter()
            .filter_map(|name| Some(self.state.catalog.policy(name)?.audit_scope()))
            .collect()
    }

    fn audit_files(mut self, cluster: Cluster) -> Report {
        let mut objects = Vec::new();
        for Found { mut object, .. } in cluster.objects {
            let resource = self.state.kinds.locate(&mut object, &cluster.namespace);
            objects.push((resource, object));
        }
        objects.sort_by_key(|(resource, _)| rank(resource));

        let policies = Arc::clone(&self.state.policies);
        let mut audit = Audit::new(&policies);
        for (resource, object) in objects {
            self.judge(&mut audit, object, &resource);
        }
        self.report
    }

    async fn audit_live(mut self, Session { client, .. }: &Session) -> anyhow::Result<Report> {
        let scopes = self.scopes();
        let discovery = Discovery::default();
        let progress = terminal::progress();
        let policies = Arc::clone(&self.state.policies);
        let mut audit = Audit::new(&policies);

        for target in Target::of_all(&scopes) {
            progress.set_message(format!("auditing {target}"));
            let namespace = self.only_namespace.as_deref().unwrap_or_default();
            let url = discovery
                .collection(client, &target.api_version, &target.resource, namespace)
                .await?;

            let judge = |object| {
                self.judge(&mut audit, object, &target.resource);
                progress.inc(1);
            };
            match url.list(client, judge).await {
                Ok(_) => {}
                Err(error) if error.is_out_of_reach() => {
                    let gap = format!("{target}: {error}");
                    self.report.not_audited.insert(gap);
                    self.report.is_partial = true;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(self.report)
    }

    fn judge(&mut self, audit: &mut Audit<'_>, mut object: Value, resource: &str) {
        let namespace = object["metadata"]["namespace"].text().to_owned();
        let only_namespace = self.only_namespace.as_ref();
        if only_namespace.is_some_and(|only| *only != namespace)
            || self.state.is_exempt(&object, resource)
            || self.state.ensure_namespace(&namespace).is_err()
        {
            return;
        }

        object.slot("metadata").unset("managedFields");
        let facts = self.state.namespaces.facts(&namespace);
        let mut outcomes = audit.judge(&object, resource, &facts);
        outcomes.retain(|outcome| self.policies.contains(&outcome.policy));
        if outcomes.is_empty() {
            return;
        }
        self.report.audited += 1;

        let mut failing = Vec::new();
        let mut waived = Vec::new();
        for finding in outcomes.into_iter().flat_map(|outcome| outcome.findings) {
            let mut reported = Reported {
                violation: finding.violation,
                restart_mends: finding.standing == Standing::RestartMends,
                exception: None,
            };
            if let Standing::Waived(exception) = finding.standing {
                reported.exception = Some(exception);
                waived.push(reported);
            } else {
                failing.push(reported);
            }
        }

        let finding = |violations| Finding {
            object: Identity::of(&object),
            violations,
        };
        if !failing.is_empty() {
            self.report.results.push(finding(failing));
        }
        if !waived.is_empty() {
            self.report.skipped.push(finding(waived));
        }
    }
}

fn show(page: &mut Page, report: &Report) {
    for finding in report.results.iter().chain(&report.skipped) {
        page.add(&[(BOLD, &finding.object.to_string())]);
        for reported in &finding.violations {
            show_violation(page, reported);
        }
    }
    for gap in &report.not_audited {
        page.add(&[(DOUBTFUL, &format!("not audited: {gap}"))]);
    }

    let style = if report.results.is_empty() { GOOD } else { BAD };
    let totals = format!(
        "{} of the {} objects that a policy applies to break one",
        report.results.len(),
        report.audited
    );
    page.add(&[(style.bold(), &totals)]);
}

fn show_violation(page: &mut Page, reported: &Reported) {
    let violation = &reported.violation;
    let mode = violation.mode.as_str();

    if let Some(exception) = &reported.exception {
        let text = format!("{violation} (waived by {exception})");
        page.note(FAINT, "skip", &text);
    } else if reported.restart_mends {
        page.note(DOUBTFUL, mode, &format!("{violation} ({RESTART_MENDS})"));
    } else {
        page.note(BAD, mode, &violation.to_string());
    }
}
