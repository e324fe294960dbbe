//! Pod conditions and events. They cost the API server as much as binds do, so they wait for them.

use std::{cell::RefCell, collections::VecDeque, sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use kube::Client;
use rustc_hash::FxHashMap;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore};
use windlass_api::{condition::whole_seconds, json::Lenient};
use windlass_placement::{Key, Pod, Report};
use windlass_service::{
    client::{describe, refusal},
    rest::Patch,
};

use crate::shared::{Shared, url_of};

const WRITERS: usize = 4;
/// Enough that a backlog's replies arrive several to a beat.
const EVENT_WRITERS: usize = 16;
/// Under a steady stream of binds, each writer still gets a turn this often.
const PATIENCE: Duration = Duration::from_millis(500);

struct Letter {
    pod: Arc<Pod>,
    report: Report,
}

pub struct Reports {
    client: Client,
    /// At most one letter for each pod: a newer one replaces it, and keeps its place.
    letters: RefCell<(VecDeque<Key>, FxHashMap<Key, Letter>)>,
    posted: Notify,
    passers: Semaphore,
}

async fn turn(shared: &Shared) {
    let _ = tokio::time::timeout(PATIENCE, shared.binds.quiet()).await;
}

impl Reports {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            letters: RefCell::default(),
            passers: Semaphore::new(2 * WRITERS),
            posted: Notify::new(),
        }
    }

    pub fn clear(&self) {
        self.letters.take();
    }

    pub fn tell(&self, pod: Arc<Pod>, report: Report) {
        let (order, letters) = &mut *self.letters.borrow_mut();
        let key = pod.key.clone();
        if letters
            .insert(key.clone(), Letter { pod, report })
            .is_none()
        {
            order.push_back(key);
        }
        self.posted.notify_one();
    }

    /// Ahead of the queue, and of the letter that the pod may have in it. Returns whether it was still true.
    pub async fn tell_now(
        &self,
        shared: &Shared,
        client: &Client,
        pod: &Arc<Pod>,
        report: &Report,
    ) -> kube::Result<bool> {
        self.letters.borrow_mut().1.remove(&pod.key);
        let letter = Letter {
            pod: Arc::clone(pod),
            report: report.clone(),
        };
        letter.deliver(shared, client).await
    }

    /// Runs requests for a pod that waits, a few at a time, on what binds leave of the rate limit.
    pub async fn in_passing<T>(&self, requests: impl AsyncFnOnce(&Client) -> T) -> T {
        let _turn = self.passers.acquire().await;
        requests(&self.client).await
    }

    /// Runs for ever.
    pub async fn run(&self, shared: &Shared) {
        let conditions = join_all((0..WRITERS).map(|_| self.write_conditions(shared)));
        let events =
            join_all((0..EVENT_WRITERS).map(|_| shared.recorder.clone().run(|| turn(shared))));
        tokio::join!(conditions, events);
    }

    async fn write_conditions(&self, shared: &Shared) {
        loop {
            turn(shared).await;
            let next = {
                let (order, letters) = &mut *self.letters.borrow_mut();
                let mut queued =
                    std::iter::from_fn(|| order.pop_front()).filter_map(|key| letters.remove(&key));
                queued.find(|letter| shared.engine.borrow().is_waiting(&letter.pod))
            };
            let Some(letter) = next else {
                self.posted.notified().await;
                continue;
            };
            self.posted.notify_one();
            let Err(error) = letter.deliver(shared, &self.client).await else {
                continue;
            };
            tracing::debug!(
                pod = &*letter.pod.key,
                error = describe(&error),
                "cannot write a pod's condition"
            );
            if refusal(&error).is_none_or(|code| code == 409 || code == 429 || code >= 500) {
                if !self.letters.borrow().1.contains_key(&letter.pod.key) {
                    self.tell(letter.pod, letter.report);
                }
                tokio::time::sleep(PATIENCE).await;
            }
        }
    }
}

impl Letter {
    /// Writes onto the version that it has read, so that it cannot mark a bound pod as unschedulable.
    async fn deliver(&self, shared: &Shared, client: &Client) -> kube::Result<bool> {
        let Self { pod, report } = self;
        let stored = url_of(pod).get::<Value>(client).await?.unwrap_or_default();
        if stored["metadata"]["uid"] != *pod.uid
            || !stored["spec"]["nodeName"].text().is_empty()
            || shared.engine.borrow().has_outdated(pod, report)
        {
            return Ok(false);
        }
        let mut condition = json!({
            "type": "PodScheduled",
            "status": "False",
            "reason": report.reason,
            "message": report.message,
            "observedGeneration": stored["metadata"]["generation"],
        });
        let conditions = stored["status"]["conditions"].items();
        let before = conditions
            .iter()
            .find(|own| own["type"] == "PodScheduled" && own["status"] == "False");
        if before.is_none_or(|own| own["lastTransitionTime"].is_null()) {
            condition["lastTransitionTime"] = json!(whole_seconds(Timestamp::now()));
        }
        let patch = json!({
            "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]},
            "status": {"conditions": [condition], "nominatedNodeName": report.nominated},
        });
        url_of(pod)
            .join("status")
            .patch::<IgnoredAny>(client, Patch::Strategic, &patch)
            .await?;
        let reason = if report.reason == "WaitingForApproval" {
            report.reason
        } else {
            "FailedScheduling"
        };
        shared.record(pod, pod, (reason, "Scheduling"), report.message.to_string());
        Ok(true)
    }
}
