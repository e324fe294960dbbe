//! Writes and repairs `rules` and `caBundle` in the chart's two webhook configurations.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::StreamExt;
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::watch;
use windlass_admission::{Entry, Interests};
use windlass_api::json::Lenient;
use windlass_service::{
    client::{describe, refusal},
    health::Gate,
    lease::{Candidacy, Leadership},
    rest::{Patch, Url},
    watch::{Watch, resource, together},
};

use crate::{
    catalog::{Snapshot, Snapshots},
    judge::Stage,
    routes::PATHS,
    tls::{OwnCa, Strangers},
};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const KINDS: [(&str, &str); 2] = [
    (
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
    ),
    (
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    ),
];
/// Begins the name of a copy of an entry, which is for other versions of resources.
const COPY: &str = "versions-";
/// The least time between two writes, in case something else keeps undoing ours.
const PACE: Duration = Duration::from_millis(100);

/// A snapshot, and whether the registration sends us what it needs.
pub type Effect = Option<(Arc<Snapshot>, Result<(), String>)>;

pub struct Registrar {
    pub client: Client,
    pub leadership: Leadership,
    pub candidacy: Arc<Candidacy>,
    pub snapshots: Snapshots,
    /// `None` when someone else owns the caBundle.
    pub own_ca: Option<watch::Receiver<Option<OwnCa>>>,
    pub strangers: Strangers,
    pub trusted: watch::Sender<Option<String>>,
    pub in_effect: watch::Sender<Effect>,
    pub registered: Gate,
}

impl Registrar {
    pub async fn run(mut self, name: Option<String>) {
        let Some(name) = name else {
            self.registered.open();
            while self.snapshots.changed().await.is_ok() {
                self.in_effect.send_replace(
                    self.snapshots
                        .borrow()
                        .clone()
                        .map(|snapshot| (snapshot, Ok(()))),
                );
            }
            return;
        };
        let watches = KINDS.map(|(kind, plural)| {
            Watch::new(&self.client, resource(API_VERSION, kind, plural)).named(&name)
        });
        let mut batches = together::<usize, Value>(watches.into_iter().enumerate());
        let (mut stored, mut is_loaded, mut reported) = ([Value::Null, Value::Null], false, Ok(()));
        loop {
            tokio::select! {
                Some(batch) = batches.next() => {
                    is_loaded = batch.is_loaded;
                    batch.changes.into_iter().for_each(|(index, _, object)| stored[index] = object.unwrap_or_default());
                }
                Ok(()) = self.snapshots.changed() => {}
                Some(Ok(())) = async { Some(self.own_ca.as_mut()?.changed().await) } => {}
                // Also the retry after a failure, since it resolves at each renewal or campaign.
                () = self.leadership.changed() => {}
                () = tokio::time::sleep(Duration::from_secs(2)), if reported.is_err() => {}
            }
            let entries = stored.iter().flat_map(|object| object["webhooks"].items());
            let bundles = Vec::from_iter(
                entries
                    .filter(|entry| stage_of(entry).is_some())
                    .map(bundle),
            );
            self.trusted
                .send_replace(bundles.iter().min_by_key(|bundle| bundle.len()).cloned());

            let mut own_ca = self
                .own_ca
                .as_ref()
                .map(|receiver| receiver.borrow().clone());
            let mut is_distrusted = false;
            if let Some(Some(ca)) = &mut own_ca {
                is_distrusted = !bundles.iter().all(|bundle| ca.is_in(bundle));
                ca.keep_others |=
                    self.strangers.may_stay(ca, &bundles, Instant::now()) || is_distrusted;
            }

            let snapshot = self
                .snapshots
                .borrow()
                .clone()
                .filter(|_| is_loaded && own_ca != Some(None));
            // A starting replica writes once, since on a new install nobody leads or is ready yet.
            // The leader may not know another replica's CA, and a new policy must not wait out a dead leader's Lease.
            let may_write = self.leadership.is_leader()
                || self.candidacy.is_heir()
                || !self.registered.is_open()
                || is_distrusted;
            let Some(snapshot) = snapshot.filter(|_| may_write) else {
                continue;
            };
            let outcome = self
                .repair(
                    &name,
                    &mut stored,
                    &snapshot.set.interests(),
                    own_ca.flatten().as_ref(),
                )
                .await;
            match &outcome {
                Ok(true) => self.registered.open(),
                Ok(false) => continue,
                Err(problem) if reported.as_ref().err() != Some(problem) => {
                    tracing::warn!(problem, "cannot register")
                }
                Err(_) => {}
            }
            reported = outcome.map(drop);
            let news = Some((snapshot, reported.clone()));
            self.in_effect.send_if_modified(|known| {
                let same = known
                    .as_ref()
                    .zip(news.as_ref())
                    .is_some_and(|(old, new)| Arc::ptr_eq(&old.0, &new.0) && old.1 == new.1);
                *known = news;
                !same
            });
        }
    }

    /// False if what we hold is stale, in which case a watch event is on its way.
    async fn repair(
        &self,
        name: &str,
        stored: &mut [Value; 2],
        interests: &Interests,
        ca: Option<&OwnCa>,
    ) -> Result<bool, String> {
        for ((kind, plural), object) in KINDS.into_iter().zip(stored) {
            if object.is_null() {
                return Err(format!(
                    "the {kind} {name:?} does not exist; install the chart again"
                ));
            }
            let entries = wanted_entries(object["webhooks"].items(), interests, ca);
            let by_name = |entries: &[Value]| {
                BTreeMap::from_iter(
                    entries
                        .iter()
                        .map(|entry| (entry["name"].to_string(), entry.clone())),
                )
            };
            if by_name(&entries) == by_name(object["webhooks"].items()) {
                continue;
            }
            let patch = json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}, "webhooks": entries});
            let outcome = Url::new(API_VERSION, plural, "")
                .join(name)
                .patch(&self.client, Patch::Merge, &patch)
                .await;
            tokio::time::sleep(PACE).await;
            match outcome {
                Ok(written) => *object = written,
                Err(error) if refusal(&error) == Some(409) => return Ok(false),
                Err(error) => {
                    return Err(format!(
                        "cannot update the {kind} {name:?}: {}",
                        describe(&error)
                    ));
                }
            }
            tracing::info!(kind, name, "updated the registration");
        }
        Ok(true)
    }
}

fn bundle(entry: &Value) -> String {
    String::from_utf8(
        STANDARD
            .decode(entry["clientConfig"]["caBundle"].text())
            .unwrap_or_default(),
    )
    .unwrap_or_default()
}

/// The entries as they should be. We know ours by their paths.
fn wanted_entries(entries: &[Value], interests: &Interests, ca: Option<&OwnCa>) -> Vec<Value> {
    let mut wanted = Vec::new();
    for entry in entries
        .iter()
        .filter(|entry| !entry["name"].text().starts_with(COPY))
    {
        let Some(layers) = layers(entry, interests) else {
            wanted.push(entry.clone());
            continue;
        };

        for (number, rules) in (1..).zip(layers) {
            let mut amended = entry.clone();
            if entry["rules"].items() != rules {
                amended["rules"] = json!(rules);
            }
            if let Some(bundle) = ca.and_then(|ca| ca.amend(&bundle(entry))) {
                amended["clientConfig"]["caBundle"] = STANDARD.encode(bundle).into();
            }
            if number > 1 {
                amended["name"] = format!("{COPY}{number}.{}", entry["name"].text()).into();
            }
            wanted.push(amended);
        }
    }
    wanted
}

fn stage_of(entry: &Value) -> Option<Stage> {
    let config = &entry["clientConfig"];
    let address = config["url"]
        .as_str()
        .unwrap_or(config["service"]["path"].text());
    PATHS
        .into_iter()
        .find(|(path, _)| address.ends_with(path))
        .map(|(_, stage)| stage)
}

fn layers<'a>(entry: &Value, interests: &'a Interests) -> Option<&'a [Vec<Value>]> {
    Some(match stage_of(entry)? {
        Stage::Mutate => &interests.mutate,
        Stage::Validate(Some(Entry::Enforce)) => &interests.enforce,
        Stage::Validate(Some(Entry::Advise)) => &interests.advise,
        Stage::Validate(None) => &interests.validate,
    })
}
