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

/// The rules that list both Services, by position.
pub fn splits(route: &Value, claim: &RouteClaim) -> BTreeMap<usize, Split> {
    let originals = originals(route);
    let is_service = |backend: &Value, name: &str| {
        backend["name"] == name
            && backend["group"].text().is_empty()
            && ["", "Service"].contains(&backend["kind"].text())
            && backend
                .get("namespace")
                .is_none_or(|namespace| *namespace == route["metadata"]["namespace"])
    };
    let bounded = |weight: i64| weight.clamp(0, MAX_WEIGHT);
    let weight = |backend: &Value| bounded(backend["weight"].as_i64().unwrap_or(1));

    let split = |(index, rule): (usize, &Value)| {
        let backends = rule["backendRefs"].items();
        let split = Split {
            weights: backends.iter().map(weight).collect(),
            stable: backends
                .iter()
                .position(|backend| is_service(backend, &claim.stable_service))?,
            canary: backends
                .iter()
                .position(|backend| is_service(backend, &claim.canary_service))?,
            original: originals
                .get(&index)
                .map(|weights| weights.iter().copied().map(bounded).collect()),
        };
        Some((index, split))
    };
    route["spec"]["rules"]
        .items()
        .iter()
        .enumerate()
        .filter_map(split)
        .collect()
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
        for (backend, weight) in rules[index]
            .items_mut("backendRefs")
            .iter_mut()
            .zip(after.weights)
        {
            *backend.slot("weight") = weight.into();
        }
        json_patch::merge(&mut originals, &json!({index.to_string(): after.original}));
        has_changed = true;
    }

    let annotation = originals.entries().next().map(|_| originals.to_string());
    let metadata = json!({
        "resourceVersion": route["metadata"]["resourceVersion"],
        "annotations": {ORIGINAL_WEIGHTS: annotation},
    });
    has_changed.then(|| json!({"metadata": metadata, "spec": {"rules": rules}}))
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
        let reports = route["status"]["parents"].items().iter();
        let reports = reports.filter(|report| {
            is_same_parent(parent, &report["parentRef"], metadata["namespace"].text())
        });
        let conditions = reports.flat_map(|report| report["conditions"].items());
        let current = Vec::from_iter(
            conditions
                .filter(|condition| condition["observedGeneration"] == metadata["generation"]),
        );

        let is_against = |condition: &&&Value| {
            ["Accepted", "ResolvedRefs"].contains(&condition["type"].text())
                && condition["status"] == "False"
        };
        if let Some(condition) = current.iter().find(is_against) {
            let [kind, reason, message] =
                ["type", "reason", "message"].map(|field| condition[field].text());
            return Some(format!(
                "the gateway {} says {kind}=False of {subject}: {reason}: {message:.300}",
                parent["name"]
            ));
        }
        if !current
            .iter()
            .any(|condition| condition["type"] == "Accepted" && condition["status"] == "True")
        {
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
