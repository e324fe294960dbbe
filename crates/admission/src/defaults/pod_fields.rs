//! Default labels, annotations, pull secrets, and the fields that say where a pod may run.

use serde_json::Value;
use windlass_api::{
    json::{Lenient, controller_of},
    platform::Platform,
    pod::containers,
};

use crate::{
    applied::Applied,
    edit::{Author, Edit},
};

pub(super) fn apply<'a>(applied: &'a Applied<'a>, edit: &mut Edit<'_>, platform: &Platform) {
    let defaults = &applied.policy.spec.defaults;
    let is_pinned = is_pinned_to_node(edit.pod);

    for (key, value) in &defaults.labels {
        let author = applied.part("defaults/labels");
        fill_entry(edit, author, ["metadata", "labels", key], value);
    }
    for (key, value) in &defaults.annotations {
        let author = applied.part("defaults/annotations");
        fill_entry(edit, author, ["metadata", "annotations", key], value);
    }
    for (key, value) in &defaults.node_selector {
        if !is_pinned && !chooses_nodes_by(edit.spec(), key) {
            let author = applied.part("defaults/nodeSelector");
            fill_entry(edit, author, ["spec", "nodeSelector", key], value);
        }
    }

    for toleration in &defaults.tolerations {
        let author = applied.part("defaults/tolerations");
        if !has_toleration_like(edit.spec(), toleration) && !edit.is_waived(author, None) {
            edit.append(author, "tolerations", toleration);
        }
    }
    for secret in &defaults.image_pull_secrets {
        let author = applied.part("defaults/imagePullSecrets");
        if !has_pull_secret(edit.spec(), secret) && !edit.is_waived(author, None) {
            edit.append(author, "imagePullSecrets", secret);
        }
    }

    if let Some(name) = &defaults.scheduler_name
        && !is_pinned
    {
        fill_scheduler_name(edit, applied.part("defaults/schedulerName"), name, platform);
    }
}

fn fill_entry(edit: &mut Edit<'_>, author: Author<'_>, path: [&str; 3], value: &str) {
    let [section, map, key] = path;
    if edit.pod[section][map][key].is_null() && !edit.is_waived(author, None) {
        edit.set(author, None, &path, value.into());
    }
}

fn fill_scheduler_name(edit: &mut Edit<'_>, author: Author<'_>, name: &str, platform: &Platform) {
    let current = &edit.spec()["schedulerName"];
    let is_unchosen = ["", "default-scheduler"].contains(&current.text());

    if is_unchosen
        && current != name
        && !needs_stock_scheduler(edit.spec(), platform)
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
fn needs_stock_scheduler(spec: &Value, platform: &Platform) -> bool {
    let amounts = containers(spec).flat_map(|container| container.value["resources"].entries());
    let mut resources = amounts.flat_map(|(_, amounts)| amounts.entries());

    !spec["resourceClaims"].items().is_empty()
        || !spec["schedulingGroup"].is_null()
        || !spec["workloadRef"].is_null()
        || resources.any(|(name, _)| platform.is_device(name))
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
