//! What passes between a Deployment and a Rollout when one takes over from the other.

use std::fmt;

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{API_VERSION, json::Lenient};

use crate::{
    ApiResult,
    rest::{Patch, Url},
};

const HPA: &str = "horizontalpodautoscaler";

/// A HorizontalPodAutoscaler or an Autoscaler.
pub struct Scaler {
    kind: &'static str,
    name: String,
    collection: Url,
}

impl fmt::Display for Scaler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Finds the autoscalers that target a workload.
pub async fn scalers(
    client: &Client,
    namespace: &str,
    kind: &str,
    name: &str,
) -> ApiResult<Vec<Scaler>> {
    let mut found = Vec::new();
    for (api_version, scaler_kind) in [("autoscaling/v2", HPA), (API_VERSION, "autoscaler")] {
        let collection = Url::discovered(api_version, &format!("{scaler_kind}s"), namespace);
        let visit = |scaler: Value| {
            let target = &scaler["spec"]["scaleTargetRef"];
            if target["kind"] == kind && target["name"] == name {
                found.push(Scaler {
                    kind: scaler_kind,
                    name: scaler["metadata"]["name"].text().to_owned(),
                    collection: collection.clone(),
                });
            }
        };
        collection.clone().list(client, visit).await?;
    }
    Ok(found)
}

impl Scaler {
    pub fn is_hpa(&self) -> bool {
        self.kind == HPA
    }

    pub async fn retarget(
        &self,
        client: &Client,
        [api_version, kind, name]: [&str; 3],
    ) -> ApiResult<()> {
        let target = json!({"apiVersion": api_version, "kind": kind, "name": name});
        let patch = json!({"spec": {"scaleTargetRef": target}});

        let url = self.collection.clone().join(&self.name);
        url.patch::<IgnoredAny>(client, Patch::Merge, &patch)
            .await?;
        Ok(())
    }
}
