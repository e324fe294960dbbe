//! The `match` of one of our objects, for what cannot have match conditions of its own.

use serde_json::{Value, json};
use windlass_api::{json::Lenient, workload::Workload};

use super::selection::{Filter, Filters};
use crate::{
    node::{Node, Result},
    output::put,
};

const TOO_FINE: &str =
    "here only namespaces and labels can choose objects; use those, or an AdmissionException";

/// A policy of a namespaced kind is for its own namespace.
pub(super) fn own(policy: &Node<'_>) -> Result<Value> {
    let kind = policy.get("kind").text()?;
    if kind != "Policy" && !kind.starts_with("Namespaced") {
        return Ok(json!({}));
    }

    let namespace = policy.at("metadata.namespace");
    match namespace.optional_text()? {
        Some(name) => Ok(json!({"namespaces": [name]})),
        None => namespace.refuse("is missing; write the namespace that the policy is applied to"),
    }
}

/// Returns `None` if the filter asks for more than namespaces, names and labels.
pub(super) fn of_filter(filter: &Filter<'_>) -> Option<Value> {
    let resources = filter.node.get("resources");
    let has_wild_labels = resources
        .copy("selector namespaceSelector")
        .to_string()
        .contains(['*', '?']);
    if has_wild_labels || filter.has_any("annotations") || filter.node.get("subjects").is_set() {
        return None;
    }

    let mut scope = resources.copy("namespaces namespaceSelector");
    put(
        &mut scope,
        "objectSelector",
        resources.get("selector").value.clone(),
    );
    Some(scope)
}

/// For a rule on pods, which becomes a `require`.
pub(super) fn of_pods(
    rule: &Node<'_>,
    matched: &Filters<'_>,
    excluded: &Filters<'_>,
) -> Result<Value> {
    let targets = matched.targets();
    let is_workload =
        |group: &str, resource: &str| Workload::by_resource(group, resource).is_some();
    let are_pods = targets.iter().any(|target| target.is_pod())
        && targets
            .iter()
            .all(|target| target.is_pod() || is_workload(&target.group, &target.resource()));
    if !are_pods {
        return rule
            .get("match")
            .refuse("this is required of pods, and so of their workloads; match Pod");
    }

    let filter = only_filter(rule, matched)?;
    let is_for_creates = filter.operations.is_empty() || filter.operations.contains(&"CREATE");
    let scope = of_filter(filter).filter(|_| is_for_creates && !filter.has_any("name names"));
    let scope = scope.ok_or_else(|| filter.node.fault(TOO_FINE))?;
    excluding(scope, excluded, "name names")
}

/// For a rule on Namespaces, which becomes a NamespaceTemplate.
pub(super) fn of_namespaces(
    rule: &Node<'_>,
    matched: &Filters<'_>,
    excluded: &Filters<'_>,
) -> Result<Value> {
    let filter = only_filter(rule, matched)?;
    if filter
        .targets
        .iter()
        .any(|target| target.kind != "Namespace")
    {
        return filter.node.refuse(
            "only a namespace can give rise to objects; make this one with a chart or a controller",
        );
    }

    let names = filter.names()?;
    let scope = of_filter(filter).filter(|scope| names.is_empty() || scope["namespaces"].is_null());
    let mut scope = scope.ok_or_else(|| filter.node.fault(TOO_FINE))?;
    put(&mut scope, "namespaces", names);
    excluding(scope, excluded, "")
}

fn only_filter<'f, 'n>(rule: &Node<'_>, matched: &'f Filters<'n>) -> Result<&'f Filter<'n>> {
    rule.get("preconditions").refuse_if_set(TOO_FINE)?;
    rule.get("celPreconditions").refuse_if_set(TOO_FINE)?;
    rule.get("context")
        .refuse_if_set("nothing can be looked up here; remove it")?;

    match matched.all.as_slice() {
        [only] => Ok(only),
        _ => rule
            .get("match")
            .refuse("only one entry is translated here; give each a rule of its own"),
    }
}

fn excluding(mut scope: Value, excluded: &Filters<'_>, refused_fields: &str) -> Result<Value> {
    for filter in &excluded.all {
        let mut names = filter.node.at("resources.namespaces").texts()?;
        let by_name = filter.names()?;
        let is_by_one_thing = names.is_empty() != by_name.is_empty();
        names.extend(by_name);

        let is_plain = is_by_one_thing
            && !filter.has_any(&format!(
                "annotations selector namespaceSelector operations {refused_fields}"
            ))
            && !filter.node.get("subjects").is_set()
            && (!excluded.needs_all || excluded.all.len() == 1);
        if !is_plain {
            return filter.node.refuse("only whole namespaces can be left out here; name them, or write an AdmissionException");
        }
        scope
            .slot("excludeNamespaces")
            .list()
            .extend(names.into_iter().map(Value::from));
    }
    Ok(scope)
}
