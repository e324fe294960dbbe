//! Carries out a preemption.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use windlass_api::condition::whole_seconds;
use windlass_client::{
    ApiError, ApiResult,
    status::{self, Precondition},
};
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

#[derive(Debug, PartialEq)]
enum Eviction {
    Done,
    /// The victim went by itself, so nobody is told that it was preempted.
    AlreadyGone,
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

    if evict(&shared.client, preemptor, victim).await? == Eviction::AlreadyGone {
        return Ok(());
    }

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

async fn evict(client: &Client, preemptor: &Pod, victim: &Pod) -> ApiResult<Eviction> {
    match mark_and_delete(client, preemptor, victim).await {
        Ok(()) => Ok(Eviction::Done),
        Err(ApiError::NotFound(_)) => Ok(Eviction::AlreadyGone),
        Err(error) => Err(error),
    }
}

async fn mark_and_delete(client: &Client, preemptor: &Pod, victim: &Pod) -> ApiResult<()> {
    let profile = preemptor.scheduler();
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": format!("{profile}: preempting to accommodate a higher priority pod"),
        "lastTransitionTime": whole_seconds(Timestamp::now()),
    });
    let fields = json!({"conditions": [condition]});
    status::write_pod(client, &victim.key, Precondition::Uid(&victim.uid), fields).await?;

    let options = json!({"preconditions": {"uid": victim.uid}});
    url_of(victim).delete_existing(client, &options).await
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http::{Method, Request, Response};
    use kube::client::Body;
    use windlass_placement::{Config, Simulator};

    use super::*;

    /// Evicts a pod through an API server that answers the patch and the delete with these codes.
    async fn evict_with(patch_code: u16, delete_code: u16) -> ApiResult<Eviction> {
        let server = tower::service_fn(move |request: Request<Body>| async move {
            let is_delete = request.method() == Method::DELETE;
            let code = if is_delete { delete_code } else { patch_code };
            let body = Body::from(json!({"code": code}).to_string().into_bytes());
            Ok::<_, Infallible>(Response::builder().status(code).body(body).unwrap())
        });

        let mut simulator = Simulator::new(Config::standard().unwrap(), 0);
        let preemptor = simulator.draft(&"shop/preemptor".into(), "{}").unwrap();
        let victim = simulator.draft(&"shop/victim".into(), "{}").unwrap();
        evict(&Client::new(server, "shop"), &preemptor, &victim).await
    }

    #[tokio::test]
    async fn a_victim_that_is_gone_at_either_write_was_not_preempted() {
        assert_eq!(evict_with(200, 200).await.unwrap(), Eviction::Done);
        assert_eq!(evict_with(404, 200).await.unwrap(), Eviction::AlreadyGone);
        assert_eq!(evict_with(200, 404).await.unwrap(), Eviction::AlreadyGone);
        assert!(evict_with(200, 403).await.is_err());
    }
}
