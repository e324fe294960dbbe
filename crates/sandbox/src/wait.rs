//! Waits for a part of the cluster to come up.

use std::time::Duration;

use anyhow::Context;
use tokio::time::{sleep, timeout};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// Polls until the condition holds. After a timeout, the error names `what` was awaited.
pub async fn until(what: &str, condition: impl AsyncFn() -> bool) -> anyhow::Result<()> {
    let poll = async {
        while !condition().await {
            sleep(POLL_PERIOD).await;
        }
    };

    timeout(STARTUP_TIMEOUT, poll)
        .await
        .with_context(|| format!("waited in vain for {what}"))
}
