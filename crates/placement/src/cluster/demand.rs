//! The shapes of the pods with extended resources that this cluster has seen lately.

use std::collections::HashMap;

use crate::model::requests::Requests;

/// After this many pods every count is halved, so that old shapes fade and the map stays small.
const MEMORY: u32 = 4096;

#[derive(Default)]
pub(crate) struct Demand {
    counts: HashMap<Requests, u32>,
    total: u32,
}

impl Demand {
    pub fn note(&mut self, requests: &Requests) {
        if !requests.real().any(|(name, _)| name.contains('/')) {
            return;
        }

        *self.counts.entry(requests.clone()).or_default() += 1;
        self.total += 1;

        if self.total >= MEMORY {
            for count in self.counts.values_mut() {
                *count /= 2;
            }
            self.counts.retain(|_, count| *count > 0);
            self.total = self.counts.values().sum();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Requests, u32)> {
        self.counts
            .iter()
            .map(|(requests, count)| (requests, *count))
    }
}
