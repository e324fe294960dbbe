//! Judges what already runs, so that a team can see what Enforce would break.
//!
//! An audit lists the cluster a page at a time and keeps only its findings, so its memory grows with
//! namespaces, workloads and violations, not with pods.

mod findings;
mod reports;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};
use windlass_admission::{
    Catalog, Surroundings,
    audit::{Audit, Scope, Target},
    bare_namespace,
};
use windlass_api::{API_VERSION, json::Lenient, v1alpha1::AuditSummary};
use windlass_service::{
    client::{describe, is_out_of_reach, refusal},
    discovery::Discovery,
    health::Gate,
    namespaces::Namespaces,
    status::Update,
    watch::{Watch, resource, together},
};

use self::findings::Findings;
use crate::context::{Context, Failed};

/// After an audit we rest this many times as long as it took, so audits use little of the API server.
const REST: u32 = 10;
const LEAST_REST: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
const FORBIDDEN: &str = "the controller may not list it; grant that in a ClusterRole labelled windlass.dev/aggregate-to-audit=true";

struct Auditor {
    context: Context,
    namespaces: Namespaces,
    namespaces_loaded: Gate,
    catalog: watch::Receiver<Option<Arc<Catalog>>>,
    /// By policy name, with the policy's UID.
    summaries: watch::Sender<BTreeMap<String, (String, AuditSummary)>>,
}

pub fn start(context: Context, interval: Duration) -> impl Future<Output = ()> + Send {
    let (loaded, namespaces_loaded) = (
        context.health.gate("policies"),
        context.health.gate("audited namespaces"),
    );
    let (publish, catalog) = watch::channel(None);
    let auditor = Auditor {
        context,
        namespaces: Namespaces::default(),
        namespaces_loaded,
        catalog,
        summaries: watch::Sender::default(),
    };
    async move {
        let client = &auditor.context.client;
        let follow_catalog = async {
            let watches = Catalog::KINDS.map(|(kind, plural)| {
                (
                    kind,
                    Watch::new(client, resource(API_VERSION, kind, plural)),
                )
            });
            let (mut batches, mut catalog) = (together(watches), Catalog::default());
            while let Some(batch) = batches.next().await {
                batch
                    .changes
                    .into_iter()
                    .for_each(|(kind, name, object)| drop(catalog.store(kind, &name, object)));
                if batch.is_loaded {
                    publish.send_replace(Some(Arc::new(catalog.clone())));
                    loaded.open();
                }
            }
        };
        tokio::select! {
            () = follow_catalog => {}
            () = auditor.namespaces.clone().follow(client.clone(), auditor.namespaces_loaded.clone()) => {}
            () = auditor.audit_when_due(interval) => {}
            () = auditor.keep_statuses() => {}
        }
    }
}

/// Changes when a spec does, and not with a status.
fn edition(catalog: &Catalog) -> Value {
    let policies = catalog.policies.values().map(|own| &own.object);
    let all = policies
        .chain(catalog.exceptions.values().map(|own| &own.object))
        .chain(catalog.templates.values().map(|own| &own.object));
    all.map(|object| json!([object["metadata"]["uid"], object["metadata"]["generation"]]))
        .collect()
}

impl Auditor {
    /// One item for each burst of changes among the kinds that are always audited.
    fn stirrings(&self) -> BoxStream<'static, ()> {
        let watches = Target::standing().into_iter().map(|own| {
            (
                (),
                Watch::new(
                    &self.context.client,
                    resource(&own.api_version, "", &own.resource),
                ),
            )
        });
        together::<(), IgnoredAny>(watches).map(drop).boxed()
    }

    async fn audit_when_due(&self, interval: Duration) {
        let (mut catalog, mut leadership) = (self.catalog.clone(), self.context.leadership.clone());
        let (mut audited, mut stirrings) = (Value::Null, None);
        let (mut earliest, mut latest) = (Instant::now(), Instant::now());
        loop {
            let known = catalog
                .borrow_and_update()
                .clone()
                .filter(|_| leadership.is_leader() && self.namespaces_loaded.is_open());
            // Workloads are watched only while there is a policy to judge them by.
            if known.as_ref().is_none_or(|own| own.policies.is_empty()) {
                stirrings = None;
            } else if stirrings.is_none() {
                stirrings = Some(self.stirrings());
            }
            match known {
                None => (audited, latest) = (Value::Null, Instant::now() + LEAST_REST),
                Some(known) if Instant::now() >= latest || edition(&known) != audited => {
                    audited = edition(&known);
                    (earliest, latest) = self.audit_once(&known, interval).await;
                }
                Some(_) => {}
            }
            let mut idle = stream::pending().boxed();
            tokio::select! {
                _ = catalog.changed() => {}
                _ = stirrings.as_mut().unwrap_or(&mut idle).next() => latest = latest.min(earliest),
                () = leadership.changed() => {}
                () = tokio::time::sleep_until(latest) => {}
            }
        }
    }

    /// Returns the earliest and the latest time for the next.
    async fn audit_once(&self, catalog: &Catalog, interval: Duration) -> (Instant, Instant) {
        let began = Instant::now();
        let outcome = self.context.measure("audit", self.audit(catalog)).await;
        let earliest = Instant::now() + (began.elapsed() * REST).max(LEAST_REST);
        let latest = Instant::now() + interval.max(LEAST_REST);
        let Err(error) = outcome else {
            return (earliest, latest);
        };
        tracing::warn!(
            error = error.to_string(),
            "an audit failed, and will be repeated"
        );
        (earliest, latest.min(earliest + RETRY))
    }

    async fn audit(&self, catalog: &Catalog) -> Result<(), Failed> {
        let policies = || {
            catalog
                .policies
                .values()
                .filter_map(|own| Some((&own.object["metadata"], own.compiled.as_ref().ok()?)))
        };
        let scopes = Vec::from_iter(policies().map(|(_, policy)| policy.audit_scope()));
        let (client, discovery) = (&self.context.spare_client, Discovery::default());
        let (set, mut findings, mut unread) = (catalog.set(), Findings::default(), BTreeMap::new());
        let mut audit = Audit::new(&set);
        for target in Target::of_all(&scopes) {
            let judge =
                |object: Value| self.judge(&mut audit, object, &target.resource, &mut findings);
            match discovery
                .collection(client, &target.api_version, &target.resource, "")
                .await?
                .list(client, judge)
                .await
            {
                Err(error) if refusal(&error) == Some(403) => {
                    drop(unread.insert(target.to_string(), FORBIDDEN.to_owned()))
                }
                // An aggregated API that is down must not hide the rest.
                Err(error) if is_out_of_reach(&error) => {
                    drop(unread.insert(target.to_string(), describe(&error)))
                }
                outcome => drop(outcome?),
            }
        }
        let summary =
            |((metadata, policy), scope): ((&Value, &Arc<windlass_admission::Policy>), Scope)| {
                let missed = scope
                    .targets
                    .iter()
                    .filter_map(|own| Some(format!("{own}: {}", unread.get(&own.to_string())?)));
                let mut not_audited: Vec<String> = missed.chain(scope.gaps).collect();
                not_audited.sort();
                not_audited.dedup();
                let observed_generation = metadata["generation"].as_i64().unwrap_or_default();
                (
                    policy.name.to_string(),
                    (
                        metadata["uid"].text().to_owned(),
                        AuditSummary {
                            observed_generation,
                            not_audited,
                            ..findings.counts(&policy.name)
                        },
                    ),
                )
            };
        let summaries = policies().zip(scopes).map(summary).collect();
        let written = reports::write(&self.context.spare_client, findings.into_reports()).await;
        self.summaries.send_replace(summaries);
        written
    }

    fn judge(
        &self,
        audit: &mut Audit<'_>,
        mut object: Value,
        resource: &str,
        findings: &mut Findings,
    ) {
        let home = object["metadata"]["namespace"].text().to_owned();
        let is_exempt = self.context.is_exempt(if resource == "namespaces" {
            object["metadata"]["name"].text()
        } else {
            &home
        });
        if is_exempt {
            return;
        }
        object.slot("metadata").unset("managedFields");
        let (namespace, limit_ranges) = self.namespaces.get(&home);
        let namespace = namespace.unwrap_or_else(|| {
            Arc::new(if home.is_empty() {
                Value::Null
            } else {
                bare_namespace(&home)
            })
        });
        findings.add(
            &object,
            audit.judge(
                &object,
                resource,
                &Surroundings::new(
                    &namespace,
                    &limit_ranges,
                    &self.namespaces.platform(),
                    Timestamp::now(),
                ),
            ),
        );
    }

    /// Writes each summary onto its policy, again if the webhook's write came between.
    async fn keep_statuses(&self) {
        let (mut catalog, mut summaries) = (self.catalog.clone(), self.summaries.subscribe());
        let policies = resource(API_VERSION, "AdmissionPolicy", "admissionpolicies");
        loop {
            tokio::select! { _ = catalog.changed() => {}, _ = summaries.changed() => {} }
            let Some(catalog) = catalog
                .borrow()
                .clone()
                .filter(|_| self.context.leadership.is_leader())
            else {
                continue;
            };
            let summaries = summaries.borrow().clone();
            for (name, (uid, summary)) in summaries {
                let Some(stored) = catalog
                    .policies
                    .get(&name)
                    .filter(|own| own.object["metadata"]["uid"] == uid)
                else {
                    continue;
                };
                if let Err(error) = Update::of(&stored.object)
                    .field("audit", summary)
                    .write(&self.context.client, &policies)
                    .await
                {
                    tracing::warn!(
                        policy = name,
                        error = describe(&error),
                        "cannot write an audit's counts"
                    );
                }
            }
        }
    }
}
