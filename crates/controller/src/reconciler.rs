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
    controller::{self, Action, Config},
    reflector::{ObjectRef, store::Writer},
    watcher::Event,
};
use tokio::sync::mpsc;
use windlass_api::API_VERSION;
use windlass_service::{
    client::backoff,
    health::Gate,
    watch::{Key, Viewed, Watch, Watchable, resource, split_key},
};

use crate::{
    context::{Context, Failed, lock},
    turns::Turns,
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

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

/// An object that finds no place leaves kube's queue, and is triggered again when its turn comes.
struct Places {
    turns: Mutex<Turns>,
    calls: mpsc::UnboundedSender<Trigger>,
}

struct Place(Arc<Places>);

impl Places {
    fn take(self: &Arc<Self>, key: &Key) -> Option<Place> {
        let is_free = lock(&self.turns).take(key);
        is_free.then(|| Place(Arc::clone(self)))
    }

    fn call(&self, next: Option<Key>) {
        if let Some(key) = next {
            // The receiver goes only with the whole controller.
            let _ = self.calls.send(Trigger::One(key));
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.call(lock(&self.0.turns).give_back());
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
    let (resource, loaded) = (
        resource(API_VERSION, kind, plural),
        context.health.gate(plural),
    );
    let mut writer = Writer::<Viewed<R::View>>::new(resource.clone());
    let store = writer.as_reader();
    let failures: Arc<Mutex<HashMap<Key, u32>>> = Arc::default();
    let (stored, keeper, failed) = (
        store.clone(),
        Arc::clone(&reconciler),
        Arc::clone(&failures),
    );
    let own = Watch::new(&context.client, resource.clone())
        .events()
        .filter_map(move |event| {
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
    let elected = stream::unfold(
        (context.leadership.clone(), false),
        async |(mut leadership, led)| {
            leadership.wait_until(!led).await;
            Some((Trigger::All, (leadership, !led)))
        },
    );
    let (known, of_kind) = (store.clone(), resource.clone());
    let (calls, mut called) = mpsc::unbounded_channel();
    let called = stream::poll_fn(move |waker| called.poll_recv(waker));
    let triggers =
        stream::select_all([own.boxed(), others.boxed(), elected.boxed(), called.boxed()])
            .flat_map(move |trigger| {
                let reference = |key: Key| match split_key(&key) {
                    ("", name) => ObjectRef::new_with(name, of_kind.clone()),
                    (namespace, name) => {
                        ObjectRef::new_with(name, of_kind.clone()).within(namespace)
                    }
                };
                stream::iter(match trigger {
                    Trigger::One(key) => vec![reference(key)],
                    Trigger::All => known
                        .state()
                        .iter()
                        .map(|object| reference(object.key()))
                        .collect(),
                })
            });

    let count = if R::CONCURRENCY == 0 {
        usize::MAX
    } else {
        R::CONCURRENCY.into()
    };
    let places = Arc::new(Places {
        turns: Mutex::new(Turns::new(count)),
        calls,
    });
    let offered = Arc::clone(&places);
    let reconcile = move |object: Arc<Viewed<R::View>>, failures: Arc<Mutex<HashMap<Key, u32>>>| {
        let reconciler = Arc::clone(&reconciler);
        let others_loaded = others_loaded.clone();
        let key = object.key();
        let place = offered.take(&key);
        async move {
            let Some(_place) = place else {
                return Ok(Action::await_change());
            };
            let context = reconciler.context();

            let requeue = match &object.view {
                _ if !context.leadership.is_leader() => Some(LONGEST_BACKOFF),
                _ if !others_loaded.is_open() => None,
                Ok(view) => {
                    // Otherwise one object would take down every controller, and then the next leader's.
                    let guarded = AssertUnwindSafe(reconciler.reconcile(&key, view)).catch_unwind();
                    let work = guarded.map(|outcome| {
                        outcome.unwrap_or_else(|_| {
                            tracing::error!(
                                kind,
                                object = &*key,
                                "a reconcile panicked; please report this"
                            );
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
    let retry = move |object: Arc<Viewed<R::View>>,
                      error: &Failed,
                      failures: Arc<Mutex<HashMap<Key, u32>>>| {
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
        // Twice the places, so that objects can get in line while all are taken.
        .with_config(Config::default().concurrency(R::CONCURRENCY * 2))
        .reconcile_on(triggers)
        .run(reconcile, retry, failures)
        .for_each(move |outcome| {
            if let Err(controller::Error::ObjectNotFound(gone)) = outcome {
                let key = match &gone.namespace {
                    Some(namespace) => format!("{namespace}/{}", gone.name),
                    None => gone.name.clone(),
                };
                places.call(lock(&places.turns).pass_on(&key.into()));
            }
            std::future::ready(())
        })
}
