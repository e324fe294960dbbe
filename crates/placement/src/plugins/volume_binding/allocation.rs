//! The volumes that were chosen for a pod: what to write for them, and when they are bound.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, contains},
    resources::{CLAIMS, VOLUMES},
};

use super::claims::ClaimPlan;
use crate::{
    cluster::{
        Allocation, AllocationError, Cluster, Edit, Event, ObjectEdit, Preparation, Seen, Write,
        storage::Storage,
    },
    model::{Key, Name, node::Node, split_key},
};

pub(super) struct Volumes {
    pub plans: Vec<ClaimPlan>,
    pub node: Name,
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
enum BindingError {
    #[error("the node has been deleted")]
    NodeDeleted,
    #[error("the claim {0} has been deleted")]
    ClaimDeleted(Key),
    #[error("the claim {claim} was bound to a volume that {node} cannot reach")]
    Unreachable { claim: Key, node: Name },
    #[error("provisioning failed for PVC {0:?}")]
    ProvisioningFailed(String),
    #[error("the volume for the claim {0} has been deleted")]
    VolumeDeleted(Key),
    #[error("the volume or the claim has been changed in the meantime")]
    Overtaken,
}

impl Allocation for Volumes {
    fn assume(&self, cluster: &mut Cluster) {
        for plan in &self.plans {
            cluster
                .storage
                .promise(&plan.claim, plan.volume.as_ref(), &self.node);
        }
    }

    fn forget(&self, cluster: &mut Cluster) {
        for plan in &self.plans {
            cluster.storage.release(&plan.claim);
        }
    }

    fn event(&self) -> Option<Event<'static>> {
        Some(Event::Storage)
    }

    fn preparation(&self) -> Preparation {
        Preparation {
            task: "binding volumes",
            edits: self
                .plans
                .iter()
                .map(|plan| patch_for(plan, &self.node))
                .collect(),
            timeout: self.timeout,
            timeout_message: "the claims were not bound",
        }
    }

    fn is_ready(&self, cluster: &Cluster) -> Result<bool, AllocationError> {
        let node = cluster
            .nodes
            .named(&self.node)
            .ok_or(BindingError::NodeDeleted)?;

        // Every claim is looked at, so that one's failure does not wait for another to be bound.
        let mut are_all_bound = true;
        for plan in &self.plans {
            are_all_bound &= is_bound(plan, node, &cluster.storage)?;
        }
        Ok(are_all_bound)
    }
}

/// Points the chosen volume at the claim, or else tells the provisioner the node. The volume
/// controller does the rest.
fn patch_for(plan: &ClaimPlan, node: &str) -> ObjectEdit {
    let (resource, key, patch) = match &plan.volume {
        Some(volume) => (VOLUMES, volume, claim_ref_patch(plan)),
        None => (CLAIMS, &plan.claim, selected_node_patch(plan, node)),
    };
    ObjectEdit {
        resource,
        key: key.clone(),
        edit: Arc::new(VersionedPatch(patch)),
    }
}

/// A patch for one resource version. It is done too if another pod has written the same.
struct VersionedPatch(Value);

impl Edit for VersionedPatch {
    fn next(&self, seen: Seen<'_>, _: Timestamp) -> Result<Option<Write>, AllocationError> {
        let stored: Value = match seen {
            Seen::Nothing => return Ok(Some(Write::Patch(self.0.clone()))),
            Seen::Written(_) => return Ok(None),
            Seen::Read(stored) => stored.ok_or(BindingError::Overtaken)?.view()?,
        };

        let mut wanted = self.0.clone();
        if wanted["metadata"]["resourceVersion"] == stored["metadata"]["resourceVersion"] {
            return Ok(Some(Write::Patch(wanted)));
        }

        wanted["metadata"].unset("resourceVersion");
        if contains(&stored, &wanted) {
            Ok(None)
        } else {
            Err(BindingError::Overtaken.into())
        }
    }
}

fn claim_ref_patch(plan: &ClaimPlan) -> Value {
    let (namespace, name) = split_key(&plan.claim);
    let claim_ref = json!({
        "apiVersion": CLAIMS.api_version,
        "kind": CLAIMS.kind,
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

fn is_bound(plan: &ClaimPlan, node: &Node, storage: &Storage) -> Result<bool, BindingError> {
    let key = &plan.claim;
    let claim = match storage.claims.get(key) {
        Some(claim) if claim.metadata.uid == plan.claim_uid => claim,
        _ => return Err(BindingError::ClaimDeleted(key.clone())),
    };

    if claim.is_bound()
        && let Some(volume) = storage.volume_of(claim)
    {
        if volume.is_reachable_from(node) {
            return Ok(true);
        }
        return Err(BindingError::Unreachable {
            claim: key.clone(),
            node: node.name.clone(),
        });
    }

    // A provisioner that gives up takes the selected node off the claim.
    let was_selected = storage
        .promises
        .get(key)
        .is_some_and(|promise| promise.seen);
    if was_selected && claim.metadata.annotations.selected_node.as_deref() != Some(&node.name) {
        return Err(BindingError::ProvisioningFailed(
            claim.metadata.name.clone(),
        ));
    }

    if let Some(volume) = &plan.volume
        && storage.volumes.get(volume).is_none()
    {
        return Err(BindingError::VolumeDeleted(key.clone()));
    }
    Ok(false)
}
