//! The kinds that make pods from a template.

use serde_json::{Value, json};

use crate::{
    json::{Lenient, split_api_version},
    stored::STAND_IN_UID,
};

const STAND_IN_HASH: &str = "bbbbbbbbbb";
/// A CronJob names each Job for the minute at which it is due.
const STAND_IN_MINUTE: &str = "30000000";
const STAND_IN_NODE: &str = "node";
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// The label by which a Deployment or a Rollout tells its revisions' pods apart.
pub const TEMPLATE_HASH: &str = "pod-template-hash";
/// The annotation that numbers their ReplicaSets.
pub const REVISION: &str = "deployment.kubernetes.io/revision";

/// A kind that holds a pod template.
#[derive(Debug, PartialEq, Eq)]
pub struct Workload {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub resource: &'static str,
    /// Where the template is, as a dotted path.
    pub template_path: &'static str,
}

const fn workload(group: &'static str, kind: &'static str, resource: &'static str) -> Workload {
    Workload {
        group,
        version: "v1",
        kind,
        resource,
        template_path: "spec.template",
    }
}

pub static WORKLOADS: [Workload; 8] = [
    workload("apps", "Deployment", "deployments"),
    workload("apps", "ReplicaSet", "replicasets"),
    workload("apps", "StatefulSet", "statefulsets"),
    workload("apps", "DaemonSet", "daemonsets"),
    workload("", "ReplicationController", "replicationcontrollers"),
    workload("batch", "Job", "jobs"),
    Workload {
        template_path: "spec.jobTemplate.spec.template",
        ..workload("batch", "CronJob", "cronjobs")
    },
    Workload {
        version: "v1alpha1",
        ..workload(crate::GROUP, "Rollout", "rollouts")
    },
];

impl Workload {
    pub fn by_resource(group: &str, resource: &str) -> Option<&'static Self> {
        WORKLOADS
            .iter()
            .find(|known| known.resource == resource && known.group == group)
    }

    /// The kind of an object or of an ownerReference.
    pub fn of(typed: &Value) -> Option<&'static Self> {
        let (group, _) = split_api_version(typed["apiVersion"].text());
        WORKLOADS
            .iter()
            .find(|known| typed["kind"] == known.kind && known.group == group)
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.to_owned()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    pub fn template<'a>(&self, object: &'a Value) -> &'a Value {
        self.template_path
            .split('.')
            .fold(object, |parent, key| &parent[key])
    }

    /// The user that creates its pods.
    pub fn controller_account(&self) -> String {
        let controller = match self.kind {
            "StatefulSet" => "statefulset",
            "DaemonSet" => "daemon-set",
            "ReplicationController" => "replication",
            "Job" | "CronJob" => "job",
            _ => "replicaset",
        };
        format!("system:serviceaccount:kube-system:{controller}-controller")
    }

    /// Of the workload, or of the Job that a CronJob makes.
    fn maker_name(&self, object: &Value) -> String {
        let name = object["metadata"]["name"].text();
        if self.kind == "CronJob" {
            format!("{name}-{STAND_IN_MINUTE}")
        } else {
            name.to_owned()
        }
    }

    /// Adds the labels that the controllers put on a pod. Hashes and UIDs have stand-ins.
    pub fn label(&self, pod: &mut Value, object: &Value) {
        let name = &*self.maker_name(object);
        let first = format!("{name}-0");
        let labels: &[(&str, &str)] = match self.kind {
            "Deployment" | "Rollout" => &[(TEMPLATE_HASH, STAND_IN_HASH)],
            "DaemonSet" => &[
                ("controller-revision-hash", STAND_IN_HASH),
                ("pod-template-generation", "1"),
            ],
            "StatefulSet" => &[
                ("controller-revision-hash", STAND_IN_HASH),
                ("statefulset.kubernetes.io/pod-name", &first),
                ("apps.kubernetes.io/pod-index", "0"),
            ],
            "Job" if object["spec"]["manualSelector"] == true => &[],
            "Job" | "CronJob" => &[
                ("job-name", name),
                ("batch.kubernetes.io/job-name", name),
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
        let first = format!("{}-0", self.maker_name(object));
        let job = if self.kind == "CronJob" {
            &object["spec"]["jobTemplate"]
        } else {
            object
        };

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
            pod.slot("metadata")
                .slot("finalizers")
                .list()
                .push(finalizer.clone());
        }
        if self.group == "batch" {
            pod.slot("metadata")
                .slot("finalizers")
                .list()
                .push("batch.kubernetes.io/job-tracking".into());
        }

        if self.kind == "StatefulSet" {
            *pod.slot("metadata").slot("name") = first.as_str().into();
            *pod.slot("spec").slot("hostname") = first.into();
            *pod.slot("spec").slot("subdomain") = object["spec"]["serviceName"].clone();
        } else if job["spec"]["completionMode"] == "Indexed" {
            *pod.slot("metadata").slot("generateName") = format!("{first}-").into();
            *pod.slot("spec").slot("hostname") = first.into();
            for map in ["labels", "annotations"] {
                pod.slot("metadata").slot(map).fill(COMPLETION_INDEX, "0");
            }
            expose_index(pod);
        }
    }

    /// The pod that `object`'s controller would submit, before any default.
    pub fn pod(&self, object: &Value, namespace: &str) -> Value {
        let template = self.template(object);
        let name = object["metadata"]["name"].text();
        let (api_version, kind) = match self.kind {
            "Deployment" | "Rollout" => ("apps/v1", "ReplicaSet"),
            "CronJob" => ("batch/v1", "Job"),
            kind => (object["apiVersion"].text(), kind),
        };
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "generateName": format!("{name}-"),
                "namespace": namespace,
                "ownerReferences": [{
                    "apiVersion": api_version, "kind": kind, "name": name, "controller": true,
                    "uid": object["metadata"]["uid"].text(),
                }],
            },
            "spec": template["spec"],
        });
        for key in ["labels", "annotations"]
            .into_iter()
            .filter(|key| template["metadata"][key].is_object())
        {
            pod["metadata"][key] = template["metadata"][key].clone();
        }
        if self.kind == "DaemonSet" {
            let network =
                (template["spec"]["hostNetwork"] == true).then_some("network-unavailable");
            let lasting = [
                "disk-pressure",
                "memory-pressure",
                "pid-pressure",
                "unschedulable",
            ]
            .into_iter()
            .chain(network);
            for (key, effect) in ["not-ready", "unreachable"]
                .map(|key| (key, "NoExecute"))
                .into_iter()
                .chain(lasting.map(|key| (key, "NoSchedule")))
            {
                let toleration = json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": effect});
                let is_same = |other: &&mut Value| {
                    ["key", "operator", "effect"]
                        .iter()
                        .all(|field| other[field] == toleration[field])
                };
                let tolerations = pod["spec"].slot("tolerations").list();
                match tolerations.iter_mut().find(is_same) {
                    Some(written) => *written = toleration,
                    None => tolerations.push(toleration),
                }
            }
        }
        // A StatefulSet's pods gain one volume for each claim template.
        for claim in object["spec"]["volumeClaimTemplates"].items() {
            let volume = claim["metadata"]["name"].text();
            let volumes = pod["spec"].slot("volumes").list();
            volumes.retain(|own| own["name"] != volume);
            let source = json!({"claimName": format!("{volume}-{name}-0")});
            volumes.push(json!({"name": volume, "persistentVolumeClaim": source}));
        }
        pod
    }
}

/// For a pod whose owner is made by the workload, under the workload's name and a suffix.
fn rename_owner(pod: &mut Value, suffix: &str) {
    let name = format!("{}{suffix}", pod["metadata"]["generateName"].text());
    let metadata = pod.slot("metadata");
    *metadata.slot("generateName") = format!("{name}-").into();
    for owner in metadata.items_mut("ownerReferences") {
        *owner.slot("name") = name.as_str().into();
    }
}

/// The DaemonSet controller has evaluated the template's required affinity, and puts one node in its place.
fn pin_to_node(pod: &mut Value) {
    let requirement = json!({"key": "metadata.name", "operator": "In", "values": [STAND_IN_NODE]});
    let affinity = pod.slot("spec").slot("affinity").slot("nodeAffinity");
    *affinity.slot("requiredDuringSchedulingIgnoredDuringExecution") =
        json!({"nodeSelectorTerms": [{"matchFields": [requirement]}]});
}

fn expose_index(pod: &mut Value) {
    const NAME: &str = "JOB_COMPLETION_INDEX";
    let source =
        json!({"apiVersion": "v1", "fieldPath": format!("metadata.labels['{COMPLETION_INDEX}']")});

    for list in ["initContainers", "containers"] {
        for container in pod.slot("spec").items_mut(list) {
            let variables = container.slot("env").list();
            if variables.iter().all(|variable| variable["name"] != NAME) {
                variables.push(json!({"name": NAME, "valueFrom": {"fieldRef": source}}));
            }
        }
    }
}
