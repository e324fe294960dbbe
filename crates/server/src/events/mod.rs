//! Kubernetes Events, written in the background from a bounded queue that merges repeats.

mod queue;
mod write;

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use futures::future::join_all;
use jiff::Timestamp;
use kube::Client;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, RwLock};
use windlass_client::{ApiResult, backoff};

use self::{
    queue::{Queue, Queued},
    write::{Series, Write},
};
use crate::{
    Server, audit,
    connection::{Connection, Lane},
    metrics::Counter,
};

/// This many warnings are remembered, so that a repeat can be counted.
const MAX_SERIES: usize = 4096;
const RETRIES: u32 = 6;
const MAX_BACKOFF: Duration = Duration::from_secs(10);
const FLUSH_WRITERS: usize = 16;
/// This is what a server has left to stop in, if its other writes have taken all their time.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(14);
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
struct State {
    queue: Queue,
    /// Holds the Event of each warning. The key is a hash, since most are about objects long gone.
    written: FxHashMap<u64, Series>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    hasher: RandomState,
    has_events: Notify,
    /// Each writer shares this while it has an event in hand.
    writing: RwLock<()>,
}

#[derive(Clone)]
pub struct Recorder {
    shared: Arc<Shared>,
    dropped: Counter,
    spare_client: Client,
    /// This one competes with other requests, for the events that have waited too long.
    overdue_client: Client,
    instance: Arc<str>,
}

impl Recorder {
    pub fn new(server: &Server, connection: &Connection) -> Self {
        Self {
            shared: Arc::default(),
            dropped: server
                .metrics
                .add("windlass_events_dropped", "Events that were never written"),
            spare_client: connection.client(Lane::Spare),
            overdue_client: connection.client(Lane::Normal),
            instance: server.identity.as_str().into(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared
            .state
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

        let dropped = self.state().queue.push(event, Instant::now());
        self.dropped.inc_by(dropped);
        self.shared.has_events.notify_one();
    }

    /// How many events wait to be written.
    pub fn backlog(&self) -> usize {
        self.state().queue.len()
    }

    /// Writes events for ever. Unless one is overdue, it first waits for `turn`, so that other work
    /// can go first.
    pub async fn run<Turn: Future<Output = ()>>(self, mut turn: impl FnMut() -> Turn) {
        loop {
            if !self.state().queue.has_overdue(Instant::now()) {
                turn().await;
            }

            if !self.write_next().await {
                self.shared.has_events.notified().await;
            }
        }
    }

    /// Writes what is left, for some seconds at most. A program calls this before it ends, while
    /// [`run`](Self::run) is still polled.
    pub async fn flush(&self) {
        let writer = async |_| while self.write_next().await {};
        let flushing = async {
            join_all((0..FLUSH_WRITERS).map(writer)).await;
            drop(self.shared.writing.write().await);
        };

        if tokio::time::timeout(FLUSH_TIMEOUT, flushing).await.is_err() {
            tracing::warn!(waiting = self.backlog(), "some Events were not written");
        }
    }

    /// Returns false if there is no event.
    async fn write_next(&self) -> bool {
        let _writing = self.shared.writing.read().await;
        let Some(queued) = self.pop() else {
            return false;
        };

        // Many events may have left only one wake-up, so each writer passes it on.
        self.shared.has_events.notify_one();
        self.deliver(queued).await;
        true
    }

    fn pop(&self) -> Option<Queued> {
        self.state().queue.pop(Instant::now())
    }

    async fn deliver(&self, queued: Queued) {
        // Only warnings come again and again.
        let series_id = queued
            .event
            .warning
            .then(|| self.shared.hasher.hash_one(&queued.event));
        let write = Write {
            event: &queued.event,
            count: queued.count,
            earlier: series_id.and_then(|id| self.state().written.remove(&id)),
            time: Timestamp::now(),
            instance: &self.instance,
        };
        let client = if queued.is_overdue {
            &self.overdue_client
        } else {
            &self.spare_client
        };

        match (send_with_retries(&write, client).await, series_id) {
            (Ok(series), Some(id)) => {
                let written = &mut self.state().written;
                if written.len() == written.capacity() {
                    written.retain(|_, earlier| earlier.is_recent(write.time));
                }
                if written.len() >= MAX_SERIES {
                    written.clear();
                }
                written.insert(id, series);
            }
            (Ok(_), None) => {}
            (Err(error), _) => {
                self.dropped.inc();
                tracing::debug!(%error, "cannot write an event");
            }
        }
    }
}

async fn send_with_retries(write: &Write<'_>, client: &Client) -> ApiResult<Series> {
    for retries in 0..RETRIES {
        match write.send(client).await {
            Err(error) if error.is_inconclusive() => {
                tokio::time::sleep(backoff(retries, MAX_BACKOFF)).await;
            }
            outcome => return outcome,
        }
    }
    write.send(client).await
}
