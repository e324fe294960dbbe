//! What `why` finds out about one pod.

use serde::Serialize;
use serde_json::Value;
use windlass_admission::Change;
use windlass_api::{decode::FieldError, json::Lenient, key::key_of, pod::has_finished};
use windlass_placement::{Blocker, Explanation, Outlook, QueuePlace, Remedy, Warning};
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueuePlace>,
    pub remedies: Vec<Remedy>,
    /// The NodePools that add no machine for the pod.
    #[serde(rename = "nodePools", skip_serializing_if = "Vec::is_empty")]
    pub node_pools: Vec<Decline>,
    pub sidecars: Vec<Sidecar>,
    /// The defaults and mutations of today's policies that the pod has, and its author did not
    /// write.
    pub changes: Vec<Change>,
    /// What the user lacks the rights to find out.
    #[serde(rename = "notChecked", skip_serializing_if = "Vec::is_empty")]
    pub not_checked: Vec<&'static str>,
    #[serde(skip)]
    pub is_waiting: bool,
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
        let mut not_checked = Vec::new();
        let is_waiting = node.is_none() && !has_finished(pod);
        if is_waiting && state.hidden.placement {
            not_checked.push("where it would fit now, since you may not read all of the cluster");
        } else if is_waiting {
            let key = key_of(pod);
            let stored = state.as_stored(pod.clone());
            placement = Some(state.scheduler.explain(&key, &stored)?);
            let draft = state.scheduler.draft(&key, &stored)?;
            remedies = state.scheduler.remedies(&draft);
        }

        let mut sidecars = sidecars::explain(state, pod, is_live);
        if state.hidden.policies {
            not_checked.push("which policies have changed it, since you may not read them");
            for sidecar in &mut sidecars {
                "admission added it, from a template that you may not read"
                    .clone_into(&mut sidecar.reason);
            }
        }

        Ok(Self {
            changes: authorship::changes(state, pod, "pods"),
            object,
            node: node.map(str::to_owned),
            status: status(pod),
            placement,
            blocker: None,
            queue: None,
            remedies,
            node_pools: Vec::new(),
            sidecars,
            not_checked,
            is_waiting,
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
        self.queue = outlook.queue;
    }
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
        None if awaits_generated_claim(pod) => {
            "no scheduler answers until the pod's ResourceClaims have been made".to_owned()
        }
        None => format!("no scheduler has answered; check that one named {scheduler:?} runs"),
    });
    lines
}

fn awaits_generated_claim(pod: &Value) -> bool {
    let entries = pod["spec"]["resourceClaims"].items().iter();
    let templated = entries.filter(|entry| entry["resourceClaimTemplateName"].is_string());
    templated.count() > pod["status"]["resourceClaimStatuses"].items().len()
}
