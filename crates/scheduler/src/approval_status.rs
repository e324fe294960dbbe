//! The status of PodApprovals.

use std::time::Duration;

use futures::StreamExt;
use kube::{Client, api::ApiResource};
use serde_json::Value;
use windlass_api::{API_VERSION, json::Lenient, v1alpha1::spec_hash};
use windlass_service::{
    client::describe,
    lease::Leadership,
    rest::Url,
    status::Update,
    watch::{Watch, resource, together},
};

/// After a write has failed, every PodApproval is listed again after this long.
const RETRY_DELAY: Duration = Duration::from_secs(10);

/// Says of each new or changed PodApproval whether it fits its pod.
pub async fn run(client: &Client, leadership: &Leadership) {
    let kind = resource(API_VERSION, "PodApproval", "podapprovals");
    loop {
        leadership.clone().wait_until(true).await;
        follow_approvals(client, leadership, &kind).await;
    }
}

/// Returns when this replica no longer leads, or when a failed write calls for a new list.
async fn follow_approvals(client: &Client, leadership: &Leadership, kind: &ApiResource) {
    let mut batches = together::<(), Value>([((), Watch::new(client, kind.clone()))]);
    let mut has_failed = false;

    while let Some(batch) = batches.next().await {
        if !leadership.is_leader() {
            return;
        }

        for (.., approval) in batch.changes {
            let Some(approval) = approval else {
                continue;
            };
            if approval["status"]["observedGeneration"] == approval["metadata"]["generation"] {
                continue;
            }

            if let Err(error) = write_status(client, kind, &approval).await {
                tracing::warn!(
                    error = describe(&error),
                    "cannot write a PodApproval's status"
                );
                has_failed = true;
            }
        }

        if has_failed && batch.is_loaded {
            tokio::time::sleep(RETRY_DELAY).await;
            return;
        }
    }
}

async fn write_status(client: &Client, kind: &ApiResource, approval: &Value) -> kube::Result<()> {
    let update = Update::of(approval);
    let spec = &approval["spec"];
    let namespace = approval["metadata"]["namespace"].text();

    let url = Url::new("v1", "pods", namespace).join(spec["pod"]["name"].text());
    let stored = url.get::<Value>(client).await?;
    let pod = stored.filter(|pod| pod["metadata"]["uid"] == spec["pod"]["uid"]);

    let problem = match pod {
        None => Some(("NoSuchPod", "no pod has this name and UID".to_owned())),
        Some(pod) if spec["decision"] == "Allow" && spec["pod"]["specHash"] != spec_hash(&pod) => {
            let message = "the pod's spec is not the one that was approved; approve it again";
            Some(("SpecChanged", message.to_owned()))
        }
        Some(_) => None,
    };

    update
        .readiness("InEffect", problem)
        .write(client, kind)
        .await
}
