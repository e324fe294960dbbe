//! Carries out a preemption.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;
use windlass_api::condition::whole_seconds;
use windlass_placement::{Pod, Report};
use windlass_service::{
    client::{describe, refusal},
    rest::Patch,
};

use crate::{
    binds::Turn,
    shared::{Shared, url_of},
};

/// The nomination is stored first: other schedulers then leave the room alone, and so does our
/// successor if we stop half way.
pub async fn run(
    shared: &Shared,
    pod: Arc<Pod>,
    report: Report,
    victims: Vec<Arc<Pod>>,
    _turn: Turn<'_>,
) {
    let nominated = shared
        .reports
        .tell_now(shared, &shared.client, &pod, &report)
        .await;
    let node = report.nominated.as_deref().unwrap_or_default();
    let evictions = victims.iter().map(async |victim| {
        let outcome = match &nominated {
            Ok(is_true) if !is_true || !shared.engine.borrow().is_waiting(&pod) => {
                Err("the pod no longer needs the room".to_owned())
            }
            Ok(_)
                if !shared.binds.is_sent(&victim.key)
                    && shared.engine.borrow_mut().unseat(victim, shared.now()) =>
            {
                return shared.changed.notify_waiters();
            }
            Ok(_) => evict(shared, victim, &pod)
                .await
                .map_err(|error| describe(&error)),
            Err(error) => Err(describe(error)),
        };
        match outcome {
            Ok(()) => {
                shared.metrics.victims.inc();
                let note = format!("Preempted by pod {} on node {node}", pod.uid);
                shared.record(victim, &pod, ("Preempted", "Preempting"), note);
            }
            Err(error) => {
                tracing::warn!(
                    pod = &*pod.key,
                    victim = &*victim.key,
                    error,
                    "a victim was not evicted"
                );
                shared.engine.borrow_mut().spare(&pod, victim, shared.now());
            }
        }
    });
    join_all(evictions).await;
}

async fn evict(shared: &Shared, victim: &Pod, preemptor: &Pod) -> kube::Result<()> {
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": format!("{}: preempting to accommodate a higher priority pod", preemptor.scheduler()),
        "lastTransitionTime": whole_seconds(Timestamp::now()),
    });
    let patch = json!({"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}});
    match url_of(victim)
        .join("status")
        .patch::<IgnoredAny>(&shared.client, Patch::Strategic, &patch)
        .await
    {
        Err(error) if refusal(&error) == Some(404) => Ok(()),
        Err(error) => Err(error),
        Ok(_) => {
            url_of(victim)
                .delete(&shared.client, json!({"uid": victim.uid}))
                .await
        }
    }
}
