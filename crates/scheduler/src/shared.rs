//! What the driver shares with the writes that run behind it, all on one thread.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use kube::Client;
use serde_json::Value;
use tokio::sync::Notify;
use windlass_api::{resources, version::Behavior};
use windlass_client::{ApiResult, rest::Url};
use windlass_placement::{Pod, Scheduler};
use windlass_server::{events::Recorder, lease::Leadership};

use crate::{
    approvers::Approvers, in_flight::InFlight, metrics::Metrics, report_queue::ReportQueue,
};

/// Thousands of pods may wait for their volumes, and each change wakes them all. So the time between
/// two probes doubles, from the first of these to the second.
const FIRST_PROBE_INTERVAL: Duration = Duration::from_millis(5);
const LAST_PROBE_INTERVAL: Duration = Duration::from_millis(100);

pub struct Shared {
    /// The engine is never borrowed across an `await`.
    pub engine: RefCell<Scheduler>,
    /// This client writes only while this replica leads.
    pub client: Client,
    pub leadership: Leadership,
    pub in_flight: InFlight,
    pub reports: ReportQueue,
    pub recorder: Recorder,
    pub metrics: Metrics,
    pub approvers: Approvers,
    /// This is notified when anything changes that a reserved pod may be waiting for, or when an
    /// object is deleted.
    pub changed: Notify,
    pub started: Instant,
}

impl Shared {
    /// Returns the time as the engine counts it.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Whether a pod that waits to be bound names its node, which other schedulers and autoscalers
    /// heed.
    pub fn nominates_while_binding(&self) -> bool {
        let engine = self.engine.borrow();
        engine.version().has(Behavior::NominateWhileBinding)
    }

    /// Resolves when `probe` has an answer. It is asked again after each change.
    pub async fn wait_for<T>(&self, probe: impl Fn(&Scheduler) -> Option<T>) -> T {
        let mut interval = FIRST_PROBE_INTERVAL;
        loop {
            let changed = self.changed.notified();
            if let Some(answer) = probe(&self.engine.borrow()) {
                return answer;
            }

            tokio::join!(changed, tokio::time::sleep(interval));
            interval = LAST_PROBE_INTERVAL.min(2 * interval);
        }
    }
}

pub fn url_of(pod: &Pod) -> Url {
    Url::within(resources::PODS, pod.namespace()).join(pod.name())
}

/// Reads the whole pod. Returns `None` if it is gone, even if another pod has taken its name.
pub async fn get_pod(client: &Client, pod: &Pod) -> ApiResult<Option<Value>> {
    let stored = url_of(pod).get::<Value>(client).await?;
    Ok(stored.filter(|stored| stored["metadata"]["uid"] == *pod.uid))
}
