//! Gathers what the engine needs to know about a review, and asks it.

use std::sync::Arc;

use jiff::Timestamp;
use kube::Client;
use serde_json::Value;
use windlass_admission::{Entry, PolicySet, Review, Surroundings, Verdict, bare_namespace, patch};
use windlass_api::{
    json::{Lenient, controller_of},
    pod::defaults::share_token,
    resources,
    workload::Workload,
};
use windlass_client::rest::Url;
use windlass_server::{health::Gate, namespaces::Namespaces};

use crate::{
    catalog::{Snapshot, Snapshots},
    clashes::Clashes,
    lookup, object_checks,
    stage::Stage,
    typos,
};

const STOCK_CONTROLLERS: [&str; 7] = [
    "cronjob",
    "daemon-set",
    "deployment",
    "job",
    "replicaset",
    "replication",
    "statefulset",
];

pub struct Decision {
    pub verdict: Verdict,
    /// These are the operations of a JSON Patch.
    pub patch: Vec<Value>,
}

pub struct Judge {
    pub client: Client,
    pub server_namespace: String,
    pub trusted_controllers: Vec<String>,
    pub snapshots: Snapshots,
    pub namespaces: Namespaces,
    pub namespaces_loaded: Gate,
    pub clashes: Clashes,
}

impl Judge {
    /// An error says why there is no decision yet. The registration's failure policy then decides.
    pub async fn decide(&self, stage: Stage, review: &Review<'_>) -> Result<Decision, String> {
        let snapshot = self.snapshots.borrow().clone();
        let snapshot = match snapshot {
            Some(snapshot) if self.namespaces_loaded.is_open() => snapshot,
            _ => return Err("this replica has not loaded its policies yet".to_owned()),
        };

        let (cached_namespace, limit_ranges) = self.namespaces.get(review.namespace);
        let namespace = match cached_namespace {
            Some(namespace) => namespace,
            None => Arc::new(self.look_up_namespace(review.namespace).await?),
        };
        let platform = self.namespaces.platform();
        let around = Surroundings {
            is_converted: true,
            ..Surroundings::new(&namespace, &limit_ranges, &platform, Timestamp::now())
        };

        match stage {
            Stage::Mutate => Ok(mutate(&snapshot.set, review, &around)),
            Stage::Validate(entry) => {
                let mut verdict = self.validate(&snapshot.set, review, around, entry).await?;
                if verdict.allowed() && entry != Some(Entry::Enforce) {
                    self.check_windlass_object(&snapshot, review, &mut verdict)
                        .await;
                }
                Ok(Decision {
                    verdict,
                    patch: Vec::new(),
                })
            }
        }
    }

    async fn validate(
        &self,
        set: &PolicySet,
        review: &Review<'_>,
        around: Surroundings<'_>,
        entry: Option<Entry>,
    ) -> Result<Verdict, String> {
        let pod = if set.needs_pod(review, &around) {
            Some(self.look_up_pod(review).await?)
        } else {
            None
        };
        let around = Surroundings {
            pod: pod.as_ref(),
            ..around
        };
        let verdict = set.validate(review, &around, entry);

        if verdict.owner_may_help
            && let Some(owner) = self.look_up_owner(review).await?
        {
            let with_owner = Surroundings {
                owner: Some(&owner),
                ..around
            };
            return Ok(set.validate(review, &with_owner, entry));
        }
        Ok(verdict)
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

        let typos = tokio::time::timeout(lookup::TIMEOUT, typos::warnings(client, review)).await;
        verdict.notes.extend(typos.unwrap_or_default());
    }

    /// A namespace may be newer than our watch. For a cluster-scoped object, this returns null.
    async fn look_up_namespace(&self, name: &str) -> Result<Value, String> {
        if name.is_empty() {
            return Ok(Value::Null);
        }

        let url = Url::all(resources::NAMESPACES).join(name);
        let stored = lookup::get(&self.client, url).await?;
        Ok(stored.unwrap_or_else(|| bare_namespace(name)))
    }

    async fn look_up_pod(&self, review: &Review<'_>) -> Result<Value, String> {
        let url = Url::within(resources::PODS, review.namespace).join(review.name);
        let stored = lookup::get(&self.client, url).await?;
        stored.ok_or_else(|| format!("the pod {:?} does not exist", review.name))
    }

    /// Returns the stored controller of the object, if the caller is a trusted controller.
    async fn look_up_owner(&self, review: &Review<'_>) -> Result<Option<Value>, String> {
        if !self.is_trusted_controller(review.user()) {
            return Ok(None);
        }
        let Some(reference) = controller_of(review.object) else {
            return Ok(None);
        };
        // A Rollout is judged by the entry that fails open, so that it is stored proves nothing.
        if reference["kind"] == "Rollout" {
            return Ok(None);
        }
        let Some(workload) = Workload::of(reference) else {
            return Ok(None);
        };

        let url = Url::discovered(&workload.api_version(), workload.resource, review.namespace)
            .join(reference["name"].text());
        let stored = lookup::get(&self.client, url).await?;
        Ok(stored.filter(|owner| owner["metadata"]["uid"] == reference["uid"]))
    }

    fn is_trusted_controller(&self, user: &str) -> bool {
        let is_stock = user
            .strip_prefix("system:serviceaccount:kube-system:")
            .and_then(|account| account.strip_suffix("-controller"))
            .is_some_and(|name| STOCK_CONTROLLERS.contains(&name));

        is_stock
            || user == "system:kube-controller-manager"
            || self
                .trusted_controllers
                .iter()
                .any(|trusted| trusted == user)
    }
}

fn mutate(set: &PolicySet, review: &Review<'_>, around: &Surroundings<'_>) -> Decision {
    let mutation = set.mutate(review, around);
    let verdict = mutation.verdict;

    let patch = match mutation.object {
        Some(mut mutated) if verdict.allowed() => {
            if review.operation == "CREATE"
                && let Some(spec) = mutated.get_mut("spec")
            {
                share_token(&review.object["spec"], spec);
            }
            patch::diff(review.object, &mutated)
        }
        _ => Vec::new(),
    };

    Decision { verdict, patch }
}
