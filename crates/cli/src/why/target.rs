//! The object that `why` is asked about, and which pods belong to it.

use anyhow::{bail, ensure};
use serde_json::Value;
use windlass_api::{
    json::{Lenient, controller_of},
    pod::has_finished,
    selector::LabelSelector,
    workload::WORKLOADS,
};
use windlass_placement::POD_GROUP_LABEL;
use windlass_preview::Found;

/// The short names that kubectl has for these resources.
const SHORT_NAMES: [(&str, &str); 9] = [
    ("po", "pod"),
    ("pg", "podgroup"),
    ("deploy", "deployment"),
    ("rs", "replicaset"),
    ("sts", "statefulset"),
    ("ds", "daemonset"),
    ("rc", "replicationcontroller"),
    ("cj", "cronjob"),
    ("wro", "rollout"),
];

pub struct Target {
    pub api_version: String,
    pub kind: &'static str,
    pub resource: &'static str,
    pub name: String,
}

impl Target {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let (given, name) = text.split_once('/').unwrap_or(("pod", text));
        ensure!(
            !name.is_empty(),
            "{text:?} names nothing; give NAME or KIND/NAME"
        );

        let given = given.split('.').next().unwrap_or_default().to_lowercase();
        let singular = match SHORT_NAMES.iter().find(|(short, _)| *short == given) {
            Some((_, long)) => long,
            None => given.trim_end_matches('s'),
        };

        let target = |api_version: &str, kind, resource| Self {
            api_version: api_version.to_owned(),
            kind,
            resource,
            name: name.to_owned(),
        };
        let workload = WORKLOADS
            .iter()
            .find(|workload| workload.kind.eq_ignore_ascii_case(singular));
        Ok(match workload {
            Some(workload) => target(&workload.api_version(), workload.kind, workload.resource),
            None if singular == "pod" => target("v1", "Pod", "pods"),
            None if singular == "podgroup" => {
                target("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")
            }
            None => bail!("{text:?} is not pod/NAME, podgroup/NAME or a workload such as job/NAME"),
        })
    }

    /// Finds the last match, since a later file replaces an earlier one.
    pub fn find<'a>(&self, objects: &'a [Found], namespace: &str) -> Option<&'a Found> {
        objects.iter().rfind(|Found { object, .. }| {
            object["kind"] == self.kind
                && object["metadata"]["name"] == self.name
                && is_in(object, namespace)
        })
    }

    /// Returns the target's pods that have not ended and are not being deleted. `object` is the
    /// target itself, or null if the state lacks it.
    pub fn pods(&self, object: &Value, objects: &[Found], namespace: &str) -> Vec<Found> {
        let mut pods = Vec::new();
        for found in objects {
            let candidate = &found.object;
            if is_active_pod(candidate)
                && is_in(candidate, namespace)
                && self.has_pod(object, candidate)
            {
                let mut pod = found.clone();
                pod.object["metadata"]["namespace"] = namespace.into();
                pods.push(pod);
            }
        }
        pods
    }

    /// The owner is told by its name, since a snapshot holds neither Jobs nor Deployments.
    fn has_pod(&self, object: &Value, pod: &Value) -> bool {
        let labels = &pod["metadata"]["labels"];
        if self.kind == "PodGroup" {
            return labels[POD_GROUP_LABEL] == self.name;
        }

        let Some(owner) = controller_of(pod) else {
            let selector: LabelSelector =
                serde_json::from_value(object["spec"]["selector"].clone()).unwrap_or_default();
            return !selector.is_empty() && selector.matches(labels);
        };

        // A ReplicaSet's name ends with a hash, and that of a CronJob's Job with a time.
        let owner_name = owner["name"].text();
        let has_our_stem = owner_name
            .rsplit_once('-')
            .is_some_and(|(stem, _)| stem == self.name);
        match self.kind {
            "Deployment" | "Rollout" => owner["kind"] == "ReplicaSet" && has_our_stem,
            "CronJob" => {
                let ends_with_time = owner_name.ends_with(|last: char| last.is_ascii_digit());
                owner["kind"] == "Job" && has_our_stem && ends_with_time
            }
            kind => owner["kind"] == kind && owner["name"] == self.name,
        }
    }
}

fn is_active_pod(object: &Value) -> bool {
    object["kind"] == "Pod"
        && !has_finished(object)
        && object["metadata"]["deletionTimestamp"].is_null()
}

/// An object in a file that names no namespace is in any that is asked about.
fn is_in(object: &Value, namespace: &str) -> bool {
    object["metadata"]["namespace"]
        .as_str()
        .is_none_or(|written| written == namespace)
}
