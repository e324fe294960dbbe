//! The kinds that placement reads.

use windlass_api::resources::{self, Resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Pod,
    Node,
    Namespace,
    Service,
    ReplicationController,
    ReplicaSet,
    StatefulSet,
    Budget,
    Claim,
    Volume,
    Class,
    Driver,
    NodeDrivers,
    Capacity,
    Attachment,
    PodGroup,
    NativeGroup,
    Job,
    Queue,
    Approval,
    Quota,
    DeviceClass,
    ResourceSlice,
    ResourceClaim,
    ClaimTemplate,
    TaintRule,
    BetaTaintRule,
    AlphaTaintRule,
}

impl Kind {
    pub const ALL: &[Self] = &[
        Self::Pod,
        Self::Node,
        Self::Namespace,
        Self::Service,
        Self::ReplicationController,
        Self::ReplicaSet,
        Self::StatefulSet,
        Self::Budget,
        Self::Claim,
        Self::Volume,
        Self::Class,
        Self::Driver,
        Self::NodeDrivers,
        Self::Capacity,
        Self::Attachment,
        Self::PodGroup,
        Self::NativeGroup,
        Self::Job,
        Self::Queue,
        Self::Approval,
        Self::Quota,
        Self::DeviceClass,
        Self::ResourceSlice,
        Self::ResourceClaim,
        Self::ClaimTemplate,
        Self::TaintRule,
        Self::BetaTaintRule,
        Self::AlphaTaintRule,
    ];

    pub fn resource(self) -> Resource {
        match self {
            Self::Pod => resources::PODS,
            Self::Node => resources::NODES,
            Self::Namespace => resources::NAMESPACES,
            Self::Service => resources::SERVICES,
            Self::ReplicationController => resources::REPLICATION_CONTROLLERS,
            Self::ReplicaSet => resources::REPLICA_SETS,
            Self::StatefulSet => resources::STATEFUL_SETS,
            Self::Budget => resources::DISRUPTION_BUDGETS,
            Self::Claim => resources::CLAIMS,
            Self::Volume => resources::VOLUMES,
            Self::Class => resources::STORAGE_CLASSES,
            Self::Driver => resources::CSI_DRIVERS,
            Self::NodeDrivers => resources::CSI_NODES,
            Self::Capacity => resources::CSI_CAPACITIES,
            Self::Attachment => resources::VOLUME_ATTACHMENTS,
            Self::PodGroup => resources::POD_GROUPS,
            Self::NativeGroup => resources::NATIVE_POD_GROUPS,
            Self::Job => resources::JOBS,
            Self::Queue => resources::QUEUES,
            Self::Approval => resources::POD_APPROVALS,
            Self::Quota => resources::RESOURCE_QUOTAS,
            Self::DeviceClass => resources::DEVICE_CLASSES,
            Self::ResourceSlice => resources::RESOURCE_SLICES,
            Self::ResourceClaim => resources::RESOURCE_CLAIMS,
            Self::ClaimTemplate => resources::RESOURCE_CLAIM_TEMPLATES,
            Self::TaintRule => resources::DEVICE_TAINT_RULES,
            Self::BetaTaintRule => resources::DEVICE_TAINT_RULES_BETA,
            Self::AlphaTaintRule => resources::DEVICE_TAINT_RULES_ALPHA,
        }
    }

    /// Whether pods that do not refer to it are placed just as well without its objects.
    pub fn is_optional(self) -> bool {
        matches!(
            self,
            Self::Quota | Self::Job | Self::NativeGroup | Self::Queue
        ) || self.is_about_devices()
    }

    pub fn is_about_devices(self) -> bool {
        self.resource().api_version.starts_with("resource.k8s.io/")
    }

    pub fn named(api_version: &str, kind: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| {
            let resource = known.resource();
            resource.api_version == api_version && resource.kind == kind
        })
    }
}
