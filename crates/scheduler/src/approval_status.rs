//! The status of PodApprovals.

use std::time::Duration;

use futures::StreamExt;
use kube::Client;
use serde_json::Value;
use windlass_api::{API_VERSION, json::Lenient, v1alpha1::spec_hash};
use windlass_service::{
    client::describe,
    lease::Leadership,
    rest::Url,
    status::Update,
    watch::{Watch, resource, together},
};

/// After a write has failed, all are listed again after this long.
const RETRY: Duration = Duration::from_secs(10);

/// Says of each new or changed PodApproval whether it fits its pod.
pub async fn run(client: &Client, leadership: &Leadership) {
    let kind = resource(API_VERSION, "PodApproval", "podapprovals");
    loop {
        leadership.clone().wait_until(true).await;
        let (mut batches, mut has_failed) = (
            together::<(), Value>([((), Watch::new(client, kind.clone()))]),
            false,
        );
        while let Some(batch) = batches.next().await.filter(|_| leadership.is_leader()) {
            let approvals = batch
                .changes
                .into_iter()
                .filter_map(|(.., approval)| approval);
            for approval in approvals
                .filter(|own| own["status"]["observedGeneration"] != own["metadata"]["generation"])
            {
                let written = async { judge(client, &approval).await?.write(client, &kind).await };
                if let Err(error) = written.await {
                    tracing::warn!(
                        error = describe(&error),
                        "cannot write a PodApproval's status"
                    );
                    has_failed = true;
                }
            }
            if has_failed && batch.is_loaded {
                tokio::time::sleep(RETRY).await;
                break;
            }
        }
    }
}

async fn judge<'a>(client: &Client, approval: &'a Value) -> kube::Result<Update<'a>> {
    let (spec, update) = (&approval["spec"], Update::of(approval));
    let url = Url::new("v1", "pods", approval["metadata"]["namespace"].text())
        .join(spec["pod"]["name"].text());
    let problem = match url
        .get::<Value>(client)
        .await?
        .filter(|own| own["metadata"]["uid"] == spec["pod"]["uid"])
    {
        None => Some(("NoSuchPod", "no pod has this name and UID")),
        Some(pod) if spec["decision"] == "Allow" && spec["pod"]["specHash"] != spec_hash(&pod) => {
            Some((
                "SpecChanged",
                "the pod's spec is not the one that was approved; approve it again",
            ))
        }
        Some(_) => None,
    };
    Ok(update.readiness(
        "InEffect",
        problem.map(|(reason, message)| (reason, message.to_owned())),
    ))
}
