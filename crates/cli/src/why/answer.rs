//! What `why` finds out about one pod.

use serde::Serialize;
use serde_json::Value;
use windlass_admission::Change;
use windlass_api::{
    decode::FieldError, field_path::FieldPath, json::Lenient, key::key_of, pod::has_finished,
};
use windlass_placement::{Blocker, Explanation, Outlook, Remedy, Warning};
use windlass_preview::{Identity, State};

use super::{
    authorship,
    node_pools::Decline,
    sidecars::{self, Sidecar},
};
use crate::conditions;

#[derive(Serialize)]
pub struct Answer {
    pub object: Identity,
    pub node: Option<String>,
    /// What the pod's scheduler has said, or what else holds the pod up.
    pub status: Vec<String>,
    /// Only a pod that waits has a placement.
    pub placement: Option<Explanation>,
    /// What is in the pod's way, if that is not the nodes as they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Blocker>,
    pub remedies: Vec<Remedy>,
    /// The NodePools that add no machine for the pod.
    #[serde(rename = "nodePools", skip_serializing_if = "Vec::is_empty")]
    pub node_pools: Vec<Decline>,
    pub sidecars: Vec<Sidecar>,
    /// The defaults of today's policies that the pod has, and its author did not write.
    pub changes: Vec<Change>,
}

impl Answer {
    /// Judges the pod as if no other pod were waiting.
    pub fn new(state: &mut State, pod: &Value, is_live: bool) -> Result<Self, FieldError> {
        let object = Identity::of(pod);
        state.ensure_namespace(&object.namespace)?;
        let node = pod["spec"]["nodeName"]
            .as_str()
            .filter(|name| !name.is_empty());

        let mut placement = None;
        let mut remedies = Vec::new();
        if node.is_none() && !has_finished(pod) {
            let key = key_of(pod);
            let stored = state.as_stored(pod.clone());
            placement = Some(state.scheduler.explain(&key, &stored)?);
            let draft = state.scheduler.draft(&key, &stored)?;
            remedies = state.scheduler.remedies(&draft);
        }

        Ok(Self {
            changes: admission_changes(state, pod, &object.namespace),
            object,
            node: node.map(str::to_owned),
            status: status(pod),
            placement,
            blocker: None,
            remedies,
            node_pools: Vec::new(),
            sidecars: sidecars::explain(state, pod, is_live),
        })
    }

    /// Corrects the answer by what becomes of the pod after all those that go before it.
    pub fn apply_outlook(&mut self, outlook: Outlook) {
        let Some(placement) = &mut self.placement else {
            return;
        };

        // The outlook is by the gang's real members, so none is assumed any more.
        placement
            .warnings
            .retain(|warning| !matches!(warning, Warning::AssumedGang(_)));

        if let Some(report) = outlook.report {
            placement.node = None;
            placement.message = Some(report.message.to_string());
            placement.nominated_node = report.nominated.as_deref().map(str::to_owned);
            placement.victims = outlook.victims;
        } else if outlook.node.is_some() {
            placement.node = outlook.node;
            placement.message = None;
            placement.nominated_node = None;
            placement.victims.clear();
        }
        self.blocker = outlook.blocker;
    }
}

/// Admits the pod again as its author wrote it, and returns the changes that the real pod has too.
fn admission_changes(state: &State, pod: &Value, namespace: &str) -> Vec<Change> {
    if state.is_exempt(pod, "pods") {
        return Vec::new();
    }

    let written = authorship::as_written(pod);
    let facts = state.namespaces.facts(namespace);
    let preview = state.policies.preview(&written, "pods", &facts);
    let pod_has = |path: &FieldPath| {
        let actual = path.get(pod);
        actual.is_some() && actual == path.get(&preview.mutated)
    };

    let mut changes = preview.verdict.changes;
    changes.retain(|change| pod_has(&change.field));
    changes
}

fn status(pod: &Value) -> Vec<String> {
    if pod["spec"]["nodeName"].is_string() || has_finished(pod) {
        kubelet_status(&pod["status"])
    } else {
        scheduling_status(pod)
    }
}

fn kubelet_status(status: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(message) = status["message"].as_str() {
        lines.push(message.to_owned());
    }

    for list in ["initContainerStatuses", "containerStatuses"] {
        for container in status[list].items() {
            if let Some(waiting) = container["state"].get("waiting") {
                lines.push(format!(
                    "the container {} waits: {} {}",
                    container["name"].text(),
                    waiting["reason"].text(),
                    waiting["message"].text()
                ));
            }
        }
    }
    lines
}

fn scheduling_status(pod: &Value) -> Vec<String> {
    let spec = &pod["spec"];
    let mut lines = Vec::new();
    for gate in spec["schedulingGates"].items() {
        lines.push(format!(
            "the scheduling gate {} holds it; whoever set it must remove it",
            gate["name"]
        ));
    }

    let scheduler = spec["schedulerName"]
        .as_str()
        .unwrap_or("default-scheduler");
    lines.push(match conditions::find(pod, "PodScheduled") {
        Some(condition) => format!(
            "{scheduler} says {}: {}",
            condition["reason"].text(),
            condition["message"].text()
        ),
        None => format!("no scheduler has answered; check that one named {scheduler:?} runs"),
    });
    lines
}
