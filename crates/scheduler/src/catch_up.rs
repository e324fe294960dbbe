//! A new leader decides nothing until its watch shows the binds that the last one made.
//!
//! That may be this same process, if its term lapsed while binds were under way.

use std::{collections::HashSet, time::Duration};

use serde::Deserialize;
use tokio::time::{sleep, timeout};
use windlass_api::resources;
use windlass_client::{backoff, rest::Url, watch::LIVE_PODS};

use crate::shared::Shared;

/// One pod whose update never comes must not stop all scheduling. After this long, we rely on the
/// kubelets to refuse what does not fit.
const MAX_WAIT: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct ListedPod {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    uid: String,
}

/// Resolves once the API server agrees that every pod which the engine takes to be waiting is so.
pub async fn run(shared: &Shared) {
    let mut stale_pods = shared.engine.borrow().waiting();
    if stale_pods.is_empty() {
        return;
    }

    let unbound_uids = list_unbound_uids(shared).await;
    stale_pods.retain(|pod| !unbound_uids.contains(&*pod.uid));

    let is_behind = || {
        let engine = shared.engine.borrow();
        stale_pods.iter().any(|pod| engine.is_waiting(pod))
    };
    let caught_up = async {
        while is_behind() {
            sleep(POLL_INTERVAL).await;
        }
    };
    if timeout(MAX_WAIT, caught_up).await.is_err() {
        tracing::warn!(
            "the watch of pods is behind the last leader's binds; deciding all the same"
        );
    }
}

/// Tries until the API server answers.
async fn list_unbound_uids(shared: &Shared) -> HashSet<String> {
    let selector = format!("spec.nodeName=,{LIVE_PODS}");
    let url = Url::all(resources::PODS).query("fieldSelector", &selector);

    let mut failures = 0;
    loop {
        match url.clone().list_as::<ListedPod>(&shared.client).await {
            Ok(pods) => return pods.into_iter().map(|pod| pod.metadata.uid).collect(),
            Err(error) => tracing::warn!(%error, "cannot list the waiting pods"),
        }

        sleep(backoff(failures, MAX_BACKOFF)).await;
        failures += 1;
    }
}
