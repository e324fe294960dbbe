//! A ResourceQuota, and what a pod is charged to it.

use serde::Deserialize;

use super::{
    Name,
    charge::LIMITED,
    pod::Pod,
    requests::{CPU, MEMORY, PODS, Quantities, amount},
};

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Quota {
    spec: Spec,
    status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    hard: Quantities,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<ScopeRequirement>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeRequirement {
    scope_name: String,
    operator: String,
    values: Vec<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Status {
    used: Quantities,
}

/// An entry of a quota that has no room for one more pod.
pub(crate) struct Exhausted<'a> {
    /// The entry's name, such as `requests.cpu`.
    pub entry: &'a Name,
    pub resource: &'a str,
    pub hard: i64,
    pub used: i64,
    pub per_pod: i64,
}

impl Quota {
    pub fn exhausted_for(&self, pod: &Pod) -> Option<Exhausted<'_>> {
        self.spec.hard.iter().find_map(|(entry, hard)| {
            let resource = resource_of(entry);
            let per_pod = self.charge(entry, pod);
            let hard = amount(resource, *hard);
            let used = self
                .status
                .used
                .get(entry)
                .map_or(0, |used| amount(resource, *used));

            let is_exhausted = per_pod > 0 && used.saturating_add(per_pod) > hard;
            is_exhausted.then_some(Exhausted {
                entry,
                resource,
                hard,
                used,
                per_pod,
            })
        })
    }

    /// What a pod that has no node yet counts under one of the quota's entries.
    pub fn charge(&self, entry: &str, pod: &Pod) -> i64 {
        // An extended resource counts only under `requests.`.
        let is_bare_device = entry.contains('/') && entry == resource_of(entry);
        if is_bare_device || !self.covers(pod) {
            return 0;
        }

        let resource = resource_of(entry);
        if !entry.starts_with("limits.") {
            return pod.footprint.requests.get(resource);
        }
        let position = LIMITED.iter().position(|limited| *limited == resource);
        position.map_or(0, |position| pod.needs.charge.limits[position])
    }

    fn covers(&self, pod: &Pod) -> bool {
        let meets = |requirement: &ScopeRequirement| {
            let is_listed = requirement
                .values
                .contains(&pod.needs.charge.priority_class);
            match requirement.operator.as_str() {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "DoesNotExist" => !is_in_scope(&requirement.scope_name, pod),
                _ => is_in_scope(&requirement.scope_name, pod),
            }
        };
        self.spec.scopes.iter().all(|scope| is_in_scope(scope, pod))
            && self.spec.scope_selector.match_expressions.iter().all(meets)
    }
}

fn resource_of(entry: &str) -> &str {
    match entry {
        "count/pods" => PODS,
        _ => entry
            .strip_prefix("requests.")
            .or(entry.strip_prefix("limits."))
            .unwrap_or(entry),
    }
}

fn is_in_scope(scope: &str, pod: &Pod) -> bool {
    let charge = &pod.needs.charge;
    let [cpu_limit, memory_limit, _] = charge.limits;
    let requests = &pod.footprint.requests;
    let is_best_effort = [
        cpu_limit,
        memory_limit,
        requests.get(CPU),
        requests.get(MEMORY),
    ] == [0; 4];

    match scope {
        "Terminating" => charge.has_deadline,
        "NotTerminating" => !charge.has_deadline,
        "BestEffort" => is_best_effort,
        "NotBestEffort" => !is_best_effort,
        "PriorityClass" => !charge.priority_class.is_empty(),
        "CrossNamespacePodAffinity" => pod.footprint.terms.iter().any(|term| {
            term.scope.namespace_selector.is_some() || term.scope.namespaces != [pod.namespace()]
        }),
        _ => false,
    }
}
