//! The kinds that make pods from a template.

mod first_pod;

use serde_json::Value;

use crate::json::{Lenient, split_api_version};

/// This stands in for the UID of an object that has not been stored.
pub(crate) const STAND_IN_UID: &str = "00000000-0000-4000-8000-000000000000";

/// The label by which a Deployment or a Rollout tells its revisions' pods apart.
pub const TEMPLATE_HASH: &str = "pod-template-hash";
/// The annotation that numbers the ReplicaSets of a Deployment or a Rollout.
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
}
