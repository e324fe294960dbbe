//! The scheduler's own metrics, under kube-scheduler's names where they mean the same.

use std::time::Duration;

use windlass_placement::{IndexSize, Pod, Scheduler};
use windlass_server::metrics::{self, Counter, Durations, Gauge, Labelled};

pub struct Metrics {
    attempts: Labelled<2, Counter, String>,
    decisions: Durations<0>,
    binds: Durations<0>,
    pending: Labelled<1, Gauge>,
    reserved: Gauge,
    cache_size: Labelled<1, Gauge>,
    pub victims: Counter,
}

impl Metrics {
    pub fn new(registry: &metrics::Metrics) -> Self {
        Self {
            attempts: registry.add(
                "scheduler_schedule_attempts",
                "Attempts to place a pod, by profile and result",
            ),
            decisions: registry.durations(
                "scheduler_scheduling_algorithm_duration_seconds",
                "Time to decide",
            ),
            binds: registry.durations("windlass_scheduler_bind_duration_seconds", "Time to bind"),
            pending: registry.add(
                "scheduler_pending_pods",
                "Our pods that have no node, by queue",
            ),
            reserved: registry.add(
                "windlass_scheduler_reserved_pods",
                "Pods that hold room, and are not bound yet",
            ),
            cache_size: registry.add(
                "scheduler_cache_size",
                "Nodes, and pods that hold room on them",
            ),
            victims: registry.add(
                "windlass_scheduler_preemption_victims",
                "Pods that were evicted for another",
            ),
        }
    }

    pub fn count_attempt(&self, pod: &Pod, result: &str) {
        self.attempts
            .get_or_create(&[
                ("profile", pod.scheduler().to_owned()),
                ("result", result.to_owned()),
            ])
            .inc();
    }

    pub fn observe_decision(&self, taken: Duration) {
        self.decisions
            .get_or_create(&[])
            .observe(taken.as_secs_f64());
    }

    pub fn observe_bind(&self, taken: Duration) {
        self.binds.get_or_create(&[]).observe(taken.as_secs_f64());
    }

    pub fn update_gauges(&self, engine: &Scheduler) {
        let backlog = engine.backlog();
        for (queue, count) in [
            ("active", backlog.active),
            ("backoff", backlog.backoff),
            ("unschedulable", backlog.unschedulable),
            ("gated", backlog.gated),
        ] {
            self.pending
                .get_or_create(&[("queue", queue)])
                .set(count as i64);
        }
        self.reserved.set(backlog.binding as i64);

        let IndexSize { nodes, pods } = engine.size();
        for (kind, count) in [("nodes", nodes), ("pods", pods)] {
            self.cache_size
                .get_or_create(&[("type", kind)])
                .set(count as i64);
        }
    }
}
