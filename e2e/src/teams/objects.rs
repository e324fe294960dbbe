//! The simulation's state, as the objects that a watch would show.

use serde_json::{Value, json};
use windlass_placement::POD_GROUP_LABEL;

use super::{Amount, Simulation, time};

const GPU: &str = "nvidia.com/gpu";
const DEVICES: &str = "resource.k8s.io/v1";

fn object(api_version: &str, kind: &str, name: impl ToString) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name.to_string()}})
}

impl Simulation {
    /// The Queues, and the class if there are claims.
    pub(super) fn fixed_objects(&self) -> Vec<Value> {
        let mut objects = Vec::from_iter(
            self.has_claims
                .then(|| object(DEVICES, "DeviceClass", "gpu")),
        );

        for (position, team) in self.teams.iter().enumerate() {
            let name = format!("team-{position}");
            let mut quota = match self.has_claims {
                true => json!({"deviceClass": "gpu"}),
                false => json!({"resource": GPU}),
            };
            quota["limit"] = team.limit.into();
            quota["guaranteed"] = match team.guaranteed {
                Amount::Gpus(count) => count.into(),
                Amount::Percent(percent) => format!("{percent}%").into(),
            };

            let mut queue = object("windlass.dev/v1alpha1", "Queue", &name);
            queue["spec"] = json!({
                "match": {"namespaces": [name]},
                "weight": team.weight,
                "minRuntime": format!("{}s", team.min_runtime),
                "reclaim": team.reclaim,
                "quotas": [quota],
            });
            objects.extend([object("v1", "Namespace", &name), queue]);
        }
        objects
    }

    pub(super) fn node_objects(&self, id: usize) -> Vec<Value> {
        let gpus = self.nodes[&id];
        let mut node = object("v1", "Node", id);
        node["status"]["allocatable"] = json!({"cpu": 64, "pods": 110});
        if !self.has_claims {
            node["status"]["allocatable"][GPU] = gpus.into();
            return vec![node];
        }

        let name = id.to_string();
        let devices = Value::from_iter((0..gpus).map(|device| json!({"name": device.to_string()})));
        let mut slice = object(DEVICES, "ResourceSlice", id);
        slice["spec"] = json!({"nodeName": name, "pool": {"name": name, "resourceSliceCount": 1}, "devices": devices});
        vec![node, slice]
    }

    /// A gang with no pods to spare is a plain Job, and any other has a PodGroup.
    pub(super) fn gang_object(&self, id: usize) -> Option<Value> {
        let job = &self.jobs[&id];
        let mut gang = object("scheduling.x-k8s.io/v1alpha1", "PodGroup", id);
        gang["spec"]["minMember"] = job.min_member.into();

        if job.min_member == job.pods {
            let template = json!({"metadata": {"annotations": {"windlass.dev/gang": "true"}}});
            gang = object("batch/v1", "Job", id);
            gang["spec"] = json!({"parallelism": job.pods, "template": template});
        }
        gang["metadata"]["namespace"] = format!("team-{}", job.team).into();
        (job.min_member > 1).then_some(gang)
    }

    fn pod_metadata(&self, id: usize) -> Value {
        let pod = &self.pods[&id];
        let job = &self.jobs[&pod.job];
        let owner = json!({"kind": "Job", "name": pod.job.to_string(), "controller": true});

        let mut metadata = json!({
            "name": id.to_string(),
            "namespace": format!("team-{}", job.team),
            "uid": id.to_string(),
            "creationTimestamp": time(pod.since),
        });
        if job.min_member > 1 && job.min_member == job.pods {
            metadata["annotations"]["windlass.dev/gang"] = "true".into();
            metadata["ownerReferences"] = json!([owner]);
        } else if job.min_member > 1 {
            metadata["labels"][POD_GROUP_LABEL] = pod.job.to_string().into();
        }
        if job.is_evicted_whole {
            metadata["annotations"]["windlass.dev/disruption"] = "All".into();
        }
        metadata
    }

    /// The pod, and its claim if it has one.
    pub(super) fn pod_objects(&self, id: usize) -> Vec<Value> {
        let state = &self.pods[&id];
        let job = &self.jobs[&state.job];

        let mut pod = object("v1", "Pod", id);
        pod["metadata"] = self.pod_metadata(id);
        pod["spec"] = json!({
            "schedulerName": "windlass",
            "priority": job.priority,
            "containers": [{"resources": {"requests": {"cpu": 1}}}],
        });
        pod["status"]["nominatedNodeName"] = state.nominated.clone().unwrap_or_default().into();

        if let Some(node) = state.node {
            pod["spec"]["nodeName"] = node.to_string().into();
            pod["status"]["startTime"] = time(state.since);
        }
        if let Some(gone_at) = state.gone_at {
            pod["metadata"]["deletionTimestamp"] = time(gone_at);
            pod["status"]["conditions"] = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
        }
        if !self.has_claims {
            pod["spec"]["containers"][0]["resources"]["requests"][GPU] = job.gpus.into();
            return vec![pod];
        }

        pod["spec"]["resourceClaims"] =
            json!([{"name": "gpu", "resourceClaimName": id.to_string()}]);
        let mut claim = object(DEVICES, "ResourceClaim", id);
        claim["metadata"]["namespace"] = pod["metadata"]["namespace"].clone();
        claim["metadata"]["finalizers"] = json!(["resource.kubernetes.io/delete-protection"]);
        claim["spec"]["devices"]["requests"] =
            json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": job.gpus}}]);
        if !state.allocation.is_null() {
            claim["status"] = state.allocation.clone();
        }
        vec![pod, claim]
    }
}
