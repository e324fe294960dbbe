//! A new leader decides nothing until its watch shows the binds that the last one made.
//!
//! That may be this same process, if its term lapsed while binds were under way.

use std::{collections::HashSet, time::Duration};

use tokio::time::sleep;
use windlass_api::json::Lenient;
use windlass_service::{
    client::{backoff, describe},
    rest::Url,
    watch::LIVE_PODS,
};

use crate::shared::Shared;

/// Resolves once every pod that we take to be waiting is so by the API server's own word.
pub async fn run(shared: &Shared) {
    let mut doubted = shared.engine.borrow().waiting();
    let url = Url::new("v1", "pods", "").query("fieldSelector", &format!("spec.nodeName=,{LIVE_PODS}"));
    for failures in (0..).take_while(|_| !doubted.is_empty()) {
        let mut unbound = HashSet::new();
        match url
            .clone()
            .list(&shared.client, |pod| _ = unbound.insert(pod["metadata"]["uid"].text().to_owned()))
            .await
        {
            Ok(_) => {
                doubted.retain(|pod| !unbound.contains(&*pod.uid));
                break;
            }
            Err(error) => tracing::warn!(error = describe(&error), "cannot list the waiting pods"),
        }
        sleep(backoff(failures, Duration::from_secs(5))).await;
    }
    while doubted.iter().any(|pod| shared.engine.borrow().is_waiting(pod)) {
        sleep(Duration::from_millis(20)).await;
    }
}
