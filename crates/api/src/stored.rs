//! What the API server adds to a new object between mutating and validating admission, and the
//! form in which it sends it.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    condition::whole_seconds,
    json::{Lenient, split_api_version},
    pod::{amount, sized_containers},
    wire_form,
    workload::{STAND_IN_UID, Workload},
};

/// This stands in for the five random characters of a generated name.
const STAND_IN_SUFFIX: &str = "bbbbb";
const MAX_GENERATED_PREFIX: usize = 58;
const WITHOUT_GENERATION: [&str; 5] = [
    "HorizontalPodAutoscaler",
    "Namespace",
    "PersistentVolumeClaim",
    "ResourceQuota",
    "Service",
];

/// Leaves out what the API server's types leave out, and spells quantities as they do.
pub fn respell(object: &mut Value) {
    if !is_custom(object["apiVersion"].text()) {
        wire_form::normalize(object);
    }

    // A role's `rules` has no `omitempty` in Go, so it is sent as null when it is empty.
    if object["apiVersion"] == "rbac.authorization.k8s.io/v1"
        && object["kind"].text().ends_with("Role")
    {
        object.slot("rules");
    }
}

/// Adds what the API server adds when it stores a new object. Random values get stand-ins.
pub fn fill(object: &mut Value, now: Timestamp) {
    respell(object);
    fill_metadata(object.slot("metadata"), now);
    fill_for_kind(object);

    match first_status(object) {
        FirstStatus::NoSpec => return,
        FirstStatus::Absent => {}
        FirstStatus::Present(status) => object["status"] = status,
    }
    if !WITHOUT_GENERATION.contains(&object["kind"].text()) {
        object["metadata"]["generation"] = 1.into();
    }
}

fn fill_metadata(metadata: &mut Value, now: Timestamp) {
    if metadata["name"].text().is_empty() {
        let prefix = metadata["generateName"].text();
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_GENERATED_PREFIX)];
        *metadata.slot("name") = format!("{prefix}{STAND_IN_SUFFIX}").into();
    }
    *metadata.slot("uid") = STAND_IN_UID.into();
    metadata["creationTimestamp"] = json!(whole_seconds(now));

    for key in ["labels", "annotations"] {
        if metadata[key].entries().next().is_none() {
            metadata.unset(key);
        }
    }
}

fn fill_for_kind(object: &mut Value) {
    match (object["apiVersion"].text(), object["kind"].text()) {
        ("v1", "Pod") if object["spec"]["priorityClassName"].is_null() => {
            object.slot("spec").fill("priority", 0);
        }
        ("v1", "PersistentVolumeClaim") => {
            let finalizers = object["metadata"].slot("finalizers").list();
            finalizers.push("kubernetes.io/pvc-protection".into());
        }
        ("apps/v1", "DaemonSet") => {
            let annotations = object["metadata"].slot("annotations");
            annotations.fill("deprecated.daemonset.template.generation", "1");
        }
        ("batch/v1", "Job") => select_pods(object),
        _ => {}
    }
}

/// A Job gets a selector and its labels. One with no labels of its own takes those of its pods.
fn select_pods(job: &mut Value) {
    let Some(kind) = Workload::of(job) else {
        return;
    };

    let mut template = job["spec"]["template"].clone();
    let has_labels = template["metadata"]["labels"].is_object();
    if job["spec"]["manualSelector"] != true {
        kind.label(&mut template, job);
        job.slot("spec")
            .slot("selector")
            .slot("matchLabels")
            .fill("batch.kubernetes.io/controller-uid", STAND_IN_UID);
    }

    if has_labels {
        job["metadata"].fill("labels", template["metadata"]["labels"].clone());
    }
    *job.slot("spec").slot("template") = template;
}

fn quality_of_service(spec: &Value) -> &'static str {
    let holders = if spec["resources"].is_object() {
        vec![spec]
    } else {
        sized_containers(spec).collect()
    };

    let mut has_amount = false;
    let mut is_guaranteed = true;
    for holder in holders {
        for resource in ["cpu", "memory"] {
            let positive = |side| amount(holder, side, resource).filter(|value| value.milli() > 0);
            let request = positive("requests");
            let limit = positive("limits");

            has_amount |= request.is_some() || limit.is_some();
            is_guaranteed &= limit.is_some() && request == limit;
        }
    }

    if !has_amount {
        "BestEffort"
    } else if is_guaranteed {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

/// The status with which the API server creates an object.
enum FirstStatus {
    /// The kind has no spec, and so neither a status nor a generation.
    NoSpec,
    /// The kind has a spec, and begins without a status.
    Absent,
    Present(Value),
}

fn first_status(object: &Value) -> FirstStatus {
    let status = match (object["apiVersion"].text(), object["kind"].text()) {
        ("v1", "Pod") => {
            json!({"phase": "Pending", "qosClass": quality_of_service(&object["spec"])})
        }
        ("v1", "PersistentVolumeClaim") => json!({"phase": "Pending"}),
        ("v1", "Namespace") => json!({"phase": "Active"}),
        ("v1", "Service") | ("networking.k8s.io/v1", "Ingress") => json!({"loadBalancer": {}}),
        ("v1", "ResourceQuota") | ("apps/v1", "Deployment") | ("batch/v1", _) => json!({}),
        ("v1", "ReplicationController") | ("apps/v1", "ReplicaSet") => json!({"replicas": 0}),
        ("apps/v1", "StatefulSet") => json!({"replicas": 0, "availableReplicas": 0}),
        ("apps/v1", "DaemonSet") => json!({
            "currentNumberScheduled": 0,
            "desiredNumberScheduled": 0,
            "numberMisscheduled": 0,
            "numberReady": 0,
        }),
        ("policy/v1", "PodDisruptionBudget") => json!({
            "currentHealthy": 0,
            "desiredHealthy": 0,
            "disruptionsAllowed": 0,
            "expectedPods": 0,
        }),
        ("autoscaling/v2", _) => json!({"currentMetrics": null, "desiredReplicas": 0}),
        ("networking.k8s.io/v1", "NetworkPolicy") => return FirstStatus::Absent,
        (api_version, _) if is_custom(api_version) => return FirstStatus::Absent,
        _ => return FirstStatus::NoSpec,
    };
    FirstStatus::Present(status)
}

/// Whether a CustomResourceDefinition serves this API group, judging by the group's name.
pub fn is_custom(api_version: &str) -> bool {
    let (group, _) = split_api_version(api_version);
    group.contains('.') && (!group.ends_with(".k8s.io") || group == "gateway.networking.k8s.io")
}
