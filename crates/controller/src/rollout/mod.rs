//! Rollouts.
//!
//! ```text
//! Rollout, revisions, routing ─┬─ progress ──▶ status: the steps, the stable revision, an abort
//!                              └─ plan ──────▶ records, sizes, selectors and weights
//! ```
//!
//! Progress is stored before anything acts on it, and then recorded on the ReplicaSets. So a
//! controller that stops after any write, and a Rollout that loses its status, carry on from the
//! cluster alone.

mod act;
mod action;
mod adoption;
mod by_count;
mod checks;
mod course;
mod decision;
mod failover;
mod history;
mod layout;
mod letting_go;
mod news;
mod observed;
mod ownership;
mod plan;
mod progress;
mod record;
mod replica_set;
mod revisions;
mod rolling;
mod route;
mod routing;
mod samples;
mod scaling;
#[cfg(test)]
mod simulation;
mod sizes;
mod split;
mod status;
mod steering;
mod steps;
mod template;
mod traffic;
mod wait;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::de::IgnoredAny;

use windlass_api::{
    resources::{self, Resource},
    v1alpha1::{RolloutStatus, RouteKind},
};
use windlass_client::{
    ApiError, ApiResult,
    rest::Url,
    status::{self as status_writer, Precondition},
    watch::{Change, Key, split_key, together},
};

use self::{
    act::Halt,
    adoption::Adoption,
    decision::{Decision, Next},
    observed::{Revision, Rollout, Situation, Watched, position},
    revisions::Revisions,
    status::Trouble,
};
use crate::{
    context::{Context, lock},
    reconciler::{self, Reconciler, Requeue, Trigger},
    sources::Sources,
    turnstiles::Turnstiles,
};

/// How often we look at what we do not watch: pods that Recreate stopped, and an adoption under
/// way.
const POLL: Duration = Duration::from_secs(1);
/// How often we look whether an adopted Deployment has come back, or a conflict has ended.
const PATROL: Duration = Duration::from_secs(30);

struct Rollouts {
    context: Context,
    sources: Arc<Sources>,
    /// These two limits keep slow queries from taking every reconciler.
    queries_by_namespace: Turnstiles<4>,
    queries_by_source: Turnstiles<8>,
    revisions: Mutex<Revisions>,
    /// By the key of a Service or a route, the Rollouts that have named it since it last changed.
    readers: Mutex<BTreeMap<Key, BTreeSet<Key>>>,
}

pub fn start(context: Context, sources: Arc<Sources>) -> impl Future<Output = ()> + Send {
    let loaded = context.health.gate("replicasets");
    let watch = |kind| context.watches.watch(kind);
    let changes = watch(resources::REPLICA_SETS.into()).changes::<Watched>();
    let routing = RouteKind::ALL
        .map(routing::routes)
        .into_iter()
        .chain([routing::services()]);
    let routing = together::<(), IgnoredAny>(routing.map(|kind| ((), watch(kind))));
    let rollouts = Arc::new(Rollouts {
        context,
        sources,
        queries_by_namespace: Turnstiles::default(),
        queries_by_source: Turnstiles::default(),
        revisions: Mutex::default(),
        readers: Mutex::default(),
    });

    let cache = Arc::clone(&rollouts);
    let gate = loaded.clone();
    let of_revisions = changes.flat_map(move |change| {
        let owners = match change {
            Change::Apply(key, watched) => lock(&cache.revisions).store(&key, watched),
            Change::Delete(key) => lock(&cache.revisions).store(&key, Watched::Foreign),
            Change::Loaded => {
                gate.open();
                return stream::iter(vec![Trigger::All]);
            }
        };
        stream::iter(Vec::from_iter(owners.into_iter().map(Trigger::One)))
    });
    let cache = Arc::clone(&rollouts);
    let of_routing = routing.flat_map(move |batch| {
        let readers = batch
            .changes
            .iter()
            .filter_map(|change| lock(&cache.readers).remove(&change.key))
            .flatten();
        stream::iter(Vec::from_iter(readers.map(Trigger::One)))
    });
    reconciler::start(rollouts, stream::select(of_revisions, of_routing), loaded)
}

fn url_of(key: &Key) -> Url {
    let (namespace, name) = split_key(key);
    Url::within(resources::ROLLOUTS, namespace).join(name)
}

impl Reconciler for Rollouts {
    /// A relist then shares each unchanged Rollout with the store.
    type View = Arc<Rollout>;
    const NAME: &str = "rollout";
    const RESOURCE: Resource = resources::ROLLOUTS;

    fn context(&self) -> &Context {
        &self.context
    }

    fn forget(&self, key: &Key) {
        lock(&self.revisions).forget(key);

        let mut readers = lock(&self.readers);
        let prefix = Key::from(format!("{}/", split_key(key).0));
        let in_namespace = readers
            .range_mut(prefix.clone()..)
            .take_while(|(name, _)| name.starts_with(&*prefix));
        let mut unread = Vec::new();
        for (name, rollouts) in in_namespace {
            if rollouts.remove(key) && rollouts.is_empty() {
                unread.push(name.clone());
            }
        }
        for name in &unread {
            readers.remove(name);
        }
    }

    async fn reconcile(&self, key: &Key, stored: &Arc<Rollout>) -> ApiResult<Requeue> {
        if stored.metadata.deletion_timestamp.is_some() {
            return Ok(None);
        }

        let claimed = self.claim_orphans(key, stored).await?;
        let revisions = match lock(&self.revisions).of(key, &stored.metadata, Instant::now()) {
            Ok(revisions) => revisions,
            Err(wait) => return Ok(Some(wait)),
        };
        if claimed
            .iter()
            .any(|name| position(&revisions, name).is_none())
        {
            return Ok(Some(POLL));
        }

        match self.adopt(key, stored).await? {
            Adoption::Done { conflict } => self.drive(key, stored, &revisions, conflict).await,
            Adoption::UnderWay(status) => {
                self.write_status(key, stored, &status).await?;
                Ok(Some(if status.adopted_uid.is_some() {
                    POLL
                } else {
                    PATROL
                }))
            }
        }
    }
}

impl Rollouts {
    async fn drive(
        &self,
        key: &Key,
        stored: &Rollout,
        revisions: &[Revision],
        conflict: Option<String>,
    ) -> ApiResult<Requeue> {
        let prepared = decision::prepare(stored, revisions);
        let routing = self.read_routing(key, &prepared, revisions).await?;
        let situation = Situation {
            rollout: &prepared,
            revisions,
            routing: &routing,
        };
        let Decision { mut rollout, next } =
            decision::decide(stored, situation, Vec::new(), Timestamp::now());

        let actions = next.actions(Situation {
            rollout: &rollout,
            ..situation
        });
        tracing::debug!(?next, actions = actions.len(), "decided");
        let halt = self.carry_out(key, &rollout, &actions).await.err();
        let refused = match &halt {
            Some(Halt::Failed(_)) if matches!(next, Next::WriteReplicas(_)) => {
                rollout.status.held.clone_from(&stored.status.held);
                None
            }
            // The watch event of our write brings us back, to a status worth writing.
            None if !actions.is_empty() => return Ok(Some(revisions::WATCH_TIMEOUT)),
            Some(Halt::Stale) => return Ok(Some(POLL)),
            Some(Halt::Refused(error)) => Some(error.to_string()),
            _ => None,
        };

        // Checks come after the writes, which a slow query must not hold up.
        let samples = self.take_samples(key, situation).await;
        let now = Timestamp::now();
        if !samples.is_empty() {
            rollout = decision::decide(stored, situation, samples, now).rollout;
        }
        let trouble = Trouble { refused, conflict };
        rollout.status = status::observe(
            Situation {
                rollout: &rollout,
                ..situation
            },
            &stored.status,
            &trouble,
            now,
        );
        if matches!(halt, Some(Halt::NameTaken)) {
            rollout.status.collision_count += 1;
        }
        self.write_status(key, stored, &rollout.status).await?;

        match halt {
            Some(Halt::Refused(error) | Halt::Failed(error)) => Err(error),
            Some(_) => Ok(Some(POLL)),
            None => {
                let next = progress::next_look(
                    Situation {
                        rollout: &rollout,
                        revisions,
                        routing: &routing,
                    },
                    now,
                );
                let is_patrolled = rollout.spec.adopt.is_some() || routing.problem.is_some();
                Ok(next.into_iter().chain(is_patrolled.then_some(PATROL)).min())
            }
        }
    }

    async fn write_status(
        &self,
        key: &Key,
        rollout: &Rollout,
        status: &RolloutStatus,
    ) -> ApiResult<()> {
        if *status == rollout.status {
            return Ok(());
        }

        let client = &self.context.client;
        let version = Precondition::Version(&rollout.metadata.resource_version);
        let outcome =
            status_writer::write::<IgnoredAny>(client, Self::RESOURCE, key, version, status).await;

        let may_be_replaced = match &outcome {
            Ok(_) | Err(ApiError::Conflict(_)) => true,
            Err(error) => error.is_inconclusive(),
        };
        if rollout.has_steps() && may_be_replaced {
            lock(&self.revisions).outdate(key, &rollout.metadata);
        }
        match outcome {
            Err(error) if error.is_outdated() => return Ok(()),
            outcome => outcome?,
        };

        for event in news::since(rollout, status) {
            self.record(key, rollout, event);
        }
        self.stop_jobs(key, &rollout.status, status).await;
        Ok(())
    }
}
