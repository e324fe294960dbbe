//! The `Ready` condition of policies, exceptions and templates.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::Client;
use tokio::sync::watch;
use windlass_admission::{Catalog, Exception, Stored};
use windlass_api::{API_VERSION, scope::ClusterScoped};
use windlass_service::{client::describe, lease::Leadership, status::Update, watch::resource};

use crate::{catalog::Snapshot, clashes::Clashes, registration::Effect, scopes};

/// A new namespace or label can bring a sidecar under a policy, and a new definition gives a kind its scope.
const RECHECK: Duration = Duration::from_secs(30);

/// What the cluster makes of one snapshot.
struct Survey {
    snapshot: Arc<Snapshot>,
    taken: Instant,
    /// The templates whose sidecars a policy denies.
    by_template: HashMap<Arc<str>, String>,
    scoped: ClusterScoped,
}

impl Survey {
    async fn take(snapshot: &Arc<Snapshot>, clashes: &Clashes, client: &Client) -> Self {
        let catalog = &snapshot.catalog;
        let policies = Vec::from_iter(
            catalog
                .policies
                .keys()
                .filter_map(|name| catalog.policy(name)),
        );
        let scoped = scopes::discover(client, &policies).await;

        let set = &snapshot.set;
        let found = set
            .templates()
            .iter()
            .filter_map(|template| Some((template.name.clone(), clashes.of(set, template)?)));
        Self {
            snapshot: Arc::clone(snapshot),
            taken: Instant::now(),
            by_template: found.collect(),
            scoped,
        }
    }

    fn is_of(&self, snapshot: &Arc<Snapshot>) -> bool {
        Arc::ptr_eq(&self.snapshot, snapshot) && self.taken.elapsed() < RECHECK
    }
}

/// A reason and a message.
type Problem = (&'static str, String);

pub async fn run(
    client: Client,
    leadership: Leadership,
    mut in_effect: watch::Receiver<Effect>,
    clashes: Clashes,
) {
    let [exceptions, policies, templates] =
        Catalog::KINDS.map(|(kind, plural)| resource(API_VERSION, kind, plural));
    let mut survey = None::<Survey>;
    loop {
        // The timeout notices an exception that expires, a failed write, and new leadership.
        if let Ok(Err(_)) = tokio::time::timeout(Duration::from_secs(2), in_effect.changed()).await
        {
            return;
        }
        let Some((snapshot, registered)) = in_effect
            .borrow_and_update()
            .clone()
            .filter(|_| leadership.is_leader())
        else {
            continue;
        };
        let catalog = &snapshot.catalog;
        let unregistered = || {
            registered
                .clone()
                .err()
                .map(|problem| ("NotRegistered", problem))
        };
        if !survey
            .as_ref()
            .is_some_and(|survey| survey.is_of(&snapshot))
        {
            survey = Some(Survey::take(&snapshot, &clashes, &client).await);
        }
        let Some(survey) = &survey else { continue };

        let mut updates = Vec::new();
        for stored in catalog.policies.values() {
            let fault = stored.compiled.as_ref().ok().and_then(|policy| {
                policy
                    .fault
                    .clone()
                    .or_else(|| policy.unreachable_rule(&survey.scoped))
            });
            let fault = fault.map(|fault| {
                (
                    "Invalid",
                    format!("{fault} (the parts that compile are in force)"),
                )
            });
            updates.push((&policies, readiness(stored, fault.or_else(unregistered))));
        }
        for (name, stored) in &catalog.templates {
            let clash = survey
                .by_template
                .get(name.as_str())
                .map(|clash| ("BreaksPolicy", clash.clone()));
            let revision = stored
                .compiled
                .as_ref()
                .map_or("", |template| &template.revision);
            updates.push((
                &templates,
                readiness(stored, unregistered().or(clash)).field("revision", revision),
            ));
        }
        for stored in catalog.exceptions.values() {
            let update = match &stored.compiled {
                // It has done what it was written for, and Helm and Flux wait until all is `Ready`.
                Ok(exception) if exception.has_expired(Timestamp::now()) => {
                    Update::of(&stored.object).readiness("Expired", None)
                }
                Ok(exception) => readiness(stored, why_idle(exception, catalog, &survey.scoped)),
                Err(_) => readiness(stored, None),
            };
            updates.push((&exceptions, update));
        }
        for (resource, update) in updates {
            if let Err(error) = update.write(&client, resource).await {
                tracing::warn!(
                    kind = resource.kind,
                    error = describe(&error),
                    "cannot write a status"
                );
            }
        }
    }
}

fn readiness<T>(stored: &Stored<T>, problem: Option<Problem>) -> Update<'_> {
    let problem = stored
        .compiled
        .as_ref()
        .err()
        .map(|error| ("Invalid", error.to_string()))
        .or(problem);
    Update::of(&stored.object).readiness("InEffect", problem)
}

fn why_idle(exception: &Exception, catalog: &Catalog, scoped: &ClusterScoped) -> Option<Problem> {
    let name = &exception.spec.policy;
    let Some(policy) = catalog.policy(name) else {
        return Some((
            "NoSuchPolicy",
            format!("spec.policy: the AdmissionPolicy {name:?} does not exist or is broken"),
        ));
    };
    if let Some(mismatch) = exception.mismatch(policy, scoped) {
        return Some(("NoEffect", mismatch.to_string()));
    }
    let unknown = exception
        .spec
        .rules
        .iter()
        .find(|address| !policy.has_part(address))?;
    Some((
        "NoSuchRule",
        format!("spec.rules: the AdmissionPolicy {name:?} has no {unknown:?}"),
    ))
}
