//! Checks that the policies are in effect, and that a pod can still be created.

use serde_json::{Value, json};
use windlass_admission::Catalog;
use windlass_api::{
    API_VERSION,
    json::Lenient,
    resources::{self, Resource},
};
use windlass_client::{ApiError, ApiResult, rest::Url};
use windlass_preview::refusal::Refuser;

use super::{Doctor, Finding, is_our_webhook, refusal_in};
use crate::conditions;

impl Doctor<'_> {
    pub(super) async fn policies(&self) -> ApiResult<Finding> {
        let mut count = 0;
        let mut findings = Vec::new();

        for (kind, plural) in Catalog::KINDS {
            let resource = Resource::custom(API_VERSION, kind, plural);
            for object in self.list(Url::all(resource)).await? {
                count += 1;
                findings.extend(policy_problem(&object, resource));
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

        refused_pod(namespace, error)
    }
}

/// Only a denial by our own webhook shows that Windlass has judged the pod.
fn refused_pod(namespace: &str, error: ApiError) -> ApiResult<Finding> {
    let Some(refusal) = refusal_in(&error) else {
        return Err(error);
    };

    match refusal.refuser() {
        Refuser::Webhook(name) if is_our_webhook(name) => Ok(Finding::ok(format!(
            "judged in {namespace}, and denied by a policy"
        ))),
        Refuser::UnreachableWebhook => Ok(Finding::failed(
            &refusal.message,
            "no pod can be created; see \"Getting out of a lockout\" in docs/operations.md",
        )),
        Refuser::Webhook(_) | Refuser::AdmissionPolicy | Refuser::PodSecurity => {
            Ok(Finding::warning(
                format!("not checked, since another check denies the pod: {error}"),
                "pass -n with a namespace that admits a plain pod",
            ))
        }
        Refuser::Other => Err(error),
    }
}

/// Returns `None` if the policy, exception or template is in effect.
fn policy_problem(object: &Value, resource: Resource) -> Option<Finding> {
    let Resource { kind, plural, .. } = resource;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Grade;

    fn grade(error: ApiError) -> Grade {
        let finding = refused_pod("shop", error).unwrap_or_else(|error| Finding::of_error(&error));
        finding.grade
    }

    fn denial_by(webhook: &str) -> ApiError {
        ApiError::Forbidden(format!(
            "admission webhook {webhook:?} denied the request: no"
        ))
    }

    #[test]
    fn only_a_denial_by_our_webhook_passes_the_check() {
        let fault = |message: &str| ApiError::Internal {
            code: 500,
            message: message.to_owned(),
        };

        assert_eq!(grade(denial_by("validate.windlass.dev")), Grade::Ok);
        assert_eq!(grade(denial_by("validate.example.com")), Grade::Warning);
        assert_eq!(grade(fault("etcdserver: permission denied")), Grade::Failed);
        assert_eq!(
            grade(fault("failed calling webhook \"a\": EOF")),
            Grade::Failed
        );
        assert_eq!(
            grade(ApiError::NoAnswer("Permission denied".to_owned())),
            Grade::Failed
        );
    }
}
