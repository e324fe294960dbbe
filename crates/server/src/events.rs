//! Kubernetes Events, written in the background from a bounded queue that merges repeats.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::Client;
use rustc_hash::FxHashMap;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::Notify;
use windlass_api::{key::split_key, resources};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
};

use crate::{
    Server, audit,
    connection::{Connection, Lane},
    metrics::Counter,
};

/// Events that may wait, and events that are remembered so that a repeat can be counted.
const CAPACITY: usize = 4096;
/// The API server's limit on a note.
const MAX_NOTE: usize = 1024;

/// The object that an event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    pub api_version: &'static str,
    pub kind: &'static str,
    /// `namespace/name`, or a name.
    pub key: Arc<str>,
    pub uid: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub subject: Subject,
    pub warning: bool,
    pub reason: &'static str,
    pub action: &'static str,
    pub note: String,
    /// The component that reports it.
    pub source: Arc<str>,
}

#[derive(Default)]
struct Queue {
    order: VecDeque<Arc<Event>>,
    counts: FxHashMap<Arc<Event>, u32>,
    /// Holds the Event of each warning. The key is a hash, since most are about objects long gone.
    written: FxHashMap<u64, Series>,
    hasher: RandomState,
}

/// An Event in the cluster, and how many occurrences it stands for.
struct Series {
    name: String,
    count: u32,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_events: Notify,
}

impl Queue {
    /// Returns whether the oldest event had to make room.
    fn push(&mut self, event: Event) -> bool {
        if let Some(count) = self.counts.get_mut(&event) {
            *count += 1;
            return false;
        }

        let is_full = self.order.len() == CAPACITY;
        if is_full {
            self.pop();
        }

        let event = Arc::new(event);
        self.counts.insert(Arc::clone(&event), 1);
        self.order.push_back(event);
        is_full
    }

    fn pop(&mut self) -> Option<(Arc<Event>, u32)> {
        self.counts.remove_entry(&self.order.pop_front()?)
    }
}

#[derive(Clone)]
pub struct Recorder {
    shared: Arc<Shared>,
    dropped: Counter,
    client: Client,
    instance: Arc<str>,
}

impl Recorder {
    pub fn new(server: &Server, connection: &Connection) -> Self {
        Self {
            shared: Arc::default(),
            dropped: server
                .metrics
                .add("windlass_events_dropped", "Events that were never written"),
            client: connection.client(Lane::Spare),
            instance: server.identity.as_str().into(),
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.shared
            .queue
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Never waits. The audit log gets it even if the queue has no room.
    pub fn record(&self, mut event: Event) {
        if event.note.len() > MAX_NOTE {
            event
                .note
                .truncate(event.note.floor_char_boundary(MAX_NOTE - 4));
            event.note.push_str(" ...");
        }

        audit::log(audit::Entry {
            decision: event.reason,
            kind: event.subject.kind,
            object: &event.subject.key,
            user: None,
            detail: &event.note,
        });

        let dropped_oldest = self.queue().push(event);
        if dropped_oldest {
            self.dropped.inc();
        }
        self.shared.has_events.notify_one();
    }

    /// Writes events for ever, each after `turn` has resolved, so that other work can go first.
    pub async fn run<Turn: Future<Output = ()>>(self, mut turn: impl FnMut() -> Turn) {
        loop {
            turn().await;
            let next = self.queue().pop();
            let Some((event, count)) = next else {
                self.shared.has_events.notified().await;
                continue;
            };

            let hash = self.queue().hasher.hash_one(&event);
            let before = self.queue().written.remove(&hash);
            match self.write(&event, count, before).await {
                // Only warnings come again and again.
                Ok(series) if event.warning => {
                    let written = &mut self.queue().written;
                    if written.len() >= CAPACITY {
                        written.clear();
                    }
                    written.insert(hash, series);
                }
                Ok(_) => {}
                Err(error) => {
                    self.dropped.inc();
                    tracing::debug!(%error, "cannot write an event");
                }
            }
        }
    }

    /// Adds to the series that was written `before` if it still exists, or else creates an Event.
    async fn write(&self, event: &Event, count: u32, before: Option<Series>) -> ApiResult<Series> {
        let (namespace, name) = split_key(&event.subject.key);
        let event_namespace = if namespace.is_empty() {
            "default"
        } else {
            namespace
        };
        let url = Url::within(resources::EVENTS, event_namespace);
        let now = Timestamp::now();
        let series = |count: u32| json!({"count": count, "lastObservedTime": MicroTime(now)});

        if let Some(before) = before {
            let total = before.count + count;
            let patch = json!({"series": series(total)});
            let event_url = url.clone().join(&before.name);
            match event_url
                .patch::<IgnoredAny>(&self.client, Patch::Merge, &patch)
                .await
            {
                Ok(_) => {
                    return Ok(Series {
                        name: before.name,
                        count: total,
                    });
                }
                Err(ApiError::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }

        let regarding = ObjectReference {
            api_version: Some(event.subject.api_version.to_owned()),
            kind: Some(event.subject.kind.to_owned()),
            namespace: (!namespace.is_empty()).then(|| namespace.to_owned()),
            name: Some(name.to_owned()),
            uid: Some(event.subject.uid.to_string()),
            ..ObjectReference::default()
        };
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let name = format!("{stem}.{:x}", now.as_nanosecond());
        let body = json!({
            "metadata": {"name": name},
            "eventTime": MicroTime(now),
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "action": event.action,
            "note": event.note,
            "regarding": regarding,
            "reportingController": event.source,
            "reportingInstance": self.instance,
            "series": (count > 1).then(|| series(count)),
        });
        url.post::<IgnoredAny>(&self.client, &body).await?;
        Ok(Series { name, count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(note: usize) -> Event {
        let subject = Subject {
            api_version: "v1",
            kind: "Pod",
            key: "a/b".into(),
            uid: "1".into(),
        };
        Event {
            subject,
            warning: true,
            reason: "R",
            action: "A",
            note: note.to_string(),
            source: "test".into(),
        }
    }

    #[test]
    fn repeats_merge_and_a_full_queue_drops_its_oldest() {
        let mut queue = Queue::default();
        for note in 0..CAPACITY {
            assert!(!queue.push(event(note)));
        }
        assert!(!queue.push(event(1)));

        assert!(queue.push(event(CAPACITY)));
        assert_eq!(queue.pop(), Some((Arc::new(event(1)), 2)));
    }
}
