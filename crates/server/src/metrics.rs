//! The Prometheus registry.

use std::sync::{Arc, Mutex, PoisonError};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

pub use prometheus_client::metrics::{counter::Counter, gauge::Gauge};

/// Metrics with `N` labels. Values are written as they are, so they must be names or our own
/// words.
pub type Labelled<const N: usize, M, V = &'static str> = Family<[(&'static str, V); N], M>;

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Registry>>);

impl Metrics {
    /// Registers a new metric. A counter's name gains `_total`.
    pub fn add<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        self.register(name, help, M::default())
    }

    /// Registers a histogram of seconds, from 50 µs to about a minute.
    pub fn durations<const N: usize>(&self, name: &str, help: &str) -> Labelled<N, Histogram> {
        let histogram: fn() -> Histogram =
            || Histogram::new(exponential_buckets(0.000_05, 2.5, 16));
        self.register(name, help, Family::new_with_constructor(histogram))
    }

    fn register<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .register(name, help, metric.clone());
        metric
    }

    pub(crate) fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = encode(
            &mut text,
            &self.0.lock().unwrap_or_else(PoisonError::into_inner),
        );
        text
    }
}

/// A family of duration histograms.
pub type Durations<const N: usize> = Labelled<N, Histogram>;
