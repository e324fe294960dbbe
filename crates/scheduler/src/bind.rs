//! Binds a pod. Its room stays reserved until the outcome is known.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use windlass_api::{json::Lenient, v1alpha1::spec_hash};
use windlass_client::{ApiError, backoff};
use windlass_placement::{Pod, Report, Reservation};

use crate::{
    events::{self, PodEvent},
    in_flight::WriteSlot,
    reports,
    setback::SCHEDULER_ERROR,
    shared::{Shared, get_pod, url_of},
};

/// After this many retries without an outcome, the pod gets an event.
const RETRIES_BEFORE_EVENT: u32 = 3;
const MAX_OVERTAKEN_TRIES: u32 = 5;
const MAX_BACKOFF: Duration = Duration::from_secs(10);

pub enum BindOutcome {
    Bound,
    /// The pod has gone, has lost its reservation, or has a node from elsewhere. The watch will
    /// settle that.
    Superseded,
    /// The pod is certainly not bound.
    Failed(String),
}

/// Binds a pod that has nothing to wait for.
pub async fn run<'a>(
    shared: &'a Shared,
    pod: Arc<Pod>,
    reservation: Reservation,
    slot: WriteSlot<'a>,
) {
    let bind = post_binding(shared, &pod, &reservation, None, slot);
    track(shared, &pod, &reservation, bind).await;
}

/// Runs `bind` if the reservation still holds, and records what comes of it.
pub async fn track(
    shared: &Shared,
    pod: &Arc<Pod>,
    reservation: &Reservation,
    bind: impl Future<Output = BindOutcome>,
) -> BindOutcome {
    if !shared.engine.borrow().holds(pod, reservation) {
        return BindOutcome::Superseded;
    }

    let began = shared.now();
    let _pending = shared.in_flight.begin_bind(&pod.key);
    let outcome = bind.await;

    match &outcome {
        BindOutcome::Bound => {
            tracing::debug!(pod = &*pod.key, node = &*reservation.node, "bound");
            shared.metrics.count_attempt(pod, "scheduled");
            shared.metrics.observe_bind(shared.now() - began);

            let note = format!("Successfully assigned {} to {}", pod.key, reservation.node);
            events::record(&shared.recorder, pod, PodEvent::Scheduled, note);
        }
        BindOutcome::Superseded => {}
        BindOutcome::Failed(message) => record_failure(shared, pod, reservation, message),
    }
    outcome
}

fn record_failure(shared: &Shared, pod: &Arc<Pod>, reservation: &Reservation, message: &str) {
    tracing::warn!(
        pod = &*pod.key,
        node = &*reservation.node,
        error = message,
        "cannot bind a pod"
    );
    shared.metrics.count_attempt(pod, "error");
    shared
        .engine
        .borrow_mut()
        .fail_bind(pod, reservation, shared.now());

    let report = Report {
        reason: SCHEDULER_ERROR,
        message: message.into(),
        nominated: None,
    };
    reports::report_failure(shared, pod, report);
}

/// Sends the Binding until its outcome is known. If the pod is given as it was `approved`, it must
/// still have that spec.
pub async fn post_binding(
    shared: &Shared,
    pod: &Pod,
    reservation: &Reservation,
    approved: Option<&Value>,
    slot: WriteSlot<'_>,
) -> BindOutcome {
    let resource_version = approved.map(|pod| &pod["metadata"]["resourceVersion"]);
    let mut binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name(), "uid": pod.uid, "resourceVersion": resource_version},
        "target": {"kind": "Node", "name": reservation.node},
    });
    let mut slot = Some(slot);

    for retries in 0.. {
        if !shared.engine.borrow().holds(pod, reservation) {
            break;
        }

        let url = url_of(pod).join("binding");
        let Err(error) = url.create(&shared.client, &binding).await else {
            return BindOutcome::Bound;
        };

        // The rare read is boxed, so that it does not enlarge the future of every bind.
        if is_final_refusal(&error, retries)
            && let Ok(stored) = Box::pin(get_pod(&shared.client, pod)).await
        {
            // A failed bind would give the room away, perhaps after victims were evicted for it.
            if let (Some(approved), Some(stored)) = (approved, &stored)
                && retries < MAX_OVERTAKEN_TRIES
                && is_overtaken(&error, approved, stored)
            {
                binding["metadata"]["resourceVersion"] =
                    stored["metadata"]["resourceVersion"].clone();
                continue;
            }
            return outcome_of_refusal(stored.as_ref(), reservation, &error);
        }

        tracing::warn!(
            pod = &*pod.key,
            %error,
            "a bind has no outcome yet"
        );
        if retries == RETRIES_BEFORE_EVENT {
            let note = format!(
                "its bind to {} has no outcome yet: {}",
                reservation.node, error
            );
            events::record(&shared.recorder, pod, PodEvent::BindStalled, note);
        }

        // A pod that the API server answers with errors must not hold up the others.
        if !matches!(error, ApiError::NoAnswer(_)) {
            drop(slot.take());
        }
        tokio::time::sleep(backoff(retries, MAX_BACKOFF)).await;
    }

    BindOutcome::Superseded
}

/// After any other error the write may yet land, so the same bind is sent again.
fn is_final_refusal(error: &ApiError, retries: u32) -> bool {
    match error {
        // The request timed out.
        ApiError::Refused { code: 408, .. } => false,
        // This says nothing of the tries before it.
        ApiError::TooManyRequests(_) => retries == 0,
        other => !other.is_inconclusive(),
    }
}

/// Whether the bind failed only for a write that left the approved spec alone, such as our own
/// update of the pod's condition.
fn is_overtaken(error: &ApiError, approved: &Value, stored: &Value) -> bool {
    matches!(error, ApiError::Conflict(_))
        && stored["metadata"]["resourceVersion"] != approved["metadata"]["resourceVersion"]
        && stored["spec"]["nodeName"].text().is_empty()
        && spec_hash(stored) == spec_hash(approved)
}

/// A bind is also refused when an earlier try has landed, which the stored pod shows.
fn outcome_of_refusal(
    stored: Option<&Value>,
    reservation: &Reservation,
    error: &ApiError,
) -> BindOutcome {
    let Some(stored) = stored else {
        return BindOutcome::Superseded;
    };

    let stored_node = stored["spec"]["nodeName"].text();
    if stored_node.is_empty() {
        let binder = reservation.binder;
        BindOutcome::Failed(format!("running Bind plugin {binder:?}: {error}"))
    } else if stored_node == &*reservation.node {
        BindOutcome::Bound
    } else {
        BindOutcome::Superseded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bind_is_sent_again_after_a_new_status_and_not_after_a_new_spec() {
        let pod = |version: &str, image: &str| {
            let spec = json!({"containers": [{"name": "app", "image": image}]});
            json!({"metadata": {"resourceVersion": version}, "spec": spec})
        };
        let conflict = ApiError::Conflict(String::new());
        let approved = pod("1", "app:1");

        assert!(is_overtaken(&conflict, &approved, &pod("2", "app:1")));
        assert!(!is_overtaken(&conflict, &approved, &pod("2", "app:2")));
        assert!(!is_overtaken(&conflict, &approved, &approved));
    }
}
