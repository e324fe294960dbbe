//! ValidatingPolicy and MutatingPolicy, which are Kubernetes' own policies with a few more fields.

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use super::{
    exceptions::{Exceptions, Waivable},
    namespaces,
    validate::tidy_validation,
};
use crate::{
    built_in::mode_of,
    constraints::{denies_outright, see_every_update},
    node::{Node, Result},
    output::{Output, cluster_object, fit_name, put},
};

const SHARED_FIELDS: &str = "matchConstraints matchConditions variables failurePolicy";
const KYVERNO_FIELDS: &str = "evaluation autogen webhookConfiguration";

pub(super) fn validating(policy: &Node<'_>, exceptions: &Exceptions<'_>) -> Result<Output> {
    let written = policy.get("spec");
    written.only(&format!(
        "{SHARED_FIELDS} {KYVERNO_FIELDS} validations auditAnnotations validationActions"
    ))?;

    let mut spec = written.copy(&format!("{SHARED_FIELDS} auditAnnotations"));
    let validations = written.get("validations").items()?;
    put(
        &mut spec,
        "validations",
        Vec::from_iter(validations.iter().map(|one| tidy_validation(one.value))),
    );

    if denies_outright(&spec) {
        see_every_update(&mut spec);
    }

    let mut head = head(policy)?;
    if !judges_workloads(&written) {
        head["workloads"] = "Ignore".into();
    }
    finish(policy, head, "rules", json!({"spec": spec}), exceptions)
}

pub(super) fn mutating(policy: &Node<'_>, exceptions: &Exceptions<'_>) -> Result<Output> {
    let written = policy.get("spec");
    let existing =
        "Windlass changes no object but the one that is being written; use a Job or a controller";
    written
        .at("evaluation.mutateExisting.enabled")
        .refuse_if_set(existing)?;
    written
        .get("targetMatchConstraints")
        .refuse_if_set(existing)?;
    written.only(&format!(
        "{SHARED_FIELDS} {KYVERNO_FIELDS} mutations reinvocationPolicy"
    ))?;

    let mut entry =
        json!({"spec": written.copy(&format!("{SHARED_FIELDS} mutations reinvocationPolicy"))});
    if written.get("mutations").items()?.len() > 1 {
        entry["keepEmpty"] = true.into();
    }
    finish(policy, head(policy)?, "mutations", entry, exceptions)
}

/// The mode and the match of the AdmissionPolicy.
pub(super) fn head(policy: &Node<'_>) -> Result<Value> {
    let spec = policy.get("spec");
    let evaluation = spec.get("evaluation");
    if evaluation
        .get("mode")
        .optional_text()?
        .is_some_and(|mode| mode != "Kubernetes")
    {
        return evaluation
            .get("mode")
            .refuse("Windlass judges only Kubernetes objects; keep Kyverno's CLI for this one");
    }

    let mut mode = "Enforce";
    if *evaluation.at("admission.enabled").value == false {
        mode = "Audit";
    } else if spec.get("validationActions").is_set() {
        mode = mode_of(&spec.get("validationActions"))?;
    }
    let mut head = json!({"mode": mode});
    put(&mut head, "match", namespaces::own(policy)?);
    Ok(head)
}

/// Kyverno makes rules for workloads only from a policy that is for all pods, and nothing else.
pub(super) fn judges_workloads(spec: &Node<'_>) -> bool {
    let constraints = spec.get("matchConstraints");
    let rules = constraints.value["resourceRules"].items();
    let is_for_pods = |rule: &Value| rule["resources"].items().iter().any(|name| name == "pods");
    if !rules.iter().any(is_for_pods) {
        return true;
    }

    let is_switched_off = *spec.at("autogen.podControllers.controllers").value == json!([]);
    let is_for_all_pods = matches!(rules, [only] if only["resources"] == json!(["pods"]) && only["resourceNames"].items().is_empty())
        && !constraints.get("objectSelector").is_set()
        && !constraints.get("excludeResourceRules").is_set();
    is_for_all_pods && !is_switched_off
}

fn finish(
    policy: &Node<'_>,
    mut head: Value,
    list: &str,
    mut entry: Value,
    exceptions: &Exceptions<'_>,
) -> Result<Output> {
    let name = policy.at("metadata.name").text()?;
    entry["name"] = fit_name(name).into();

    let mut waivers = exceptions.for_policy(policy);
    waivers.apply(Waivable {
        rule: None,
        policy: name,
        address: &format!("{list}/{}", fit_name(name)),
        spec: Some(&mut entry["spec"]),
    });
    exceptions.commit(waivers);

    let mut output = Output::default();
    if entry.to_string().contains("resource.List(") || entry.to_string().contains("resource.Get(") {
        output.note(
            "it looks objects up; let Windlass list and watch them, as docs/lookups.md shows",
        );
    }
    head[list] = json!([entry]);
    output
        .objects
        .push(cluster_object("AdmissionPolicy", name, policy.value, head));
    Ok(output)
}
