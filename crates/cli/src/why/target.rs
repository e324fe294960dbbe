//! The object that `why` is asked about, and which pods belong to it.

use anyhow::{bail, ensure};
use serde_json::Value;
use windlass_api::{
    json::{Lenient, controller_of},
    pod::has_finished,
    resources,
    selector::LabelSelector,
    workload::WORKLOADS,
};
use windlass_placement::POD_GROUP_LABEL;
use windlass_preview::Found;

use crate::reference::Reference;

pub struct Target {
    pub api_version: String,
    pub kind: &'static str,
    pub resource: &'static str,
    pub name: String,
}

impl Target {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let Reference { kind, name } = Reference::parse(text, "pod");
        ensure!(
            !name.is_empty(),
            "{text:?} names nothing; give NAME or KIND/NAME"
        );

        let target = |api_version: &str, kind, resource| Self {
            api_version: api_version.to_owned(),
            kind,
            resource,
            name: name.to_owned(),
        };
        if let Some(workload) = WORKLOADS
            .iter()
            .find(|workload| workload.kind.eq_ignore_ascii_case(&kind))
        {
            return Ok(target(
                &workload.api_version(),
                workload.kind,
                workload.resource,
            ));
        }

        let resource = match kind.as_str() {
            "pod" => resources::PODS,
            "podgroup" => resources::POD_GROUPS,
            _ => bail!("{text:?} is not pod/NAME, podgroup/NAME or a workload such as job/NAME"),
        };
        Ok(target(resource.api_version, resource.kind, resource.plural))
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
