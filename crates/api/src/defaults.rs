//! What the API server fills in on common objects other than pods, before any policy sees them.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{json::Lenient, pod, workload::Workload};

/// Every namespace has this label, with its name.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const RBAC: &str = "rbac.authorization.k8s.io";

pub fn fill(object: &mut Value) {
    if let Some(kind) = Workload::of(object) {
        return workload(object, kind);
    }

    match (object["apiVersion"].text(), object["kind"].text()) {
        ("v1", "Namespace") => namespace(object),
        ("v1", "Secret") => secret(object),
        ("v1", "Service") => service(object.slot("spec")),
        ("v1", "PersistentVolumeClaim") => object.slot("spec").fill("volumeMode", "Filesystem"),
        ("rbac.authorization.k8s.io/v1", "RoleBinding" | "ClusterRoleBinding") => binding(object),
        ("networking.k8s.io/v1", "NetworkPolicy") => network_policy(object.slot("spec")),
        ("autoscaling/v2", "HorizontalPodAutoscaler") => autoscaler(object.slot("spec")),
        ("scheduling.k8s.io/v1", "PriorityClass") => {
            object.fill("preemptionPolicy", "PreemptLowerPriority")
        }
        ("storage.k8s.io/v1", "StorageClass") => {
            object.fill("reclaimPolicy", "Delete");
            object.fill("volumeBindingMode", "Immediate");
        }
        _ => {}
    }
}

fn workload(object: &mut Value, kind: &Workload) {
    let template = kind
        .template_path
        .split('.')
        .fold(&mut *object, |parent, key| parent.slot(key));
    template.fill("metadata", json!({}));
    pod::defaults::template(template.slot("spec"));

    let spec = object.slot("spec");
    if !["DaemonSet", "Job", "CronJob"].contains(&kind.kind) {
        spec.fill("replicas", 1);
    }
    if ["Deployment", "Rollout", "StatefulSet", "DaemonSet"].contains(&kind.kind) {
        spec.fill("revisionHistoryLimit", 10);
    }

    match kind.kind {
        "Deployment" => {
            spec.fill("progressDeadlineSeconds", 600);
            rolling(
                spec.slot("strategy"),
                json!({"maxSurge": "25%", "maxUnavailable": "25%"}),
            );
        }
        "DaemonSet" => rolling(
            spec.slot("updateStrategy"),
            json!({"maxSurge": 0, "maxUnavailable": 1}),
        ),
        "StatefulSet" => stateful_set(spec),
        "Job" => job(spec),
        "CronJob" => {
            spec.fill("concurrencyPolicy", "Allow");
            spec.fill("suspend", false);
            spec.fill("successfulJobsHistoryLimit", 3);
            spec.fill("failedJobsHistoryLimit", 1);
            spec.slot("jobTemplate").fill("metadata", json!({}));
        }
        _ => {}
    }
}

fn rolling(strategy: &mut Value, bounds: Value) {
    strategy.fill("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        for (key, bound) in bounds.entries() {
            strategy.slot("rollingUpdate").fill(key, bound.clone());
        }
    }
}

fn stateful_set(spec: &mut Value) {
    spec.fill("serviceName", "");
    spec.fill("podManagementPolicy", "OrderedReady");

    // An author who names the strategy and leaves out `rollingUpdate` gets no partition.
    if spec["updateStrategy"]["type"].is_null()
        || spec["updateStrategy"]["rollingUpdate"].is_object()
    {
        rolling(spec.slot("updateStrategy"), json!({"partition": 0}));
    }

    for claim in spec.items_mut("volumeClaimTemplates") {
        claim.fill("apiVersion", "v1");
        claim.fill("kind", "PersistentVolumeClaim");
        claim.slot("spec").fill("volumeMode", "Filesystem");
        claim.slot("status").fill("phase", "Pending");
    }

    for when in ["whenDeleted", "whenScaled"] {
        spec.slot("persistentVolumeClaimRetentionPolicy")
            .fill(when, "Retain");
    }
}

fn job(spec: &mut Value) {
    if spec["parallelism"].is_null() {
        spec.fill("completions", 1);
    }
    spec.fill("parallelism", 1);
    spec.fill("completionMode", "NonIndexed");
    spec.fill("suspend", false);
    spec.fill("manualSelector", false);

    if spec["backoffLimitPerIndex"].is_null() {
        spec.fill("backoffLimit", 6);
    } else {
        spec.fill("backoffLimit", i32::MAX);
    }

    if spec["podFailurePolicy"].is_null() {
        spec.fill("podReplacementPolicy", "TerminatingOrFailed");
    } else {
        spec.fill("podReplacementPolicy", "Failed");
    }
}

fn namespace(object: &mut Value) {
    let name = object["metadata"]["name"].clone();
    *object.slot("metadata").slot("labels").slot(NAME_LABEL) = name;
    object
        .slot("spec")
        .fill("finalizers", json!(["kubernetes"]));
}

fn secret(object: &mut Value) {
    object.fill("type", "Opaque");

    let plain = object["stringData"].clone();
    object.unset("stringData");
    for (key, text) in plain.entries() {
        *object.slot("data").slot(key) = STANDARD.encode(text.text()).into();
    }
}

fn service(spec: &mut Value) {
    spec.fill("type", "ClusterIP");
    spec.fill("sessionAffinity", "None");
    if spec["sessionAffinity"] == "ClientIP" {
        spec.slot("sessionAffinityConfig")
            .slot("clientIP")
            .fill("timeoutSeconds", 10_800);
    }
    if spec["type"] != "ExternalName" {
        spec.fill("internalTrafficPolicy", "Cluster");
    }
    if spec["type"] == "NodePort" || spec["type"] == "LoadBalancer" {
        spec.fill("externalTrafficPolicy", "Cluster");
    }
    if spec["type"] == "LoadBalancer" {
        spec.fill("allocateLoadBalancerNodePorts", true);
    }

    for port in spec.items_mut("ports") {
        port.fill("protocol", "TCP");
        port.fill("targetPort", port["port"].clone());
    }
}

fn binding(object: &mut Value) {
    object.slot("roleRef").fill("apiGroup", RBAC);

    for subject in object.items_mut("subjects") {
        if subject["kind"] != "ServiceAccount" {
            subject.fill("apiGroup", RBAC);
        }
    }
}

fn network_policy(spec: &mut Value) {
    spec.fill("podSelector", json!({}));
    if spec["egress"].items().is_empty() {
        spec.fill("policyTypes", json!(["Ingress"]));
    } else {
        spec.fill("policyTypes", json!(["Ingress", "Egress"]));
    }

    for direction in ["ingress", "egress"] {
        for rule in spec.items_mut(direction) {
            for port in rule.items_mut("ports") {
                port.fill("protocol", "TCP");
            }
        }
    }
}

fn autoscaler(spec: &mut Value) {
    spec.fill("minReplicas", 1);

    let target = json!({"type": "Utilization", "averageUtilization": 80});
    let cpu = json!({"type": "Resource", "resource": {"name": "cpu", "target": target}});
    spec.fill("metrics", json!([cpu]));

    if spec["behavior"].is_object() {
        scaling_behavior(&mut spec["behavior"]);
    }
}

fn scaling_behavior(behavior: &mut Value) {
    let four_pods = json!({"type": "Pods", "value": 4, "periodSeconds": 15});
    let all_pods = json!({"type": "Percent", "value": 100, "periodSeconds": 15});

    let scale_up = behavior.slot("scaleUp");
    scale_up.fill("stabilizationWindowSeconds", 0);
    scale_up.fill("selectPolicy", "Max");
    scale_up.fill("policies", json!([four_pods, all_pods]));

    let scale_down = behavior.slot("scaleDown");
    scale_down.fill("selectPolicy", "Max");
    scale_down.fill("policies", json!([all_pods]));
}
