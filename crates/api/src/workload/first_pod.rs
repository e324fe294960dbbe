//! Predicts the first pod that a workload's controller would create.

use serde_json::{Value, json};

use super::{STAND_IN_UID, TEMPLATE_HASH, Workload};
use crate::{json::Lenient, pod::SIZED_LISTS};

const STAND_IN_HASH: &str = "bbbbbbbbbb";
/// A CronJob names each Job for the minute at which it is due.
const STAND_IN_MINUTE: &str = "30000000";
const STAND_IN_NODE: &str = "node";
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";

impl Workload {
    /// The pod that `object`'s controller would submit, before any default.
    pub fn pod(&self, object: &Value, namespace: &str) -> Value {
        let template = self.template(object);
        let name = object["metadata"]["name"].text();
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "generateName": format!("{name}-"),
                "namespace": namespace,
                "ownerReferences": [self.owner_reference(object)],
            },
            "spec": template["spec"],
        });

        for key in ["labels", "annotations"] {
            if template["metadata"][key].is_object() {
                pod["metadata"][key] = template["metadata"][key].clone();
            }
        }
        if self.kind == "DaemonSet" {
            add_daemon_tolerations(&mut pod["spec"]);
        }
        add_claim_volumes(&mut pod["spec"], object);
        pod
    }

    /// Adds the labels that the controllers put on a pod. Hashes and UIDs have stand-ins.
    pub fn label(&self, pod: &mut Value, object: &Value) {
        let base_name = self.base_name(object);
        let first_name = format!("{base_name}-0");
        let labels: &[(&str, &str)] = match self.kind {
            "Deployment" | "Rollout" => &[(TEMPLATE_HASH, STAND_IN_HASH)],
            "DaemonSet" => &[
                ("controller-revision-hash", STAND_IN_HASH),
                ("pod-template-generation", "1"),
            ],
            "StatefulSet" => &[
                ("controller-revision-hash", STAND_IN_HASH),
                ("statefulset.kubernetes.io/pod-name", &first_name),
                ("apps.kubernetes.io/pod-index", "0"),
            ],
            "Job" if object["spec"]["manualSelector"] == true => &[],
            "Job" | "CronJob" => &[
                ("job-name", &base_name),
                ("batch.kubernetes.io/job-name", &base_name),
                ("controller-uid", STAND_IN_UID),
                ("batch.kubernetes.io/controller-uid", STAND_IN_UID),
            ],
            _ => &[],
        };

        for (key, value) in labels {
            pod.slot("metadata").slot("labels").fill(key, *value);
        }
    }

    /// Makes a pod the first of its workload, with all that its controller adds.
    pub fn complete(&self, pod: &mut Value, object: &Value) {
        self.label(pod, object);
        match self.kind {
            "Deployment" | "Rollout" => rename_owner(pod, STAND_IN_HASH),
            "CronJob" => rename_owner(pod, STAND_IN_MINUTE),
            "DaemonSet" => pin_to_node(pod),
            _ => {}
        }

        for owner in pod.slot("metadata").items_mut("ownerReferences") {
            *owner.slot("blockOwnerDeletion") = true.into();
        }
        for finalizer in self.template(object)["metadata"]["finalizers"].items() {
            add_finalizer(pod, finalizer.clone());
        }
        if self.group == "batch" {
            add_finalizer(pod, "batch.kubernetes.io/job-tracking".into());
        }

        let first_name = format!("{}-0", self.base_name(object));
        if self.kind == "StatefulSet" {
            *pod.slot("metadata").slot("name") = first_name.as_str().into();
            *pod.slot("spec").slot("hostname") = first_name.into();
            *pod.slot("spec").slot("subdomain") = object["spec"]["serviceName"].clone();
        } else if self.is_indexed_job(object) {
            *pod.slot("metadata").slot("generateName") = format!("{first_name}-").into();
            *pod.slot("spec").slot("hostname") = first_name.into();
            add_completion_index(pod);
        }
    }

    /// Some workloads own their pods through a ReplicaSet or a Job, whose kind the pod then names.
    fn owner_reference(&self, object: &Value) -> Value {
        let (api_version, kind) = match self.kind {
            "Deployment" | "Rollout" => ("apps/v1", "ReplicaSet"),
            "CronJob" => ("batch/v1", "Job"),
            kind => (object["apiVersion"].text(), kind),
        };
        json!({
            "apiVersion": api_version,
            "kind": kind,
            "name": object["metadata"]["name"].text(),
            "controller": true,
            "uid": object["metadata"]["uid"].text(),
        })
    }

    /// Returns the workload's name, or for a CronJob the name of the Job that it makes.
    fn base_name(&self, object: &Value) -> String {
        let name = object["metadata"]["name"].text();
        if self.kind == "CronJob" {
            format!("{name}-{STAND_IN_MINUTE}")
        } else {
            name.to_owned()
        }
    }

    fn is_indexed_job(&self, object: &Value) -> bool {
        let job = if self.kind == "CronJob" {
            &object["spec"]["jobTemplate"]
        } else {
            object
        };
        job["spec"]["completionMode"] == "Indexed"
    }
}

/// A DaemonSet's pods tolerate the taints that Kubernetes puts on a node in trouble.
fn add_daemon_tolerations(spec: &mut Value) {
    tolerate(spec, "not-ready", "NoExecute");
    tolerate(spec, "unreachable", "NoExecute");
    tolerate(spec, "disk-pressure", "NoSchedule");
    tolerate(spec, "memory-pressure", "NoSchedule");
    tolerate(spec, "pid-pressure", "NoSchedule");
    tolerate(spec, "unschedulable", "NoSchedule");

    if spec["hostNetwork"] == true {
        tolerate(spec, "network-unavailable", "NoSchedule");
    }
}

/// The new toleration replaces one that the author wrote for the same taint, with any time limit.
fn tolerate(spec: &mut Value, condition: &str, effect: &str) {
    let key = format!("node.kubernetes.io/{condition}");
    let toleration = json!({"key": key, "operator": "Exists", "effect": effect});

    let tolerations = spec.slot("tolerations").list();
    let same_taint = tolerations.iter_mut().find(|written| {
        written["key"] == key && written["operator"] == "Exists" && written["effect"] == effect
    });
    match same_taint {
        Some(written) => *written = toleration,
        None => tolerations.push(toleration),
    }
}

/// A StatefulSet's pods gain one volume for each claim template.
fn add_claim_volumes(spec: &mut Value, workload: &Value) {
    let workload_name = workload["metadata"]["name"].text();

    for claim in workload["spec"]["volumeClaimTemplates"].items() {
        let name = claim["metadata"]["name"].text();
        let source = json!({"claimName": format!("{name}-{workload_name}-0")});

        let volumes = spec.slot("volumes").list();
        volumes.retain(|volume| volume["name"] != name);
        volumes.push(json!({"name": name, "persistentVolumeClaim": source}));
    }
}

fn add_finalizer(pod: &mut Value, finalizer: Value) {
    let finalizers = pod.slot("metadata").slot("finalizers").list();
    finalizers.push(finalizer);
}

/// Names the ReplicaSet or Job that owns the pod. It has the workload's name and a suffix.
fn rename_owner(pod: &mut Value, suffix: &str) {
    let name = format!("{}{suffix}", pod["metadata"]["generateName"].text());

    let metadata = pod.slot("metadata");
    *metadata.slot("generateName") = format!("{name}-").into();
    for owner in metadata.items_mut("ownerReferences") {
        *owner.slot("name") = name.as_str().into();
    }
}

/// The DaemonSet controller has evaluated the template's required affinity, and puts one node in
/// its place.
fn pin_to_node(pod: &mut Value) {
    let requirement = json!({"key": "metadata.name", "operator": "In", "values": [STAND_IN_NODE]});
    let affinity = pod.slot("spec").slot("affinity").slot("nodeAffinity");
    *affinity.slot("requiredDuringSchedulingIgnoredDuringExecution") =
        json!({"nodeSelectorTerms": [{"matchFields": [requirement]}]});
}

/// A pod of an Indexed Job has its index as a label, an annotation and an environment variable.
fn add_completion_index(pod: &mut Value) {
    const VARIABLE: &str = "JOB_COMPLETION_INDEX";

    for map in ["labels", "annotations"] {
        pod.slot("metadata").slot(map).fill(COMPLETION_INDEX, "0");
    }

    let field_path = format!("metadata.labels['{COMPLETION_INDEX}']");
    let source = json!({"apiVersion": "v1", "fieldPath": field_path});
    for list in SIZED_LISTS {
        for container in pod.slot("spec").items_mut(list) {
            let variables = container.slot("env").list();
            if variables
                .iter()
                .all(|variable| variable["name"] != VARIABLE)
            {
                variables.push(json!({"name": VARIABLE, "valueFrom": {"fieldRef": source}}));
            }
        }
    }
}
