//! The resources that Windlass knows by name, so that no URL or watch spells one out.

use k8s_openapi::{
    api::{
        admissionregistration, apps, authentication, authorization, autoscaling, batch,
        coordination, core, events, node, policy, resource, scheduling, storage,
    },
    apiextensions_apiserver::pkg::apis::apiextensions,
    kube_aggregator::pkg::apis::apiregistration,
};
use kube::core::{ApiResource, GroupVersionKind};

use crate::{API_VERSION, json::split_api_version};

/// One kind, in one version. A resource that is known only at run time is an [`ApiResource`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Resource {
    pub const fn built_in<K: k8s_openapi::Resource>() -> Self {
        Self::custom(K::API_VERSION, K::KIND, K::URL_PATH_SEGMENT)
    }

    pub const fn custom(
        api_version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self {
            api_version,
            kind,
            plural,
        }
    }
}

impl From<Resource> for ApiResource {
    fn from(resource: Resource) -> Self {
        discovered(resource.api_version, resource.kind, resource.plural)
    }
}

/// A resource that is named by a user, or by the API server's discovery.
pub fn discovered(api_version: &str, kind: &str, plural: &str) -> ApiResource {
    let (group, version) = split_api_version(api_version);
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}

/// Each of these versions is the only one that some release of Kubernetes serves.
const fn device_taint_rules(api_version: &'static str) -> Resource {
    Resource::custom(api_version, "DeviceTaintRule", "devicetaintrules")
}

pub const ADMISSION_EXCEPTIONS: Resource =
    Resource::custom(API_VERSION, "AdmissionException", "admissionexceptions");
pub const ADMISSION_POLICIES: Resource =
    Resource::custom(API_VERSION, "AdmissionPolicy", "admissionpolicies");
pub const AUTOSCALERS: Resource = Resource::custom(API_VERSION, "Autoscaler", "autoscalers");
pub const NAMESPACE_TEMPLATES: Resource =
    Resource::custom(API_VERSION, "NamespaceTemplate", "namespacetemplates");
pub const NODE_POOLS: Resource = Resource::custom(API_VERSION, "NodePool", "nodepools");
pub const POD_APPROVALS: Resource = Resource::custom(API_VERSION, "PodApproval", "podapprovals");
pub const QUEUES: Resource = Resource::custom(API_VERSION, "Queue", "queues");
pub const ROLLOUTS: Resource = Resource::custom(API_VERSION, "Rollout", "rollouts");
pub const SIDECAR_TEMPLATES: Resource =
    Resource::custom(API_VERSION, "SidecarTemplate", "sidecartemplates");

pub const ACCESS_REVIEWS: Resource = Resource::built_in::<authorization::v1::SubjectAccessReview>();
pub const API_SERVICES: Resource = Resource::built_in::<apiregistration::v1::APIService>();
pub const CLAIMS: Resource = Resource::built_in::<core::v1::PersistentVolumeClaim>();
pub const CONFIG_MAPS: Resource = Resource::built_in::<core::v1::ConfigMap>();
pub const CORE_EVENTS: Resource = Resource::built_in::<core::v1::Event>();
pub const CSI_CAPACITIES: Resource = Resource::built_in::<storage::v1::CSIStorageCapacity>();
pub const CSI_DRIVERS: Resource = Resource::built_in::<storage::v1::CSIDriver>();
pub const CSI_NODES: Resource = Resource::built_in::<storage::v1::CSINode>();
pub const DAEMON_SETS: Resource = Resource::built_in::<apps::v1::DaemonSet>();
pub const DEFINITIONS: Resource =
    Resource::built_in::<apiextensions::v1::CustomResourceDefinition>();
pub const DEPLOYMENTS: Resource = Resource::built_in::<apps::v1::Deployment>();
pub const DEVICE_CLASSES: Resource = Resource::built_in::<resource::v1::DeviceClass>();
pub const DEVICE_TAINT_RULES: Resource = device_taint_rules("resource.k8s.io/v1");
pub const DEVICE_TAINT_RULES_ALPHA: Resource = device_taint_rules("resource.k8s.io/v1alpha3");
pub const DEVICE_TAINT_RULES_BETA: Resource = device_taint_rules("resource.k8s.io/v1beta2");
pub const DISRUPTION_BUDGETS: Resource = Resource::built_in::<policy::v1::PodDisruptionBudget>();
pub const EVENTS: Resource = Resource::built_in::<events::v1::Event>();
pub const HPAS: Resource = Resource::built_in::<autoscaling::v2::HorizontalPodAutoscaler>();
pub const JOBS: Resource = Resource::built_in::<batch::v1::Job>();
pub const LEASES: Resource = Resource::built_in::<coordination::v1::Lease>();
pub const LIMIT_RANGES: Resource = Resource::built_in::<core::v1::LimitRange>();
pub const MUTATING_WEBHOOKS: Resource =
    Resource::built_in::<admissionregistration::v1::MutatingWebhookConfiguration>();
pub const NAMESPACES: Resource = Resource::built_in::<core::v1::Namespace>();
pub const NODES: Resource = Resource::built_in::<core::v1::Node>();
pub const PODS: Resource = Resource::built_in::<core::v1::Pod>();
pub const POD_TEMPLATES: Resource = Resource::built_in::<core::v1::PodTemplate>();
pub const PRIORITY_CLASSES: Resource = Resource::built_in::<scheduling::v1::PriorityClass>();
pub const REPLICATION_CONTROLLERS: Resource =
    Resource::built_in::<core::v1::ReplicationController>();
pub const REPLICA_SETS: Resource = Resource::built_in::<apps::v1::ReplicaSet>();
pub const RESOURCE_CLAIMS: Resource = Resource::built_in::<resource::v1::ResourceClaim>();
pub const RESOURCE_CLAIM_TEMPLATES: Resource =
    Resource::built_in::<resource::v1::ResourceClaimTemplate>();
pub const RESOURCE_SLICES: Resource = Resource::built_in::<resource::v1::ResourceSlice>();
pub const RESOURCE_QUOTAS: Resource = Resource::built_in::<core::v1::ResourceQuota>();
pub const RUNTIME_CLASSES: Resource = Resource::built_in::<node::v1::RuntimeClass>();
pub const SECRETS: Resource = Resource::built_in::<core::v1::Secret>();
pub const SELF_ACCESS_REVIEWS: Resource =
    Resource::built_in::<authorization::v1::SelfSubjectAccessReview>();
pub const SELF_REVIEWS: Resource = Resource::built_in::<authentication::v1::SelfSubjectReview>();
pub const SERVICES: Resource = Resource::built_in::<core::v1::Service>();
pub const SERVICE_ACCOUNTS: Resource = Resource::built_in::<core::v1::ServiceAccount>();
pub const STATEFUL_SETS: Resource = Resource::built_in::<apps::v1::StatefulSet>();
pub const STORAGE_CLASSES: Resource = Resource::built_in::<storage::v1::StorageClass>();
pub const VALIDATING_WEBHOOKS: Resource =
    Resource::built_in::<admissionregistration::v1::ValidatingWebhookConfiguration>();
pub const VOLUMES: Resource = Resource::built_in::<core::v1::PersistentVolume>();
pub const VOLUME_ATTACHMENTS: Resource = Resource::built_in::<storage::v1::VolumeAttachment>();

const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";
pub const GRPC_ROUTES: Resource = Resource::custom(GATEWAY_API, "GRPCRoute", "grpcroutes");
pub const HTTP_ROUTES: Resource = Resource::custom(GATEWAY_API, "HTTPRoute", "httproutes");

/// The kind of the scheduler-plugins project.
pub const NATIVE_POD_GROUPS: Resource =
    Resource::custom("scheduling.k8s.io/v1beta1", "PodGroup", "podgroups");
pub const POD_GROUPS: Resource =
    Resource::custom("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups");

/// The kinds of the Policy Working Group.
pub const POLICY_REPORTS: Resource =
    Resource::custom("wgpolicyk8s.io/v1alpha2", "PolicyReport", "policyreports");
pub const CLUSTER_POLICY_REPORTS: Resource = Resource::custom(
    "wgpolicyk8s.io/v1alpha2",
    "ClusterPolicyReport",
    "clusterpolicyreports",
);
