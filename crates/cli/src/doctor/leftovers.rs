//! Finds what only a running controller would put right: workloads at zero replicas, and cordoned
//! nodes.

use serde_json::Value;
use windlass_api::{json::Lenient, resources, v1alpha1::DRAINING};
use windlass_client::{ApiResult, discovery::Discovery, rest::Url};

use super::{Doctor, Finding, Grade};

/// A longer list would hide the other checks.
const MAX_NAMES: usize = 20;

/// Returns `None` if there is nothing to name.
fn finding_about(names: &[String], grade: Grade, fix: &str) -> Option<Finding> {
    if names.is_empty() {
        return None;
    }

    let shown = names[..names.len().min(MAX_NAMES)].join(", ");
    let message = match names.len().saturating_sub(MAX_NAMES) {
        0 => shown,
        hidden => format!("{shown} and {hidden} more"),
    };
    Some(Finding::new(grade, message, fix))
}

impl Doctor<'_> {
    pub(super) async fn check_leftovers(&mut self, has_controller: bool) {
        let grade = if has_controller {
            Grade::Ok
        } else {
            Grade::Warning
        };
        if let Some(finding) = self.at_zero(grade).await.transpose() {
            self.record("scaled to zero", finding);
        }
        if !has_controller && let Some(finding) = self.cordoned().await.transpose() {
            self.record("cordoned nodes", finding);
        }
    }

    async fn at_zero(&self, grade: Grade) -> ApiResult<Option<Finding>> {
        let discovery = Discovery::default();
        let mut names = Vec::new();

        for autoscaler in self.list(Url::all(resources::AUTOSCALERS)).await? {
            let may_be_at_zero = autoscaler["spec"]["minReplicas"] == 0
                || autoscaler["status"]["history"]["scaledToZero"] == true;
            if !may_be_at_zero {
                continue;
            }

            let namespace = autoscaler["metadata"]["namespace"].text();
            let target = &autoscaler["spec"]["scaleTargetRef"];
            let api_version = target["apiVersion"].text();
            let kind = target["kind"].text();
            let name = target["name"].text();
            let Some(served) = discovery
                .find(&self.session.client, api_version, kind)
                .await?
            else {
                continue;
            };

            let collection = Url::discovered(&served.api_version, &served.plural, namespace);
            let scale = self.get(collection.join(name).join("scale")).await?;
            if scale.is_object() && scale["spec"]["replicas"].as_i64().unwrap_or(0) == 0 {
                names.push(format!("{}/{name} in {namespace}", kind.to_lowercase()));
            }
        }

        let fix = "only an Autoscaler wakes these; \
                   without Windlass, run `kubectl scale --replicas=1` on each";
        Ok(finding_about(&names, grade, fix))
    }

    async fn cordoned(&self) -> ApiResult<Option<Finding>> {
        let is_ours = |node: &&Value| {
            node["spec"]["unschedulable"] == true
                && node["metadata"]["annotations"][DRAINING].is_string()
        };
        let nodes = self.list(Url::all(resources::NODES)).await?;
        let names = Vec::from_iter(
            nodes
                .iter()
                .filter(is_ours)
                .map(|node| node["metadata"]["name"].text().to_owned()),
        );

        let fix = "a NodePool was draining these; run `kubectl uncordon` on each";
        Ok(finding_about(&names, Grade::Warning, fix))
    }
}
