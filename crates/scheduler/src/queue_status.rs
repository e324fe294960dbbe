//! The status and the metrics of Queues.

use std::{collections::HashMap, time::Duration};

use futures::StreamExt;
use kube::Client;
use serde_json::Value;
use tokio::time::MissedTickBehavior;
use windlass_api::{resources::QUEUES, v1alpha1::QueueStatus};
use windlass_client::{
    status::Update,
    watch::{Changed, Key, Watch, together},
};
use windlass_placement::QueueReport;
use windlass_server::health::Gate;

use crate::shared::Shared;

/// A Queue's use changes with every pod, so its status is written at most this often.
const INTERVAL: Duration = Duration::from_secs(2);
const SCALED_DOWN: &str = "ScaledDown";

/// Only the leader reports, so that sums over the replicas are right.
pub async fn run(client: &Client, shared: &Shared, caches_loaded: &Gate) {
    let mut leadership = shared.leadership.clone();
    loop {
        leadership.wait_until(true).await;
        tokio::select! {
            () = follow_queues(client, shared, caches_loaded) => {}
            () = leadership.wait_until(false) => {}
        }
        shared.metrics.set_queues(&[]);
    }
}

async fn follow_queues(client: &Client, shared: &Shared, caches_loaded: &Gate) {
    let mut batches = together::<(), Value>([((), Watch::new(client, QUEUES).optional())]);
    let mut stored = HashMap::<Key, Value>::new();
    let mut ticks = tokio::time::interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);

    loop {
        tokio::select! {
            biased;
            Some(batch) = batches.next() => {
                for Changed { key, object, .. } in batch.changes {
                    match object {
                        Some(queue) => stored.insert(key, queue),
                        None => stored.remove(&key),
                    };
                }
            }
            _ = ticks.tick() => {
                if caches_loaded.is_open() {
                    publish(client, shared, &stored).await;
                }
            }
        }
    }
}

async fn publish(client: &Client, shared: &Shared, stored: &HashMap<Key, Value>) {
    let reports = shared.engine.borrow_mut().queue_reports();
    shared.metrics.set_queues(&reports);

    for report in reports {
        // The engine has a watch of its own, which may be behind this one or ahead of it.
        let name = report.name.clone();
        let Some(queue) = stored
            .get(&name)
            .filter(|queue| queue["metadata"]["generation"] == report.generation)
        else {
            continue;
        };

        if let Err(error) = status_update(queue, report).write(client, QUEUES).await {
            tracing::warn!(queue = &*name, %error, "cannot write a Queue's status");
        }
    }
}

fn status_update(queue: &Value, report: QueueReport) -> Update<'_> {
    let QueueStatus {
        guaranteed,
        used,
        borrowed,
        waiting,
        quotas,
        ..
    } = report.status;

    let mut update = Update::of(queue)
        .field("guaranteed", guaranteed)
        .field("used", used)
        .field("borrowed", borrowed)
        .field("waiting", waiting)
        .field("quotas", quotas);
    update = update.readiness(
        "InEffect",
        report.problem.map(|problem| ("Invalid", problem)),
    );

    update.conditions(|conditions, observation| match &report.scaling {
        Some(message) => conditions.set(observation, SCALED_DOWN, true, "Overcommitted", message),
        None => conditions.remove(SCALED_DOWN),
    })
}
