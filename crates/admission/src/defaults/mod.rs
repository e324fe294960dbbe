//! Fills what the author left unset, without contradicting them or making the pod invalid.

mod resources;
mod security;
mod user;

use std::collections::BTreeMap;

use serde_json::Value;
use windlass_api::{
    decode::FieldError,
    json::{Lenient, controller_of},
    platform::Platform,
    pod::containers,
    v1alpha1::Defaults,
};

use crate::{Surroundings, Violation, edit::Edit, set::Applied};

/// Takes out the parts that are wrong, and says what was wrong with each.
pub(crate) fn drop_faulty(defaults: &mut Defaults) -> Vec<FieldError> {
    let mut faults = Vec::new();
    let of_pod = Defaults {
        pod_security_context: defaults.pod_security_context.clone(),
        ..Defaults::default()
    };
    if let Err(fault) = security::check(&of_pod) {
        faults.push(fault);
        defaults.pod_security_context.clear();
    }
    if let Err(fault) = security::check(defaults) {
        faults.push(fault);
        defaults.container_security_context.clear();
    }

    let is_preempted = |toleration: &Value| {
        [
            "node.kubernetes.io/not-ready",
            "node.kubernetes.io/unreachable",
        ]
        .contains(&toleration["key"].text())
            && toleration["effect"] == "NoExecute"
    };
    if let Some(index) = defaults.tolerations.iter().position(is_preempted) {
        let fix = "the API server gives every pod this one first; set its --default-not-ready-toleration-seconds and --default-unreachable-toleration-seconds";
        faults.push(FieldError::new(
            format!("tolerations[{index}]"),
            format!("would have no effect, since {fix}"),
        ));
        defaults
            .tolerations
            .retain(|toleration| !is_preempted(toleration));
    }

    if let Err(fault) = resources::check(&defaults.resources) {
        faults.push(fault.under("resources"));
        defaults.resources = Default::default();
    }
    faults
}

/// `policies` are in order of name, so that the first to fill a field wins.
pub(crate) fn apply<'a>(
    policies: &'a [Applied<'a>],
    edit: &mut Edit<'_>,
    around: &Surroundings<'_>,
) {
    user::apply(policies, edit);
    security::apply(policies, edit);
    if edit.whole {
        resources::apply(policies, edit, around);
        policies
            .iter()
            .for_each(|applied| pod_fields(applied, edit, around.platform));
    }
}

fn pod_fields<'a>(applied: &'a Applied<'a>, edit: &mut Edit<'_>, platform: &Platform) {
    let defaults = &applied.policy.spec.defaults;
    let pinned = !edit.spec()["nodeName"].text().is_empty()
        || controller_of(edit.pod).is_some_and(|owner| owner["kind"] == "DaemonSet");
    let no_entries = BTreeMap::new();
    let maps = [
        ("defaults/labels", ["metadata", "labels"], &defaults.labels),
        (
            "defaults/annotations",
            ["metadata", "annotations"],
            &defaults.annotations,
        ),
        (
            "defaults/nodeSelector",
            ["spec", "nodeSelector"],
            if pinned {
                &no_entries
            } else {
                &defaults.node_selector
            },
        ),
    ];
    for (rule, [section, map], entries) in maps {
        let author = applied.part(rule);
        for (key, value) in entries {
            let spoken_for = map == "nodeSelector" && chooses_nodes_by(edit.spec(), key);
            if edit.pod[section][map][key].is_null() && !spoken_for && !edit.is_waived(author, None)
            {
                edit.set(author, None, &[section, map, key], value.as_str().into());
            }
        }
    }
    let same_taint: fn(&Value, &Value) -> bool = |own, new| {
        own["key"].text() == new["key"].text()
            && ["", new["effect"].text()].contains(&own["effect"].text())
    };
    let lists = [
        (
            "defaults/tolerations",
            "tolerations",
            &defaults.tolerations,
            same_taint,
        ),
        (
            "defaults/imagePullSecrets",
            "imagePullSecrets",
            &defaults.image_pull_secrets,
            |own, new| own["name"] == new["name"],
        ),
    ];
    for (rule, list, items, same) in lists {
        let author = applied.part(rule);
        for item in items {
            if !edit.spec()[list].items().iter().any(|own| same(own, item))
                && !edit.is_waived(author, None)
            {
                edit.append(author, list, item);
            }
        }
    }
    let author = applied.part("defaults/schedulerName");
    if let Some(name) = &defaults.scheduler_name
        && ["", "default-scheduler"].contains(&edit.spec()["schedulerName"].text())
        && edit.spec()["schedulerName"] != **name
        && !pinned
        && !needs_stock_scheduler(edit.spec(), platform)
        && !edit.is_waived(author, None)
    {
        edit.set(
            author,
            None,
            &["spec", "schedulerName"],
            name.as_str().into(),
        );
    }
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

/// Gives a claim its class, if its author chose none.
pub(crate) fn storage_class<'a>(
    policies: &'a [Applied<'a>],
    claim: &mut Value,
) -> Option<Violation> {
    const RULE: &str = "defaults/storageClassName";
    let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
    // The API server fills in the cluster's default class after it has noted who wrote which field.
    let writers = metadata["managedFields"].items();
    let written = writers.is_empty()
        || writers
            .iter()
            .any(|entry| !entry["fieldsV1"]["f:spec"]["f:storageClassName"].is_null());
    let chosen = (written && !spec["storageClassName"].is_null())
        || !spec["volumeName"].text().is_empty()
        || !spec["selector"].is_null()
        || !metadata["annotations"]["volume.beta.kubernetes.io/storage-class"].is_null();
    let mut offers = policies
        .iter()
        .filter(|applied| !chosen && !applied.waivers.cover(RULE, &[""; 0]));
    let (applied, class) = offers.find_map(|applied| {
        Some((
            applied,
            applied.policy.spec.defaults.storage_class_name.as_ref()?,
        ))
    })?;
    (spec["storageClassName"] != **class).then_some(())?;
    *claim.slot("spec").slot("storageClassName") = class.as_str().into();
    Some(applied.part(RULE).change(
        "spec.storageClassName".to_owned(),
        format!("set to {class:?}"),
    ))
}
