//! Judges what already runs, so that a team can see what Enforce would break.
//!
//! An audit lists the cluster a page at a time and keeps only its findings, so its memory grows
//! with namespaces, workloads and violations, not with pods.

mod findings;
mod reports;
mod scan;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};
use windlass_admission::{
    Catalog, Policy,
    audit::{Scope, Target},
};
use windlass_api::{API_VERSION, json::Lenient, resources, v1alpha1::AuditSummary};
use windlass_audit::{Coverage, Runner, Unlisted};
use windlass_client::{
    ApiError, ApiResult,
    status::Update,
    watch::{Changed, SharedWatches, together},
};
use windlass_registry::{Checker, Lifetimes};
use windlass_server::{health::Gate, namespaces::Namespaces};

use self::{findings::Findings, scan::Scan};
use crate::context::Context;

/// After an audit we rest this many times as long as it took, so audits use little of the API
/// server.
const REST: u32 = 10;
const LEAST_REST: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// Audits can follow each other within seconds, and each meets every image of the cluster.
pub const IMAGE_LIFETIMES: Lifetimes = Lifetimes {
    verified: Duration::from_secs(1800),
    other: Duration::from_secs(60),
};
const FORBIDDEN: &str = "the controller may not list it; \
    grant that in a ClusterRole labelled windlass.dev/aggregate-to-audit=true";

struct Auditor {
    context: Context,
    namespaces: Namespaces,
    namespaces_loaded: Gate,
    checker: Arc<Checker>,
    catalog: watch::Receiver<Option<Arc<Catalog>>>,
    /// The last audit's counts, by the name of the policy.
    summaries: watch::Sender<BTreeMap<String, PolicySummary>>,
}

#[derive(Clone)]
struct PolicySummary {
    uid: String,
    summary: AuditSummary,
}

/// When the next audit begins: at `earliest` if a workload changes, and otherwise at `latest`.
struct Due {
    earliest: Instant,
    latest: Instant,
}

pub fn start(
    context: Context,
    namespaces: Namespaces,
    namespaces_loaded: Gate,
    checker: Arc<Checker>,
    interval: Duration,
) -> impl Future<Output = ()> + Send {
    let loaded = context.health.gate("policies");
    let (publish, catalog) = watch::channel(None);
    let auditor = Auditor {
        context,
        namespaces,
        namespaces_loaded,
        checker,
        catalog,
        summaries: watch::Sender::default(),
    };

    async move {
        tokio::select! {
            () = follow_catalog(&auditor.context.watches, &publish, &loaded) => {}
            () = auditor.audit_when_due(interval) => {}
            () = auditor.keep_statuses() => {}
        }
    }
}

async fn follow_catalog(
    shared: &SharedWatches,
    publish: &watch::Sender<Option<Arc<Catalog>>>,
    loaded: &Gate,
) {
    let watches = Catalog::KINDS.map(|(kind, plural)| {
        let watch = shared.watch(resources::discovered(API_VERSION, kind, plural));
        (kind, watch)
    });
    let mut batches = together(watches);

    let mut catalog = Catalog::default();
    while let Some(batch) = batches.next().await {
        for Changed {
            tag: kind,
            key: name,
            object,
        } in batch.changes
        {
            catalog.store(kind, &name, object);
        }
        if batch.is_loaded {
            publish.send_replace(Some(Arc::new(catalog.clone())));
            loaded.open();
        }
    }
}

/// A value that changes when a spec in the catalog does, and not with a status.
fn edition(catalog: &Catalog) -> Value {
    let policies = catalog.policies.values().map(|policy| &policy.object);
    let exceptions = catalog
        .exceptions
        .values()
        .map(|exception| &exception.object);
    let templates = catalog.templates.values().map(|template| &template.object);

    policies
        .chain(exceptions)
        .chain(templates)
        .map(|object| json!([object["metadata"]["uid"], object["metadata"]["generation"]]))
        .collect()
}

/// What an audit has left out of a policy's scope, and why.
fn not_audited(policy: &Policy, scope: Scope, coverage: &Coverage) -> Vec<String> {
    let mut gaps = scope.gaps;
    gaps.extend(coverage.gaps_of(policy));

    for Unlisted { target, error } in &coverage.unlisted {
        let name = target.to_string();
        if scope.targets.iter().any(|read| read.to_string() == name) {
            gaps.push(match error {
                ApiError::Forbidden(_) => format!("{name}: {FORBIDDEN}"),
                error => format!("{name}: {error}"),
            });
        }
    }

    gaps.sort();
    gaps.dedup();
    gaps
}

impl Auditor {
    /// Yields one item for each burst of changes among the kinds that are always audited.
    fn watch_workloads(&self) -> BoxStream<'static, ()> {
        let workloads = Target::standing()
            .into_iter()
            .map(|target| resources::discovered(&target.api_version, "", &target.resource));
        self.context.watches.any_change(workloads).boxed()
    }

    async fn audit_when_due(&self, interval: Duration) {
        let mut catalogs = self.catalog.clone();
        let mut leadership = self.context.leadership.clone();
        let mut audited_edition = None;
        let mut workload_changes = None;
        let mut due = Due {
            earliest: Instant::now(),
            latest: Instant::now(),
        };

        loop {
            let published = catalogs.borrow_and_update().clone();
            if let Some(catalog) = published
                && leadership.is_leader()
                && self.namespaces_loaded.is_open()
            {
                // Workloads are watched only while there is a policy to judge them by.
                if catalog.policies.is_empty() {
                    workload_changes = None;
                } else if workload_changes.is_none() {
                    workload_changes = Some(self.watch_workloads());
                }

                let edition = Some(edition(&catalog));
                if Instant::now() >= due.latest || edition != audited_edition {
                    audited_edition = edition;
                    due = self.audit_once(&catalog, interval).await;
                }
            } else {
                workload_changes = None;
                audited_edition = None;
                due.latest = Instant::now() + LEAST_REST;
            }

            let mut never = stream::pending().boxed();
            let changes = workload_changes.as_mut().unwrap_or(&mut never);
            tokio::select! {
                _ = catalogs.changed() => {}
                _ = changes.next() => due.latest = due.latest.min(due.earliest),
                () = leadership.changed() => {}
                () = tokio::time::sleep_until(due.latest) => {}
            }
        }
    }

    async fn audit_once(&self, catalog: &Catalog, interval: Duration) -> Due {
        let began = Instant::now();
        let outcome = self.context.measure("audit", self.audit(catalog)).await;

        let earliest = Instant::now() + (began.elapsed() * REST).max(LEAST_REST);
        let mut latest = Instant::now() + interval.max(LEAST_REST);
        if let Err(error) = outcome {
            tracing::warn!(
                error = error.to_string(),
                "an audit failed, and will be repeated"
            );
            latest = latest.min(earliest + RETRY);
        }
        Due { earliest, latest }
    }

    async fn audit(&self, catalog: &Catalog) -> ApiResult<()> {
        let mut policies = Vec::new();
        for stored in catalog.policies.values() {
            if let Ok(policy) = &stored.compiled {
                policies.push((&stored.object["metadata"], policy));
            }
        }
        let scopes = Vec::from_iter(policies.iter().map(|(_, policy)| policy.audit_scope()));
        let (findings, coverage) = self.scan(catalog, &scopes).await?;

        let mut summaries = BTreeMap::new();
        for ((metadata, policy), scope) in policies.into_iter().zip(scopes) {
            let uid = metadata["uid"].text().to_owned();
            let summary = AuditSummary {
                observed_generation: metadata["generation"].as_i64().unwrap_or_default(),
                not_audited: not_audited(policy, scope, &coverage),
                ..findings.counts(&policy.name)
            };
            summaries.insert(policy.name.to_string(), PolicySummary { uid, summary });
        }

        let written = reports::write(&self.context.spare_client, &findings).await;
        self.summaries.send_replace(summaries);
        written
    }

    /// Lists and judges every object in the scopes.
    async fn scan(&self, catalog: &Catalog, scopes: &[Scope]) -> ApiResult<(Findings, Coverage)> {
        let policies = catalog.set();
        let mut scan = Scan::new(&self.context, &self.namespaces);
        let coverage = Runner::new(&policies, &mut scan, None, Some(&self.checker))
            .run_live(&self.context.spare_client, scopes)
            .await?;
        Ok((scan.findings, coverage))
    }

    /// Writes each summary onto its policy, again if the webhook's write came between.
    async fn keep_statuses(&self) {
        let mut catalogs = self.catalog.clone();
        let mut summaries = self.summaries.subscribe();
        let policies = resources::ADMISSION_POLICIES;

        loop {
            tokio::select! {
                _ = catalogs.changed() => {}
                _ = summaries.changed() => {}
            }
            let Some(catalog) = catalogs.borrow().clone() else {
                continue;
            };
            if !self.context.leadership.is_leader() {
                continue;
            }

            let summaries = summaries.borrow().clone();
            for (name, PolicySummary { uid, summary }) in summaries {
                let Some(stored) = catalog.policies.get(&name) else {
                    continue;
                };
                if stored.object["metadata"]["uid"] != uid {
                    continue;
                }

                let update = Update::of(&stored.object).field("audit", summary);
                if let Err(error) = update.write(&self.context.client, policies).await {
                    tracing::warn!(
                        policy = name,
                        %error,
                        "cannot write an audit's counts"
                    );
                }
            }
        }
    }
}
