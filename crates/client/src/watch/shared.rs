//! One watch of each resource, however many parts of a program follow it.
//!
//! Each subscriber reads the objects through its own view and keeps its own index, so no object is
//! held whole. A subscriber that stops reading would hold up the others, so it is soon cut off, and
//! has a watch of its own from then on.

use std::collections::HashMap;

use futures::{
    Stream, StreamExt,
    stream::{self, FuturesUnordered},
};
use kube::{Client, api::ApiResource, runtime::watcher::Event};
use tokio::sync::mpsc;
use windlass_api::resources::PODS;

use super::{
    Viewed, Watch, Watchable,
    feed::{self, RawEvent, Scope, Subscriber},
};
use crate::rest::Url;

/// How many events a subscriber may be behind before the watch waits for it.
const BACKLOG: usize = 256;
/// A page is held whole, in several copies, and all resources may be listed at once.
const PAGE_SIZE: u32 = 100;
/// Each page takes a token of the rate limit, and pods are by far the most.
const PODS_PER_PAGE: u32 = 250;

#[derive(Clone)]
pub struct SharedWatches {
    client: Client,
    joins: mpsc::UnboundedSender<Join>,
}

struct Join {
    resource: ApiResource,
    subscriber: Subscriber,
}

impl SharedWatches {
    /// The future runs the watches. Those who subscribe before it starts share the first list too.
    pub fn new(client: Client) -> (Self, impl Future<Output = ()> + Send) {
        let (joins, joined) = mpsc::unbounded_channel();
        let running = run(client.clone(), joined);
        (Self { client, joins }, running)
    }

    /// As [`Watch::new`], but shared. If it is then given any option but the field selector
    /// [`LIVE_PODS`](super::LIVE_PODS), it becomes a watch of its own.
    pub fn watch(&self, resource: impl Into<ApiResource>) -> Watch {
        Watch {
            shared: Some(self.clone()),
            ..Watch::new(&self.client, resource)
        }
    }

    /// Yields when objects of these resources may have changed since it was last read. Unlike a
    /// watch, it may be left unread for any time.
    pub fn any_change<Resources: IntoIterator<Item = ApiResource>>(
        &self,
        resources: Resources,
    ) -> impl Stream<Item = ()> + Send + use<Resources> {
        let (signal, mut signals) = mpsc::channel(1);
        for resource in resources {
            self.join(resource, Subscriber::Signal(signal.clone()));
        }
        stream::poll_fn(move |context| signals.poll_recv(context))
    }

    /// The stream ends if its reader falls behind.
    pub(super) fn events<T: Watchable>(
        &self,
        resource: ApiResource,
        scope: Scope,
    ) -> impl Stream<Item = Event<Viewed<T>>> + Send + use<T> {
        let (sender, mut events) = mpsc::channel(BACKLOG);
        self.join(resource, Subscriber::Events(scope, sender));
        stream::poll_fn(move |context| events.poll_recv(context)).map(|event| read_as(&event))
    }

    fn join(&self, resource: ApiResource, subscriber: Subscriber) {
        // The receiver goes only when the program ends.
        let _ = self.joins.send(Join {
            resource,
            subscriber,
        });
    }
}

fn read_as<T: Watchable>(event: &RawEvent) -> Event<Viewed<T>> {
    match event {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(object.read_as()),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(object.read_as()),
        Event::Delete(object) => Event::Delete(object.read_as()),
    }
}

/// Hands each subscriber to the feed of its resource, which the first one starts.
async fn run(client: Client, mut joins: mpsc::UnboundedReceiver<Join>) {
    let mut feeds = HashMap::new();
    let mut running = FuturesUnordered::new();

    loop {
        let join = tokio::select! {
            biased;
            Some(join) = joins.recv() => join,
            Some(()) = running.next() => continue,
            else => return,
        };

        let feed = feeds.entry(Url::of(&join.resource, "")).or_insert_with(|| {
            let (feed, subscribers) = mpsc::unbounded_channel();
            let page_size = if join.resource == PODS.into() {
                PODS_PER_PAGE
            } else {
                PAGE_SIZE
            };
            let watch = Watch::new(&client, join.resource).in_pages_of(page_size);
            running.push(feed::run(watch, subscribers));
            feed
        });
        // A feed never ends.
        let _ = feed.send(join.subscriber);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use futures::stream::BoxStream;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        mock::{self, Answer},
        watch::{Change, LIVE_PODS},
    };

    type Changes = BoxStream<'static, Change<Value>>;

    /// A cluster with one running pod and one that has failed.
    struct Cluster {
        watches: SharedWatches,
        /// For each list so far, whether it had a field selector.
        lists: Arc<Mutex<Vec<bool>>>,
    }

    impl Cluster {
        fn start() -> Self {
            let lists = Arc::<Mutex<Vec<bool>>>::default();
            let log = Arc::clone(&lists);
            let client = mock::client(move |query| {
                if query.contains("watch=true") {
                    return Answer::Silence;
                }
                let is_narrowed = query.contains("fieldSelector");
                log.lock().unwrap().push(is_narrowed);

                let pod = |phase| json!({"metadata": {"name": phase}, "status": {"phase": phase}});
                let mut items = vec![pod("Running")];
                if !is_narrowed {
                    items.push(pod("Failed"));
                }
                Answer::Json(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
            });

            let (watches, running) = SharedWatches::new(client);
            tokio::spawn(running);
            Self { watches, lists }
        }

        fn live_pods(&self) -> Changes {
            self.watches.watch(PODS).fields(LIVE_PODS).changes().boxed()
        }

        fn all_pods(&self) -> Changes {
            self.watches.watch(PODS).changes().boxed()
        }
    }

    async fn load(changes: &mut Changes) -> Vec<String> {
        let mut names = Vec::new();
        while let Some(Change::Apply(key, _)) = changes.next().await {
            names.push(key.to_string());
        }
        names
    }

    #[tokio::test]
    async fn one_list_gives_each_subscriber_the_pods_that_it_asked_for() {
        let cluster = Cluster::start();
        let mut live = cluster.live_pods();
        let mut all = cluster.all_pods();

        assert_eq!(load(&mut live).await, ["Running"]);
        assert_eq!(load(&mut all).await, ["Running", "Failed"]);
        assert_eq!(*cluster.lists.lock().unwrap(), [false]);
    }

    #[tokio::test]
    async fn a_late_subscriber_gets_a_new_list_that_is_no_news_to_the_first() {
        let cluster = Cluster::start();
        let mut live = cluster.live_pods();
        assert_eq!(load(&mut live).await, ["Running"]);

        assert_eq!(load(&mut cluster.all_pods()).await, ["Running", "Failed"]);
        assert_eq!(*cluster.lists.lock().unwrap(), [true, false]);
        assert!(futures::FutureExt::now_or_never(live.next()).is_none());
    }

    #[tokio::test]
    async fn a_subscriber_that_stops_reading_holds_up_no_other_and_misses_nothing() {
        let names = Vec::from_iter((0..2 * BACKLOG).map(|index| format!("pod-{index}")));
        let items = Vec::from_iter(names.iter().map(|name| json!({"metadata": {"name": name}})));
        let client = mock::client(move |query| {
            if query.contains("watch=true") {
                return Answer::Silence;
            }
            Answer::Json(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
        });

        let (watches, running) = SharedWatches::new(client);
        let mut busy = watches.watch(PODS).changes().boxed();
        let mut reading = watches.watch(PODS).changes().boxed();
        tokio::spawn(running);

        assert_eq!(load(&mut reading).await, names);
        assert_eq!(load(&mut busy).await, names);
    }

    #[tokio::test]
    async fn a_signal_that_nobody_reads_holds_up_no_subscriber() {
        let cluster = Cluster::start();
        let mut signal = cluster.watches.any_change([PODS.into()]).boxed();

        assert_eq!(load(&mut cluster.all_pods()).await, ["Running", "Failed"]);
        assert_eq!(signal.next().await, Some(()));
    }
}
