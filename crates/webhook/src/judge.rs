//! Gathers what the engine needs to know about a review, and asks it.

use jiff::Timestamp;
use kube::Client;
use serde_json::Value;
use tokio::sync::watch;
use windlass_admission::{Answers, Decision, Entry, Facts, PolicySet, Review, Stage, Verdict};
use windlass_server::{health::Gate, namespaces::Namespaces};

use crate::{
    catalog::{Snapshot, Snapshots},
    clashes::Clashes,
    object_checks,
    resolver::{self, Resolver, Undecided},
    typos,
};

/// Each round answers at least one need. Only `authorizer` can go on asking.
const MAX_ROUNDS: usize = 16;

pub struct Judge {
    pub client: Client,
    pub resolver: Resolver,
    pub server_namespace: String,
    pub snapshots: Snapshots,
    pub namespaces: Namespaces,
    pub namespaces_loaded: Gate,
    pub has_once_entry: watch::Receiver<bool>,
    pub clashes: Clashes,
}

impl Judge {
    pub async fn decide(&self, stage: Stage, review: &Review<'_>) -> Result<Decision, Undecided> {
        let snapshot = self.snapshots.borrow().clone();
        let snapshot = match snapshot {
            Some(snapshot) if self.namespaces_loaded.is_open() => snapshot,
            _ => return Err(Undecided::NotLoaded),
        };

        let stage = match stage {
            Stage::Mutate if *self.has_once_entry.borrow() => Stage::MutateAgain,
            other => other,
        };
        let mut decision = self.resolve_and_judge(&snapshot.set, stage, review).await?;
        let advises = matches!(stage, Stage::Validate(None | Some(Entry::Advise)));
        if advises && decision.verdict.allowed() {
            self.check_windlass_object(&snapshot, review, &mut decision.verdict)
                .await;
        }
        Ok(decision)
    }

    /// Most reviews need nothing that is not cached, and go round once.
    async fn resolve_and_judge(
        &self,
        set: &PolicySet,
        stage: Stage,
        review: &Review<'_>,
    ) -> Result<Decision, Undecided> {
        let cached = self.namespaces.get(review.namespace);
        let namespace = cached.object.as_deref().unwrap_or(&Value::Null);
        let version = self.namespaces.version();
        let known = Facts {
            is_converted: true,
            ..Facts::new(namespace, &cached.limit_ranges, version, Timestamp::now())
        };

        let mut answers = Answers::default();
        let images = self.resolver.images.for_review();
        for _ in 0..MAX_ROUNDS {
            let needs = {
                let lookups = self.resolver.lookups.borrow().clone();
                let schemas = self.resolver.schemas.current();
                let facts = Facts {
                    lookups: &lookups,
                    schemas: &schemas,
                    images: &images,
                    ..known.with_answers(&answers)
                };

                match set.needs(review, &facts) {
                    Some(need) => vec![need],
                    None => {
                        let decision = set.judge(stage, review, &facts);
                        if decision.verdict.needs.is_empty() {
                            if decision.verdict.allowed() && review.request["dryRun"] != true {
                                images.keep();
                            }
                            return Ok(decision);
                        }
                        decision.verdict.needs
                    }
                }
            };

            self.resolver
                .resolve_all(needs, review, set, &mut answers, &images)
                .await?;
        }
        Err(Undecided::TooManyNeeds)
    }

    /// Each of these checks does nothing unless the object is of one of our kinds.
    async fn check_windlass_object(
        &self,
        snapshot: &Snapshot,
        review: &Review<'_>,
        verdict: &mut Verdict,
    ) {
        let client = &self.client;

        let dry_run = object_checks::dry_run_pod_fields(client, &self.server_namespace, review);
        if let Some(violation) = dry_run.await {
            verdict.violations.push(violation);
        }

        object_checks::check_reach(client, &snapshot.catalog, review, verdict).await;
        verdict
            .notes
            .extend(self.clashes.warnings(snapshot, review));

        let typos = tokio::time::timeout(resolver::TIMEOUT, typos::warnings(client, review)).await;
        verdict.notes.extend(typos.unwrap_or_default());
    }
}
