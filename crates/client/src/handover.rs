//! What passes between a Deployment and a Rollout when one takes over from the other.

use std::fmt;

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{
    json::Lenient,
    resources::{self, Resource},
};

use crate::{
    ApiResult,
    rest::{Patch, Url},
};

/// A HorizontalPodAutoscaler or an Autoscaler.
pub struct Scaler {
    resource: Resource,
    namespace: String,
    name: String,
}

impl fmt::Display for Scaler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.resource.kind.to_lowercase(), self.name)
    }
}

/// Finds the autoscalers that target a workload.
pub async fn scalers(
    client: &Client,
    namespace: &str,
    workload: Resource,
    name: &str,
) -> ApiResult<Vec<Scaler>> {
    let mut found = Vec::new();
    for resource in [resources::HPAS, resources::AUTOSCALERS] {
        let visit = |scaler: Value| {
            let target = &scaler["spec"]["scaleTargetRef"];
            if target["kind"] == workload.kind && target["name"] == name {
                found.push(Scaler {
                    resource,
                    namespace: namespace.to_owned(),
                    name: scaler["metadata"]["name"].text().to_owned(),
                });
            }
        };
        Url::within(resource, namespace).list(client, visit).await?;
    }
    Ok(found)
}

impl Scaler {
    pub fn is_hpa(&self) -> bool {
        self.resource == resources::HPAS
    }

    /// Points the autoscaler at another workload of its namespace.
    pub async fn retarget(&self, client: &Client, workload: Resource, name: &str) -> ApiResult<()> {
        let target =
            json!({"apiVersion": workload.api_version, "kind": workload.kind, "name": name});
        let patch = json!({"spec": {"scaleTargetRef": target}});

        let url = Url::within(self.resource, &self.namespace).join(&self.name);
        url.patch::<IgnoredAny>(client, Patch::Merge, &patch)
            .await?;
        Ok(())
    }
}
