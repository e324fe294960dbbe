//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

use crate::{leadership::Leadership, metrics::Metrics};

/// Where a replica tells the others who it is, and whether it leads.
pub const REPLICA_PATH: &str = "/replica";

/// A server whose runtime has run nothing new for this long is dead.
const STALL_LIMIT: Duration = Duration::from_secs(30);
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A server is ready once all of its gates are open, and until it drains.
#[derive(Clone)]
pub struct Health {
    closed: Arc<Mutex<BTreeSet<&'static str>>>,
    shutdown: CancellationToken,
    replica: Arc<OnceLock<Replica>>,
}

struct Replica {
    identity: String,
    leadership: Leadership,
}

impl Replica {
    fn to_json(&self) -> String {
        let leads = self.leadership.is_leader();
        serde_json::json!({"identity": self.identity, "leads": leads}).to_string()
    }
}

/// One thing that readiness waits for.
#[derive(Clone)]
pub struct Gate {
    name: &'static str,
    health: Health,
}

impl Gate {
    pub fn open(&self) {
        self.health.closed().remove(self.name);
    }

    pub fn close(&self) {
        self.health.closed().insert(self.name);
    }

    pub fn is_open(&self) -> bool {
        !self.health.closed().contains(self.name)
    }
}

impl Health {
    pub(crate) fn new(shutdown: CancellationToken) -> Self {
        Self {
            closed: Arc::default(),
            shutdown,
            replica: Arc::default(),
        }
    }

    pub fn introduce(&self, identity: &str, leadership: Leadership) {
        self.replica.get_or_init(|| Replica {
            identity: identity.to_owned(),
            leadership,
        });
    }

    pub fn gate(&self, name: &'static str) -> Gate {
        self.closed().insert(name);
        Gate {
            name,
            health: self.clone(),
        }
    }

    fn closed(&self) -> MutexGuard<'_, BTreeSet<&'static str>> {
        self.closed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn readiness(&self) -> (StatusCode, String) {
        let closed = Vec::from_iter(self.closed().iter().copied());
        if self.shutdown.is_cancelled() {
            (StatusCode::SERVICE_UNAVAILABLE, "draining\n".to_owned())
        } else if closed.is_empty() {
            (StatusCode::OK, "ok\n".to_owned())
        } else {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("waiting for: {}\n", closed.join(", ")),
            )
        }
    }

    /// Serves on a separate thread, so that a server which is only busy is never taken for dead.
    pub(crate) fn serve(
        self,
        listener: std::net::TcpListener,
        metrics: Metrics,
    ) -> std::io::Result<()> {
        let routes = self.routes(start_heartbeat(), metrics);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;

        let serve = move || {
            let outcome = runtime.block_on(async {
                let listener = TcpListener::from_std(listener)?;
                axum::serve(listener, routes).await
            });
            if let Err(error) = outcome {
                tracing::error!(%error, "health and metrics are no longer served");
            }
        };
        std::thread::Builder::new()
            .name("health".to_owned())
            .spawn(serve)?;
        Ok(())
    }

    fn routes(self, heartbeat: watch::Receiver<Instant>, metrics: Metrics) -> Router {
        let liveness = async move || {
            if heartbeat.borrow().elapsed() < STALL_LIMIT {
                (StatusCode::OK, "ok\n")
            } else {
                (StatusCode::INTERNAL_SERVER_ERROR, "stalled\n")
            }
        };
        let replica = Arc::clone(&self.replica);
        let introduction = async move || match replica.get() {
            Some(replica) => Ok(replica.to_json()),
            None => Err(StatusCode::NOT_FOUND),
        };
        let scrape = async move || ([(CONTENT_TYPE, OPENMETRICS)], metrics.encode());

        Router::new()
            .route(REPLICA_PATH, get(introduction))
            .route("/healthz", get(liveness))
            .route("/readyz", get(async move || self.readiness()))
            .route("/metrics", get(scrape))
    }
}

/// Reports the last time at which the current runtime was able to run a task.
fn start_heartbeat() -> watch::Receiver<Instant> {
    let (sender, receiver) = watch::channel(Instant::now());
    tokio::spawn(async move {
        while sender.send(Instant::now()).is_ok() {
            tokio::time::sleep(STALL_LIMIT / 6).await;
        }
    });
    receiver
}
