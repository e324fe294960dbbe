//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::metrics::Metrics;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A server is ready once all of its gates are open, and until it drains.
#[derive(Clone)]
pub struct Health {
    closed: Arc<Mutex<BTreeSet<&'static str>>>,
    shutdown: CancellationToken,
}

/// One thing that readiness waits for. It never closes again.
#[derive(Clone)]
pub struct Gate {
    name: &'static str,
    health: Health,
}

impl Gate {
    pub fn open(&self) {
        self.health.closed().remove(self.name);
    }

    pub fn is_open(&self) -> bool {
        !self.health.closed().contains(self.name)
    }
}

impl Health {
    pub(crate) fn new(shutdown: CancellationToken) -> Self {
        Self { closed: Arc::default(), shutdown }
    }

    pub fn gate(&self, name: &'static str) -> Gate {
        self.closed().insert(name);
        Gate { name, health: self.clone() }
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
            (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for: {}\n", closed.join(", ")))
        }
    }

    pub(crate) async fn serve(self, listener: TcpListener, metrics: Metrics) {
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(async move || self.readiness()))
            .route("/metrics", get(async move || ([(CONTENT_TYPE, OPENMETRICS)], metrics.encode())));
        if let Err(error) = axum::serve(listener, routes).await {
            tracing::error!(%error, "health and metrics are no longer served");
        }
    }
}
