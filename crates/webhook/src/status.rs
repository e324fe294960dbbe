//! The `Ready` condition of policies, exceptions and templates.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::{Client, api::ApiResource};
use tokio::sync::watch;
use windlass_admission::{Catalog, Exception, Lookups, Policy, Stored, Template, Unavailable};
use windlass_api::{API_VERSION, resources, scope::ClusterScoped};
use windlass_client::status::Update;
use windlass_server::lease::Leadership;

use crate::{
    catalog::Snapshot, clashes::Clashes, lookups::LookupStates, registration::Effect, scopes,
};

/// A new namespace or label can bring a sidecar under a policy, and a new definition gives a kind
/// its scope, so a survey is taken again after this long.
const SURVEY_LIFETIME: Duration = Duration::from_secs(30);
/// Looking this often notices an exception that expires, a failed write, and new leadership.
const RESYNC_INTERVAL: Duration = Duration::from_secs(2);

/// Why an object is not `Ready`.
struct Problem {
    reason: &'static str,
    message: String,
}

impl Problem {
    fn new(reason: &'static str, message: String) -> Self {
        Self { reason, message }
    }
}

/// What one snapshot comes to in this cluster, which is too costly to work out at each resync.
struct Survey {
    snapshot: Arc<Snapshot>,
    taken_at: Instant,
    /// This has an entry for each template whose sidecars a policy denies.
    clash_by_template: HashMap<Arc<str>, String>,
    scoped: ClusterScoped,
}

impl Survey {
    async fn take(snapshot: &Arc<Snapshot>, clashes: &Clashes, client: &Client) -> Self {
        let Snapshot { catalog, set } = &**snapshot;

        let policies = Vec::from_iter(
            catalog
                .policies
                .keys()
                .filter_map(|name| catalog.policy(name)),
        );
        let scoped = scopes::discover(client, &policies).await;

        let taken_at = Instant::now();
        let mut clash_by_template = HashMap::new();
        for template in set.templates().iter() {
            if let Some(clash) = clashes.find(set, template) {
                clash_by_template.insert(template.name.clone(), clash);
            }
        }

        Self {
            snapshot: Arc::clone(snapshot),
            taken_at,
            clash_by_template,
            scoped,
        }
    }

    fn is_current_for(&self, snapshot: &Arc<Snapshot>) -> bool {
        Arc::ptr_eq(&self.snapshot, snapshot) && self.taken_at.elapsed() < SURVEY_LIFETIME
    }
}

pub async fn run(
    client: Client,
    leadership: Leadership,
    mut effects: watch::Receiver<Option<Effect>>,
    clashes: Clashes,
    lookups: LookupStates,
) {
    let mut last_survey: Option<Survey> = None;

    loop {
        if let Ok(Err(_closed)) = tokio::time::timeout(RESYNC_INTERVAL, effects.changed()).await {
            return;
        }
        let Some(effect) = effects.borrow_and_update().clone() else {
            continue;
        };
        if !leadership.is_leader() {
            continue;
        }

        let survey = match last_survey {
            Some(survey) if survey.is_current_for(&effect.snapshot) => survey,
            _ => Survey::take(&effect.snapshot, &clashes, &client).await,
        };
        let planned = plan_updates(&effect, &survey, &lookups.borrow());
        for updates in planned {
            updates.write(&client).await;
        }
        last_survey = Some(survey);
    }
}

/// The status updates for the objects of one kind.
struct KindUpdates<'a> {
    resource: ApiResource,
    updates: Vec<Update<'a>>,
}

impl KindUpdates<'_> {
    async fn write(self, client: &Client) {
        for update in self.updates {
            if let Err(error) = update.write(client, self.resource.clone()).await {
                tracing::warn!(
                    kind = self.resource.kind,
                    %error,
                    "cannot write a status"
                );
            }
        }
    }
}

fn plan_updates<'a>(
    effect: &'a Effect,
    survey: &Survey,
    lookups: &Lookups,
) -> [KindUpdates<'a>; 3] {
    let catalog = &effect.snapshot.catalog;
    let [mut exceptions, mut policies, mut templates] =
        Catalog::KINDS.map(|(kind, plural)| KindUpdates {
            resource: resources::discovered(API_VERSION, kind, plural),
            updates: Vec::new(),
        });

    for stored in catalog.policies.values() {
        policies
            .updates
            .push(policy_status(stored, effect, survey, lookups));
    }
    for (name, stored) in &catalog.templates {
        templates
            .updates
            .push(template_status(name, stored, effect, survey));
    }
    for stored in catalog.exceptions.values() {
        exceptions
            .updates
            .push(exception_status(stored, catalog, survey));
    }

    [policies, templates, exceptions]
}

fn policy_status<'a>(
    stored: &'a Stored<Policy>,
    effect: &Effect,
    survey: &Survey,
    lookups: &Lookups,
) -> Update<'a> {
    let fault = match &stored.compiled {
        Ok(policy) => policy
            .fault
            .clone()
            .or_else(|| policy.unreachable_rule(&survey.scoped)),
        Err(_) => None,
    };

    let problem = match fault {
        Some(fault) => {
            let message = format!("{fault} (the parts that compile are in force)");
            Some(Problem::new("Invalid", message))
        }
        None => registration_problem(effect).or_else(|| lookup_problem(stored, lookups)),
    };
    readiness(stored, problem)
}

fn lookup_problem(stored: &Stored<Policy>, lookups: &Lookups) -> Option<Problem> {
    let policy = stored.compiled.as_ref().ok()?;
    let unavailable = lookups.unavailable(&policy.lookups).next()?;

    let reason = match unavailable {
        Unavailable::Loading(_) => "LookupLoading",
        Unavailable::Failed(..) => "LookupFailed",
    };
    Some(Problem::new(reason, unavailable.to_string()))
}

fn template_status<'a>(
    name: &str,
    stored: &'a Stored<Template>,
    effect: &Effect,
    survey: &Survey,
) -> Update<'a> {
    let problem = registration_problem(effect).or_else(|| {
        let clash = survey.clash_by_template.get(name)?;
        Some(Problem::new("BreaksPolicy", clash.clone()))
    });
    let revision: &str = match &stored.compiled {
        Ok(template) => &template.revision,
        Err(_) => "",
    };

    readiness(stored, problem).field("revision", revision)
}

fn exception_status<'a>(
    stored: &'a Stored<Exception>,
    catalog: &Catalog,
    survey: &Survey,
) -> Update<'a> {
    match &stored.compiled {
        // An expired exception has done its job, and Helm and Flux wait until all is `Ready`.
        Ok(exception) if exception.has_expired(Timestamp::now()) => {
            Update::of(&stored.object).readiness("Expired", None)
        }
        Ok(exception) => readiness(
            stored,
            exception_problem(exception, catalog, &survey.scoped),
        ),
        Err(_) => readiness(stored, None),
    }
}

/// If the object does not compile, that is reported in place of `problem`.
fn readiness<T>(stored: &Stored<T>, problem: Option<Problem>) -> Update<'_> {
    let problem = match &stored.compiled {
        Ok(_) => problem,
        Err(error) => Some(Problem::new("Invalid", error.to_string())),
    };

    let problem = problem.map(|problem| (problem.reason, problem.message));
    Update::of(&stored.object).readiness("InEffect", problem)
}

fn registration_problem(effect: &Effect) -> Option<Problem> {
    let message = effect.registration_error.clone()?;
    Some(Problem::new("NotRegistered", message))
}

fn exception_problem(
    exception: &Exception,
    catalog: &Catalog,
    scoped: &ClusterScoped,
) -> Option<Problem> {
    let name = &exception.spec.policy;
    let Some(policy) = catalog.policy(name) else {
        let message =
            format!("spec.policy: the AdmissionPolicy {name:?} does not exist or is broken");
        return Some(Problem::new("NoSuchPolicy", message));
    };

    if let Some(mismatch) = exception.mismatch(policy, scoped) {
        return Some(Problem::new("NoEffect", mismatch.to_string()));
    }

    let addresses = &exception.spec.rules;
    let unknown = addresses.iter().find(|address| !policy.has_part(address))?;
    let message = format!("spec.rules: the AdmissionPolicy {name:?} has no {unknown:?}");
    Some(Problem::new("NoSuchRule", message))
}
