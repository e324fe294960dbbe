//! One pass of the admission engine over what a cluster already has.
//!
//! The controller and the plugin both audit through [`Runner`], so they list the same objects in
//! the same order. Each is a [`Host`], which knows the namespaces and keeps the findings.

pub mod lookups;

use std::sync::Arc;

use kube::Client;
use serde_json::Value;
use windlass_admission::{
    Facts, Lookups, Policy, PolicySet,
    audit::{Audit, Audited, Scope, Target, Unverified, rank},
};
use windlass_api::json::Lenient;
use windlass_client::{ApiError, ApiResult, discovery::Discovery};
use windlass_registry::Checker;
use windlass_signature::ImageAnswers;

/// The program that runs an audit.
pub trait Host {
    /// What to say of a source of lookups that this program may not list, with the fix.
    const LOOKUP_FORBIDDEN: &str;

    /// Whether admission leaves this namespace alone.
    fn is_exempt(&self, namespace: &str) -> bool;

    /// Calls `judge` with what admission reads about a namespace. The name is empty for an object
    /// that has none. Returns `None` to leave the object out.
    fn with_facts<T>(&mut self, namespace: &str, judge: impl FnOnce(&Facts<'_>) -> T) -> Option<T>;

    /// Takes one outcome for each policy that applies to the object.
    fn record(&mut self, object: &Value, outcomes: Vec<Audited>);

    /// Is called before each list, for a host that shows its progress.
    fn begin_list(&mut self, _target: &Target) {}
}

/// An object that was not listed from a cluster, with the plural name of its resource.
pub struct Given {
    pub resource: String,
    pub object: Value,
}

/// A resource that the audit has left out, because it is forbidden or its API is down.
pub struct Unlisted {
    pub target: Target,
    pub error: ApiError,
}

/// What an audit could read, and what it could not.
pub struct Coverage {
    pub unlisted: Vec<Unlisted>,
    lookups: Lookups,
    unverified: Unverified,
}

impl Coverage {
    /// The rules and images of a policy that were left out, each with the reason.
    pub fn gaps_of(&self, policy: &Policy) -> Vec<String> {
        let mut gaps = policy.lookup_gaps(&self.lookups);
        let images = self.unverified.gaps.get(&policy.name);
        gaps.extend(images.into_iter().flatten().cloned());
        gaps
    }
}

pub struct Runner<'a, H> {
    policies: &'a PolicySet,
    host: &'a mut H,
    /// The one namespace to audit, or `None` for the whole cluster.
    namespace: Option<&'a str>,
    /// Without it, no registry is called.
    checker: Option<&'a Arc<Checker>>,
    images: ImageAnswers,
}

/// Where signatures are required, a first pass only finds out which images there are.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    FindImages,
    Record,
}

impl<'a, H: Host> Runner<'a, H> {
    pub fn new(
        policies: &'a PolicySet,
        host: &'a mut H,
        namespace: Option<&'a str>,
        checker: Option<&'a Arc<Checker>>,
    ) -> Self {
        Self {
            policies,
            host,
            namespace,
            checker: checker.filter(|_| policies.has_signatures()),
            images: ImageAnswers::default(),
        }
    }

    /// Judges these objects, which may come in any order.
    pub async fn run_on(mut self, mut objects: Vec<Given>, lookups: Lookups) -> Coverage {
        objects.sort_by_key(|given| rank(&given.resource));
        let pass = |runner: &mut Self, pass| {
            let mut audit = Audit::new(runner.policies);
            for Given { resource, object } in &objects {
                runner.judge(&mut audit, pass, object.clone(), resource, &lookups);
            }
            audit.unverified
        };

        if let Some(checker) = self.checker {
            let questions = pass(&mut self, Pass::FindImages).questions;
            self.images = checker.ask_all(Vec::from_iter(questions)).await;
        }
        Coverage {
            unlisted: Vec::new(),
            unverified: pass(&mut self, Pass::Record),
            lookups,
        }
    }

    /// Lists and judges every object in the scopes, a page at a time.
    pub async fn run_live(mut self, client: &Client, scopes: &[Scope]) -> ApiResult<Coverage> {
        let mut lookups =
            lookups::list(client, &self.policies.lookups, H::LOOKUP_FORBIDDEN).await?;

        if let Some(checker) = self.checker {
            let first = self.list(Pass::FindImages, client, scopes, lookups).await?;
            let questions = Vec::from_iter(first.unverified.questions);
            self.images = checker.ask_all(questions).await;
            lookups = first.lookups;
        }
        self.list(Pass::Record, client, scopes, lookups).await
    }

    async fn list(
        &mut self,
        pass: Pass,
        client: &Client,
        scopes: &[Scope],
        lookups: Lookups,
    ) -> ApiResult<Coverage> {
        let discovery = Discovery::default();
        let namespace = self.namespace.unwrap_or_default();
        let mut audit = Audit::new(self.policies);
        let mut unlisted = Vec::new();

        for target in Target::of_all(scopes) {
            self.host.begin_list(target);
            let url = discovery
                .collection(client, &target.api_version, &target.resource, namespace)
                .await?;

            let judge = |object| self.judge(&mut audit, pass, object, &target.resource, &lookups);
            match url.list(client, judge).await {
                Ok(_) => {}
                // One resource that is out of reach must not hide the rest.
                Err(error) if error.is_out_of_reach() => unlisted.push(Unlisted {
                    target: target.clone(),
                    error,
                }),
                Err(error) => return Err(error),
            }
        }
        Ok(Coverage {
            unlisted,
            lookups,
            unverified: audit.unverified,
        })
    }

    fn judge(
        &mut self,
        audit: &mut Audit<'_>,
        pass: Pass,
        mut object: Value,
        resource: &str,
        lookups: &Lookups,
    ) {
        object.slot("metadata").unset("managedFields");
        let namespace = object["metadata"]["namespace"].text();
        if self.namespace.is_some_and(|only| only != namespace) {
            return;
        }

        // A Namespace is in none, and is exempt by its own name.
        let exempting_name = match resource {
            "namespaces" => object["metadata"]["name"].text(),
            _ => namespace,
        };
        if self.host.is_exempt(exempting_name) {
            return;
        }

        let images = &self.images;
        let outcomes = self.host.with_facts(namespace, |facts| {
            let facts = Facts {
                lookups,
                images,
                ..*facts
            };
            audit.judge(&object, resource, &facts)
        });
        if let Some(outcomes) = outcomes
            && pass == Pass::Record
        {
            self.host.record(&object, outcomes);
        }
    }
}
