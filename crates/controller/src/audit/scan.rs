//! The controller's side of one audit: it answers from the watched namespaces, and keeps findings.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use windlass_admission::{Facts, audit::Audited, bare_namespace};
use windlass_audit::Host;
use windlass_server::namespaces::Namespaces;

use super::findings::Findings;
use crate::context::Context;

pub struct Scan<'a> {
    context: &'a Context,
    namespaces: &'a Namespaces,
    pub findings: Findings,
}

impl<'a> Scan<'a> {
    pub fn new(context: &'a Context, namespaces: &'a Namespaces) -> Self {
        Self {
            context,
            namespaces,
            findings: Findings::default(),
        }
    }
}

impl Host for Scan<'_> {
    const LOOKUP_FORBIDDEN: &'static str = "the controller may not list them; \
        grant that in a ClusterRole labelled windlass.dev/aggregate-to-lookups=true";

    fn is_exempt(&self, namespace: &str) -> bool {
        self.context.is_exempt(namespace)
    }

    fn with_facts<T>(&mut self, name: &str, judge: impl FnOnce(&Facts<'_>) -> T) -> Option<T> {
        let cached = self.namespaces.get(name);
        let namespace = match cached.object {
            Some(namespace) => namespace,
            None if name.is_empty() => Arc::new(Value::Null),
            None => Arc::new(bare_namespace(name)),
        };

        let version = self.namespaces.version();
        let facts = Facts::new(&namespace, &cached.limit_ranges, version, Timestamp::now());
        Some(judge(&facts))
    }

    fn record(&mut self, object: &Value, outcomes: Vec<Audited>) {
        self.findings.add(object, outcomes);
    }
}
