//! What passes between a Deployment and a Rollout when one takes over from the other.

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::json::Lenient;

use crate::rest::{Patch, Url};

fn collection(namespace: &str) -> Url {
    Url::new("autoscaling/v2", "horizontalpodautoscalers", namespace)
}

/// The names of the HorizontalPodAutoscalers that scale a workload.
pub async fn autoscalers(
    client: &Client,
    namespace: &str,
    kind: &str,
    name: &str,
) -> kube::Result<Vec<String>> {
    let mut names = Vec::new();
    let note = |own: Value| {
        let target = &own["spec"]["scaleTargetRef"];
        names.extend(
            (target["kind"] == kind && target["name"] == name)
                .then(|| own["metadata"]["name"].text().to_owned()),
        );
    };
    collection(namespace).list(client, note).await?;
    Ok(names)
}

pub async fn retarget(
    client: &Client,
    namespace: &str,
    autoscaler: &str,
    [api_version, kind, name]: [&str; 3],
) -> kube::Result<()> {
    let patch = json!({"spec": {"scaleTargetRef": {"apiVersion": api_version, "kind": kind, "name": name}}});
    collection(namespace).join(autoscaler).patch::<IgnoredAny>(client, Patch::Merge, &patch).await.map(drop)
}
