//! Watches that feed plain `apply` and `delete` methods.
//!
//! A relist is turned into the changes that were missed, an object that cannot be read is skipped,
//! and a kind that is not installed counts as empty until it is.

mod feed;
mod known;
mod retry;
mod shared;
mod viewed;

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Client,
    api::ApiResource,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
pub use windlass_api::key::{Key, split_key};

use self::{feed::Scope, known::Known, retry::RetryingWatcher};
pub use self::{shared::SharedWatches, viewed::Viewed};
use crate::outages::Outages;

/// The field selector for pods that have not finished.
pub const LIVE_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

#[derive(Debug)]
pub enum Change<T> {
    Apply(Key, T),
    /// Also sent before the `Apply` of an object that was recreated under its name.
    Delete(Key),
    /// Everything that existed when the watch began has been sent. Sent once.
    Loaded,
}

/// What to watch.
#[derive(Clone)]
pub struct Watch {
    client: Client,
    resource: ApiResource,
    namespace: Option<String>,
    config: watcher::Config,
    outages: Option<Outages>,
    is_optional: bool,
    shared: Option<SharedWatches>,
}

impl Watch {
    /// Watches every object of a resource, in every namespace.
    pub fn new(client: &Client, resource: impl Into<ApiResource>) -> Self {
        Self {
            client: client.clone(),
            resource: resource.into(),
            namespace: None,
            config: watcher::Config::default(),
            outages: None,
            is_optional: false,
            shared: None,
        }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.to_owned()),
            ..self
        }
    }

    pub fn fields(self, selector: &str) -> Self {
        Self {
            config: self.config.fields(selector),
            ..self
        }
    }

    pub fn labels(self, selector: &str) -> Self {
        Self {
            config: self.config.labels(selector),
            ..self
        }
    }

    /// Lists this many objects with each request, and not 500.
    pub fn in_pages_of(self, size: u32) -> Self {
        Self {
            config: self.config.page_size(size),
            ..self
        }
    }

    /// Watches one object. RBAC can limit such a watch to that name.
    pub fn named(self, name: &str) -> Self {
        self.fields(&format!("metadata.name={name}"))
    }

    /// Records outages, for a consumer that must know when it is out of date. An outage ends with
    /// a list, since a watch that resumes gives no sign of it.
    pub fn reporting_to(self, outages: &Outages) -> Self {
        Self {
            outages: Some(outages.clone()),
            ..self
        }
    }

    /// Counts the kind as empty while it is forbidden, for a consumer that can do without it.
    pub fn optional(self) -> Self {
        Self {
            is_optional: true,
            ..self
        }
    }

    /// What this asks of a shared watch, unless it needs a watch of its own.
    fn shared_scope(&self) -> Option<Scope> {
        let is_narrowed = self.namespace.is_some() || self.config.label_selector.is_some();
        if is_narrowed || self.outages.is_some() || self.is_optional {
            return None;
        }

        match self.config.field_selector.as_deref() {
            None => Some(Scope::All),
            Some(LIVE_PODS) => Some(Scope::LivePods),
            Some(_) => None,
        }
    }

    /// kube's own events, with errors logged and waited out.
    pub fn events<T: Watchable>(self) -> impl Stream<Item = Event<Viewed<T>>> + Send {
        if let Some(shared) = &self.shared
            && let Some(scope) = self.shared_scope()
        {
            // A subscriber that has fallen behind is cut off, and goes on by itself with a list.
            let shared_events = shared.events(self.resource.clone(), scope);
            return shared_events.chain(self.own_events()).left_stream();
        }

        self.own_events().right_stream()
    }

    /// The events of a watch that is not shared. It makes no request until it is first read.
    fn own_events<T: Watchable>(self) -> impl Stream<Item = Event<Viewed<T>>> + Send {
        let batches = stream::unfold(RetryingWatcher::<T>::new(self), |mut watcher| async move {
            let events = watcher.next_events().await?;
            Some((events, watcher))
        });
        batches.flat_map(|events| stream::iter(events.into_iter().flatten()))
    }

    /// The changes to the watched objects, for ever.
    pub fn changes<T: Watchable>(self) -> impl Stream<Item = Change<T>> + Send {
        let mut known = Known::new(self.resource.plural.clone());
        self.events()
            .flat_map(move |event| stream::iter(known.changes(event)))
    }
}

/// Changes from several watches that were ready at once.
pub struct Batch<Tag, T> {
    pub changes: Vec<Changed<Tag, T>>,
    /// Whether every watch has sent all that existed when it began.
    pub is_loaded: bool,
}

/// One object of a [`Batch`].
pub struct Changed<Tag, T> {
    /// The tag of its watch.
    pub tag: Tag,
    pub key: Key,
    /// This is `None` if the object is gone.
    pub object: Option<T>,
}

/// Follows several watches as one.
pub fn together<Tag: Copy + Send + 'static, T: Watchable>(
    watches: impl IntoIterator<Item = (Tag, Watch)>,
) -> BoxStream<'static, Batch<Tag, T>> {
    let tagged =
        |(tag, watch): (Tag, Watch)| watch.changes().map(move |change| (tag, change)).boxed();
    let merged = stream::select_all(watches.into_iter().map(tagged));

    let mut loading = merged.len();
    let batch = move |ready: Vec<(Tag, Change<T>)>| {
        let mut changes = Vec::with_capacity(ready.len());
        for (tag, change) in ready {
            match change {
                Change::Apply(key, object) => changes.push(Changed {
                    tag,
                    key,
                    object: Some(object),
                }),
                Change::Delete(key) => changes.push(Changed {
                    tag,
                    key,
                    object: None,
                }),
                Change::Loaded => loading -= 1,
            }
        }
        Batch {
            changes,
            is_loaded: loading == 0,
        }
    };

    merged.ready_chunks(256).map(batch).boxed()
}

/// A type through which watched objects can be read.
pub trait Watchable: Clone + Send + 'static {
    fn read(object: &RawValue) -> serde_json::Result<Self>;
}

impl<T: DeserializeOwned + Clone + Send + 'static> Watchable for T {
    fn read(object: &RawValue) -> serde_json::Result<Self> {
        serde_json::from_str(object.get())
    }
}

/// An object's JSON, for a consumer that parses it itself. It is copied, and not scanned again.
#[derive(Clone)]
pub struct Unparsed(pub Box<RawValue>);

impl Unparsed {
    pub fn text(&self) -> &str {
        self.0.get()
    }
}

impl Watchable for Unparsed {
    fn read(object: &RawValue) -> serde_json::Result<Self> {
        Ok(Self(object.to_owned()))
    }
}
