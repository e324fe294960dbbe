//! What only a running controller would put right: workloads at zero replicas, and cordoned nodes.

use serde_json::Value;
use windlass_api::{API_VERSION, json::Lenient, v1alpha1::DRAINING};
use windlass_service::{discovery::Discovery, rest::Url};

use super::{Doctor, Finding, Grade};

/// A longer list would hide the other checks.
const MAX_NAMES: usize = 20;

fn listed(names: &[String]) -> String {
    match names.split_at_checked(MAX_NAMES) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

impl Doctor<'_> {
    pub(super) async fn leftovers(&mut self, has_controller: bool) {
        let grade = if has_controller {
            Grade::Ok
        } else {
            Grade::Warning
        };
        if let Some(finding) = self.at_zero(grade).await.transpose() {
            self.note("scaled to zero", finding);
        }
        if !has_controller && let Some(finding) = self.cordoned().await.transpose() {
            self.note("cordoned nodes", finding);
        }
    }

    async fn at_zero(&self, grade: Grade) -> kube::Result<Option<Finding>> {
        let discovery = Discovery::default();
        let mut names = Vec::new();

        for autoscaler in self.list(Url::new(API_VERSION, "autoscalers", "")).await? {
            if autoscaler["spec"]["minReplicas"] != 0
                && autoscaler["status"]["history"]["scaledToZero"] != true
            {
                continue;
            }
            let namespace = autoscaler["metadata"]["namespace"].text();
            let [api_version, kind, name] = ["apiVersion", "kind", "name"]
                .map(|field| autoscaler["spec"]["scaleTargetRef"][field].text());
            let Some(served) = discovery
                .find(&self.session.client, api_version, kind)
                .await?
            else {
                continue;
            };

            let scale = self
                .get(
                    Url::new(&served.api_version, &served.plural, namespace)
                        .join(name)
                        .join("scale"),
                )
                .await?;
            if scale.is_object() && scale["spec"]["replicas"].as_i64().unwrap_or(0) == 0 {
                names.push(format!("{}/{name} in {namespace}", kind.to_lowercase()));
            }
        }

        let fix = "only an Autoscaler wakes these; without Windlass, run `kubectl scale --replicas=1` on each";
        Ok((!names.is_empty()).then(|| (grade, listed(&names), fix.to_owned())))
    }

    async fn cordoned(&self) -> kube::Result<Option<Finding>> {
        let is_ours = |node: &&Value| {
            node["spec"]["unschedulable"] == true
                && node["metadata"]["annotations"][DRAINING].is_string()
        };
        let nodes = self.list(Url::new("v1", "nodes", "")).await?;
        let names = Vec::from_iter(
            nodes
                .iter()
                .filter(is_ours)
                .map(|node| node["metadata"]["name"].text().to_owned()),
        );

        let fix = "a NodePool was draining these; run `kubectl uncordon` on each";
        Ok((!names.is_empty()).then(|| (Grade::Warning, listed(&names), fix.to_owned())))
    }
}
