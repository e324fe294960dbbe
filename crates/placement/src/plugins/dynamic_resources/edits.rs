//! The writes that give a claim its devices and reserve it for a pod, and those that undo them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use windlass_api::{
    condition::whole_seconds,
    resources::{PODS, RESOURCE_CLAIMS},
};

use crate::{
    cluster::{AllocationError, Edit, ObjectEdit, Seen, Write, devices::extended::Mapping},
    model::{
        Key, Name,
        pod::Pod,
        resource_claim::{Binding, ClaimSpec, FINALIZER, Request, ResourceClaim},
        split_key,
    },
};

const EXTENDED_ANNOTATION: &str = "resource.kubernetes.io/extended-resource-claim";
/// Writing it changes the resource version, so that an undo which is still on its way fails.
const RESERVED_AGAIN_ANNOTATION: &str = "windlass.dev/reserved-again-at";

#[derive(Debug, thiserror::Error)]
pub(super) enum ClaimFailure {
    #[error("the claim {0} has been deleted")]
    Deleted(Key),
    #[error("the claim {0} has lost its devices or its reservation")]
    Deallocated(Key),
    #[error("the claim {0} has been allocated elsewhere in the meantime")]
    Elsewhere(Key),
    #[error("the device {0} has been given to another claim too")]
    Contested(String),
    #[error("the device {0} is no longer published")]
    Withdrawn(String),
    #[error("a device of the claim {0} has failed with {1}")]
    BindingFailed(Key, Box<str>),
    #[error("the devices of the claim {0} were not ready for binding in time")]
    BindingExpired(Key),
    #[error("no devices were found")]
    NotFound,
    #[error("the pod has been deleted")]
    PodGone,
    #[error("the cluster has the feature DRAExtendedResource switched off; use a ResourceClaim")]
    NoExtendedResources,
}

/// The pod for which a claim is reserved.
#[derive(Clone)]
pub(super) struct User {
    pub key: Key,
    pub uid: Name,
}

impl User {
    pub fn of(pod: &Pod) -> Self {
        Self {
            key: pod.key.clone(),
            uid: pod.uid.clone(),
        }
    }

    fn name(&self) -> &str {
        split_key(&self.key).1
    }
}

pub(super) enum Origin {
    /// The claim as the index had it. Only a simulator has claims that are stored nowhere.
    Stored(Option<ResourceClaim>),
    /// We make it, for the pod's extended resources.
    Ours(ClaimSpec),
}

/// Adds the finalizer, and then the allocation together with the reservation.
pub(super) struct Reserve {
    pub claim: Key,
    pub origin: Origin,
    pub user: User,
    /// It is written only if the claim has none. Every pod that shares the claim would write the same.
    pub allocation: Option<Arc<Value>>,
    /// The resource version at which the API server has shown it done.
    pub done_at: AtomicU64,
    /// It counts from the allocation, however many pods and attempts have waited since.
    pub binding_timeout: Duration,
}

impl Edit for Reserve {
    fn next(&self, seen: Seen<'_>, now: Timestamp) -> Result<Option<Write>, AllocationError> {
        let stored: ResourceClaim = match (seen, &self.origin) {
            (Seen::Written(json) | Seen::Read(Some(json)), _) => json.view()?,
            // The index may be behind, so even a claim that it shows as reserved is written to.
            (Seen::Nothing, Origin::Stored(Some(known))) => {
                return self.write_to(known, now).map(Some);
            }
            (_, Origin::Stored(_)) => return Err(ClaimFailure::Deleted(self.claim.clone()).into()),
            (_, Origin::Ours(spec)) => return Ok(Some(Write::Create(self.new_claim(spec)))),
        };

        if !self.is_about(&stored) || stored.is_deleting {
            return Err(ClaimFailure::Deleted(self.claim.clone()).into());
        }
        if matches!(seen, Seen::Written(_)) && stored.is_reserved_for(&self.user.uid) {
            self.done_at
                .store(stored.resource_version, Ordering::Relaxed);
            return Ok(None);
        }
        self.write_to(&stored, now).map(Some)
    }
}

impl Reserve {
    pub fn is_about(&self, stored: &ResourceClaim) -> bool {
        match &self.origin {
            Origin::Stored(known) => known.as_ref().is_some_and(|known| known.uid == stored.uid),
            Origin::Ours(spec) => stored.is_owned_by(&self.user.uid) && *stored.spec == *spec,
        }
    }

    fn write_to(&self, stored: &ResourceClaim, now: Timestamp) -> Result<Write, AllocationError> {
        if let Binding::Pending { since: Some(since) } = stored.binding
            && now.duration_since(since).as_secs_f64() > self.binding_timeout.as_secs_f64()
        {
            return Err(ClaimFailure::BindingExpired(self.claim.clone()).into());
        }
        if stored.is_reserved_for(&self.user.uid) {
            let annotations = json!({RESERVED_AGAIN_ANNOTATION: now});
            return Ok(Write::Patch(
                json!({"metadata": {"uid": stored.uid, "annotations": annotations}}),
            ));
        }

        let consumer = json!({"resource": "pods", "name": self.user.name(), "uid": self.user.uid});
        let mut patch =
            json!({"metadata": {"uid": stored.uid}, "status": {"reservedFor": [consumer]}});
        if stored.grant.is_some() {
            return Ok(Write::PatchStatus(patch));
        }

        let Some(allocation) = &self.allocation else {
            return Err(ClaimFailure::Deallocated(self.claim.clone()).into());
        };
        if !stored.has_finalizer {
            return Ok(Write::Patch(
                json!({"metadata": {"uid": stored.uid, "finalizers": [FINALIZER]}}),
            ));
        }

        let mut allocation = Value::clone(allocation);
        allocation["allocationTimestamp"] = json!(whole_seconds(now));
        patch["status"]["allocation"] = allocation;
        patch["metadata"]["resourceVersion"] = stored.resource_version.to_string().into();
        Ok(Write::PatchStatus(patch))
    }

    fn new_claim(&self, spec: &ClaimSpec) -> Value {
        let owner = json!({
            "apiVersion": PODS.api_version,
            "kind": PODS.kind,
            "name": self.user.name(),
            "uid": self.user.uid,
            "controller": true,
        });
        let request = |Request {
                           name, alternatives, ..
                       }: &Request| {
            let only = alternatives.first()?;
            Some(
                json!({"name": name, "exactly": {"deviceClassName": only.device_class_name, "count": only.count}}),
            )
        };

        json!({
            "apiVersion": RESOURCE_CLAIMS.api_version,
            "kind": RESOURCE_CLAIMS.kind,
            "metadata": {
                "name": split_key(&self.claim).1,
                "annotations": {EXTENDED_ANNOTATION: "true"},
                "finalizers": [FINALIZER],
                "ownerReferences": [owner],
            },
            "spec": {"devices": {"requests": Vec::from_iter(spec.requests.iter().filter_map(request))}},
        })
    }
}

/// Tells the kubelet of the claim for a pod's extended resources.
pub(super) struct NameClaim {
    pub claim: Key,
    pub pod_uid: Name,
    pub mappings: Vec<Mapping>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodView {
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    extended_resource_claim_status: Value,
}

impl Edit for NameClaim {
    fn next(&self, seen: Seen<'_>, _: Timestamp) -> Result<Option<Write>, AllocationError> {
        let wanted = json!({"resourceClaimName": split_key(&self.claim).1, "requestMappings": self.mappings});

        match seen {
            Seen::Written(pod)
                if pod.view::<PodView>()?.status.extended_resource_claim_status == wanted =>
            {
                Ok(None)
            }
            Seen::Written(_) => Err(ClaimFailure::NoExtendedResources.into()),
            Seen::Read(None) => Err(ClaimFailure::PodGone.into()),
            Seen::Nothing | Seen::Read(Some(_)) => Ok(Some(Write::PatchStatus(json!({
                "metadata": {"uid": self.pod_uid},
                "status": {"extendedResourceClaimStatus": wanted},
            })))),
        }
    }
}

/// Takes a pod's reservation off a claim, and frees the devices if nobody else has one. As with the
/// controller manager, only a scheduler's allocation is freed, which the finalizer marks.
pub(super) struct Release {
    pod_uid: Name,
    /// A claim that we have made is deleted.
    is_ours: bool,
}

impl Release {
    pub fn edit(claim: &Key, pod_uid: &Name, is_ours: bool) -> ObjectEdit {
        ObjectEdit {
            resource: RESOURCE_CLAIMS,
            key: claim.clone(),
            edit: Arc::new(Self {
                pod_uid: pod_uid.clone(),
                is_ours,
            }),
        }
    }

    fn write_to(&self, stored: &ResourceClaim) -> Option<Write> {
        let version = stored.resource_version.to_string();
        let mut consumers = stored.consumers.iter();
        let is_wanted = consumers.any(|consumer| consumer.uid != self.pod_uid);
        let is_allocated_by_hand = stored.grant.is_some() && !stored.has_finalizer;

        if is_wanted || is_allocated_by_hand {
            let removal = json!({"$patch": "delete", "uid": self.pod_uid});
            let patch = json!({"metadata": {"resourceVersion": version}, "status": {"reservedFor": [removal]}});
            return stored
                .is_reserved_for(&self.pod_uid)
                .then_some(Write::PatchStatus(patch));
        }

        if stored.grant.is_some() {
            let nothing = json!({"allocation": null, "reservedFor": null, "devices": null});
            return Some(Write::PatchStatus(
                json!({"metadata": {"resourceVersion": version}, "status": nothing}),
            ));
        }

        if !self.is_ours || !stored.is_owned_by(&self.pod_uid) {
            return None;
        }
        if stored.has_finalizer {
            let metadata = json!({"resourceVersion": version, "$deleteFromPrimitiveList/finalizers": [FINALIZER]});
            return Some(Write::Patch(json!({"metadata": metadata})));
        }
        (!stored.is_deleting).then(|| Write::Delete {
            uid: stored.uid.clone(),
        })
    }
}

impl Edit for Release {
    fn next(&self, seen: Seen<'_>, _: Timestamp) -> Result<Option<Write>, AllocationError> {
        Ok(match seen {
            Seen::Nothing => Some(Write::Read),
            Seen::Read(None) => None,
            Seen::Written(json) | Seen::Read(Some(json)) => self.write_to(&json.view()?),
        })
    }
}
