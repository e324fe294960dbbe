//! Watches that feed plain `apply` and `delete` methods.
//!
//! A relist is turned into the changes that were missed, an object that cannot be read is skipped,
//! and a kind that is not installed counts as empty until it is.

use std::{borrow::Cow, collections::VecDeque, fmt, hash::BuildHasher, time::Duration};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, GroupVersionKind, ObjectMeta},
    core::DynamicResourceScope,
    runtime::watcher::{self, Event},
};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::value::RawValue;
use windlass_api::json::split_api_version;
pub use windlass_api::key::{Key, split_key};

use crate::{
    client::{backoff, refusal},
    outages::Outages,
};

/// This many failures with no event between them are an outage.
const OUTAGE: u32 = 3;

/// The field selector for pods that have not finished.
pub const LIVE_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

pub fn resource(api_version: &str, kind: &str, plural: &str) -> ApiResource {
    let (group, version) = split_api_version(api_version);
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}

#[derive(Debug)]
pub enum Change<T> {
    Apply(Key, T),
    /// Also sent before the `Apply` of an object that was recreated under its name.
    Delete(Key),
    /// Everything that existed when the watch began has been sent. Sent once.
    Loaded,
}

/// An object read through the view `T`, which may have failed, with the identity that kube needs.
#[derive(Clone)]
pub struct Viewed<T> {
    meta: ObjectMeta,
    pub view: Result<T, String>,
}

impl<T> fmt::Debug for Viewed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key())
    }
}

impl<T> Viewed<T> {
    pub fn key(&self) -> Key {
        let name = self.meta.name.as_deref().unwrap_or_default();
        self.meta.namespace.as_ref().map_or_else(
            || name.into(),
            |namespace| format!("{namespace}/{name}").into(),
        )
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Viewed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            name: Option<String>,
            namespace: Option<String>,
            uid: Option<String>,
            resource_version: Option<String>,
        }
        let raw = <&RawValue>::deserialize(deserializer)?.get();
        let head: Head = serde_json::from_str(raw).map_err(serde::de::Error::custom)?;
        let Identity {
            name,
            namespace,
            uid,
            resource_version,
        } = head.metadata;
        Ok(Self {
            meta: ObjectMeta {
                name,
                namespace,
                uid,
                resource_version,
                ..ObjectMeta::default()
            },
            view: serde_json::from_str(raw).map_err(|error| error.to_string()),
        })
    }
}

impl<T> Resource for Viewed<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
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
}

impl Watch {
    /// Every object of a resource, in every namespace.
    pub fn new(client: &Client, resource: ApiResource) -> Self {
        Self {
            client: client.clone(),
            resource,
            namespace: None,
            config: watcher::Config::default(),
            outages: None,
            is_optional: false,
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

    /// One object. RBAC can limit such a watch to that name.
    pub fn named(self, name: &str) -> Self {
        self.fields(&format!("metadata.name={name}"))
    }

    /// For a consumer that must know when it is out of date. An outage ends with a list, since a
    /// watch that resumes gives no sign of it.
    pub fn reporting_to(self, outages: &Outages) -> Self {
        Self {
            outages: Some(outages.clone()),
            ..self
        }
    }

    /// For a kind that only adds to what a consumer says: while it is forbidden, it counts as empty.
    pub fn optional(self) -> Self {
        Self {
            is_optional: true,
            ..self
        }
    }

    /// kube's own events, with errors logged and waited out.
    pub fn events<T: Watchable>(self) -> impl Stream<Item = Event<Viewed<T>>> + Send {
        let api = match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client, namespace, &self.resource),
            None => Api::all_with(self.client, &self.resource),
        };
        let is_optional = self.is_optional;
        let start = move || watcher::watcher(api.clone(), self.config.clone()).boxed();
        let state = (start(), start, self.resource.plural, self.outages, 0);
        let batches = stream::unfold(
            state,
            move |(mut source, start, resource, outages, mut failures)| async move {
                if failures > 0 {
                    tokio::time::sleep(backoff(failures - 1, Duration::from_secs(5))).await;
                }
                let error = loop {
                    match source.next().await? {
                        // `Init` comes before the list is even asked for, so it is no sign of health.
                        Ok(Event::Init) if failures > 0 => {}
                        Ok(event) => {
                            let restarted = failures > 0
                                && matches!(event, Event::InitApply(_) | Event::InitDone);
                            let events = [restarted.then_some(Event::Init), Some(event)];
                            if let (Some(outages), Some(Event::InitDone)) = (&outages, &events[1]) {
                                outages.end(&resource);
                            }
                            return Some((events, (source, start, resource, outages, 0)));
                        }
                        Err(error) => break error,
                    }
                };
                let events = match &error {
                    watcher::Error::InitialListFailed(cause)
                    | watcher::Error::WatchStartFailed(cause)
                        if refusal(cause) == Some(404)
                            || is_optional && refusal(cause) == Some(403) =>
                    {
                        if failures == 0 && refusal(cause) == Some(403) {
                            tracing::warn!(
                                resource,
                                "these may not be read, and are taken to be absent"
                            );
                        }
                        source = start();
                        outages.iter().for_each(|outages| outages.end(&resource));
                        [Some(Event::Init), Some(Event::InitDone)]
                    }
                    watcher::Error::WatchError(status) if status.code == 410 => [None, None],
                    _ => {
                        tracing::warn!(resource, %error, "a watch failed, and will resume");
                        if let Some(outages) = outages.as_ref().filter(|_| failures + 1 >= OUTAGE) {
                            outages.begin(&resource);
                            source = start();
                        }
                        [None, None]
                    }
                };
                failures += 1;
                Some((events, (source, start, resource, outages, failures)))
            },
        );
        batches.flat_map(|events| stream::iter(events.into_iter().flatten()))
    }

    /// The changes to the watched objects, for ever.
    pub fn changes<T: Watchable>(self) -> impl Stream<Item = Change<T>> + Send {
        let mut known = Known {
            resource: self.resource.plural.clone(),
            ..Known::default()
        };
        self.events()
            .flat_map(move |event| stream::iter(known.changes(event)))
    }
}

/// Changes from several watches that were ready at once.
pub struct Batch<Tag, T> {
    /// Each with the tag of its watch; `None` for an object that is gone.
    pub changes: Vec<(Tag, Key, Option<T>)>,
    /// Whether every watch has sent all that existed when it began.
    pub is_loaded: bool,
}

/// Follows several watches as one.
pub fn together<Tag: Copy + Send + 'static, T: Watchable>(
    watches: impl IntoIterator<Item = (Tag, Watch)>,
) -> BoxStream<'static, Batch<Tag, T>> {
    let tagged =
        |(tag, watch): (Tag, Watch)| watch.changes().map(move |change| (tag, change)).boxed();
    let all = stream::select_all(watches.into_iter().map(tagged));
    let mut loading = all.len();
    let batch = move |ready: Vec<(Tag, Change<T>)>| {
        let mut changes = Vec::with_capacity(ready.len());
        for (tag, change) in ready {
            match change {
                Change::Apply(key, object) => changes.push((tag, key, Some(object))),
                Change::Delete(key) => changes.push((tag, key, None)),
                Change::Loaded => loading -= 1,
            }
        }
        Batch {
            changes,
            is_loaded: loading == 0,
        }
    };
    all.ready_chunks(256).map(batch).boxed()
}

/// A type through which watched objects can be read.
pub trait Watchable: DeserializeOwned + Clone + Send + 'static {}

impl<T: DeserializeOwned + Clone + Send + 'static> Watchable for T {}

/// What the consumer has been told, in as little memory as will do.
#[derive(Default)]
struct Known {
    resource: String,
    objects: FxHashMap<Key, Seen>,
    list: u32,
    loaded: bool,
}

struct Seen {
    uid: u64,
    version: u64,
    list: u32,
}

impl Known {
    fn changes<T>(&mut self, event: Event<Viewed<T>>) -> VecDeque<Change<T>> {
        let mut changes = VecDeque::new();
        match event {
            Event::Init => self.list += 1,
            Event::Apply(object) | Event::InitApply(object) => {
                let [uid, version] = [&object.meta.uid, &object.meta.resource_version]
                    .map(|part| FxBuildHasher.hash_one(part));
                // Reusing the stored key lets the consumer share its text.
                let key = object.key();
                let (key, before) = match self.objects.remove_entry(&key) {
                    Some((key, before)) => (key, Some(before)),
                    None => (key, None),
                };
                self.objects.insert(
                    key.clone(),
                    Seen {
                        uid,
                        version,
                        list: self.list,
                    },
                );
                match before {
                    Some(before) if before.uid != uid => {
                        changes.push_back(Change::Delete(key.clone()))
                    }
                    Some(before) if before.version == version => return changes,
                    _ => {}
                }
                match object.view {
                    Ok(view) => changes.push_back(Change::Apply(key, view)),
                    Err(error) => {
                        tracing::warn!(
                            self.resource,
                            object = &*key,
                            error,
                            "cannot read an object"
                        )
                    }
                }
            }
            Event::Delete(object) => {
                changes.extend(
                    self.objects
                        .remove_entry(&object.key())
                        .map(|(key, _)| Change::Delete(key)),
                );
            }
            Event::InitDone => {
                let gone = self.objects.extract_if(|_, seen| seen.list != self.list);
                changes.extend(gone.map(|(key, _)| Change::Delete(key)));
                changes
                    .extend((!std::mem::replace(&mut self.loaded, true)).then_some(Change::Loaded));
            }
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize)]
    struct Size {
        #[allow(dead_code)]
        size: u32,
    }

    fn list(known: &mut Known, objects: &[(&str, &str, &str)]) -> Vec<String> {
        let read = |(name, uid, size): &(&str, &str, &str)| {
            let metadata =
                format!(r#"{{"name": "{name}", "uid": "{uid}", "resourceVersion": "{size}"}}"#);
            Event::InitApply(
                serde_json::from_str(&format!(r#"{{"metadata": {metadata}, "size": {size}}}"#))
                    .unwrap(),
            )
        };
        let events = [Event::Init]
            .into_iter()
            .chain(objects.iter().map(read))
            .chain([Event::InitDone]);
        let describe = |change: Change<Size>| match change {
            Change::Apply(key, _) => format!("apply {key}"),
            Change::Delete(key) => format!("delete {key}"),
            Change::Loaded => "loaded".to_owned(),
        };
        events
            .flat_map(|event| known.changes(event))
            .map(describe)
            .collect()
    }

    #[test]
    fn a_relist_yields_exactly_what_was_missed() {
        let mut known = Known::default();
        list(
            &mut known,
            &[
                ("same", "1", "1"),
                ("edited", "2", "1"),
                ("recreated", "3", "1"),
                ("gone", "4", "1"),
            ],
        );
        let changes = list(
            &mut known,
            &[
                ("same", "1", "1"),
                ("edited", "2", "2"),
                ("recreated", "5", "2"),
            ],
        );
        assert_eq!(
            changes,
            [
                "apply edited",
                "delete recreated",
                "apply recreated",
                "delete gone"
            ]
        );
    }

    #[test]
    fn an_unreadable_object_does_not_stop_the_others() {
        assert_eq!(
            list(
                &mut Known::default(),
                &[("bad", "1", "-1"), ("good", "2", "1")]
            ),
            ["apply good", "loaded"]
        );
    }
}
