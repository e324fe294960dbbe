//! What every controller works with.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use kube::Client;
use tokio::sync::RwLock;
use windlass_api::{key::Key, matching::glob, resources::Resource};
use windlass_client::{ApiResult, watch::SharedWatches};
use windlass_server::{
    Server,
    connection::Lane,
    events::{self, Recorder},
    health::Health,
    lease::Leadership,
    metrics::{Counter, Durations, Labelled},
};

use crate::event::Event;

/// Every step can be repeated, so one that waits for a slow source need not keep the next leader
/// waiting.
const DRAIN: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Context {
    /// Writes only while this replica leads.
    pub client: Client,
    /// For work that can wait, such as audits.
    pub spare_client: Client,
    /// Each resource is watched once, however many controllers follow it.
    pub watches: SharedWatches,
    pub leadership: Leadership,
    pub recorder: Recorder,
    pub health: Health,
    exempt: Arc<[String]>,
    /// Each reconcile reads it; a drain takes it for good.
    working: Arc<RwLock<()>>,
    reconciles: Labelled<2, Counter>,
    durations: Durations<1>,
}

/// One of our objects, as an Event names it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub resource: Resource,
    pub key: &'a Key,
    pub uid: &'a str,
}

/// Nothing that we keep under a lock is left half changed by a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Context {
    pub fn new(
        server: &Server,
        leadership: Leadership,
        watches: SharedWatches,
        exempt: Vec<String>,
    ) -> Self {
        Self {
            client: server.connection.fenced_client(Lane::Normal, &leadership),
            spare_client: server.connection.fenced_client(Lane::Spare, &leadership),
            recorder: Recorder::new(server, &server.connection),
            health: server.health.clone(),
            exempt: exempt
                .into_iter()
                .chain([server.namespace.clone()])
                .collect(),
            working: Arc::default(),
            reconciles: server.metrics.add(
                "windlass_reconciles",
                "Reconciles, by controller and result",
            ),
            durations: server
                .metrics
                .durations("windlass_reconcile_duration_seconds", "Time to reconcile"),
            watches,
            leadership,
        }
    }

    pub fn is_exempt(&self, namespace: &str) -> bool {
        self.exempt.iter().any(|pattern| glob(pattern, namespace))
    }

    pub fn record(&self, subject: Subject<'_>, event: Event) {
        self.recorder.record(events::Event {
            subject: events::Subject {
                api_version: subject.resource.api_version,
                kind: subject.resource.kind,
                key: subject.key.clone(),
                uid: subject.uid.into(),
            },
            warning: event.is_warning,
            reason: event.reason,
            action: "Reconcile",
            note: event.note,
            source: "windlass-controller".into(),
        });
    }

    /// Counts and times one piece of work.
    pub async fn measure<T>(
        &self,
        controller: &'static str,
        work: impl Future<Output = ApiResult<T>>,
    ) -> ApiResult<T> {
        let began = Instant::now();
        let outcome = work.await;
        let result = if outcome.is_ok() { "success" } else { "error" };
        self.reconciles
            .get_or_create(&[("controller", controller), ("result", result)])
            .inc();
        self.durations
            .get_or_create(&[("controller", controller)])
            .observe(began.elapsed().as_secs_f64());
        outcome
    }

    /// A drain waits a little for `work`.
    pub async fn undisturbed<T>(&self, work: impl Future<Output = T>) -> T {
        let _working = self.working.read().await;
        work.await
    }

    /// Lets no more work begin.
    pub async fn drain(&self) {
        std::mem::forget(tokio::time::timeout(DRAIN, self.working.write()).await);
    }
}
