//! The scheduler's own metrics.

use std::time::Duration;

use windlass_placement::Scheduler;
use windlass_service::metrics::{self, Counter, Durations, Gauge, Labelled};

pub struct Metrics {
    attempts: Labelled<1, Counter>,
    durations: Durations<1>,
    pending: Labelled<1, Gauge>,
    known: Labelled<1, Gauge>,
    pub victims: Counter,
}

impl Metrics {
    pub fn new(registry: &metrics::Metrics) -> Self {
        Self {
            attempts: registry.add("windlass_scheduler_attempts", "Attempts to place a pod, by result"),
            durations: registry
                .durations("windlass_scheduler_duration_seconds", "Time to decide, and to bind"),
            pending: registry.add("windlass_scheduler_pending_pods", "Our pods that have no node, by queue"),
            known: registry.add("windlass_scheduler_cache_size", "Nodes, and pods that hold room on them"),
            victims: registry
                .add("windlass_scheduler_preemption_victims", "Pods that were evicted for another"),
        }
    }

    pub fn count(&self, result: &'static str) {
        self.attempts.get_or_create(&[("result", result)]).inc();
    }

    pub fn time(&self, step: &'static str, taken: Duration) {
        self.durations.get_or_create(&[("step", step)]).observe(taken.as_secs_f64());
    }

    pub fn measure(&self, engine: &Scheduler) {
        let (backlog, (nodes, pods)) = (engine.backlog(), engine.size());
        for (queue, count) in [
            ("active", backlog.active),
            ("backoff", backlog.backoff),
            ("unschedulable", backlog.unschedulable),
            ("gated", backlog.gated),
            ("binding", backlog.binding),
        ] {
            self.pending.get_or_create(&[("queue", queue)]).set(count as i64);
        }
        for (kind, count) in [("nodes", nodes), ("pods", pods)] {
            self.known.get_or_create(&[("type", kind)]).set(count as i64);
        }
    }
}
