//! Binds the claims that were waiting for a pod's node.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::json::{Lenient, contains};
use windlass_placement::{ClaimPlan, Reservation};
use windlass_service::{
    client::{describe, refusal},
    rest::{Patch, Url},
    watch::split_key,
};

use crate::{binds::Turn, shared::Shared};

/// `turn` ends with the writes, before the wait for the volumes.
pub async fn bind(
    shared: &Shared,
    reservation: &Reservation,
    turn: Turn<'_>,
) -> Result<(), String> {
    for plan in &reservation.claims {
        write_plan(shared, plan, &reservation.node)
            .await
            .map_err(|error| describe(&error))?;
    }
    drop(turn);
    let bound = shared.when(|engine| {
        engine
            .are_claims_bound(reservation)
            .map(|all| all.then_some(()))
            .transpose()
    });
    let timeout = reservation.claim_timeout;
    tokio::time::timeout(timeout, bound)
        .await
        .unwrap_or_else(|_| Err(format!("the claims were not bound within {timeout:?}")))
}

/// Points the chosen volume at the claim, or else tells the provisioner the node. The volume
/// controller does the rest.
async fn write_plan(shared: &Shared, plan: &ClaimPlan, node: &str) -> kube::Result<()> {
    let (namespace, name) = split_key(&plan.claim);
    let (url, patch) = match &plan.volume {
        Some(volume) => {
            let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": plan.claim_uid});
            let mut metadata = json!({"resourceVersion": plan.resource_version});
            if !plan.is_promised {
                metadata["annotations"] = json!({"pv.kubernetes.io/bound-by-controller": "yes"});
            }
            (
                Url::new("v1", "persistentvolumes", "").join(volume),
                json!({"metadata": metadata, "spec": {"claimRef": claim}}),
            )
        }
        None => (
            Url::new("v1", "persistentvolumeclaims", namespace).join(name),
            json!({"metadata": {"resourceVersion": plan.resource_version, "annotations": {"volume.kubernetes.io/selected-node": node}}}),
        ),
    };
    match url
        .clone()
        .patch::<IgnoredAny>(&shared.client, Patch::Merge, &patch)
        .await
    {
        // Another pod that shares the claim may have written just this.
        Err(error) if refusal(&error) == Some(409) => {
            let (stored, mut wanted) = (
                url.get::<Value>(&shared.client).await?.unwrap_or_default(),
                patch,
            );
            wanted["metadata"].unset("resourceVersion");
            if contains(&stored, &wanted) {
                Ok(())
            } else {
                Err(error)
            }
        }
        outcome => outcome.map(drop),
    }
}
