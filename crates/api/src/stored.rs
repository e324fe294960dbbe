//! What the API server adds to a new object between mutating and validating admission, and the form
//! in which it sends it.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    condition::whole_seconds, json::Lenient, pod::SIZED_LISTS, quantity::Quantity, wire_form,
    workload::Workload,
};

pub const STAND_IN_UID: &str = "00000000-0000-4000-8000-000000000000";
/// For the five random characters of a generated name.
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
    // This list has no `omitempty`.
    if object["apiVersion"] == "rbac.authorization.k8s.io/v1"
        && object["kind"].text().ends_with("Role")
    {
        object.slot("rules");
    }
}

pub fn fill(object: &mut Value, now: Timestamp) {
    respell(object);
    let metadata = object.slot("metadata");
    if metadata["name"].text().is_empty() {
        let prefix = metadata["generateName"].text();
        *metadata.slot("name") = format!(
            "{}{STAND_IN_SUFFIX}",
            &prefix[..prefix.floor_char_boundary(MAX_GENERATED_PREFIX)]
        )
        .into();
    }
    *metadata.slot("uid") = STAND_IN_UID.into();
    metadata["creationTimestamp"] = json!(whole_seconds(now));
    for key in ["labels", "annotations"] {
        if metadata[key].entries().next().is_none() {
            metadata.unset(key);
        }
    }

    match (object["apiVersion"].text(), object["kind"].text()) {
        ("v1", "Pod") if object["spec"]["priorityClassName"].is_null() => {
            object.slot("spec").fill("priority", 0)
        }
        ("v1", "PersistentVolumeClaim") => object["metadata"]
            .slot("finalizers")
            .list()
            .push("kubernetes.io/pvc-protection".into()),
        ("apps/v1", "DaemonSet") => object["metadata"]
            .slot("annotations")
            .fill("deprecated.daemonset.template.generation", "1"),
        ("batch/v1", "Job") => select_pods(object),
        _ => {}
    }

    let Some(status) = first_status(object) else {
        return;
    };
    if !status.is_null() {
        object["status"] = status;
    }
    if !WITHOUT_GENERATION.contains(&object["kind"].text()) {
        object["metadata"]["generation"] = 1.into();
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
    let containers = SIZED_LISTS.iter().flat_map(|list| spec[list].items());
    let holders = if spec["resources"].is_object() {
        vec![spec]
    } else {
        containers.collect()
    };
    let amounts = |holder: &Value, name: &str| {
        ["requests", "limits"].map(|side| {
            Quantity::from_json(&holder["resources"][side][name])
                .filter(|amount| amount.milli() > 0)
        })
    };
    let all = Vec::from_iter(
        holders
            .into_iter()
            .flat_map(|holder| ["cpu", "memory"].map(|name| amounts(holder, name))),
    );

    if all.iter().flatten().all(Option::is_none) {
        "BestEffort"
    } else if all
        .iter()
        .all(|[request, limit]| limit.is_some() && request == limit)
    {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

/// `None` for a kind that has no spec. Null for one that has no status.
fn first_status(object: &Value) -> Option<Value> {
    Some(match (object["apiVersion"].text(), object["kind"].text()) {
        ("v1", "Pod") => {
            json!({"phase": "Pending", "qosClass": quality_of_service(&object["spec"])})
        }
        ("v1", "PersistentVolumeClaim") => json!({"phase": "Pending"}),
        ("v1", "Namespace") => json!({"phase": "Active"}),
        ("v1", "Service") | ("networking.k8s.io/v1", "Ingress") => json!({"loadBalancer": {}}),
        ("v1", "ResourceQuota") | ("apps/v1", "Deployment") | ("batch/v1", _) => json!({}),
        ("v1", "ReplicationController") | ("apps/v1", "ReplicaSet") => json!({"replicas": 0}),
        ("apps/v1", "StatefulSet") => json!({"replicas": 0, "availableReplicas": 0}),
        ("apps/v1", "DaemonSet") => {
            json!({"currentNumberScheduled": 0, "desiredNumberScheduled": 0, "numberMisscheduled": 0, "numberReady": 0})
        }
        ("policy/v1", "PodDisruptionBudget") => {
            json!({"currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0, "expectedPods": 0})
        }
        ("autoscaling/v2", _) => json!({"currentMetrics": null, "desiredReplicas": 0}),
        ("networking.k8s.io/v1", "NetworkPolicy") => Value::Null,
        (api_version, _) if is_custom(api_version) => Value::Null,
        _ => return None,
    })
}

pub fn is_custom(api_version: &str) -> bool {
    let group = crate::json::split_api_version(api_version).0;
    group.contains('.') && (!group.ends_with(".k8s.io") || group == "gateway.networking.k8s.io")
}
