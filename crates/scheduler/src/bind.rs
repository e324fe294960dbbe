//! Binds a pod's claims, and then the pod. The room stays reserved until the outcome is known.

use std::{sync::Arc, time::Duration};

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_placement::{ClaimPlan, Pod, Report, Reservation};
use windlass_service::{
    client::{backoff, describe, refusal},
    rest::{Patch, Url},
    watch::split_key,
};

use crate::{
    reports::BindTurn,
    shared::{Shared, url_of},
};

pub async fn run<'a>(shared: &'a Shared, pod: Arc<Pod>, reservation: Reservation, turn: BindTurn<'a>) {
    let began = shared.now();
    let outcome = if reservation.claims.is_empty() {
        bind(shared, &pod, &reservation, turn).await
    } else {
        // Provisioning can take minutes, and must not hold up other pods.
        drop(turn);
        match Box::pin(bind_claims(shared, &pod, &reservation)).await {
            Ok(()) => Box::pin(bind(shared, &pod, &reservation, shared.reports.begin_bind())).await,
            Err(why) => Err(format!("running PreBind plugin \"VolumeBinding\": binding volumes: {why}")),
        }
    };
    match outcome {
        Ok(true) => {
            shared.metrics.count("scheduled");
            shared.metrics.time("bind", shared.now() - began);
            let note = format!("Successfully assigned {} to {}", pod.key, reservation.node);
            shared.record(&pod, &pod, ("Scheduled", "Binding"), note);
        }
        Ok(false) => {}
        Err(message) => {
            tracing::warn!(pod = &*pod.key, node = &*reservation.node, message, "cannot bind a pod");
            shared.metrics.count("error");
            shared.engine.borrow_mut().release(&pod, &reservation, shared.now());
            shared.reports.tell(pod, "SchedulerError", Report { message: message.into(), nominated: None });
        }
    }
}

/// `Ok(false)` if the pod has gone, or has a node from elsewhere: the watch will settle that. An
/// error means that the pod is certainly not bound.
async fn bind(
    shared: &Shared,
    pod: &Pod,
    reservation: &Reservation,
    turn: BindTurn<'_>,
) -> Result<bool, String> {
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name(), "uid": pod.uid},
        "target": {"kind": "Node", "name": reservation.node},
    });
    let mut turn = Some(turn);
    for failures in 0.. {
        if !shared.engine.borrow().holds(pod, reservation) {
            break;
        }
        let Err(error) = url_of(pod).join("binding").post::<IgnoredAny>(&shared.client, &binding).await
        else {
            return Ok(true);
        };
        // Without a verdict, as after a timeout, the write may yet land: the same bind is sent again.
        let is_refused = refusal(&error).is_some_and(|code| code < 500 && code != 408);
        if is_refused && let Ok(stored) = Box::pin(url_of(pod).get::<Value>(&shared.client)).await {
            return match stored.filter(|own| own["metadata"]["uid"] == *pod.uid) {
                Some(own) if own["spec"]["nodeName"].text().is_empty() => {
                    Err(format!("running Bind plugin \"DefaultBinder\": {}", describe(&error)))
                }
                stored => Ok(stored.is_some_and(|own| own["spec"]["nodeName"] == *reservation.node)),
            };
        }
        tracing::warn!(pod = &*pod.key, error = describe(&error), "a bind has no outcome yet");
        // A pod that the API server answers with errors must not hold up the others.
        turn.take_if(|_| refusal(&error).is_some());
        tokio::time::sleep(backoff(failures, Duration::from_secs(10))).await;
    }
    Ok(false)
}

async fn bind_claims(shared: &Shared, pod: &Pod, reservation: &Reservation) -> Result<(), String> {
    for plan in &reservation.claims {
        write_plan(shared, plan, &reservation.node).await.map_err(|error| describe(&error))?;
    }
    let bound = async {
        loop {
            let changed = shared.storage_changed.notified();
            if !shared.engine.borrow().holds(pod, reservation)
                || shared.engine.borrow().are_claims_bound(reservation)?
            {
                return Ok(());
            }
            changed.await;
        }
    };
    let timeout = reservation.claim_timeout;
    tokio::time::timeout(timeout, bound)
        .await
        .unwrap_or_else(|_| Err(format!("the claims were not bound within {timeout:?}")))
}

/// Points the chosen volume at the claim, or else tells the provisioner the node. The volume
/// controller does the rest.
async fn write_plan(shared: &Shared, plan: &ClaimPlan, node: &str) -> kube::Result<()> {
    let (namespace, name) = split_key(&plan.claim);
    let (url, mut patch) = match &plan.volume {
        Some(volume) => {
            let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": plan.claim_uid});
            let annotations = json!({"pv.kubernetes.io/bound-by-controller": "yes"});
            let metadata = if plan.is_promised { json!({}) } else { json!({"annotations": annotations}) };
            (
                Url::new("v1", "persistentvolumes", "").join(volume),
                json!({"metadata": metadata, "spec": {"claimRef": claim}}),
            )
        }
        None => (
            Url::new("v1", "persistentvolumeclaims", namespace).join(name),
            json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": node}}}),
        ),
    };
    patch["metadata"]["resourceVersion"] = plan.resource_version.as_str().into();
    url.patch::<IgnoredAny>(&shared.client, Patch::Merge, &patch).await.map(drop)
}
