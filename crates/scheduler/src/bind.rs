//! Binds a pod. Its room stays reserved until the outcome is known.

use std::{sync::Arc, time::Duration};

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_placement::{Pod, Report, Reservation};
use windlass_service::client::{backoff, describe, refusal};

use crate::{
    binds::Turn,
    shared::{Shared, url_of},
};

/// After this many tries without an outcome, the pod gets an event.
const PATIENCE: u32 = 3;

/// For a pod that has nothing to wait for.
pub async fn run<'a>(shared: &'a Shared, pod: Arc<Pod>, reservation: Reservation, turn: Turn<'a>) {
    conclude(
        shared,
        &pod,
        &reservation,
        post(shared, &pod, &reservation, &Value::Null, turn),
    )
    .await;
}

/// Returns whether the pod is bound.
pub async fn conclude(
    shared: &Shared,
    pod: &Arc<Pod>,
    reservation: &Reservation,
    bind: impl Future<Output = Result<bool, String>>,
) -> bool {
    if !shared.engine.borrow().holds(pod, reservation) {
        return false;
    }
    let (began, _sent) = (shared.now(), shared.binds.send(&pod.key));
    let outcome = bind.await;
    match &outcome {
        Ok(true) => {
            shared.metrics.count(pod, "scheduled");
            shared.metrics.bound(shared.now() - began);
            shared.record(
                pod,
                pod,
                ("Scheduled", "Binding"),
                format!("Successfully assigned {} to {}", pod.key, reservation.node),
            );
        }
        Ok(false) => {}
        Err(message) => {
            tracing::warn!(
                pod = &*pod.key,
                node = &*reservation.node,
                error = message,
                "cannot bind a pod"
            );
            shared.metrics.count(pod, "error");
            shared
                .engine
                .borrow_mut()
                .fail_bind(pod, reservation, shared.now());
            shared.reports.tell(
                Arc::clone(pod),
                Report {
                    reason: "SchedulerError",
                    message: message.as_str().into(),
                    nominated: None,
                },
            );
        }
    }
    outcome == Ok(true)
}

/// `Ok(false)` if the pod has gone, or has a node from elsewhere: the watch will settle that. An
/// error means that the pod is certainly not bound. A `version` that is not null must still be the pod's.
pub async fn post(
    shared: &Shared,
    pod: &Pod,
    reservation: &Reservation,
    version: &Value,
    turn: Turn<'_>,
) -> Result<bool, String> {
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name(), "uid": pod.uid, "resourceVersion": version},
        "target": {"kind": "Node", "name": reservation.node},
    });
    let mut turn = Some(turn);
    for failures in 0.. {
        if !shared.engine.borrow().holds(pod, reservation) {
            break;
        }
        let Err(error) = url_of(pod)
            .join("binding")
            .post::<IgnoredAny>(&shared.client, &binding)
            .await
        else {
            return Ok(true);
        };
        // Without a verdict, as after a timeout, the write may yet land: the same bind is sent again.
        // A 429 says nothing of the tries before it.
        let is_refused = refusal(&error)
            .is_some_and(|code| code < 500 && code != 408 && (code != 429 || failures == 0));
        if is_refused && let Ok(stored) = Box::pin(url_of(pod).get::<Value>(&shared.client)).await {
            return match stored.filter(|own| own["metadata"]["uid"] == *pod.uid) {
                Some(own) if own["spec"]["nodeName"].text().is_empty() => Err(format!(
                    "running Bind plugin \"DefaultBinder\": {}",
                    describe(&error)
                )),
                stored => {
                    Ok(stored.is_some_and(|own| own["spec"]["nodeName"] == *reservation.node))
                }
            };
        }
        tracing::warn!(
            pod = &*pod.key,
            error = describe(&error),
            "a bind has no outcome yet"
        );
        if failures == PATIENCE {
            let note = format!(
                "its bind to {} has no outcome yet: {}",
                reservation.node,
                describe(&error)
            );
            shared.record(pod, pod, ("FailedScheduling", "Binding"), note);
        }
        // A pod that the API server answers with errors must not hold up the others.
        turn.take_if(|_| refusal(&error).is_some());
        tokio::time::sleep(backoff(failures, Duration::from_secs(10))).await;
    }
    Ok(false)
}
