//! Keeps an eviction from counting against a Job's `backoffLimit`.
//!
//! A gang loses all its pods at once, and so may a Job that borrows. That alone would fail the Job
//! for good. The Job controller counts only the pods that have its finalizer, and replaces the others
//! all the same.

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources::JOBS};
use windlass_client::{
    ApiResult,
    rest::{Patch, Url},
};
use windlass_placement::Pod;

use crate::shared::url_of;

const FINALIZER: &str = "batch.kubernetes.io/job-tracking";

/// Whether the pod is of a Job whose `podFailurePolicy` says nothing about evictions.
pub async fn would_count(client: &Client, victim: &Pod) -> ApiResult<bool> {
    let Some(name) = victim.job() else {
        return Ok(false);
    };
    let url = Url::within(JOBS, victim.namespace()).join(name);
    let Some(job) = url.get::<Value>(client).await? else {
        return Ok(false);
    };

    let rules = job["spec"]["podFailurePolicy"]["rules"].items();
    let mut conditions = rules
        .iter()
        .flat_map(|rule| rule["onPodConditions"].items());
    Ok(!conditions.any(|condition| condition["type"] == "DisruptionTarget"))
}

/// This must come before the deletion, which the Job controller counts at once.
pub async fn suspend(client: &Client, victim: &Pod) -> ApiResult<()> {
    edit_finalizers(client, victim, "$deleteFromPrimitiveList/finalizers").await
}

/// For a pod that stays after all, so that its success counts.
pub async fn resume(client: &Client, victim: &Pod) -> ApiResult<()> {
    edit_finalizers(client, victim, "finalizers").await
}

/// The status subresource takes finalizers too, so we need no right to change a pod's spec.
async fn edit_finalizers(client: &Client, pod: &Pod, directive: &str) -> ApiResult<()> {
    let patch = json!({"metadata": {"uid": pod.uid, directive: [FINALIZER]}});
    let url = url_of(pod).join("status");
    url.patch::<IgnoredAny>(client, Patch::Strategic, &patch)
        .await?;
    Ok(())
}
