//! What placement reads of a pod.

use super::{
    field::{Amount, Label, Present, Time, messages},
    meta::ObjectMeta,
    terms::{Affinity, Toleration, TopologySpreadConstraint},
    volume::Volume,
};

messages! {
    Pod {
        metadata = 1 one ObjectMeta,
        spec = 2 one PodSpec,
        status = 3 one PodStatus,
    }

    PodSpec {
        volumes = 1 many Volume,
        containers = 2 many Container,
        active_deadline_seconds = 5 int64,
        node_selector = 7 labels,
        node_name = 10 text,
        host_network = 11 bool,
        affinity = 18 one Affinity,
        scheduler_name = 19 text,
        init_containers = 20 many Container,
        tolerations = 22 many Toleration,
        priority_class_name = 24 text,
        priority = 25 int32,
        preemption_policy = 31 text,
        overhead = 32 quantities,
        topology_spread_constraints = 33 many TopologySpreadConstraint,
        host_users = 37 bool,
        scheduling_gates = 38 many Present,
        resource_claims = 39 many PodResourceClaim,
        resources = 40 one ResourceRequirements,
        workload_ref = 42 one Present,
        scheduling_group = 43 one PodSchedulingGroup,
    }

    PodSchedulingGroup {
        pod_group_name = 1 text,
    }

    PodResourceClaim {
        name = 1 text,
        resource_claim_name = 3 text,
        resource_claim_template_name = 4 text,
    }

    Container {
        name = 1 text,
        image = 2 text,
        ports = 6 many ContainerPort,
        resources = 8 one ResourceRequirements,
        volume_mounts = 9 many VolumeMount,
        restart_policy = 24 text,
        restart_policy_rules = 25 many ContainerRestartRule,
    }

    ContainerPort {
        host_port = 2 int32,
        protocol = 4 text,
        #[serde(rename = "hostIP")]
        host_ip = 5 text,
    }

    ResourceRequirements {
        limits = 1 quantities,
        requests = 2 quantities,
    }

    VolumeMount {
        bind_mount_options = 8 texts,
    }

    ContainerRestartRule {
        action = 1 text,
    }

    PodStatus {
        phase = 1 text,
        conditions = 2 many PodCondition,
        start_time = 7 one Time,
        container_statuses = 8 many ContainerStatus,
        init_container_statuses = 10 many ContainerStatus,
        nominated_node_name = 11 text,
        resource_claim_statuses = 15 many PodResourceClaimStatus,
        extended_resource_claim_status = 18 one Present,
        allocated_resources = 19 quantities,
        resources = 20 one ResourceRequirements,
    }

    PodCondition {
        r#type = 1 text,
        status = 2 text,
        reason = 5 text,
        message = 6 text,
    }

    ContainerStatus {
        name = 1 text,
        allocated_resources = 10 quantities,
        resources = 11 one ResourceRequirements,
    }

    PodResourceClaimStatus {
        name = 1 text,
        resource_claim_name = 2 text,
    }
}
