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
    Approval,
    Quota,
    DeviceClass,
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
        Self::Approval,
        Self::Quota,
        Self::DeviceClass,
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
            Self::Approval => resources::POD_APPROVALS,
            Self::Quota => resources::RESOURCE_QUOTAS,
            Self::DeviceClass => resources::DEVICE_CLASSES,
        }
    }

    /// Whether its objects only give a waiting pod a better message.
    pub fn is_advisory(self) -> bool {
        matches!(self, Self::Quota | Self::DeviceClass)
    }

    pub fn named(api_version: &str, kind: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| {
            let resource = known.resource();
            resource.api_version == api_version && resource.kind == kind
        })
    }
}
