//! Carries out a preemption.

use std::sync::Arc;

use backon::{ExponentialBuilder, Retryable};
use futures::future::join_all;
use jiff::Timestamp;
use kube::Client;
use serde_json::{json, value::RawValue};
use windlass_api::condition::whole_seconds;
use windlass_client::{
    ApiError, ApiResult,
    status::{self, Precondition},
};
use windlass_placement::{Pod, Report};

use crate::{
    events::{self, PodEvent},
    in_flight::WriteSlot,
    job_tracking,
    reports::{self, Delivery},
    shared::{Shared, url_of},
};

/// The source of an event that no profile has decided.
const DEFAULT_SOURCE: &str = "windlass";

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
    /// It had only reserved its room.
    Unseated,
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

/// Evicts the members of a gang that has lost one to some scheduler's preemption.
pub async fn rest_of_gang(
    shared: &Shared,
    lost: Arc<Pod>,
    members: Vec<Arc<Pod>>,
    _slot: WriteSlot<'_>,
) {
    let note = format!(
        "Evicted with the rest of its gang, since {} was preempted",
        lost.name()
    );
    let cause = Cause {
        profile: DEFAULT_SOURCE,
        condition: note.clone(),
        note,
        spares_job: true,
    };

    let evictions = members.iter().map(async |member| {
        let attempt = || take_room(shared, member, &cause);
        let outcome = attempt
            .retry(ExponentialBuilder::new())
            .when(ApiError::is_inconclusive)
            .await;

        if let Err(error) = outcome {
            tracing::warn!(victim = &*member.key, %error, "a victim was not evicted");
            shared
                .engine
                .borrow_mut()
                .spare(&lost, member, shared.now());
        }
    });
    join_all(evictions).await;
}

/// What a victim is told.
struct Cause<'a> {
    profile: &'a str,
    /// The message of its `DisruptionTarget` condition.
    condition: String,
    /// The note of its event.
    note: String,
    /// Whether to keep its Job from counting it as failed. kube-scheduler never does.
    spares_job: bool,
}

async fn preempt(shared: &Shared, preemptor: &Pod, victim: &Pod, node: &str) -> ApiResult<()> {
    let profile = preemptor.scheduler();
    let queue = shared.engine.borrow().reclaiming_queue(preemptor, victim);

    let cause = match &queue {
        Some(queue) => Cause {
            profile,
            condition: format!("{profile}: reclaiming borrowed room for the Queue {queue}"),
            note: format!(
                "Reclaimed by the Queue {queue}, for the pod {} on node {node}",
                preemptor.key
            ),
            spares_job: true,
        },
        None => Cause {
            profile,
            condition: format!("{profile}: preempting to accommodate a higher priority pod"),
            note: format!("Preempted by pod {} on node {node}", preemptor.uid),
            spares_job: victim.group().is_some(),
        },
    };
    if take_room(shared, victim, &cause).await? == Eviction::Done
        && let Some(queue) = queue
    {
        shared.metrics.count_reclaim(&queue);
    }
    Ok(())
}

async fn take_room(shared: &Shared, victim: &Pod, cause: &Cause<'_>) -> ApiResult<Eviction> {
    // A victim that has only reserved its room loses the reservation, and need not be deleted.
    if !shared.in_flight.is_binding(&victim.key)
        && shared.engine.borrow_mut().unseat(victim, shared.now())
    {
        shared.changed.notify_waiters();
        return Ok(Eviction::Unseated);
    }

    let eviction = evict(&shared.client, victim, cause).await?;
    if eviction == Eviction::Done {
        shared.metrics.victims.inc();
        let event = PodEvent::Preempted {
            profile: cause.profile,
        };
        events::record(&shared.recorder, victim, event, cause.note.clone());
    }
    Ok(eviction)
}

async fn evict(client: &Client, victim: &Pod, cause: &Cause<'_>) -> ApiResult<Eviction> {
    match mark_and_delete(client, victim, cause).await {
        Ok(()) => Ok(Eviction::Done),
        Err(ApiError::NotFound(_)) => Ok(Eviction::AlreadyGone),
        Err(error) => Err(error),
    }
}

async fn mark_and_delete(client: &Client, victim: &Pod, cause: &Cause<'_>) -> ApiResult<()> {
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": cause.condition,
        "lastTransitionTime": whole_seconds(Timestamp::now()),
    });
    let fields = json!({"conditions": [condition]});
    let precondition = Precondition::Uid(&victim.uid);
    let stored: Box<RawValue> =
        status::write_pod(client, &victim.key, precondition, fields).await?;

    let options = json!({"preconditions": {"uid": victim.uid}});
    let delete = url_of(victim).delete_existing(client, &options);
    match serde_json::from_str(stored.get()) {
        Ok(stored) if cause.spares_job => {
            job_tracking::delete_uncounted(client, victim, &stored, delete).await
        }
        // Nobody is safe from eviction for nesting too deeply.
        _ => delete.await,
    }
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
        let victim = simulator.draft(&"shop/victim".into(), "{}").unwrap();
        let cause = Cause {
            profile: DEFAULT_SOURCE,
            condition: "preempting".to_owned(),
            note: String::new(),
            spares_job: false,
        };
        evict(&Client::new(server, "shop"), &victim, &cause).await
    }

    #[tokio::test]
    async fn a_victim_that_is_gone_at_either_write_was_not_preempted() {
        assert_eq!(evict_with(200, 200).await.unwrap(), Eviction::Done);
        assert_eq!(evict_with(404, 200).await.unwrap(), Eviction::AlreadyGone);
        assert_eq!(evict_with(200, 404).await.unwrap(), Eviction::AlreadyGone);
        assert!(evict_with(200, 403).await.is_err());
    }
}
