//! Reads and writes the scale of an Autoscaler's target.

use serde_json::Value;
use windlass_api::{
    API_VERSION,
    json::Lenient,
    resources,
    selector::LabelSelector,
    v1alpha1::{AutoscalerSpec, ObjectName},
    workload::TEMPLATE_HASH,
};
use windlass_client::{ApiError, ApiResult, rest::Url};

use super::{Autoscalers, error::Error, plan::Problem};

/// A workload that can be scaled.
pub struct Target {
    /// The URL of the scale subresource.
    pub url: Url,
    pub scale: Value,
    /// The query for the pods that do the work, if the scale's own is not.
    pub serving: Option<String>,
}

impl Autoscalers {
    pub(super) async fn read_scale(
        &self,
        namespace: &str,
        spec: &AutoscalerSpec,
    ) -> Result<Target, Problem> {
        let target = &spec.scale_target_ref;
        let read = self.read_target(namespace, target);

        let outcome = self.call(&target.api_version, namespace, read).await;
        outcome.map_err(|error| Problem {
            reason: "FailedGetScale",
            message: format!("spec.scaleTargetRef: {error}"),
        })
    }

    async fn read_target(&self, namespace: &str, target: &ObjectName) -> Result<Target, Error> {
        let served = self.find(target).await?;
        let url = Url::discovered(&served.api_version, &served.plural, namespace)
            .join(&target.name)
            .join("scale");
        let Some(scale) = url.clone().get(&self.client).await? else {
            return Err(Error::NoTarget {
                kind: target.kind.clone(),
                name: target.name.clone(),
            });
        };

        let serving = self.serving_selector(namespace, target, &scale).await?;
        Ok(Target {
            url,
            scale,
            serving,
        })
    }

    /// A Rollout's `/scale` may select one revision, for an HPA's sake, while two have traffic.
    async fn serving_selector(
        &self,
        namespace: &str,
        target: &ObjectName,
        scale: &Value,
    ) -> ApiResult<Option<String>> {
        let selector = scale["status"]["selector"].text();
        let is_narrowed = LabelSelector::from_query(selector)
            .is_some_and(|selector| selector.match_labels.contains_key(TEMPLATE_HASH));
        if target.api_version != API_VERSION || !is_narrowed {
            return Ok(None);
        }

        let rollout: Value = Url::within(resources::ROLLOUTS, namespace)
            .join(&target.name)
            .require(&self.client)
            .await?;
        let serving = rollout["status"]["servingSelector"].text();
        Ok((!serving.is_empty() && serving != selector).then(|| serving.to_owned()))
    }

    /// A busy workload's version moves with its status, which is no reason to wait a period.
    pub(super) async fn write_scale(
        &self,
        url: Url,
        mut scale: Value,
        replicas: i32,
    ) -> Result<(), Error> {
        for _ in 0..4 {
            match url.clone().put(&self.client, &scale).await {
                Err(ApiError::Conflict(_)) => {}
                outcome => return outcome.map(drop).map_err(Error::Request),
            }

            let mut fresh: Value = url.clone().require(&self.client).await?;
            if fresh["spec"]["replicas"].as_i64().unwrap_or(0) != i64::from(replicas) {
                break;
            }
            scale["metadata"]["resourceVersion"] = fresh["metadata"]["resourceVersion"].take();
        }
        Err(Error::TargetChanged)
    }
}
