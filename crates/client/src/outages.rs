//! Which watches keep failing, and since when.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

/// Holds the time at which the outage of each resource began.
#[derive(Clone, Default)]
pub struct Outages(Arc<Mutex<BTreeMap<String, Instant>>>);

impl Outages {
    fn all(&self) -> MutexGuard<'_, BTreeMap<String, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn begin(&self, resource: &str) {
        self.all()
            .entry(resource.to_owned())
            .or_insert_with(Instant::now);
    }

    pub(crate) fn end(&self, resource: &str) {
        self.all().remove(resource);
    }

    pub fn longest(&self) -> Duration {
        self.all()
            .values()
            .map(Instant::elapsed)
            .max()
            .unwrap_or_default()
    }
}
