//! Writes and repairs `rules` and `caBundle` in the chart's two webhook configurations.

mod entries;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::OptionFuture};
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::watch;
use windlass_admission::Interests;
use windlass_api::{json::Lenient, resources};
use windlass_client::{
    ApiError,
    rest::{Patch, Url},
    watch::{Changed, Watch, together},
};
use windlass_server::{
    health::Gate,
    lease::{Candidacy, Leadership},
};

use crate::{
    catalog::{Snapshot, Snapshots},
    tls::{ForeignCas, ServingCa},
};

struct ConfigurationKind {
    kind: &'static str,
    plural: &'static str,
}

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const KINDS: [ConfigurationKind; 2] = [
    ConfigurationKind {
        kind: "MutatingWebhookConfiguration",
        plural: "mutatingwebhookconfigurations",
    },
    ConfigurationKind {
        kind: "ValidatingWebhookConfiguration",
        plural: "validatingwebhookconfigurations",
    },
];

/// Two writes are at least this far apart, in case something else keeps undoing ours.
const MIN_WRITE_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// A snapshot, and whether the registration sends us the reviews that it needs.
#[derive(Clone)]
pub struct Effect {
    pub snapshot: Arc<Snapshot>,
    pub registration_error: Option<String>,
}

impl Effect {
    fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.snapshot, &other.snapshot)
            && self.registration_error == other.registration_error
    }
}

/// How our CA stands with the registration.
enum CaState {
    /// Someone else keeps the caBundle.
    Unmanaged,
    NotLoaded,
    Trusted(ServingCa),
    /// The caBundle of at least one entry lacks it.
    Distrusted(ServingCa),
}

enum Repair {
    Done,
    /// What we hold is stale, so a watch event is on its way.
    Conflict,
    Failed(String),
}

pub struct Registrar {
    pub client: Client,
    pub leadership: Leadership,
    pub candidacy: Arc<Candidacy>,
    pub snapshots: Snapshots,
    /// There is no receiver when someone else keeps the caBundle.
    pub serving_ca: Option<watch::Receiver<Option<ServingCa>>>,
    pub foreign_cas: ForeignCas,
    /// This gets the shortest caBundle of our entries, as the likeliest to lack a CA.
    pub bundle_sender: watch::Sender<Option<String>>,
    pub effect_sender: watch::Sender<Option<Effect>>,
    pub registered: Gate,
    /// This says whether `/mutate/once` is registered, and so does part of the work of `/mutate`.
    pub once_sender: watch::Sender<bool>,
}

impl Registrar {
    /// Without a `name` there is no registration to keep, and each snapshot counts as in effect.
    pub async fn run(self, name: Option<String>) {
        match name {
            Some(name) => self.keep_registered(&name).await,
            None => self.forward_snapshots().await,
        }
    }

    async fn forward_snapshots(mut self) {
        self.registered.open();

        while self.snapshots.changed().await.is_ok() {
            let snapshot = self.snapshots.borrow().clone();
            let effect = snapshot.map(|snapshot| Effect {
                snapshot,
                registration_error: None,
            });
            self.effect_sender.send_replace(effect);
        }
    }

    async fn keep_registered(mut self, name: &str) {
        let watches = KINDS.map(|ConfigurationKind { kind, plural }| {
            Watch::new(
                &self.client,
                resources::discovered(API_VERSION, kind, plural),
            )
            .named(name)
        });
        let mut batches = together::<usize, Value>(watches.into_iter().enumerate());
        let mut configurations = [Value::Null, Value::Null];
        let mut is_loaded = false;
        let mut last_error: Option<String> = None;

        loop {
            let ca_changed = self.serving_ca.as_mut().map(watch::Receiver::changed);
            tokio::select! {
                Some(batch) = batches.next() => {
                    is_loaded = batch.is_loaded;
                    for Changed { tag: index, object: configuration, .. } in batch.changes {
                        configurations[index] = configuration.unwrap_or_default();
                    }
                }
                Ok(()) = self.snapshots.changed() => {}
                Some(Ok(())) = OptionFuture::from(ca_changed) => {}
                // This resolves at each renewal or campaign, so it also retries after a failure.
                () = self.leadership.changed() => {}
                () = tokio::time::sleep(RETRY_DELAY), if last_error.is_some() => {}
            }

            self.once_sender.send_replace(entries::has_once_entry(
                configurations[0]["webhooks"].items(),
            ));
            let ca_state = self.observe_bundles(&configurations);
            let Some(snapshot) = self.snapshots.borrow().clone() else {
                continue;
            };
            if !is_loaded || !self.may_write(&ca_state) {
                continue;
            }
            let ca = match &ca_state {
                CaState::NotLoaded => continue,
                CaState::Unmanaged => None,
                CaState::Trusted(ca) | CaState::Distrusted(ca) => Some(ca),
            };

            let interests = snapshot.set.interests();
            match self.repair(name, &mut configurations, &interests, ca).await {
                Repair::Done => {
                    self.registered.open();
                    last_error = None;
                }
                Repair::Conflict => continue,
                Repair::Failed(problem) => {
                    if last_error.as_ref() != Some(&problem) {
                        tracing::warn!(problem, "cannot register");
                    }
                    last_error = Some(problem);
                }
            }

            self.publish(Effect {
                snapshot,
                registration_error: last_error.clone(),
            });
        }
    }

    /// Every replica does this at every change, whether or not it may write.
    fn observe_bundles(&mut self, configurations: &[Value]) -> CaState {
        let bundles = entries::ca_bundles(configurations);
        let shortest = bundles.iter().min_by_key(|bundle| bundle.len());
        self.bundle_sender.send_replace(shortest.cloned());

        let Some(receiver) = &self.serving_ca else {
            return CaState::Unmanaged;
        };
        let Some(mut ca) = receiver.borrow().clone() else {
            return CaState::NotLoaded;
        };

        let is_trusted = bundles.iter().all(|bundle| ca.is_in(bundle));
        let others_may_stay = self.foreign_cas.may_stay(&ca, &bundles, Instant::now());
        if others_may_stay || !is_trusted {
            ca.keep_others = true;
        }

        if is_trusted {
            CaState::Trusted(ca)
        } else {
            CaState::Distrusted(ca)
        }
    }

    fn may_write(&self, ca_state: &CaState) -> bool {
        self.leadership.is_leader()
            // A new policy must not wait out a dead leader's Lease.
            || self.candidacy.is_heir()
            // A starting replica writes once, since on a new install nobody leads or is ready yet.
            || !self.registered.is_open()
            // The leader may not know another replica's CA.
            || matches!(ca_state, CaState::Distrusted(_))
    }

    async fn repair(
        &self,
        name: &str,
        configurations: &mut [Value; 2],
        interests: &Interests,
        ca: Option<&ServingCa>,
    ) -> Repair {
        for (ConfigurationKind { kind, plural }, stored) in KINDS.into_iter().zip(configurations) {
            if stored.is_null() {
                return Repair::Failed(format!(
                    "the {kind} {name:?} does not exist; install the chart again"
                ));
            }
            let Some(webhooks) = entries::amend(stored["webhooks"].items(), interests, ca) else {
                continue;
            };

            let patch = json!({
                "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]},
                "webhooks": webhooks,
            });
            let url = Url::discovered(API_VERSION, plural, "").join(name);
            let outcome = url.patch(&self.client, Patch::Merge, &patch).await;
            tokio::time::sleep(MIN_WRITE_INTERVAL).await;

            match outcome {
                Ok(written) => *stored = written,
                Err(ApiError::Conflict(_)) => return Repair::Conflict,
                Err(error) => {
                    let cause = error.to_string();
                    return Repair::Failed(format!("cannot update the {kind} {name:?}: {cause}"));
                }
            }
            tracing::info!(kind, name, "updated the registration");
        }

        Repair::Done
    }

    fn publish(&self, effect: Effect) {
        self.effect_sender.send_if_modified(|last| {
            let is_same = last.as_ref().is_some_and(|last| last.is_same_as(&effect));
            *last = Some(effect);
            !is_same
        });
    }
}
