//! What admission reads about each namespace, and about the cluster around it.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;
use windlass_admission::{Facts, Lookups};
use windlass_api::{openapi::Schemas, pod::limit_range::LimitRanges, version::KubeVersion};

use crate::images::Images;

#[derive(Clone, Default)]
pub struct Namespaces {
    pub(crate) objects: HashMap<String, Value>,
    pub(crate) limit_ranges: HashMap<String, LimitRanges>,
    pub(crate) version: KubeVersion,
    pub lookups: Lookups,
    pub images: Images,
    pub schemas: Schemas,
    /// A test can have its new objects judged as they are written.
    pub skips_api_defaults: bool,
    /// Exceptions expire by this time.
    pub(crate) now: Timestamp,
    /// This is lent out for a namespace that has no LimitRange.
    no_ranges: LimitRanges,
}

impl Namespaces {
    /// The namespace must be in the state, which `State::ensure_namespace` sees to.
    pub fn facts(&self, namespace: &str) -> Facts<'_> {
        let facts = Facts::new(
            self.objects.get(namespace).unwrap_or(&Value::Null),
            self.limit_ranges.get(namespace).unwrap_or(&self.no_ranges),
            self.version,
            self.now,
        );
        Facts {
            lookups: &self.lookups,
            images: &self.images,
            schemas: &self.schemas,
            has_api_defaults: !self.skips_api_defaults,
            ..facts
        }
    }
}
