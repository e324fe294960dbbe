//! Carries out a preemption.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::json;
use windlass_api::condition::whole_seconds;
use windlass_client::{ApiError, ApiResult, rest::Patch, status};
use windlass_placement::{Pod, Report};

use crate::{
    events::{self, PodEvent},
    in_flight::WriteSlot,
    reports::{self, Delivery},
    shared::{Shared, url_of},
};

/// Why a victim was not evicted.
#[derive(Debug, thiserror::Error)]
enum Spared<'a> {
    #[error("the pod no longer needs the room")]
    NotNeeded,
    #[error("{0}")]
    NominationFailed(&'a ApiError),
    #[error("{0}")]
    EvictionFailed(ApiError),
}

/// The nomination is stored first: other schedulers then leave the room alone, and so does our
/// successor if we stop half way.
pub async fn run(
    shared: &Shared,
    preemptor: Arc<Pod>,
    report: Report,
    victims: Vec<Arc<Pod>>,
    _slot: WriteSlot<'_>,
) {
    let nomination = reports::write_now(shared, &shared.client, &preemptor, &report).await;
    let node = report.nominated.as_deref().unwrap_or_default();

    let preemptions = victims.iter().map(async |victim| {
        let outcome = match &nomination {
            Ok(Delivery::Written) if shared.engine.borrow().is_waiting(&preemptor) => {
                preempt(shared, &preemptor, victim, node)
                    .await
                    .map_err(Spared::EvictionFailed)
            }
            Ok(_) => Err(Spared::NotNeeded),
            Err(error) => Err(Spared::NominationFailed(error)),
        };

        if let Err(error) = outcome {
            tracing::warn!(
                pod = &*preemptor.key,
                victim = &*victim.key,
                %error,
                "a victim was not evicted"
            );
            shared
                .engine
                .borrow_mut()
                .spare(&preemptor, victim, shared.now());
        }
    });
    join_all(preemptions).await;
}

async fn preempt(shared: &Shared, preemptor: &Pod, victim: &Pod, node: &str) -> ApiResult<()> {
    // A victim that has only reserved its room loses the reservation, and need not be deleted.
    if !shared.in_flight.is_binding(&victim.key)
        && shared.engine.borrow_mut().unseat(victim, shared.now())
    {
        shared.changed.notify_waiters();
        return Ok(());
    }

    evict(shared, preemptor, victim).await?;

    shared.metrics.victims.inc();
    let note = format!("Preempted by pod {} on node {node}", preemptor.uid);
    events::record(
        &shared.recorder,
        victim,
        PodEvent::Preempted { preemptor },
        note,
    );
    Ok(())
}

async fn evict(shared: &Shared, preemptor: &Pod, victim: &Pod) -> ApiResult<()> {
    let profile = preemptor.scheduler();
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": format!("{profile}: preempting to accommodate a higher priority pod"),
        "lastTransitionTime": whole_seconds(Timestamp::now()),
    });
    let patch = json!({"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}});

    let marked = status::patch(&shared.client, url_of(victim), Patch::Strategic, &patch).await;
    match marked {
        Ok(()) => {}
        Err(ApiError::NotFound(_)) => return Ok(()),
        Err(error) => return Err(error),
    }

    let preconditions = json!({"uid": victim.uid});
    url_of(victim).delete(&shared.client, preconditions).await
}
