//! What every controller works with.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use kube::Client;
use tokio::sync::RwLock;
use windlass_api::{API_VERSION, key::Key, matching::glob};
use windlass_client::ApiResult;
use windlass_server::{
    Server,
    connection::Lane,
    events::{Event, Recorder, Subject},
    health::Health,
    lease::Leadership,
    metrics::{Counter, Durations, Labelled},
};

/// Every step can be repeated, so one that waits for a slow source need not keep the next leader
/// waiting.
const DRAIN: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Context {
    /// Writes only while this replica leads.
    pub client: Client,
    /// For work that can wait, such as audits.
    pub spare_client: Client,
    pub leadership: Leadership,
    pub recorder: Recorder,
    pub health: Health,
    exempt: Arc<[String]>,
    /// Each reconcile reads it; a drain takes it for good.
    working: Arc<RwLock<()>>,
    reconciles: Labelled<2, Counter>,
    durations: Durations<1>,
}

/// Nothing that we keep under a lock is left half changed by a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Context {
    pub fn new(server: &Server, leadership: Leadership, exempt: Vec<String>) -> Self {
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
            leadership,
        }
    }

    pub fn is_exempt(&self, namespace: &str) -> bool {
        self.exempt.iter().any(|pattern| glob(pattern, namespace))
    }

    /// Leaves an Event on one of our objects, given by its kind, key and UID.
    pub fn record(
        &self,
        (kind, key, uid): (&'static str, &Key, &str),
        warning: bool,
        reason: &'static str,
        note: String,
    ) {
        let subject = Subject {
            api_version: API_VERSION,
            kind,
            key: key.clone(),
            uid: uid.into(),
        };
        let source = "windlass-controller".into();
        self.recorder.record(Event {
            subject,
            warning,
            reason,
            action: "Reconcile",
            note,
            source,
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
