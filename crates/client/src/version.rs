//! Follows the cluster's version, which changes under a running server when the control plane is
//! upgraded.

use std::time::Duration;

use backon::Retryable;
use futures::{Stream, stream};
use kube::Client;
use serde_json::Value;
use windlass_api::version::KubeVersion;

use crate::{ApiResult, backoff::delays, rest::Url};

const PERIOD: Duration = Duration::from_secs(15);

/// A server that names no version that can be read is taken to be the newest.
pub async fn read(client: &Client) -> ApiResult<KubeVersion> {
    let info: Value = Url::raw("/version").require(client).await?;
    Ok(KubeVersion::of_server(&info).unwrap_or_default())
}

/// The version as soon as it is known, and then each new one.
pub fn changes(client: Client) -> impl Stream<Item = KubeVersion> + Send {
    stream::unfold((client, None), async |(client, known)| {
        let version = match known {
            None => first(&client).await?,
            Some(known) => next(&client, known).await,
        };
        match version.caveat() {
            Some(caveat) => tracing::warn!("{caveat}"),
            None => tracing::info!(%version, "following Kubernetes"),
        }
        Some((version, (client, Some(version))))
    })
}

async fn first(client: &Client) -> Option<KubeVersion> {
    (|| read(client))
        .retry(delays(Duration::from_secs(5)))
        .notify(|error, _| {
            tracing::warn!(%error, "cannot read the cluster's version, and will retry");
        })
        .await
        .ok()
}

async fn next(client: &Client, known: KubeVersion) -> KubeVersion {
    loop {
        tokio::time::sleep(PERIOD).await;
        if let Ok(version) = read(client).await
            && version != known
        {
            return version;
        }
    }
}
