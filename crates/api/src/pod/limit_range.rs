//! What a namespace's LimitRanges give to a pod, and what they ask of it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{EPHEMERAL, SIZED_LISTS, amount, container_total, containers};
use crate::{json::Lenient, quantity::Quantity};

type Amounts = BTreeMap<String, Quantity>;

/// The part of a LimitRange that concerns pods.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LimitRange {
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    limits: Option<Vec<Item>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Item {
    r#type: String,
    min: Amounts,
    max: Amounts,
    default: Amounts,
    default_request: Amounts,
    max_limit_request_ratio: Amounts,
}

/// One namespace's LimitRanges, by name.
#[derive(Clone, Debug, Default)]
pub struct LimitRanges(pub BTreeMap<String, LimitRange>);

/// A bound that a pod breaks.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Breach {
    /// The container's name, or `None` for the pod's total.
    pub container: Option<String>,
    pub message: String,
}

impl LimitRanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn items(&self, kind: &'static str) -> impl Iterator<Item = (&str, &Item)> {
        self.0.iter().flat_map(move |(name, range)| {
            let items = range
                .spec
                .limits
                .iter()
                .flatten()
                .filter(move |item| item.r#type == kind);
            items.map(move |item| (name.as_str(), item))
        })
    }

    /// Fills each container's unset requests and limits.
    pub(crate) fn apply_defaults(&self, spec: &mut Value) {
        for (_, item) in self.items("Container") {
            // A stored LimitRange has these fallbacks spelled out; one from a file may not.
            let limits = || item.default.iter().chain(&item.max);
            let requests = || item.default_request.iter().chain(limits()).chain(&item.min);
            for list in SIZED_LISTS {
                for container in spec.items_mut(list) {
                    let sides = limits().map(|entry| ("limits", entry));
                    for (side, (resource, value)) in
                        sides.chain(requests().map(|entry| ("requests", entry)))
                    {
                        container
                            .slot("resources")
                            .slot(side)
                            .fill(resource, *value);
                    }
                }
            }
        }
    }

    /// The bounds that a fully defaulted pod spec breaks.
    pub fn breaches(&self, spec: &Value) -> Vec<Breach> {
        let mut found = Vec::new();
        for (range, item) in self.items("Container") {
            for container in containers(spec).filter(|container| container.list != EPHEMERAL) {
                let broken = item.broken(range, |side, resource| {
                    amount(container.value, side, resource)
                });
                let name = || Some(container.name().to_owned());
                found.extend(broken.into_iter().map(|message| Breach {
                    container: name(),
                    message,
                }));
            }
        }
        for (range, item) in self.items("Pod") {
            let total = |side: &str, resource: &str| {
                amount(spec, side, resource).or_else(|| container_total(spec, side, resource))
            };
            found.extend(item.broken(range, total).into_iter().map(|message| Breach {
                container: None,
                message,
            }));
        }
        found
    }
}

impl Item {
    fn broken(&self, range: &str, amount: impl Fn(&str, &str) -> Option<Quantity>) -> Vec<String> {
        let both = |resource: &str| (amount("requests", resource), amount("limits", resource));
        let mut messages = Vec::new();
        for (resource, min) in &self.min {
            let (request, limit) = both(resource);
            if request.is_none_or(|request| request < *min)
                || limit.is_some_and(|limit| limit < *min)
            {
                messages.push(format!(
                    "LimitRange {range:?} needs a {resource} request of at least {min}"
                ));
            }
        }
        for (resource, max) in &self.max {
            let (request, limit) = both(resource);
            if limit.is_none_or(|limit| limit > *max)
                || request.is_some_and(|request| request > *max)
            {
                messages.push(format!(
                    "LimitRange {range:?} needs a {resource} limit of at most {max}"
                ));
            }
        }
        for (resource, ratio) in &self.max_limit_request_ratio {
            let (request, limit) = both(resource);
            let [request, limit] =
                [request, limit].map(|side| side.unwrap_or_default().approximate());
            if request == 0.0 || limit == 0.0 || limit / request > ratio.approximate() {
                messages.push(format!(
                    "LimitRange {range:?} needs a {resource} limit of at most {ratio} times the request"
                ));
            }
        }
        messages
    }
}
