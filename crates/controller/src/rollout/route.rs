//! An HTTPRoute or a GRPCRoute, as raw JSON: its weights, and what its gateways say of it. Pure.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use windlass_api::{json::Lenient, v1alpha1::RouteClaim};

use super::split::{MAX_WEIGHT, Split};

/// By the position of a rule, its weights before they were multiplied.
const ORIGINAL_WEIGHTS: &str = "windlass.dev/original-weights";

type Originals = BTreeMap<usize, Vec<i64>>;

fn originals(route: &Value) -> Originals {
    serde_json::from_str(route["metadata"]["annotations"][ORIGINAL_WEIGHTS].text())
        .unwrap_or_default()
}

/// Whether a backend is the Service of this name, in the route's own namespace.
fn is_service(route: &Value, backend: &Value, name: &str) -> bool {
    let is_local = backend
        .get("namespace")
        .is_none_or(|namespace| *namespace == route["metadata"]["namespace"]);
    backend["name"] == name
        && backend["group"].text().is_empty()
        && ["", "Service"].contains(&backend["kind"].text())
        && is_local
}

/// The rules that list both Services, by position.
pub fn splits(route: &Value, claim: &RouteClaim) -> BTreeMap<usize, Split> {
    let originals = originals(route);
    let bounded = |weight: i64| weight.clamp(0, MAX_WEIGHT);
    let weight = |backend: &Value| bounded(backend["weight"].as_i64().unwrap_or(1));

    let mut splits = BTreeMap::new();
    for (index, rule) in route["spec"]["rules"].items().iter().enumerate() {
        let backends = rule["backendRefs"].items();
        let find = |name| {
            backends
                .iter()
                .position(|backend| is_service(route, backend, name))
        };

        if let Some(stable) = find(&claim.stable_service)
            && let Some(canary) = find(&claim.canary_service)
        {
            let original = originals.get(&index);
            let split = Split {
                weights: backends.iter().map(weight).collect(),
                stable,
                canary,
                original: original.map(|weights| weights.iter().copied().map(bounded).collect()),
            };
            splits.insert(index, split);
        }
    }
    splits
}

/// The merge patch that gives the canary Service a percentage; `None` if it has that.
pub fn weighing(route: &Value, claim: &RouteClaim, percent: i64) -> Option<Value> {
    let mut rules = route["spec"]["rules"].clone();
    let mut originals = json!(originals(route));
    let mut has_changed = false;

    for (index, before) in splits(route, claim) {
        let Some(after) = before.at(percent).filter(|after| *after != before) else {
            continue;
        };
        let backends = rules[index].items_mut("backendRefs");
        for (backend, weight) in backends.iter_mut().zip(after.weights) {
            *backend.slot("weight") = weight.into();
        }
        json_patch::merge(&mut originals, &json!({index.to_string(): after.original}));
        has_changed = true;
    }

    if !has_changed {
        return None;
    }

    // A null removes the annotation once no rule needs it.
    let has_originals = originals.entries().next().is_some();
    let annotation = has_originals.then(|| originals.to_string());
    let metadata = json!({
        "resourceVersion": route["metadata"]["resourceVersion"],
        "annotations": {ORIGINAL_WEIGHTS: annotation},
    });
    Some(json!({"metadata": metadata, "spec": {"rules": rules}}))
}

fn is_same_parent(wanted: &Value, reported: &Value, namespace: &str) -> bool {
    let defaults = [
        ("group", "gateway.networking.k8s.io"),
        ("kind", "Gateway"),
        ("namespace", namespace),
        ("name", ""),
    ];
    let agrees = |(field, default): (&str, &str)| {
        wanted[field].as_str().unwrap_or(default) == reported[field].as_str().unwrap_or(default)
    };
    // Gateways differ in whether they report a whole parent or each of its listeners.
    let may_agree = |field: &str| {
        wanted[field].is_null() || reported[field].is_null() || wanted[field] == reported[field]
    };
    defaults.into_iter().all(agrees) && ["sectionName", "port"].into_iter().all(may_agree)
}

pub fn has_parents(route: &Value) -> bool {
    !route["spec"]["parentRefs"].items().is_empty()
}

/// The conditions that one parent has reported for the route's present generation.
fn present_conditions<'a>(route: &'a Value, parent: &Value) -> Vec<&'a Value> {
    let metadata = &route["metadata"];
    let namespace = metadata["namespace"].text();

    route["status"]["parents"]
        .items()
        .iter()
        .filter(|report| is_same_parent(parent, &report["parentRef"], namespace))
        .flat_map(|report| report["conditions"].items())
        .filter(|condition| condition["observedGeneration"] == metadata["generation"])
        .collect()
}

fn is_objection(condition: &Value) -> bool {
    ["Accepted", "ResolvedRefs"].contains(&condition["type"].text())
        && condition["status"] == "False"
}

fn is_acceptance(condition: &Value) -> bool {
    condition["type"] == "Accepted" && condition["status"] == "True"
}

/// Why not every parent has accepted the route as it is now.
pub fn refusal(route: &Value) -> Option<String> {
    let metadata = &route["metadata"];
    let subject = format!("the {} {}", route["kind"].text(), metadata["name"]);
    if !has_parents(route) {
        return Some(format!(
            "{subject} has no parentRefs, so no gateway follows its weights; add one"
        ));
    }

    for parent in route["spec"]["parentRefs"].items() {
        let conditions = present_conditions(route, parent);

        if let Some(condition) = conditions.iter().find(|condition| is_objection(condition)) {
            let [kind, reason, message] =
                ["type", "reason", "message"].map(|field| condition[field].text());
            return Some(format!(
                "the gateway {} says {kind}=False of {subject}: {reason}: {message:.300}",
                parent["name"]
            ));
        }
        if !conditions.into_iter().any(is_acceptance) {
            return Some(format!(
                "the gateway {} has not yet accepted generation {} of {subject}; \
                 if this lasts, check its controller",
                parent["name"], metadata["generation"]
            ));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(gateway: &str, kind: &str, status: &str, generation: u32) -> Value {
        let condition = json!({
            "type": kind,
            "status": status,
            "observedGeneration": generation,
            "reason": "Why",
        });
        json!({
            "parentRef": {"name": gateway, "namespace": "shop", "sectionName": "https"},
            "conditions": [condition],
        })
    }

    fn refusal_after(reports: &[Value]) -> String {
        let route = json!({
            "kind": "HTTPRoute",
            "metadata": {"name": "web", "namespace": "shop", "generation": 2},
            "spec": {"parentRefs": [{"name": "inner"}, {"name": "outer"}]},
            "status": {"parents": ([&[report("inner", "Accepted", "True", 2)], reports].concat())},
        });
        refusal(&route).unwrap_or_default()
    }

    #[test]
    fn every_parent_must_accept_the_present_generation() {
        let accepted = report("outer", "Accepted", "True", 2);

        assert_eq!(
            refusal_after(&[accepted.clone(), report("removed", "Accepted", "False", 2)]),
            ""
        );
        assert!(refusal_after(&[]).contains("\"outer\" has not yet accepted generation 2"));
        assert!(
            refusal_after(&[report("outer", "Accepted", "True", 1)]).contains("not yet accepted")
        );
        assert!(
            refusal_after(&[report("outer", "Accepted", "False", 2)]).contains("Accepted=False")
        );
        assert!(
            refusal_after(&[accepted, report("outer", "ResolvedRefs", "False", 2)])
                .contains("ResolvedRefs=False")
        );
    }
}
