//! Writes pod conditions and events. They cost the API server as much as binds do, so they wait
//! for the binds.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{condition::whole_seconds, json::Lenient};
use windlass_client::{
    ApiResult,
    status::{self, Precondition},
};
use windlass_placement::{Pod, Report};

use crate::{
    events::{self, PodEvent},
    pace,
    report_queue::QueuedReport,
    setback::WAITING_FOR_APPROVAL,
    shared::{Shared, get_pod},
};

const CONDITION_WRITERS: usize = 4;
/// With this many, a backlog's replies arrive several to each poll of the thread.
const EVENT_WRITERS: usize = 32;
/// Under a steady stream of binds, each writer still gets to write this often.
const MAX_CONDITION_YIELD: Duration = Duration::from_millis(500);
const MAX_EVENT_YIELD: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum Delivery {
    Written,
    /// Nothing was written, since the pod is gone or bound, or has a newer report.
    Outdated,
}

/// Writes the queued reports and events, for ever.
pub async fn run(shared: &Shared) {
    let condition_writers = (0..CONDITION_WRITERS).map(|_| write_queued(shared));
    let event_writers =
        (0..EVENT_WRITERS).map(|_| shared.recorder.clone().run(|| event_turn(shared)));

    tokio::join!(join_all(condition_writers), join_all(event_writers));
}

/// Writes a report ahead of the queue, in place of the one that the pod may have there.
pub async fn write_now(
    shared: &Shared,
    client: &Client,
    pod: &Pod,
    report: &Report,
) -> ApiResult<Delivery> {
    shared.reports.remove(&pod.key);

    let delivery = write_condition(shared, client, pod, report).await?;
    if matches!(delivery, Delivery::Written) {
        record_event(shared, pod, report);
    }
    Ok(delivery)
}

/// Reports why a pod has lost the room that it held. The event does not wait for the condition,
/// which is never written if the pod is soon given room again.
pub fn report_failure(shared: &Shared, pod: &Arc<Pod>, report: Report) {
    if shared.engine.borrow().is_waiting(pod) {
        record_event(shared, pod, &report);
        shared.reports.insert(QueuedReport {
            pod: Arc::clone(pod),
            report,
            has_event: true,
        });
    }
}

async fn event_turn(shared: &Shared) {
    yield_to_binds(shared, MAX_EVENT_YIELD).await;
    if shared.recorder.backlog() > EVENT_WRITERS {
        pace::note_backlog();
    }
}

async fn yield_to_binds(shared: &Shared, at_most: Duration) {
    let _ = tokio::time::timeout(at_most, shared.in_flight.all_slots_freed()).await;
}

async fn write_queued(shared: &Shared) {
    let queue = &shared.reports;

    loop {
        yield_to_binds(shared, MAX_CONDITION_YIELD).await;

        let next = queue.pop(|pod| shared.engine.borrow().is_waiting(pod));
        let Some(queued) = next else {
            queue.wait_for_work().await;
            continue;
        };
        // Many pushes may have left only one wake-up, so each writer passes it on.
        queue.wake_a_writer();

        let QueuedReport {
            pod,
            report,
            has_event,
        } = &queued;
        match write_condition(shared, &queue.spare_client, pod, report).await {
            Ok(Delivery::Written) if !has_event => record_event(shared, pod, report),
            Ok(_) => {}
            Err(error) => {
                tracing::debug!(pod = &*pod.key, %error, "cannot write a pod's condition");

                if error.is_transient() {
                    if !queue.contains(&pod.key) {
                        queue.insert(queued);
                    }
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        }
    }
}

/// Writes onto the version that it has read, so that it cannot mark a bound pod as unschedulable.
async fn write_condition(
    shared: &Shared,
    client: &Client,
    pod: &Pod,
    report: &Report,
) -> ApiResult<Delivery> {
    let Some(stored) = get_pod(client, pod).await? else {
        return Ok(Delivery::Outdated);
    };
    let is_bound = !stored["spec"]["nodeName"].text().is_empty();
    if is_bound || shared.engine.borrow().has_outdated(pod, report) {
        return Ok(Delivery::Outdated);
    }

    let version = Precondition::Version(stored["metadata"]["resourceVersion"].text());
    status::write_pod::<IgnoredAny>(client, &pod.key, version, status_fields(&stored, report))
        .await?;
    Ok(Delivery::Written)
}

fn record_event(shared: &Shared, pod: &Pod, report: &Report) {
    let event = if report.reason == WAITING_FOR_APPROVAL {
        PodEvent::WaitingForApproval
    } else {
        PodEvent::FailedScheduling
    };
    events::record(&shared.recorder, pod, event, report.message.to_string());
}

fn status_fields(stored: &Value, report: &Report) -> Value {
    let mut condition = json!({
        "type": "PodScheduled",
        "status": "False",
        "reason": report.reason,
        "message": report.message,
        "observedGeneration": stored["metadata"]["generation"],
    });

    let earlier = stored["status"]["conditions"]
        .items()
        .iter()
        .find(|earlier| earlier["type"] == "PodScheduled" && earlier["status"] == "False");
    if earlier.is_none_or(|earlier| earlier["lastTransitionTime"].is_null()) {
        condition["lastTransitionTime"] = json!(whole_seconds(Timestamp::now()));
    }

    json!({"conditions": [condition], "nominatedNodeName": report.nominated})
}
