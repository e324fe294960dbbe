//! Waits until a PodApproval or an outside system says yes.
//!
//! Nothing is remembered: after a restart the PodApprovals are read again, and the endpoint is asked again.

use std::{cell::RefCell, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use windlass_api::{json::Lenient, v1alpha1::spec_hash};
use windlass_placement::{
    ApprovalEndpoint, ApprovalStep, Config, Pod, Question, ROOM_KEPT_FOR_APPROVAL, Report,
};
use windlass_service::outside::{Endpoint, Method, TooLarge};

use crate::{
    prepare::Setback,
    shared::{Shared, url_of},
};

const MAX_CALLS: usize = 32;
const ASK_AGAIN: Duration = Duration::from_secs(5);
/// An endpoint that has said no is asked about that pod again after this long.
const AFTER_DENIAL: Duration = Duration::from_mins(5);
const MAX_REASON: usize = 512;

pub struct Approvers {
    endpoints: Vec<(Arc<ApprovalEndpoint>, Endpoint)>,
    calls: Semaphore,
}

enum Answer {
    Allow,
    Deny(String),
    Wait(String, Duration),
}

impl Approvers {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let open = |args: &Arc<ApprovalEndpoint>| {
            let endpoint = Endpoint::new(&args.url, args.ca_file.clone(), args.token_file.clone());
            endpoint
                .check()
                .context("Approval's endpoint")
                .map(|()| (Arc::clone(args), endpoint))
        };
        Ok(Self {
            endpoints: config
                .approval_endpoints()
                .map(open)
                .collect::<Result<_, _>>()?,
            calls: Semaphore::new(MAX_CALLS),
        })
    }

    async fn ask(&self, args: &Arc<ApprovalEndpoint>, request: &Value) -> anyhow::Result<Answer> {
        let (_, endpoint) = self
            .endpoints
            .iter()
            .find(|(own, _)| Arc::ptr_eq(own, args))
            .context("no such endpoint")?;
        let _turn = self.calls.acquire().await?;
        let (status, answer) = match endpoint
            .call(
                Method::POST,
                "",
                "application/json",
                request.to_string().into_bytes(),
            )
            .await
        {
            // A denial that quotes a large pod must not fail open.
            Err(error) if error.is::<TooLarge>() => {
                return Ok(Answer::Wait(error.to_string(), ASK_AGAIN));
            }
            outcome => outcome?,
        };
        let reason = answer["reason"]
            .text()
            .chars()
            .take(MAX_REASON)
            .filter(|own| !own.is_control())
            .collect();
        let again = answer["retryAfterSeconds"]
            .as_u64()
            .map_or(ASK_AGAIN, |seconds| {
                Duration::from_secs(seconds.clamp(1, 3600))
            });
        Ok(match (status, answer["decision"].text()) {
            (200, "Allow") => Answer::Allow,
            (200, "Deny") => Answer::Deny(reason),
            (200, "Wait") => Answer::Wait(reason, again),
            (200, _) => bail!("its answer has no decision of Allow, Deny or Wait"),
            // A pod's author can provoke these, so they must never fail open.
            (400 | 413 | 422, _) => Answer::Wait(
                format!("it refused the request with status {status}"),
                again,
            ),
            (status, _) => bail!("it answered with status {status}"),
        })
    }
}

fn denied(message: String, pause: Duration) -> Setback {
    Setback {
        reason: "ApprovalDenied",
        message,
        pause,
    }
}

/// Resolves once the spec in `stored` is approved, with whether a PodApproval did it.
pub async fn obtain(
    shared: &Shared,
    pod: &Arc<Pod>,
    stored: &Value,
    node: &str,
    step: &ApprovalStep,
) -> Result<bool, Setback> {
    let (hash, last_word) = (spec_hash(stored), RefCell::new(String::new()));
    let by_object = shared.when(|engine| match engine.approved_specs(pod) {
        Ok(hashes) => hashes.contains(&hash).then_some(Ok(())),
        Err(message) => Some(Err(denied(message, Duration::ZERO))),
    });
    let announce = async |detail: String| {
        let message = format!("{ROOM_KEPT_FOR_APPROVAL}{node}{detail}");
        if last_word.replace(detail.clone()) != detail || detail.is_empty() {
            let nominated = shared.nominates_while_binding().then(|| node.into());
            let report = Report {
                reason: "WaitingForApproval",
                message: message.into(),
                nominated,
            };
            let _ = shared
                .reports
                .in_passing(async |client| {
                    shared.reports.tell_now(shared, client, pod, &report).await
                })
                .await;
        }
    };
    let by_endpoint = async {
        let Some(args) = &step.endpoint else {
            announce(String::new()).await;
            return std::future::pending().await;
        };
        let request = json!({"pod": stored, "node": node, "specHash": hash});
        loop {
            let (detail, again) = match shared.approvers.ask(args, &request).await {
                Ok(Answer::Allow) => return Ok(()),
                Ok(Answer::Deny(reason)) => {
                    return Err(denied(
                        format!("denied by the approval endpoint: {reason}"),
                        AFTER_DENIAL,
                    ));
                }
                Ok(Answer::Wait(reason, again)) => {
                    (format!("; the endpoint says to wait: {reason}"), again)
                }
                Err(error) if args.fails_open() => {
                    warn_of_failing_open(pod, &error);
                    return Ok(());
                }
                Err(error) => (format!("; the endpoint failed: {error:#}"), ASK_AGAIN),
            };
            announce(detail).await;
            tokio::time::sleep(again).await;
        }
    };
    tokio::select! {
        biased;
        verdict = by_object => verdict.map(|()| true),
        verdict = by_endpoint => verdict.map(|()| false),
        () = tokio::time::sleep(step.timeout) => Err(Setback {
            reason: "ApprovalTimedOut",
            message: format!("not approved within {:?}, so its room is free again{}", step.timeout, last_word.borrow()),
            pause: step.timeout,
        }),
    }
}

/// Asks the endpoint about a pod that fits only by evicting others, until it says yes or the pod no
/// longer needs that. The pod holds no room meanwhile, so there is no timeout.
pub async fn ask_to_preempt(shared: &Shared, pod: Arc<Pod>, mut question: Question) {
    let mut last_message = String::new();
    let approved = loop {
        let setback = match ask_once(shared, &pod, &question).await {
            Ok(hash) => break Some(hash),
            Err(setback) => setback,
        };

        if setback.message != last_message && shared.engine.borrow().question(&pod).is_some() {
            let report = Report {
                reason: setback.reason,
                message: setback.message.as_str().into(),
                nominated: None,
            };
            shared.reports.tell(Arc::clone(&pod), report);
            last_message = setback.message;
        }
        tokio::time::sleep(setback.pause).await;

        match shared.engine.borrow().question(&pod) {
            Some(current) => question = current,
            None => break None,
        }
    };
    shared
        .engine
        .borrow_mut()
        .close_question(&pod, approved.as_deref());
}

/// Returns the hash of the spec that the endpoint allows.
async fn ask_once(shared: &Shared, pod: &Pod, question: &Question) -> Result<String, Setback> {
    let waiting = |detail: String, pause: Duration| Setback {
        reason: "WaitingForApproval",
        message: format!("waiting for approval, before anything is evicted for it; {detail}"),
        pause,
    };

    let stored = shared
        .reports
        .in_passing(async |client| url_of(pod).get::<Value>(client).await)
        .await;
    let stored = match stored {
        Ok(Some(stored)) if stored["metadata"]["uid"] == *pod.uid => stored,
        _ => return Err(waiting("the pod could not be read".to_owned(), ASK_AGAIN)),
    };

    let hash = spec_hash(&stored);
    let request = json!({"pod": stored, "node": question.node, "specHash": hash});
    match shared.approvers.ask(&question.endpoint, &request).await {
        Ok(Answer::Allow) => Ok(hash),
        Ok(Answer::Deny(reason)) => Err(denied(
            format!("denied by the approval endpoint: {reason}"),
            AFTER_DENIAL,
        )),
        Ok(Answer::Wait(reason, again)) => Err(waiting(
            format!("the endpoint says to wait: {reason}"),
            again,
        )),
        Err(error) if question.endpoint.fails_open() => {
            warn_of_failing_open(pod, &error);
            Ok(hash)
        }
        Err(error) => Err(waiting(
            format!("the endpoint failed: {error:#}"),
            ASK_AGAIN,
        )),
    }
}

fn warn_of_failing_open(pod: &Pod, error: &anyhow::Error) {
    tracing::warn!(
        pod = &*pod.key,
        error = format!("{error:#}"),
        "the approval endpoint failed, and failurePolicy is Ignore"
    );
}
