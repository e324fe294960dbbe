//! Gathers what the engine needs to know about a review, and asks it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_admission::{
    Catalog, Entry, Exception, Policy, Review, Surroundings, Verdict, Violation, patch,
    probe_template,
};
use windlass_api::{
    GROUP,
    decode::FieldError,
    json::{Lenient, controller_of},
    workload::Workload,
};
use windlass_service::{
    client::{describe, refusal},
    health::Gate,
    namespaces::Namespaces,
    rest::Url,
};

use crate::{catalog::Snapshots, clashes::Clashes, scopes, typos};

/// Under the registration's timeout, so that the caller gets our reason.
const LOOKUP_LIMIT: Duration = Duration::from_secs(3);
const STOCK_CONTROLLERS: [&str; 7] = [
    "cronjob",
    "daemon-set",
    "deployment",
    "job",
    "replicaset",
    "replication",
    "statefulset",
];

#[derive(Clone, Copy)]
pub enum Stage {
    Mutate,
    Validate(Option<Entry>),
}

pub struct Judge {
    pub client: Client,
    pub own_namespace: String,
    pub trusted_controllers: Vec<String>,
    pub snapshots: Snapshots,
    pub namespaces: Namespaces,
    pub namespaces_loaded: Gate,
    pub clashes: Clashes,
}

impl Judge {
    /// The verdict and the patch, or why there is none yet. Then the registration's failure policy decides.
    pub async fn decide(
        &self,
        stage: Stage,
        review: &Review<'_>,
    ) -> Result<(Verdict, Vec<Value>), String> {
        let snapshot = self
            .snapshots
            .borrow()
            .clone()
            .filter(|_| self.namespaces_loaded.is_open());
        let snapshot = snapshot.ok_or("this replica has not loaded its policies yet")?;
        let set = &snapshot.set;
        let (namespace, limit_ranges) = self.namespaces.get(review.namespace);
        let namespace = match namespace {
            Some(known) => known,
            None if review.namespace.is_empty() => Arc::new(Value::Null),
            // It may be newer than our watch.
            None => {
                let live = self
                    .look_up(Url::new("v1", "namespaces", "").join(review.namespace))
                    .await?;
                Arc::new(
                    live.unwrap_or_else(|| windlass_admission::bare_namespace(review.namespace)),
                )
            }
        };
        let platform = self.namespaces.platform();
        let around = Surroundings {
            is_converted: true,
            ..Surroundings::new(&namespace, &limit_ranges, &platform, Timestamp::now())
        };
        let Stage::Validate(entry) = stage else {
            let mutation = set.mutate(review, &around);
            let patch = mutation
                .object
                .filter(|_| mutation.verdict.allowed())
                .map(|mut after| {
                    if let Some(spec) = after
                        .get_mut("spec")
                        .filter(|_| review.operation == "CREATE")
                    {
                        windlass_api::pod::defaults::share_token(&review.object["spec"], spec);
                    }
                    patch::diff(review.object, &after)
                });
            return Ok((mutation.verdict, patch.unwrap_or_default()));
        };
        let mut pod = None;
        if set.needs_pod(review, &around) {
            let stored = self
                .look_up(Url::new("v1", "pods", review.namespace).join(review.name))
                .await?;
            pod = Some(stored.ok_or_else(|| format!("the pod {:?} does not exist", review.name))?);
        }
        let around = Surroundings {
            pod: pod.as_ref(),
            ..around
        };
        let mut verdict = set.validate(review, &around, entry);
        if verdict.owner_may_help
            && let Some(owner) = self.owner(review).await?
        {
            verdict = set.validate(
                review,
                &Surroundings {
                    owner: Some(&owner),
                    ..around
                },
                entry,
            );
        }
        if verdict.allowed() && entry != Some(Entry::Enforce) {
            verdict.violations.extend(self.probe(review).await);
            self.check_reach(&snapshot.catalog, review, &mut verdict)
                .await;
            verdict
                .notes
                .extend(self.clashes.warnings(&snapshot, review));
            let typos = tokio::time::timeout(LOOKUP_LIMIT, typos::warnings(&self.client, review));
            verdict.notes.extend(typos.await.unwrap_or_default());
        }
        Ok((verdict, Vec::new()))
    }

    /// Speaks up about a policy or an exception that would have no effect in this cluster.
    async fn check_reach(&self, catalog: &Catalog, review: &Review<'_>, verdict: &mut Verdict) {
        if review.group != GROUP || review.object["spec"] == review.old_object["spec"] {
            return;
        }

        let fault = match review.resource {
            "admissionpolicies" if let Ok(policy) = Policy::compile(review.object) => {
                policy.unreachable_rule(&scopes::discover(&self.client, &[&policy]).await)
            }
            "admissionexceptions" if let Ok(exception) = Exception::compile(review.object) => {
                let name = &exception.spec.policy;
                let Some(policy) = catalog.policy(name) else {
                    let warning = format!(
                        "spec.policy: it waives nothing until the AdmissionPolicy {name:?} exists"
                    );
                    return verdict.notes.push(warning);
                };
                exception.mismatch(policy, &scopes::discover(&self.client, &[policy]).await)
            }
            _ => None,
        };
        verdict
            .violations
            .extend(fault.map(|fault| Violation::invalid(review.object, fault)));
    }

    async fn look_up(&self, url: Url) -> Result<Option<Value>, String> {
        let outcome = tokio::time::timeout(LOOKUP_LIMIT, url.get(&self.client)).await;
        outcome
            .map_err(|_| "the API server did not answer a lookup in time")?
            .map_err(|error| describe(&error))
    }

    /// The stored controller of the object, if the caller is a controller.
    async fn owner(&self, review: &Review<'_>) -> Result<Option<Value>, String> {
        let user = review.user();
        let stock = user
            .strip_prefix("system:serviceaccount:kube-system:")
            .and_then(|name| name.strip_suffix("-controller"));
        let trusted = stock.is_some_and(|name| STOCK_CONTROLLERS.contains(&name))
            || user == "system:kube-controller-manager"
            || self.trusted_controllers.iter().any(|own| own == user);
        // A Rollout is judged by the entry that fails open, so that it is stored proves nothing.
        let owner = controller_of(review.object).filter(|own| trusted && own["kind"] != "Rollout");
        let Some((reference, kind)) = owner.and_then(|own| Some((own, Workload::of(own)?))) else {
            return Ok(None);
        };
        let url = Url::new(&kind.api_version(), kind.resource, review.namespace)
            .join(reference["name"].text());
        Ok(self
            .look_up(url)
            .await?
            .filter(|owner| owner["metadata"]["uid"] == reference["uid"]))
    }

    /// Has the API server check the raw pod fields in one of our objects, by a strict dry-run of a
    /// PodTemplate: the right to create those lets us run nothing.
    async fn probe(&self, review: &Review<'_>) -> Option<Violation> {
        let mut template = probe_template(review)?;
        windlass_api::json::drop_nulls(&mut template);
        let body = json!({"metadata": {"generateName": "probe-"}, "template": template});
        let url = Url::new("v1", "podtemplates", &self.own_namespace)
            .query("dryRun", "All")
            .query("fieldValidation", "Strict");
        let error = tokio::time::timeout(LOOKUP_LIMIT, url.post::<IgnoredAny>(&self.client, &body))
            .await
            .ok()?
            .err()?;
        matches!(refusal(&error), Some(400 | 422)).then_some(())?;
        let message = describe(&error);
        let cause = message
            .split_once(": ")
            .map_or(&*message, |(_, cause)| cause);
        Some(Violation::invalid(
            review.object,
            FieldError::new(
                "spec",
                format!("it would make an invalid pod; correct this: {cause}"),
            ),
        ))
    }
}
