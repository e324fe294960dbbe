//! Calls the outside systems that approve pods, and reads their answers.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use serde_json::Value;
use tokio::sync::Semaphore;
use windlass_api::json::Lenient;
use windlass_placement::{ApprovalEndpoint, Config};
use windlass_server::outside::{Endpoint, Method, TooLarge};

/// An endpoint that names no time of its own is asked again after this long.
pub const DEFAULT_RETRY: Duration = Duration::from_secs(5);
const MAX_RETRY_SECONDS: u64 = 3600;
const MAX_CONCURRENT_CALLS: usize = 32;
const MAX_REASON_CHARS: usize = 512;

pub enum Answer {
    Allow,
    Deny {
        reason: String,
    },
    Wait {
        reason: String,
        retry_after: Duration,
    },
}

struct Approver {
    args: Arc<ApprovalEndpoint>,
    endpoint: Endpoint,
}

pub struct Approvers {
    approvers: Vec<Approver>,
    calls: Semaphore,
}

impl Approvers {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut approvers = Vec::new();
        for args in config.approval_endpoints() {
            let endpoint = Endpoint::new(&args.url, args.ca_file.clone(), args.token_file.clone());
            endpoint.check().context("the approval endpoint")?;
            approvers.push(Approver { args, endpoint });
        }

        Ok(Self {
            approvers,
            calls: Semaphore::new(MAX_CONCURRENT_CALLS),
        })
    }

    /// An error means that the endpoint has failed, which `failurePolicy: Ignore` takes for a yes.
    pub async fn ask(
        &self,
        args: &Arc<ApprovalEndpoint>,
        request: &Value,
    ) -> anyhow::Result<Answer> {
        let Approver { endpoint, .. } = self
            .approvers
            .iter()
            .find(|approver| Arc::ptr_eq(&approver.args, args))
            .context("no such endpoint")?;

        let _permit = self.calls.acquire().await?;
        let body = request.to_string().into_bytes();
        match endpoint
            .call(Method::POST, "", "application/json", body)
            .await
        {
            Ok((status, response)) => read_answer(status, &response),
            // A denial that quotes a large pod must not fail open.
            Err(error) if error.is::<TooLarge>() => Ok(Answer::Wait {
                reason: error.to_string(),
                retry_after: DEFAULT_RETRY,
            }),
            Err(error) => Err(error),
        }
    }
}

fn read_answer(status: u16, response: &Value) -> anyhow::Result<Answer> {
    let reason = response["reason"]
        .text()
        .chars()
        .take(MAX_REASON_CHARS)
        .filter(|character| !character.is_control())
        .collect();
    let retry_after = match response["retryAfterSeconds"].as_u64() {
        Some(seconds) => Duration::from_secs(seconds.clamp(1, MAX_RETRY_SECONDS)),
        None => DEFAULT_RETRY,
    };

    match status {
        200 => match response["decision"].text() {
            "Allow" => Ok(Answer::Allow),
            "Deny" => Ok(Answer::Deny { reason }),
            "Wait" => Ok(Answer::Wait {
                reason,
                retry_after,
            }),
            _ => bail!("its answer has no decision of Allow, Deny or Wait"),
        },
        // A pod's author can provoke these, so they must never fail open.
        400 | 413 | 422 => Ok(Answer::Wait {
            reason: format!("it refused the request with status {status}"),
            retry_after,
        }),
        _ => bail!("it answered with status {status}"),
    }
}
