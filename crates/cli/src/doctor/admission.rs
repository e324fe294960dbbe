//! Checks that the policies are in effect, and that a pod can still be created.

use serde_json::{Value, json};
use windlass_admission::Catalog;
use windlass_api::{API_VERSION, json::Lenient, resources};
use windlass_client::{ApiResult, rest::Url};

use super::{Doctor, Finding};
use crate::conditions;

impl Doctor<'_> {
    pub(super) async fn policies(&self) -> ApiResult<Finding> {
        let mut count = 0;
        let mut findings = Vec::new();

        for (kind, plural) in Catalog::KINDS {
            for object in self.list(Url::discovered(API_VERSION, plural, "")).await? {
                count += 1;
                findings.extend(policy_problem(&object, kind, plural));
            }
        }

        let message = format!("{count} policies, exceptions and templates are in effect");
        Ok(Finding::worst(findings).unwrap_or(Finding::ok(message)))
    }

    pub(super) async fn dry_run_pod(&self) -> ApiResult<Finding> {
        let namespace = &self.session.namespace;
        let pod = json!({
            "metadata": {"generateName": "doctor-"},
            "spec": {"containers": [{"name": "doctor", "image": "registry.k8s.io/pause:3.10"}]},
        });

        let Err(error) = self
            .dry_run(Url::within(resources::PODS, namespace), &pod)
            .await
        else {
            return Ok(Finding::ok(format!("admitted in {namespace}")));
        };

        let message = error.to_string();
        if message.contains("failed calling webhook") {
            Ok(Finding::failed(
                message,
                "no pod can be created; see \"Getting out of a lockout\" in docs/operations.md",
            ))
        } else if message.contains("denied") || message.contains("violates") {
            Ok(Finding::ok(format!(
                "judged in {namespace}, and denied by a policy"
            )))
        } else {
            Err(error)
        }
    }
}

/// Returns `None` if the policy, exception or template is in effect.
fn policy_problem(object: &Value, kind: &str, plural: &str) -> Option<Finding> {
    let name = object["metadata"]["name"].text();
    let not_in_effect = |why: &str| format!("the {kind} {name} is not in effect: {why}");
    let edit = format!("run `kubectl edit {plural} {name}`");

    let Some(ready) = conditions::find(object, "Ready") else {
        return Some(Finding::warning(
            not_in_effect("the webhook has not seen it"),
            edit,
        ));
    };
    match ready["reason"].text() {
        "Expired" => Some(Finding::warning(
            format!("the {kind} {name} has expired"),
            format!("extend it, or run `kubectl delete {plural} {name}`"),
        )),
        _ if ready["status"] == "True" => None,
        "Invalid" => Some(Finding::failed(
            not_in_effect(ready["message"].text()),
            edit,
        )),
        _ => Some(Finding::warning(
            not_in_effect(ready["message"].text()),
            edit,
        )),
    }
}
