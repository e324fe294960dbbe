//! Default labels, annotations, pull secrets, and the fields that say where a pod may run.

use std::{collections::BTreeMap, mem};

use serde_json::Value;
use windlass_api::{
    decode::FieldError,
    json::{Lenient, controller_of},
    v1alpha1::AdmissionPolicySpec,
};

use crate::{
    Facts,
    edit::{Author, Edit},
    part::{Interest, Part, Use},
    waivers::Authority,
};

const LABELS: &str = "defaults/labels";
const ANNOTATIONS: &str = "defaults/annotations";
const NODE_SELECTOR: &str = "defaults/nodeSelector";
const TOLERATIONS: &str = "defaults/tolerations";
const PULL_SECRETS: &str = "defaults/imagePullSecrets";
const SCHEDULER_NAME: &str = "defaults/schedulerName";

#[derive(Debug, Default, PartialEq)]
pub(super) struct PodFieldDefaults {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Value>,
    image_pull_secrets: Vec<Value>,
    scheduler_name: Option<String>,
}

impl Part for PodFieldDefaults {
    const ADDRESSES: &[&str] = &[
        LABELS,
        ANNOTATIONS,
        NODE_SELECTOR,
        TOLERATIONS,
        PULL_SECRETS,
        SCHEDULER_NAME,
    ];
    const CHANGES: &[Interest] = &[Interest::NewPod];

    fn compile(spec: &mut AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Option<Self> {
        let written = &mut spec.defaults;
        let mut tolerations = mem::take(&mut written.tolerations);
        if let Some(index) = tolerations.iter().position(is_given_by_api_server) {
            faults.push(FieldError::new(
                format!("defaults.tolerations[{index}]"),
                "would have no effect, since the API server gives every pod this one first; \
                 set its --default-not-ready-toleration-seconds and \
                 --default-unreachable-toleration-seconds",
            ));
            tolerations.retain(|toleration| !is_given_by_api_server(toleration));
        }

        let defaults = Self {
            labels: mem::take(&mut written.labels),
            annotations: mem::take(&mut written.annotations),
            node_selector: mem::take(&mut written.node_selector),
            tolerations,
            image_pull_secrets: mem::take(&mut written.image_pull_secrets),
            scheduler_name: written.scheduler_name.take(),
        };
        (defaults != Self::default()).then_some(defaults)
    }

    fn change(uses: &[Use<'_, Self>], edit: &mut Edit<'_>, _: &Facts<'_>) {
        for Use { part, authority } in uses {
            fill(part, authority, edit);
        }
    }
}

fn is_given_by_api_server(toleration: &Value) -> bool {
    let keys = [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
    ];
    keys.contains(&toleration["key"].text()) && toleration["effect"] == "NoExecute"
}

fn fill(defaults: &PodFieldDefaults, authority: &Authority<'_>, edit: &mut Edit<'_>) {
    let is_pinned = is_pinned_to_node(edit.object);

    for (key, value) in &defaults.labels {
        let author = authority.part(LABELS);
        fill_entry(edit, author, ["metadata", "labels", key], value);
    }
    for (key, value) in &defaults.annotations {
        let author = authority.part(ANNOTATIONS);
        fill_entry(edit, author, ["metadata", "annotations", key], value);
    }
    for (key, value) in &defaults.node_selector {
        if !is_pinned && !chooses_nodes_by(edit.spec(), key) {
            let author = authority.part(NODE_SELECTOR);
            fill_entry(edit, author, ["spec", "nodeSelector", key], value);
        }
    }

    for toleration in &defaults.tolerations {
        let author = authority.part(TOLERATIONS);
        if !has_toleration_like(edit.spec(), toleration) && !edit.is_waived(author, None) {
            edit.append(author, "tolerations", toleration);
        }
    }
    for secret in &defaults.image_pull_secrets {
        let author = authority.part(PULL_SECRETS);
        if !has_pull_secret(edit.spec(), secret) && !edit.is_waived(author, None) {
            edit.append(author, "imagePullSecrets", secret);
        }
    }

    if let Some(name) = &defaults.scheduler_name
        && !is_pinned
    {
        fill_scheduler_name(edit, authority.part(SCHEDULER_NAME), name);
    }
}

fn fill_entry(edit: &mut Edit<'_>, author: Author<'_>, path: [&str; 3], value: &str) {
    let [section, map, key] = path;
    if edit.object[section][map][key].is_null() && !edit.is_waived(author, None) {
        edit.set(author, None, &path, value.into());
    }
}

fn fill_scheduler_name(edit: &mut Edit<'_>, author: Author<'_>, name: &str) {
    let current = &edit.spec()["schedulerName"];
    let is_unchosen = ["", "default-scheduler"].contains(&current.text());

    if is_unchosen
        && current != name
        && !needs_stock_scheduler(edit.spec())
        && !edit.is_waived(author, None)
    {
        edit.set(author, None, &["spec", "schedulerName"], name.into());
    }
}

fn is_pinned_to_node(pod: &Value) -> bool {
    !pod["spec"]["nodeName"].text().is_empty()
        || controller_of(pod).is_some_and(|owner| owner["kind"] == "DaemonSet")
}

/// Whether the pod already has a toleration for the same taint. An empty effect stands for all.
fn has_toleration_like(spec: &Value, default: &Value) -> bool {
    spec["tolerations"].items().iter().any(|written| {
        written["key"].text() == default["key"].text()
            && ["", default["effect"].text()].contains(&written["effect"].text())
    })
}

fn has_pull_secret(spec: &Value, secret: &Value) -> bool {
    let secrets = spec["imagePullSecrets"].items();
    secrets
        .iter()
        .any(|written| written["name"] == secret["name"])
}

/// Whether the pod asks for what our scheduler does not handle.
fn needs_stock_scheduler(spec: &Value) -> bool {
    !spec["schedulingGroup"].is_null() || !spec["workloadRef"].is_null()
}

fn chooses_nodes_by(spec: &Value, key: &str) -> bool {
    let terms = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        ["nodeSelectorTerms"];
    let mut expressions = terms
        .items()
        .iter()
        .flat_map(|term| term["matchExpressions"].items());
    (key == "kubernetes.io/os" && !spec["os"].is_null())
        || expressions.any(|expression| expression["key"] == key)
}
