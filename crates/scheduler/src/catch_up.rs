//! A new leader decides nothing until its watch shows the binds that the last one made.
//!
//! That may be this same process, if its term lapsed while binds were under way.

use std::{collections::HashSet, time::Duration};

use serde::Deserialize;
use tokio::time::{sleep, timeout};
use windlass_service::{
    client::{backoff, describe},
    rest::Url,
    watch::LIVE_PODS,
};

use crate::shared::Shared;

/// One pod whose news never comes must not stop all scheduling. Past this, the kubelets guard the nodes.
const PATIENCE: Duration = Duration::from_mins(1);

#[derive(Deserialize)]
struct Listed {
    metadata: Identity,
}

#[derive(Deserialize)]
struct Identity {
    uid: String,
}

/// Resolves once every pod that we take to be waiting is so by the API server's own word.
pub async fn run(shared: &Shared) {
    let mut doubted = shared.engine.borrow().waiting();
    if doubted.is_empty() {
        return;
    }
    let unbound = unbound(shared).await;
    doubted.retain(|pod| !unbound.contains(&*pod.uid));
    let caught_up = async {
        while doubted
            .iter()
            .any(|pod| shared.engine.borrow().is_waiting(pod))
        {
            sleep(Duration::from_millis(20)).await;
        }
    };
    if timeout(PATIENCE, caught_up).await.is_err() {
        tracing::warn!(
            "the watch of pods is behind the last leader's binds; deciding all the same"
        );
    }
}

async fn unbound(shared: &Shared) -> HashSet<String> {
    let url =
        Url::new("v1", "pods", "").query("fieldSelector", &format!("spec.nodeName=,{LIVE_PODS}"));
    let mut failures = 0;
    loop {
        match url.clone().list_as::<Listed>(&shared.client).await {
            Ok(pods) => return pods.into_iter().map(|pod| pod.metadata.uid).collect(),
            Err(error) => tracing::warn!(error = describe(&error), "cannot list the waiting pods"),
        }
        sleep(backoff(failures, Duration::from_secs(5))).await;
        failures += 1;
    }
}
