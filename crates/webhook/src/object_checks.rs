//! Checks of Windlass's objects that need the cluster, which the engine therefore cannot make.

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;
use windlass_admission::{Catalog, Exception, Policy, Review, Verdict, Violation, probe_template};
use windlass_api::{GROUP, decode::FieldError, json::drop_nulls, resources};
use windlass_client::{ApiError, rest::Url};

use crate::{resolver, scopes};

/// Has the API server check the raw pod fields in one of our objects, by a strict dry-run of a
/// PodTemplate: the right to create those lets us run nothing.
pub async fn dry_run_pod_fields(
    client: &Client,
    namespace: &str,
    review: &Review<'_>,
) -> Option<Violation> {
    let mut template = probe_template(review)?;
    drop_nulls(&mut template);

    let body = json!({"metadata": {"generateName": "probe-"}, "template": template});
    let url = Url::within(resources::POD_TEMPLATES, namespace)
        .query("dryRun", "All")
        .query("fieldValidation", "Strict");
    let dry_run = url.post::<IgnoredAny>(client, &body);

    // Any other failure says nothing about the object.
    let message = match tokio::time::timeout(resolver::TIMEOUT, dry_run).await {
        Ok(Err(ApiError::BadRequest(message) | ApiError::Invalid(message))) => message,
        _ => return None,
    };

    // The message begins by naming the PodTemplate, which the user has never seen.
    let cause = match message.split_once(": ") {
        Some((_, cause)) => cause,
        None => &message,
    };
    let advice = format!("it would make an invalid pod; correct this: {cause}");
    Some(Violation::invalid(
        review.object,
        FieldError::new("spec", advice),
    ))
}

/// Speaks up about a policy or an exception that would have no effect in this cluster.
pub async fn check_reach(
    client: &Client,
    catalog: &Catalog,
    review: &Review<'_>,
    verdict: &mut Verdict,
) {
    if review.group != GROUP || review.object["spec"] == review.old_object["spec"] {
        return;
    }

    let fault = match review.resource {
        "admissionpolicies" if let Ok(policy) = Policy::compile(review.object) => {
            let scoped = scopes::discover(client, &[&policy]).await;
            policy.unreachable_rule(&scoped)
        }
        "admissionexceptions" if let Ok(exception) = Exception::compile(review.object) => {
            let name = &exception.spec.policy;
            let Some(policy) = catalog.policy(name) else {
                verdict.notes.push(format!(
                    "spec.policy: it waives nothing until the AdmissionPolicy {name:?} exists"
                ));
                return;
            };

            let scoped = scopes::discover(client, &[policy]).await;
            exception.mismatch(policy, &scoped)
        }
        _ => None,
    };

    if let Some(fault) = fault {
        verdict
            .violations
            .push(Violation::invalid(review.object, fault));
    }
}
