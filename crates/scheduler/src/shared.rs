//! What the driver shares with the writes that run behind it, all on one thread.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use kube::Client;
use tokio::sync::Notify;
use windlass_api::version::Behavior;
use windlass_placement::{Pod, Scheduler};
use windlass_service::{
    events::{Event, Recorder, Subject},
    lease::Leadership,
    rest::Url,
};

use crate::{approval::Approvers, binds::Binds, metrics::Metrics, reports::Reports};

/// Thousands of pods may wait for their volumes, and each change wakes them all.
const PROBE_PACE: Duration = Duration::from_millis(100);

pub struct Shared {
    /// Never borrowed across an `await`.
    pub engine: RefCell<Scheduler>,
    /// Writes only while this replica leads.
    pub client: Client,
    pub leadership: Leadership,
    pub binds: Binds,
    pub reports: Reports,
    pub recorder: Recorder,
    pub metrics: Metrics,
    pub approvers: Approvers,
    /// Told when anything changes that a reserved pod may be waiting for, or an object is deleted.
    pub changed: Notify,
    pub started: Instant,
}

pub fn url_of(pod: &Pod) -> Url {
    Url::new("v1", "pods", pod.namespace()).join(pod.name())
}

impl Shared {
    /// The engine's time.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Whether a pod that waits to be bound names its node, which other schedulers and autoscalers heed.
    pub fn nominates_while_binding(&self) -> bool {
        self.engine
            .borrow()
            .version()
            .has(Behavior::NominateWhileBinding)
    }

    /// Resolves when `probe` has an answer. It is asked again after each change.
    pub async fn when<T>(&self, probe: impl Fn(&Scheduler) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(answer) = probe(&self.engine.borrow()) {
                return answer;
            }
            tokio::join!(changed, tokio::time::sleep(PROBE_PACE));
        }
    }

    /// Records an event about `pod`, in the name of the profile that `decided` names.
    pub fn record(
        &self,
        pod: &Pod,
        decided: &Pod,
        (reason, action): (&'static str, &'static str),
        note: String,
    ) {
        let subject = Subject {
            api_version: "v1",
            kind: "Pod",
            key: pod.key.clone(),
            uid: pod.uid.clone(),
        };
        let (warning, source) = (reason == "FailedScheduling", decided.scheduler().into());
        self.recorder.record(Event {
            subject,
            warning,
            reason,
            action,
            note,
            source,
        });
    }
}
