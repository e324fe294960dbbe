//! `audit`: what already exists, and breaks a policy.

mod published;
mod report;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::ensure;
use indicatif::ProgressBar;
use serde_json::Value;
use windlass_admission::{
    Facts,
    audit::{Audited, Scope, Target},
};
use windlass_api::{json::Lenient, packed::Packing};
use windlass_audit::{Coverage, Given, Host, Runner, Unlisted};
use windlass_placement::Config;
use windlass_preview::{
    Cluster, Found, State,
    inventory::{Inventory, Purpose},
};
use windlass_registry::Checker;

use self::report::Report;
use crate::{
    connection, files,
    session::Session,
    source::{self, images, live},
    terminal::{self, Output},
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
    registries: windlass_registry::Flags,
    #[command(flatten)]
    output: Output,
}

struct Auditor {
    state: State,
    policies: BTreeSet<Arc<str>>,
    /// The one namespace to audit, or `None` for all.
    only_namespace: Option<String>,
    checker: Option<Arc<Checker>>,
    report: Report,
    progress: ProgressBar,
}

/// Returns whether all could be read, and nothing breaks a policy.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let given = files::read(&args.filename)?;
    let report = if args.state.is_empty() {
        connection.connected(async |session| {
            let cluster = read_live(args, &session).await?;
            if cluster.hidden.policies && args.filename.is_empty() {
                return published::read(&session).await;
            }

            let auditor = Auditor::new(args, connection, cluster, given)?;
            auditor.audit_live(&session).await
        })?
    } else {
        let cluster = Cluster::of_files(files::read(&args.state)?, connection.offline_namespace());
        source::report_inventory(&Inventory::of(&cluster.objects, &given, Purpose::Audit));
        let auditor = Auditor::new(args, connection, cluster.clone(), given)?;
        connection::block_on(async { Ok(auditor.audit_files(cluster).await) })?
    };

    args.output
        .format
        .print(&report, |page| report::show(page, &report))?;
    Ok(report.is_clean())
}

/// Reads only what admission needs. The objects to audit are streamed later.
async fn read_live(args: &Args, session: &Session) -> anyhow::Result<Cluster> {
    let cluster = live::read(session, live::Part::Admission, Packing::Off, &[]).await?;
    let namespace = &cluster.namespace;
    ensure!(
        !(args.all_namespaces && cluster.hidden.policies),
        "you may not read the cluster's policies; leave out -A, to audit your own namespace"
    );

    let is_the_namespace = |Found { object, .. }: &Found| {
        object["kind"] == "Namespace" && object["metadata"]["name"] == *namespace
    };
    ensure!(
        args.all_namespaces || cluster.objects.iter().any(is_the_namespace),
        "there is no namespace {namespace:?}; check -n, or pass -A"
    );
    Ok(cluster)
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
        if state.hidden.policies {
            let gap = "what the cluster's policies, exceptions and sidecars would change, \
                since you may not read them";
            report.not_audited.insert(gap.to_owned());
        }
        for name in &policies {
            if let Some(policy) = state.catalog.policy(name) {
                for gap in policy.audit_scope().gaps {
                    report.not_audited.insert(format!("{gap} [{name}]"));
                }
            }
        }
        Ok(Self {
            checker: images::checker(&args.registries, &state, args.state.is_empty())?,
            state,
            policies,
            only_namespace,
            report,
            progress: ProgressBar::hidden(),
        })
    }

    fn scopes(&self) -> Vec<Scope> {
        self.policies
            .iter()
            .filter_map(|name| Some(self.state.catalog.policy(name)?.audit_scope()))
            .collect()
    }

    fn report_gaps(&mut self, coverage: &Coverage) {
        for name in &self.policies {
            let Some(policy) = self.state.catalog.policy(name) else {
                continue;
            };
            for gap in coverage.gaps_of(policy) {
                self.report.not_audited.insert(format!("{gap} [{name}]"));
                self.report.is_partial = true;
            }
        }
    }

    async fn audit_files(mut self, cluster: Cluster) -> Report {
        let mut objects = Vec::new();
        for Found { mut object, .. } in cluster.objects {
            let resource = self.state.kinds.locate(&mut object, &cluster.namespace);
            objects.push(Given { resource, object });
        }

        let policies = Arc::clone(&self.state.policies);
        let namespace = self.only_namespace.clone();
        let lookups = self.state.namespaces.lookups.clone();
        source::report_empty_sources(&self.state);

        let checker = self.checker.take();
        let runner = Runner::new(&policies, &mut self, namespace.as_deref(), checker.as_ref());
        let coverage = runner.run_on(objects, lookups).await;

        self.report_gaps(&coverage);
        self.report
    }

    async fn audit_live(mut self, session: &Session) -> anyhow::Result<Report> {
        let scopes = self.scopes();
        let policies = Arc::clone(&self.state.policies);
        let namespace = self.only_namespace.clone();
        self.progress = terminal::progress();

        let checker = self.checker.take();
        let runner = Runner::new(&policies, &mut self, namespace.as_deref(), checker.as_ref());
        let coverage = runner.run_live(&session.client, &scopes).await?;

        self.report_gaps(&coverage);
        for Unlisted { target, error } in coverage.unlisted {
            self.report.not_audited.insert(format!("{target}: {error}"));
            self.report.is_partial = true;
        }
        Ok(self.report)
    }
}

impl Host for Auditor {
    const LOOKUP_FORBIDDEN: &'static str = live::LOOKUP_FORBIDDEN;

    fn is_exempt(&self, namespace: &str) -> bool {
        self.state.is_exempt_namespace(namespace)
    }

    fn with_facts<T>(&mut self, namespace: &str, judge: impl FnOnce(&Facts<'_>) -> T) -> Option<T> {
        self.state.ensure_namespace(namespace).ok()?;
        Some(judge(&self.state.namespaces.facts(namespace)))
    }

    fn record(&mut self, object: &Value, mut outcomes: Vec<Audited>) {
        self.progress.inc(1);
        outcomes.retain(|outcome| self.policies.contains(&outcome.policy));
        self.report.add(object, outcomes);
    }

    fn begin_list(&mut self, target: &Target) {
        self.progress.set_message(format!("auditing {target}"));
    }
}
