//! kube-runtime's Controller, set up the same way for each of our kinds.

use std::{
    collections::{HashMap, HashSet},
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, stream};
use kube::runtime::{
    Controller,
    controller::{Action, Config},
    reflector::{ObjectRef, store::Writer},
    watcher::Event,
};
use tokio::sync::Semaphore;
use windlass_api::API_VERSION;
use windlass_service::{
    client::backoff,
    health::Gate,
    watch::{Key, Viewed, Watch, Watchable, resource, split_key},
};

use crate::{
    context::{Context, Failed, lock},
    turnstiles::Turnstiles,
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// How many objects wait for their turn. kube polls each of them at every wake, so the rest wait in its queue.
const MAX_IN_LINE: u16 = 1024;

/// When to look again, if no change comes first.
pub type Requeue = Option<Duration>;

pub enum Trigger {
    One(Key),
    All,
}

pub trait Reconciler: Send + Sync + 'static {
    /// What we read of each object.
    type View: Watchable + Sync;
    /// The controller's name, the kind and the resource.
    const NAMES: (&str, &str, &str);
    /// How many objects are reconciled at once; 0 for no limit. Namespaces take turns.
    const CONCURRENCY: u16 = 16;

    fn context(&self) -> &Context;

    /// Drops what is remembered of an object that is gone.
    fn forget(&self, _key: &Key) {}

    fn reconcile(
        &self,
        key: &Key,
        object: &Self::View,
    ) -> impl Future<Output = Result<Requeue, Failed>> + Send;
}

/// One queue, in which no namespace has more than a few places.
struct Turns {
    by_namespace: Turnstiles<16>,
    places: Semaphore,
}

impl Turns {
    async fn take(&self, namespace: &str) -> impl Send {
        (self.by_namespace.enter(namespace, Duration::MAX).await, self.places.acquire().await)
    }
}

/// Reconciles for ever. `others` follows whatever else the reconciler reads; it must trigger all
/// objects, and open `others_loaded`, once its caches are full.
pub fn start<R: Reconciler>(
    reconciler: Arc<R>,
    others: impl Stream<Item = Trigger> + Send + 'static,
    others_loaded: Gate,
) -> impl Future<Output = ()> + Send {
    let (context, (name, kind, plural)) = (reconciler.context().clone(), R::NAMES);
    let (resource, loaded) = (resource(API_VERSION, kind, plural), context.health.gate(plural));
    let mut writer = Writer::<Viewed<R::View>>::new(resource.clone());
    let store = writer.as_reader();
    let failures: Arc<Mutex<HashMap<Key, u32>>> = Arc::default();
    let (stored, keeper, failed) = (store.clone(), Arc::clone(&reconciler), Arc::clone(&failures));
    let own = Watch::new(&context.client, resource.clone()).events().filter_map(move |event| {
        let keys = || HashSet::<Key>::from_iter(stored.state().iter().map(|own| own.key()));
        let before = matches!(event, Event::InitDone).then(keys);
        writer.apply_watcher_event(&event);
        let gone = match &event {
            Event::Delete(object) => HashSet::from([object.key()]),
            _ => before.map(|before| &before - &keys()).unwrap_or_default(),
        };
        for key in &gone {
            keeper.forget(key);
            lock(&failed).remove(key);
        }
        std::future::ready(match event {
            Event::Apply(object) => Some(Trigger::One(object.key())),
            Event::InitDone => {
                loaded.open();
                Some(Trigger::All)
            }
            _ => None,
        })
    });
    let elected = stream::unfold((context.leadership.clone(), false), async |(mut leadership, led)| {
        leadership.wait_until(!led).await;
        Some((Trigger::All, (leadership, !led)))
    });
    let (known, of_kind) = (store.clone(), resource.clone());
    let triggers =
        stream::select_all([own.boxed(), others.boxed(), elected.boxed()]).flat_map(move |trigger| {
            let reference = |key: Key| match split_key(&key) {
                ("", name) => ObjectRef::new_with(name, of_kind.clone()),
                (namespace, name) => ObjectRef::new_with(name, of_kind.clone()).within(namespace),
            };
            stream::iter(match trigger {
                Trigger::One(key) => vec![reference(key)],
                Trigger::All => known.state().iter().map(|object| reference(object.key())).collect(),
            })
        });

    let turns = Arc::new(Turns {
        by_namespace: Turnstiles::default(),
        places: Semaphore::new(R::CONCURRENCY.into()),
    });
    let latest = (store.clone(), resource.clone());
    let reconcile = move |object: Arc<Viewed<R::View>>, failures: Arc<Mutex<HashMap<Key, u32>>>| {
        let (reconciler, others_loaded) = (Arc::clone(&reconciler), others_loaded.clone());
        let (turns, store) = (Arc::clone(&turns), latest.0.clone());
        let reference = ObjectRef::from_obj_with(&*object, latest.1.clone());
        async move {
            let (context, key) = (reconciler.context(), object.key());
            drop(object);
            let _turn = if R::CONCURRENCY > 0 { Some(turns.take(split_key(&key).0).await) } else { None };
            let Some(object) = store.get(&reference) else { return Ok(Action::await_change()) };

            let requeue = match &object.view {
                _ if !context.leadership.is_leader() => Some(LONGEST_BACKOFF),
                _ if !others_loaded.is_open() => None,
                Ok(view) => {
                    // Otherwise one object would take down every controller, and then the next leader's.
                    // The box keeps small the many that wait for a turn.
                    let guarded = AssertUnwindSafe(Box::pin(reconciler.reconcile(&key, view))).catch_unwind();
                    let work = guarded.map(|outcome| {
                        outcome.unwrap_or_else(|_| {
                            tracing::error!(kind, object = &*key, "a reconcile panicked; please report this");
                            Ok(Some(LONGEST_BACKOFF))
                        })
                    });
                    context.undisturbed(context.measure(name, work)).await?
                }
                Err(error) => {
                    tracing::warn!(kind, object = &*key, error, "cannot read an object");
                    None
                }
            };
            lock(&failures).remove(&key);
            Ok::<_, Failed>(requeue.map_or_else(Action::await_change, Action::requeue))
        }
    };
    let retry =
        move |object: Arc<Viewed<R::View>>, error: &Failed, failures: Arc<Mutex<HashMap<Key, u32>>>| {
            tracing::warn!(
                kind,
                object = &*object.key(),
                error = error.to_string(),
                "cannot reconcile, and will retry"
            );
            let mut failures = lock(&failures);
            let count = failures.entry(object.key()).or_default();
            *count = count.saturating_add(1);
            Action::requeue(backoff(*count - 1, LONGEST_BACKOFF))
        };
    Controller::for_stream_with(stream::pending(), store, resource)
        .with_config(Config::default().concurrency(if R::CONCURRENCY > 0 { MAX_IN_LINE } else { 0 }))
        .reconcile_on(triggers)
        .run(reconcile, retry, failures)
        .for_each(|_| std::future::ready(()))
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_namespace_with_a_backlog_delays_another_by_one_round() {
        let turns = Turns { by_namespace: Turnstiles::default(), places: Semaphore::new(16) };
        let began = tokio::time::Instant::now();
        let work = async |namespace: &str| {
            let _turn = turns.take(namespace).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            began.elapsed().as_secs()
        };

        let (greedy, modest) = tokio::join!(join_all((0..1600).map(|_| work("greedy"))), work("modest"));
        assert!(modest <= 2, "{modest}");
        assert_eq!(greedy.iter().max(), Some(&101));
    }
}
