//! Asks a live cluster about manifests: which exist already, and what its own validation and
//! admission make of them. Nothing is stored.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use http::Method;
use kube::Client;
use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources};
use windlass_client::{
    ApiResult,
    discovery::{Discovery, Served},
    rest::{DryRun, Url},
};
use windlass_preview::{
    Caller, Found, Identity, Kinds, Outcome, State,
    dry_run::{self, Answer, Echo, Write},
    refusal::Refusal,
};

use super::{live, needs};
use crate::{session::Session, terminal};

const CONCURRENT_REQUESTS: usize = 16;

/// What the cluster has said. Offline, it has said nothing.
#[derive(Default)]
pub struct Rehearsal {
    /// The namespaces and definitions for want of which an apply would fail.
    pub missing: BTreeSet<String>,
    /// There is one answer for each manifest, in their order.
    answers: Vec<Answer>,
    /// Only if the policies are hidden, there is also one for the pod of each manifest.
    pod_answers: Vec<Answer>,
}

impl Rehearsal {
    /// Also tells the state the cluster's kinds, the stored objects, the caller, and what the
    /// policies need to know.
    pub async fn run(
        session: &Session,
        state: &mut State,
        manifests: &[Found],
    ) -> anyhow::Result<Self> {
        let client = &session.client;
        discover_kinds(client, &mut state.kinds, manifests).await;

        let missing = state.missing_prerequisites(manifests);
        for what in &missing {
            terminal::warn(&format!(
                "an apply would fail, since the cluster lacks {what}"
            ));
        }

        state.join(manifests)?;
        state.caller = Caller::named(Some(session.caller().await?));
        find_stored(client, state, manifests).await;
        live::read_lookups(client, state).await?;
        needs::resolve(client, state, manifests).await?;

        let writes: Vec<_> = manifests
            .iter()
            .map(|found| state.write_for(found))
            .collect();
        let all: Vec<&Write> = writes.iter().flatten().collect();
        let answers = dry_run_all(client, &writes, &all).await;

        let mut pod_answers = Vec::new();
        if state.hidden.policies {
            let pods: Vec<_> = manifests
                .iter()
                .zip(&answers)
                .map(|(found, answer)| state.pod_write_for(&found.object, answer))
                .collect();
            pod_answers = dry_run_all(client, &pods, &all).await;
        }
        Ok(Self {
            missing,
            answers,
            pod_answers,
        })
    }

    /// Adds the API server's answers to the outcomes, and says what it has not checked.
    pub fn apply_to(self, state: &State, outcomes: &mut [Outcome]) {
        let answers = self.answers.iter().zip(&self.pod_answers);
        for (outcome, (answer, of_pod)) in outcomes.iter_mut().zip(answers) {
            state.take_answers(outcome, answer, of_pod);
        }

        for (reason, count) in dry_run::apply_answers(self.answers, outcomes) {
            terminal::note(&format!(
                "not checked by the API server: {count} of the objects, since {reason}"
            ));
        }
    }
}

/// Asks only about the API versions that the manifests have.
async fn discover_kinds(client: &Client, kinds: &mut Kinds, manifests: &[Found]) {
    let discovery = Discovery::default();
    let api_versions: BTreeSet<&str> = manifests
        .iter()
        .map(|found| found.object["apiVersion"].text())
        .collect();

    for api_version in api_versions {
        match discovery.resources(client, api_version).await {
            Ok(served) => {
                for Served {
                    kind,
                    plural,
                    is_namespaced,
                    ..
                } in served
                {
                    let resource = resources::discovered(api_version, &kind, &plural);
                    kinds.define_served(&resource, is_namespaced);
                }
            }
            Err(error) => {
                terminal::warn(&format!("the kinds of {api_version} are guessed: {error}"))
            }
        }
    }
}

/// Finds the objects that an apply of the manifests would update.
async fn find_stored(client: &Client, state: &mut State, manifests: &[Found]) {
    let results: Vec<_> = stream::iter(manifests)
        .map(|found| read_stored(client, state, &found.object))
        .buffered(CONCURRENT_REQUESTS)
        .collect()
        .await;

    for (identity, stored) in results.into_iter().flatten() {
        state.mark_stored(identity, stored);
    }
}

/// An object that cannot be read is taken to be new, with a warning.
async fn read_stored(
    client: &Client,
    state: &State,
    manifest: &Value,
) -> Option<(Identity, Value)> {
    if manifest["metadata"]["name"].text().is_empty() {
        return None;
    }

    let (identity, resource) = state.identify(manifest);
    let url = collection(&identity, &resource).join(&identity.name);
    match url.get(client).await {
        Ok(stored) => Some((identity, stored?)),
        Err(error) => {
            terminal::warn(&format!(
                "{identity} is judged as new, since it cannot be read: {error}"
            ));
            None
        }
    }
}

fn collection(identity: &Identity, resource: &str) -> Url {
    Url::discovered(&identity.api_version, resource, &identity.namespace)
}

/// Each refusal is weighed against `all` that the apply would send.
async fn dry_run_all(client: &Client, writes: &[Option<Write>], all: &[&Write]) -> Vec<Answer> {
    let answer = async |write: &Option<Write>| match write {
        Some(write) => dry_run_one(client, write, all).await,
        None => Answer::Unchanged,
    };
    stream::iter(writes)
        .map(answer)
        .buffered(CONCURRENT_REQUESTS)
        .collect()
        .await
}

async fn dry_run_one(client: &Client, write: &Write, all: &[&Write]) -> Answer {
    let error = match send(client, write).await {
        Ok(DryRun { object, warnings }) => {
            return Answer::Accepted(Box::new(Echo {
                sent: write.object.clone(),
                returned: object,
                warnings,
            }));
        }
        Err(error) => error,
    };

    let message = error.to_string();
    match error.code() {
        Some(403) if !is_permitted(client, write).await => {
            Answer::NotChecked("you may not write them".to_owned())
        }
        Some(code @ (400 | 403 | 404 | 413 | 422 | 500)) => {
            write.answer_to(Refusal { code, message }, all)
        }
        _ => Answer::NotChecked(message),
    }
}

async fn send(client: &Client, write: &Write) -> ApiResult<DryRun> {
    let mut url = collection(&write.identity, &write.resource);
    let mut method = Method::POST;
    if write.is_update {
        url = url.join(&write.identity.name);
        method = Method::PUT;
    }

    url.query("fieldValidation", "Strict")
        .dry_run(client, method, &write.object)
        .await
}

async fn is_permitted(client: &Client, write: &Write) -> bool {
    let attributes = json!({
        "verb": if write.is_update { "update" } else { "create" },
        "group": write.group(),
        "resource": write.resource,
        "namespace": write.identity.namespace,
        "name": if write.is_update { write.identity.name.as_str() } else { "" },
    });
    let request = json!({"spec": {"resourceAttributes": attributes}});

    let reviews = Url::all(resources::SELF_ACCESS_REVIEWS);
    let review = reviews.post::<Value>(client, &request).await;
    review.is_ok_and(|review| review["status"]["allowed"] == true)
}
