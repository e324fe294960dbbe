//! Binds the claims that were waiting for a pod's node.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, contains},
    resources,
};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
    watch::split_key,
};
use windlass_placement::{ClaimPlan, Reservation};

use crate::{in_flight::WriteSlot, shared::Shared};

/// `slot` is freed after the writes, since the wait for the volumes may be long.
pub async fn bind(
    shared: &Shared,
    reservation: &Reservation,
    slot: WriteSlot<'_>,
) -> Result<(), String> {
    for plan in &reservation.claims {
        write_plan(shared, plan, &reservation.node)
            .await
            .map_err(|error| error.to_string())?;
    }
    drop(slot);

    let all_bound = shared.wait_for(|engine| match engine.are_claims_bound(reservation) {
        Ok(true) => Some(Ok(())),
        Ok(false) => None,
        Err(message) => Some(Err(message)),
    });
    let timeout = reservation.claim_timeout;
    match tokio::time::timeout(timeout, all_bound).await {
        Ok(outcome) => outcome,
        Err(_) => Err(format!("the claims were not bound within {timeout:?}")),
    }
}

/// Points the chosen volume at the claim, or else tells the provisioner the node. The volume
/// controller does the rest.
async fn write_plan(shared: &Shared, plan: &ClaimPlan, node: &str) -> ApiResult<()> {
    match &plan.volume {
        Some(volume) => {
            let url = Url::all(resources::VOLUMES).join(volume);
            ensure_patched(shared, url, claim_ref_patch(plan)).await
        }
        None => {
            let (namespace, name) = split_key(&plan.claim);
            let url = Url::within(resources::CLAIMS, namespace).join(name);
            ensure_patched(shared, url, selected_node_patch(plan, node)).await
        }
    }
}

fn claim_ref_patch(plan: &ClaimPlan) -> Value {
    let (namespace, name) = split_key(&plan.claim);
    let claim_ref = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "namespace": namespace,
        "name": name,
        "uid": plan.claim_uid,
    });

    let mut metadata = json!({"resourceVersion": plan.resource_version});
    if !plan.is_promised {
        metadata["annotations"] = json!({"pv.kubernetes.io/bound-by-controller": "yes"});
    }

    json!({"metadata": metadata, "spec": {"claimRef": claim_ref}})
}

fn selected_node_patch(plan: &ClaimPlan, node: &str) -> Value {
    json!({
        "metadata": {
            "resourceVersion": plan.resource_version,
            "annotations": {"volume.kubernetes.io/selected-node": node},
        },
    })
}

/// A conflict is no error if another pod that shares the claim has written the same.
async fn ensure_patched(shared: &Shared, url: Url, mut patch: Value) -> ApiResult<()> {
    let request = url
        .clone()
        .patch::<IgnoredAny>(&shared.client, Patch::Merge, &patch);
    let conflict = match request.await {
        Ok(_) => return Ok(()),
        Err(error @ ApiError::Conflict(_)) => error,
        Err(error) => return Err(error),
    };

    let stored = url.get::<Value>(&shared.client).await?.unwrap_or_default();
    patch["metadata"].unset("resourceVersion");
    if contains(&stored, &patch) {
        Ok(())
    } else {
        Err(conflict)
    }
}
