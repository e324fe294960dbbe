//! What admission reads about each namespace.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;
use windlass_admission::Facts;
use windlass_api::{platform::Platform, pod::limit_range::LimitRanges};

#[derive(Clone, Default)]
pub struct Namespaces {
    pub(crate) objects: HashMap<String, Value>,
    pub(crate) limit_ranges: HashMap<String, LimitRanges>,
    pub(crate) platform: Platform,
    /// Exceptions expire by this time.
    pub(crate) now: Timestamp,
    /// This is lent out for a namespace that has no LimitRange.
    no_ranges: LimitRanges,
}

impl Namespaces {
    /// The namespace must be in the state, which `State::ensure_namespace` sees to.
    pub fn facts(&self, namespace: &str) -> Facts<'_> {
        Facts::new(
            self.objects.get(namespace).unwrap_or(&Value::Null),
            self.limit_ranges.get(namespace).unwrap_or(&self.no_ranges),
            &self.platform,
            self.now,
        )
    }
}
