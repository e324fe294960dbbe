//! The `Ready` condition of policies, exceptions and templates.

use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use tokio::sync::watch;
use windlass_admission::{Catalog, Exception, Stored};
use windlass_api::API_VERSION;
use windlass_service::{client::describe, lease::Leadership, status::Update, watch::resource};

use crate::registration::Effect;

/// A reason and a message.
type Problem = (&'static str, String);

pub async fn run(client: Client, leadership: Leadership, mut in_effect: watch::Receiver<Effect>) {
    let [exceptions, policies, templates] =
        Catalog::KINDS.map(|(kind, plural)| resource(API_VERSION, kind, plural));
    loop {
        // The timeout notices an exception that expires, a failed write, and new leadership.
        if let Ok(Err(_)) = tokio::time::timeout(Duration::from_secs(2), in_effect.changed()).await {
            return;
        }
        let Some((snapshot, registered)) =
            in_effect.borrow_and_update().clone().filter(|_| leadership.is_leader())
        else {
            continue;
        };
        let catalog = &snapshot.catalog;
        let unregistered = || registered.clone().err().map(|problem| ("NotRegistered", problem));
        let mut updates = Vec::new();
        for stored in catalog.policies.values() {
            updates.push((&policies, readiness(stored, unregistered())));
        }
        for stored in catalog.templates.values() {
            let revision = stored.compiled.as_ref().map_or("", |template| &template.revision);
            updates.push((&templates, readiness(stored, unregistered()).field("revision", revision)));
        }
        for stored in catalog.exceptions.values() {
            let problem = stored.compiled.as_ref().ok().and_then(|exception| why_idle(exception, catalog));
            updates.push((&exceptions, readiness(stored, problem)));
        }
        for (resource, update) in updates {
            if let Err(error) = update.write(&client, resource).await {
                tracing::warn!(kind = resource.kind, error = describe(&error), "cannot write a status");
            }
        }
    }
}

fn readiness<T>(stored: &Stored<T>, problem: Option<Problem>) -> Update<'_> {
    let problem = stored.compiled.as_ref().err().map(|error| ("Invalid", error.to_string())).or(problem);
    Update::of(&stored.object).readiness("InEffect", problem)
}

fn why_idle(exception: &Exception, catalog: &Catalog) -> Option<Problem> {
    if exception.has_expired(Timestamp::now()) {
        return Some(("Expired", "spec.expires has passed; delete the exception, or extend it".to_owned()));
    }
    let name = &exception.spec.policy;
    let Some(policy) = catalog.policies.get(name).and_then(|stored| stored.compiled.as_ref().ok()) else {
        return Some((
            "NoSuchPolicy",
            format!("spec.policy: the AdmissionPolicy {name:?} does not exist or is broken"),
        ));
    };
    let unknown = exception.spec.rules.iter().find(|address| !policy.has_part(address))?;
    Some(("NoSuchRule", format!("spec.rules: the AdmissionPolicy {name:?} has no {unknown:?}")))
}
