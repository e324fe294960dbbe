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

    /// Returns the items of one type, each with the name of its LimitRange.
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
            for list in SIZED_LISTS {
                for container in spec.items_mut(list) {
                    item.apply_defaults(container);
                }
            }
        }
    }

    /// The bounds that a fully defaulted pod spec breaks.
    pub fn breaches(&self, spec: &Value) -> Vec<Breach> {
        let mut breaches = Vec::new();

        for (range, item) in self.items("Container") {
            for container in containers(spec).filter(|container| container.list != EPHEMERAL) {
                let amount_of =
                    |side: &str, resource: &str| amount(container.value, side, resource);
                for message in item.broken_bounds(range, amount_of) {
                    breaches.push(Breach {
                        container: Some(container.name().to_owned()),
                        message,
                    });
                }
            }
        }

        let pod_total = |side: &str, resource: &str| {
            amount(spec, side, resource).or_else(|| container_total(spec, side, resource))
        };
        for (range, item) in self.items("Pod") {
            for message in item.broken_bounds(range, pod_total) {
                breaches.push(Breach {
                    container: None,
                    message,
                });
            }
        }
        breaches
    }
}

impl Item {
    /// A stored LimitRange has the fallbacks to `max` and `min` spelled out, but one from a file
    /// may not. The first amount for a resource wins.
    fn apply_defaults(&self, container: &mut Value) {
        let limits = || self.default.iter().chain(&self.max);
        let requests = self.default_request.iter().chain(limits()).chain(&self.min);

        for (resource, limit) in limits() {
            let resources = container.slot("resources");
            resources.slot("limits").fill(resource, *limit);
        }
        for (resource, request) in requests {
            let resources = container.slot("resources");
            resources.slot("requests").fill(resource, *request);
        }
    }

    /// Returns a message for each bound that is broken. `amount_of` takes a side and a resource.
    fn broken_bounds(
        &self,
        range: &str,
        amount_of: impl Fn(&str, &str) -> Option<Quantity>,
    ) -> Vec<String> {
        let mut messages = Vec::new();

        for (resource, min) in &self.min {
            let request = amount_of("requests", resource);
            let limit = amount_of("limits", resource);
            if request.is_none_or(|request| request < *min)
                || limit.is_some_and(|limit| limit < *min)
            {
                messages.push(format!(
                    "LimitRange {range:?} needs a {resource} request of at least {min}"
                ));
            }
        }

        for (resource, max) in &self.max {
            let request = amount_of("requests", resource);
            let limit = amount_of("limits", resource);
            if limit.is_none_or(|limit| limit > *max)
                || request.is_some_and(|request| request > *max)
            {
                messages.push(format!(
                    "LimitRange {range:?} needs a {resource} limit of at most {max}"
                ));
            }
        }

        for (resource, ratio) in &self.max_limit_request_ratio {
            let request = amount_of("requests", resource).map_or(0.0, Quantity::approximate);
            let limit = amount_of("limits", resource).map_or(0.0, Quantity::approximate);
            if request == 0.0 || limit == 0.0 || limit / request > ratio.approximate() {
                messages.push(format!(
                    "LimitRange {range:?} needs a {resource} limit of at most {ratio} times \
                     the request"
                ));
            }
        }
        messages
    }
}
