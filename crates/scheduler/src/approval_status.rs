//! The status of PodApprovals.

use std::time::Duration;

use futures::StreamExt;
use kube::Client;
use serde_json::Value;
use windlass_api::{
    json::Lenient,
    resources::{POD_APPROVALS, PODS},
    v1alpha1::spec_hash,
};
use windlass_client::{
    ApiResult,
    rest::Url,
    status::Update,
    watch::{Changed, Watch, together},
};
use windlass_server::lease::Leadership;

/// After a write has failed, every PodApproval is listed again after this long.
const RETRY_DELAY: Duration = Duration::from_secs(10);

/// Says of each new or changed PodApproval whether it fits its pod.
pub async fn run(client: &Client, leadership: &Leadership) {
    loop {
        leadership.clone().wait_until(true).await;
        follow_approvals(client, leadership).await;
    }
}

/// Returns when this replica no longer leads, or when a failed write calls for a new list.
async fn follow_approvals(client: &Client, leadership: &Leadership) {
    let mut batches = together::<(), Value>([((), Watch::new(client, POD_APPROVALS))]);
    let mut has_failed = false;

    while let Some(batch) = batches.next().await {
        if !leadership.is_leader() {
            return;
        }

        for Changed {
            object: approval, ..
        } in batch.changes
        {
            let Some(approval) = approval else {
                continue;
            };
            if approval["status"]["observedGeneration"] == approval["metadata"]["generation"] {
                continue;
            }

            if let Err(error) = write_status(client, &approval).await {
                tracing::warn!(
                    %error,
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

async fn write_status(client: &Client, approval: &Value) -> ApiResult<()> {
    let update = Update::of(approval);
    let spec = &approval["spec"];
    let namespace = approval["metadata"]["namespace"].text();

    let url = Url::within(PODS, namespace).join(spec["pod"]["name"].text());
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
        .write(client, POD_APPROVALS)
        .await
}
