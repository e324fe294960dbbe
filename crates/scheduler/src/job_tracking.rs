//! Keeps an eviction from counting against a Job's `backoffLimit`.
//!
//! A gang loses all its pods at once, and so may a Job that borrows. That alone would fail the Job
//! for good. The Job controller counts only the pods that have its finalizer, and replaces the
//! others all the same.

use backon::{ExponentialBuilder, Retryable};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, controller_of},
    resources::JOBS,
};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
};
use windlass_placement::Pod;

use crate::shared::url_of;

const FINALIZER: &str = "batch.kubernetes.io/job-tracking";

/// The step that failed.
enum Failure {
    Reading(ApiError),
    Removing(ApiError),
}

/// Runs `delete` with the victim hidden from its Job, which would count a deletion at once.
pub async fn delete_uncounted(
    client: &Client,
    victim: &Pod,
    stored: &Value,
    delete: impl Future<Output = ApiResult<()>>,
) -> ApiResult<()> {
    let outcome = match remove_finalizer(client, victim, stored).await {
        Ok(true) => delete.await,
        Ok(false) => return delete.await,
        Err(Failure::Removing(error)) if error.is_inconclusive() => Err(error),
        Err(Failure::Reading(error) | Failure::Removing(error)) => {
            if error.is_transient() {
                return Err(error);
            }
            tracing::warn!(victim = &*victim.key, %error, "its Job may count it as failed");
            return delete.await;
        }
    };

    if outcome.is_err() {
        restore_finalizer(client, victim).await;
    }
    outcome
}

/// Returns whether it was removed. A pod that has ended or is leaving anyway keeps it, and is
/// counted for what it did.
async fn remove_finalizer(client: &Client, victim: &Pod, pod: &Value) -> Result<bool, Failure> {
    let metadata = &pod["metadata"];
    let phase = &pod["status"]["phase"];
    if !metadata["deletionTimestamp"].is_null() || phase == "Succeeded" || phase == "Failed" {
        return Ok(false);
    }
    let mut finalizers = metadata["finalizers"].items().iter();
    let Some(position) = finalizers.position(|name| name == FINALIZER) else {
        return Ok(false);
    };
    let has_rule = has_rule_for_evictions(client, pod).await;
    if has_rule.map_err(Failure::Reading)? {
        return Ok(false);
    }

    let path = format!("/metadata/finalizers/{position}");
    let removal = json!([
        {"op": "test", "path": "/metadata/uid", "value": metadata["uid"]},
        {"op": "test", "path": "/status/phase", "value": phase},
        {"op": "test", "path": path, "value": FINALIZER},
        {"op": "remove", "path": path},
    ]);
    let removed = patch(client, victim, Patch::Json, &removal).await;
    removed.map(|()| true).map_err(Failure::Removing)
}

async fn has_rule_for_evictions(client: &Client, pod: &Value) -> ApiResult<bool> {
    let Some(owner) = controller_of(pod) else {
        return Ok(false);
    };
    let url = Url::within(JOBS, pod["metadata"]["namespace"].text()).join(owner["name"].text());
    let job = url.get::<Value>(client).await?.unwrap_or_default();

    let rules = job["spec"]["podFailurePolicy"]["rules"].items();
    let mut conditions = rules
        .iter()
        .flat_map(|rule| rule["onPodConditions"].items());
    Ok(conditions.any(|condition| condition["type"] == "DisruptionTarget"))
}

/// The victim may stay after all, and its success must then count.
async fn restore_finalizer(client: &Client, victim: &Pod) {
    let addition = json!({"metadata": {"uid": victim.uid, "finalizers": [FINALIZER]}});
    let attempt = || patch(client, victim, Patch::Strategic, &addition);
    let outcome = attempt
        .retry(ExponentialBuilder::new())
        .when(ApiError::is_inconclusive)
        .await;

    match outcome {
        // A pod that is being deleted takes no new finalizer.
        Ok(()) | Err(ApiError::NotFound(_) | ApiError::Invalid(_)) => {}
        Err(error) => tracing::warn!(victim = &*victim.key, %error, "its Job may repeat its work"),
    }
}

/// The status subresource takes finalizers too, so we need no right to change a pod's spec.
async fn patch(client: &Client, pod: &Pod, kind: Patch, body: &Value) -> ApiResult<()> {
    let url = url_of(pod).join("status");
    url.patch::<IgnoredAny>(client, kind, body).await?;
    Ok(())
}
