//! Follows the cluster's version, which changes under a running server when the control plane is
//! upgraded.

use std::time::Duration;

use futures::{Stream, stream};
use kube::Client;
use serde_json::Value;
use windlass_api::version::KubeVersion;

use crate::{client::backoff, errors::describe, rest::Url};

const PERIOD: Duration = Duration::from_secs(15);

/// A server that names no version that can be read is taken to be the newest.
pub async fn read(client: &Client) -> kube::Result<KubeVersion> {
    let info: Value = Url::raw("/version").require(client).await?;
    Ok(KubeVersion::of_server(&info).unwrap_or_default())
}

/// The version as soon as it is known, and then each new one.
pub fn changes(client: Client) -> impl Stream<Item = KubeVersion> + Send {
    stream::unfold((client, None), async |(client, known)| {
        let version = next(&client, known).await;
        match version.caveat() {
            Some(caveat) => tracing::warn!("{caveat}"),
            None => tracing::info!(%version, "following Kubernetes"),
        }
        Some((version, (client, Some(version))))
    })
}

async fn next(client: &Client, known: Option<KubeVersion>) -> KubeVersion {
    let mut failures = 0;
    loop {
        if known.is_some() {
            tokio::time::sleep(PERIOD).await;
        }

        match read(client).await {
            Ok(version) if known != Some(version) => return version,
            Err(error) if known.is_none() => {
                tracing::warn!(
                    error = describe(&error),
                    "cannot read the cluster's version, and will retry"
                );
                tokio::time::sleep(backoff(failures, Duration::from_secs(5))).await;
                failures += 1;
            }
            _ => {}
        }
    }
}
