//! kube-runtime's Controller, set up the same way for each of our kinds.

use std::{
    collections::{HashMap, HashSet},
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{
    FutureExt, Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    ResourceExt,
    api::ApiResource,
    runtime::{
        Controller,
        controller::{self, Action, Config},
        reflector::{ObjectRef, Store, store::Writer},
        watcher::Event,
    },
};
use tokio::sync::mpsc;
use windlass_api::resources::Resource;
use windlass_client::{
    ApiError, ApiResult, backoff,
    watch::{Key, Viewed, Watchable, split_key},
};
use windlass_server::{health::Gate, lease::Leadership};

use crate::{
    context::{Context, lock},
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
    /// The controller's name in metrics.
    const NAME: &str;
    const RESOURCE: Resource;
    /// How many objects are reconciled at once, if there is a limit. Namespaces take turns.
    const CONCURRENCY: Option<u16> = Some(16);

    fn context(&self) -> &Context;

    /// Drops what is remembered of an object that is gone.
    fn forget(&self, _key: &Key) {}

    fn reconcile(
        &self,
        key: &Key,
        object: &Self::View,
    ) -> impl Future<Output = ApiResult<Requeue>> + Send;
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

/// What the reconciles of one kind share.
struct Runner<R> {
    reconciler: Arc<R>,
    others_loaded: Gate,
    /// How many times in a row each object has failed.
    failures: Mutex<HashMap<Key, u32>>,
}

impl<R: Reconciler> Runner<R> {
    #[tracing::instrument(
        level = "debug",
        skip_all,
        fields(kind = R::RESOURCE.kind, object = &**key)
    )]
    async fn reconcile(&self, key: &Key, object: &Viewed<R::View>) -> ApiResult<Requeue> {
        let context = self.reconciler.context();
        if !context.leadership.is_leader() {
            return Ok(Some(LONGEST_BACKOFF));
        }
        if !self.others_loaded.is_open() {
            return Ok(None);
        }

        match &object.view {
            Ok(view) => {
                let work = self.reconcile_catching_panic(key, view);
                let requeue = context.undisturbed(context.measure(R::NAME, work)).await?;
                tracing::debug!(?requeue, "reconciled");
                Ok(requeue)
            }
            Err(error) => {
                tracing::warn!(
                    kind = R::RESOURCE.kind,
                    object = &**key, %error, "cannot read an object"
                );
                Ok(None)
            }
        }
    }

    /// Without this, one object could take down every controller, and then the next leader's.
    async fn reconcile_catching_panic(&self, key: &Key, view: &R::View) -> ApiResult<Requeue> {
        let work = AssertUnwindSafe(self.reconciler.reconcile(key, view));
        work.catch_unwind().await.unwrap_or_else(|_| {
            tracing::error!(
                kind = R::RESOURCE.kind,
                object = &**key,
                "a reconcile panicked; please report this"
            );
            Ok(Some(LONGEST_BACKOFF))
        })
    }

    fn retry(&self, key: Key, error: &ApiError) -> Action {
        tracing::warn!(
            kind = R::RESOURCE.kind,
            object = &*key,
            error = error.to_string(),
            "cannot reconcile, and will retry"
        );

        let mut failures = lock(&self.failures);
        let count = failures.entry(key).or_default();
        *count = count.saturating_add(1);
        Action::requeue(backoff(*count - 1, LONGEST_BACKOFF))
    }

    fn forget(&self, key: &Key) {
        self.reconciler.forget(key);
        lock(&self.failures).remove(key);
    }
}

fn keys<V: Watchable + Sync>(store: &Store<Viewed<V>>) -> HashSet<Key> {
    store.state().iter().map(|object| object.key()).collect()
}

/// The store keeps the old objects until a relist ends. A clone shares its large parts with them.
fn reuse_if_unchanged<V: Watchable + Sync>(
    listed: &mut Viewed<V>,
    store: &Store<Viewed<V>>,
    resource: Resource,
) {
    if let Some(stored) = store.get(&reference(&listed.key(), &resource.into()))
        && stored.uid() == listed.uid()
        && stored.resource_version() == listed.resource_version()
    {
        *listed = Viewed::clone(&stored);
    }
}

/// Fills the store with the objects of the reconciler's kind, and triggers those that change.
fn follow_kind<R: Reconciler>(
    runner: Arc<Runner<R>>,
    mut writer: Writer<Viewed<R::View>>,
) -> BoxStream<'static, Trigger> {
    let context = runner.reconciler.context();
    let loaded = context.health.gate(R::RESOURCE.plural);
    let events = context.watches.watch(R::RESOURCE).events();
    let store = writer.as_reader();

    let triggers = events.filter_map(move |mut event| {
        if let Event::InitApply(listed) = &mut event {
            reuse_if_unchanged(listed, &store, R::RESOURCE);
        }

        // A relist gives no event for an object that was deleted while the watch was down.
        let before_relist = matches!(event, Event::InitDone).then(|| keys(&store));
        writer.apply_watcher_event(&event);
        if let Some(before) = before_relist {
            for gone in before.difference(&keys(&store)) {
                runner.forget(gone);
            }
        }

        std::future::ready(match event {
            Event::Apply(object) => Some(Trigger::One(object.key())),
            Event::Delete(object) => {
                runner.forget(&object.key());
                None
            }
            Event::InitDone => {
                loaded.open();
                Some(Trigger::All)
            }
            _ => None,
        })
    });
    triggers.boxed()
}

/// Triggers every object whenever this replica gains or loses the lead.
fn follow_leadership(leadership: Leadership) -> BoxStream<'static, Trigger> {
    let changes = stream::unfold((leadership, false), async |(mut leadership, led)| {
        leadership.wait_until(!led).await;
        Some((Trigger::All, (leadership, !led)))
    });
    changes.boxed()
}

fn reference<V: Watchable>(key: &Key, resource: &ApiResource) -> ObjectRef<Viewed<V>> {
    let (namespace, name) = split_key(key);
    let reference = ObjectRef::new_with(name, resource.clone());
    if namespace.is_empty() {
        reference
    } else {
        reference.within(namespace)
    }
}

/// Reconciles for ever. `others` follows whatever else the reconciler reads; it must trigger all
/// objects, and open `others_loaded`, once its caches are full.
pub fn start<R: Reconciler>(
    reconciler: Arc<R>,
    others: impl Stream<Item = Trigger> + Send + 'static,
    others_loaded: Gate,
) -> impl Future<Output = ()> + Send {
    let leadership = reconciler.context().leadership.clone();
    let runner = Arc::new(Runner {
        reconciler,
        others_loaded,
        failures: Mutex::default(),
    });
    let writer = Writer::<Viewed<R::View>>::new(ApiResource::from(R::RESOURCE));
    let store = writer.as_reader();

    let (calls, mut called) = mpsc::unbounded_channel();
    let turns = Turns::new(R::CONCURRENCY.map_or(usize::MAX, usize::from));
    let places = Arc::new(Places {
        turns: Mutex::new(turns),
        calls,
    });

    let triggers = stream::select_all([
        follow_kind(Arc::clone(&runner), writer),
        others.boxed(),
        follow_leadership(leadership),
        stream::poll_fn(move |waker| called.poll_recv(waker)).boxed(),
    ]);
    let references = triggers.flat_map({
        let store = store.clone();
        let resource = ApiResource::from(R::RESOURCE);
        move |trigger| {
            stream::iter(match trigger {
                Trigger::One(key) => vec![reference(&key, &resource)],
                Trigger::All => store
                    .state()
                    .iter()
                    .map(|object| reference(&object.key(), &resource))
                    .collect(),
            })
        }
    });

    let offered = Arc::clone(&places);
    let reconcile = move |object: Arc<Viewed<R::View>>, runner: Arc<Runner<R>>| {
        let key = object.key();
        let place = offered.take(&key);
        async move {
            let Some(_place) = place else {
                return Ok(Action::await_change());
            };
            let requeue = runner.reconcile(&key, &object).await?;
            lock(&runner.failures).remove(&key);
            Ok::<_, ApiError>(requeue.map_or_else(Action::await_change, Action::requeue))
        }
    };
    let retry = |object: Arc<Viewed<R::View>>, error: &ApiError, runner: Arc<Runner<R>>| {
        runner.retry(object.key(), error)
    };

    // kube runs twice as many as there are places, so that objects can get in line while all are
    // taken. For kube, 0 means no limit.
    let concurrency = R::CONCURRENCY.map_or(0, |places| places * 2);
    Controller::for_stream_with(stream::pending(), store, ApiResource::from(R::RESOURCE))
        .with_config(Config::default().concurrency(concurrency))
        .reconcile_on(references)
        .run(reconcile, retry, runner)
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
