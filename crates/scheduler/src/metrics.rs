//! The scheduler's own metrics, under kube-scheduler's names where they mean the same.

use std::{cell::RefCell, sync::atomic::AtomicU64, time::Duration};

use rustc_hash::FxHashSet;
use windlass_api::quantity::Quantity;
use windlass_placement::{IndexSize, Key, Pod, QueueReport, Scheduler};
use windlass_server::metrics::{self, Counter, Durations, Gauge, Labelled};

type QuotaGauges = Labelled<2, Gauge<f64, AtomicU64>, String>;

pub struct Metrics {
    attempts: Labelled<2, Counter, String>,
    decisions: Durations<0>,
    binds: Durations<0>,
    pending: Labelled<1, Gauge>,
    reserved: Gauge,
    cache_size: Labelled<1, Gauge>,
    pub victims: Counter,
    queue_guaranteed: QuotaGauges,
    queue_used: QuotaGauges,
    queue_waiting: Labelled<1, Gauge, String>,
    reclaims: Labelled<1, Counter, String>,
    /// The Queues that have a series in `reclaims`.
    queues: RefCell<FxHashSet<Key>>,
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
            queue_guaranteed: registry.add(
                "windlass_queue_guaranteed",
                "What each quota guarantees, in cores, bytes or devices",
            ),
            queue_used: registry.add("windlass_queue_used", "What is used of each quota"),
            queue_waiting: registry.add(
                "windlass_queue_waiting_pods",
                "Our pods that wait in each Queue",
            ),
            reclaims: registry.add(
                "windlass_queue_reclaimed_pods",
                "Pods of others that were evicted for each Queue",
            ),
            queues: RefCell::default(),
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

    pub fn count_reclaim(&self, queue: &str) {
        self.reclaims
            .get_or_create(&[("queue", queue.to_owned())])
            .inc();
    }

    pub fn set_queues(&self, reports: &[QueueReport]) {
        self.queue_guaranteed.clear();
        self.queue_used.clear();
        self.queue_waiting.clear();

        let queues = FxHashSet::from_iter(reports.iter().map(|report| report.name.clone()));
        for deleted in self.queues.replace(queues.clone()).difference(&queues) {
            self.reclaims.remove(&[("queue", deleted.to_string())]);
        }

        let number = |text: &str| text.parse().map_or(0.0, Quantity::approximate);
        for QueueReport { name, status, .. } in reports {
            self.queue_waiting
                .get_or_create(&[("queue", name.to_string())])
                .set(status.waiting);
            // A counter that first appears with an eviction would hide that one from `rate`.
            drop(self.reclaims.get_or_create(&[("queue", name.to_string())]));

            for quota in &status.quotas {
                // Users write the labels of nodes, and the encoder escapes nothing.
                let labels = [
                    ("queue", name.to_string()),
                    ("quota", quota.name.replace(['"', '\\', '\n'], "_")),
                ];
                self.queue_guaranteed
                    .get_or_create(&labels)
                    .set(number(&quota.guaranteed));
                self.queue_used
                    .get_or_create(&labels)
                    .set(number(&quota.used));
            }
        }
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
