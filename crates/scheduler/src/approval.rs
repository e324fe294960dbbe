//! Waits until a PodApproval or an outside system says yes.
//!
//! Nothing is remembered: after a restart the PodApprovals are read again, and the endpoint is
//! asked again.

use std::{cell::RefCell, sync::Arc, time::Duration};

use serde_json::{Value, json};
use windlass_api::v1alpha1::spec_hash;
use windlass_placement::{
    ApprovalEndpoint, ApprovalStep, Pod, Question, Report, room_kept_message,
};

use crate::{
    approvers::{Answer, DEFAULT_RETRY},
    reports,
    setback::{APPROVAL_DENIED, APPROVAL_TIMED_OUT, Setback, WAITING_FOR_APPROVAL},
    shared::{Shared, get_pod},
};

/// An endpoint that has said no is asked about that pod again after this long.
const RETRY_AFTER_DENIAL: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, PartialEq)]
pub enum ApprovedBy {
    PodApproval,
    Endpoint,
}

/// What one call of an endpoint means for a pod, once the failure policy is applied.
enum Ruling {
    Allowed,
    Denied(Setback),
    Pending {
        detail: String,
        retry_after: Duration,
    },
}

/// Resolves once the spec in `stored` is approved or denied, or the time is up.
pub async fn obtain(
    shared: &Shared,
    pod: &Pod,
    stored: &Value,
    node: &str,
    step: &ApprovalStep,
) -> Result<ApprovedBy, Setback> {
    let hash = spec_hash(stored);
    // This ends each message about the wait, and says what the endpoint last answered.
    let last_suffix = RefCell::new(String::new());

    let by_endpoint = async {
        let Some(endpoint) = &step.endpoint else {
            report_waiting(shared, pod, node, "").await;
            return std::future::pending().await;
        };

        let request = json!({"pod": stored, "node": node, "specHash": hash});
        loop {
            match consult(shared, pod, endpoint, &request).await {
                Ruling::Allowed => return Ok(ApprovedBy::Endpoint),
                Ruling::Denied(setback) => return Err(setback),
                Ruling::Pending {
                    detail,
                    retry_after,
                } => {
                    let suffix = format!("; {detail}");
                    let previous_suffix = last_suffix.replace(suffix.clone());
                    if suffix != previous_suffix {
                        report_waiting(shared, pod, node, &suffix).await;
                    }
                    tokio::time::sleep(retry_after).await;
                }
            }
        }
    };

    tokio::select! {
        biased;
        outcome = wait_for_pod_approval(shared, pod, &hash) => outcome,
        outcome = by_endpoint => outcome,
        () = tokio::time::sleep(step.timeout) => {
            Err(timed_out(step.timeout, &last_suffix.borrow()))
        }
    }
}

async fn wait_for_pod_approval(
    shared: &Shared,
    pod: &Pod,
    hash: &String,
) -> Result<ApprovedBy, Setback> {
    let decided = shared.wait_for(|engine| match engine.approved_specs(pod) {
        Ok(hashes) if hashes.contains(hash) => Some(Ok(ApprovedBy::PodApproval)),
        Ok(_) => None,
        Err(denial) => Some(Err(Setback {
            reason: APPROVAL_DENIED,
            message: denial.to_string(),
            retry_after: Duration::ZERO,
        })),
    });
    decided.await
}

/// A report that cannot be written does not stop the wait.
async fn report_waiting(shared: &Shared, pod: &Pod, node: &str, suffix: &str) {
    let report = Report {
        reason: WAITING_FOR_APPROVAL,
        message: room_kept_message(node, suffix).into(),
        nominated: shared.nominates_while_binding().then(|| node.into()),
    };

    let _ = shared
        .reports
        .with_spare_client(async |client| reports::write_now(shared, client, pod, &report).await)
        .await;
}

fn timed_out(timeout: Duration, suffix: &str) -> Setback {
    Setback {
        reason: APPROVAL_TIMED_OUT,
        message: format!("not approved within {timeout:?}, so its room is free again{suffix}"),
        retry_after: timeout,
    }
}

/// Asks the endpoint about a pod that fits only by evicting others, until it says yes or the pod no
/// longer needs that. The pod holds no room meanwhile, so there is no timeout.
pub async fn ask_to_preempt(shared: &Shared, pod: Arc<Pod>, mut question: Question) {
    let mut last_message = String::new();

    let approved_hash = loop {
        let setback = match ask_to_preempt_once(shared, &pod, &question).await {
            Ok(hash) => break Some(hash),
            Err(setback) => setback,
        };

        if setback.message != last_message && shared.engine.borrow().question(&pod).is_some() {
            let report = Report {
                reason: setback.reason,
                message: setback.message.as_str().into(),
                nominated: None,
            };
            shared.reports.push(Arc::clone(&pod), report);
            last_message = setback.message;
        }
        tokio::time::sleep(setback.retry_after).await;

        match shared.engine.borrow().question(&pod) {
            Some(current) => question = current,
            None => break None,
        }
    };

    shared
        .engine
        .borrow_mut()
        .close_question(&pod, approved_hash.as_deref());
}

/// Returns the hash of the spec that the endpoint allows.
async fn ask_to_preempt_once(
    shared: &Shared,
    pod: &Pod,
    question: &Question,
) -> Result<String, Setback> {
    let waiting = |detail: &str, retry_after: Duration| Setback {
        reason: WAITING_FOR_APPROVAL,
        message: format!("waiting for approval, before anything is evicted for it; {detail}"),
        retry_after,
    };

    let stored = shared
        .reports
        .with_spare_client(async |client| get_pod(client, pod).await)
        .await;
    let Ok(Some(stored)) = stored else {
        return Err(waiting("the pod could not be read", DEFAULT_RETRY));
    };

    let hash = spec_hash(&stored);
    let request = json!({"pod": stored, "node": question.node, "specHash": hash});
    match consult(shared, pod, &question.endpoint, &request).await {
        Ruling::Allowed => Ok(hash),
        Ruling::Denied(setback) => Err(setback),
        Ruling::Pending {
            detail,
            retry_after,
        } => Err(waiting(&detail, retry_after)),
    }
}

async fn consult(
    shared: &Shared,
    pod: &Pod,
    endpoint: &Arc<ApprovalEndpoint>,
    request: &Value,
) -> Ruling {
    match shared.approvers.ask(endpoint, request).await {
        Ok(Answer::Allow) => Ruling::Allowed,
        Ok(Answer::Deny { reason }) => Ruling::Denied(Setback {
            reason: APPROVAL_DENIED,
            message: format!("denied by the approval endpoint: {reason}"),
            retry_after: RETRY_AFTER_DENIAL,
        }),
        Ok(Answer::Wait {
            reason,
            retry_after,
        }) => Ruling::Pending {
            detail: format!("the endpoint says to wait: {reason}"),
            retry_after,
        },
        Err(error) if endpoint.fails_open() => {
            tracing::warn!(
                pod = &*pod.key,
                error = format!("{error:#}"),
                "the approval endpoint failed, and failurePolicy is Ignore"
            );
            Ruling::Allowed
        }
        Err(error) => Ruling::Pending {
            detail: format!("the endpoint failed: {error:#}"),
            retry_after: DEFAULT_RETRY,
        },
    }
}
