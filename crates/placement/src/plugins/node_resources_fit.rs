//! Whether a node has room for a pod's requests, and how full it would be.

use serde::Deserialize;
use smallvec::SmallVec;
use windlass_api::decode::FieldError;

use super::{
    Args,
    curve::{Curve, percent},
    lanes::{self, Stocks, WIDTH},
    within,
};
use crate::{
    cluster::{Cluster, NodeId, ledger::Stock},
    model::{
        node::Node,
        pod::Pod,
        requests::{CPU, FLOORS, MEMORY, PODS, STORAGE, describe},
    },
    plugin::{Filter, Plugin, Prepared, Reason, Rejection, Scores, WhatIf, retain_nodes},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct NodeResourcesFit {
    ignored_resources: Vec<String>,
    ignored_resource_groups: Vec<String>,
    scoring_strategy: Strategy,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Strategy {
    r#type: StrategyType,
    resources: Weights,
    requested_to_capacity_ratio: Ratio,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum StrategyType {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Ratio {
    shape: Curve,
}

/// The resources that a score looks at. None means CPU and memory.
#[derive(Default, Deserialize)]
pub(super) struct Weights(Vec<Weight>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Weight {
    name: String,
    #[serde(default)]
    weight: i64,
}

impl Weights {
    pub fn validate(&self, field: &str, most: i64) -> Result<(), FieldError> {
        for (index, entry) in self.0.iter().enumerate() {
            within(&format!("{field}[{index}].weight"), entry.weight, 0..=most)?;
        }
        Ok(())
    }

    /// The resources with their weights. An extended one counts only for a pod that requests it.
    pub fn for_pod<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a str, i64)> {
        let defaults: &[(&str, i64)] = if self.0.is_empty() {
            &[(CPU, 1), (MEMORY, 1)]
        } else {
            &[]
        };
        let named = self
            .0
            .iter()
            .map(|entry| (entry.name.as_str(), entry.weight.max(1)));
        defaults.iter().copied().chain(named).filter(|(name, _)| {
            [CPU, MEMORY, STORAGE].contains(name)
                || *name != PODS && pod.footprint.requests.get(name) > 0
        })
    }
}

impl Args for NodeResourcesFit {
    fn validate(&self) -> Result<(), FieldError> {
        let strategy = &self.scoring_strategy;
        strategy
            .resources
            .validate("scoringStrategy.resources", 100)?;

        let field = "scoringStrategy.requestedToCapacityRatio.shape";
        let shape = &strategy.requested_to_capacity_ratio.shape;
        if strategy.r#type == StrategyType::RequestedToCapacityRatio && shape.is_empty() {
            return Err(FieldError::new(field, "give at least one point"));
        }
        shape.validate(field)
    }
}

/// A resource that counts for the score, with what the pod requests of it.
struct Scored<'a> {
    column: &'a [Stock],
    amount: i64,
    weight: i64,
}

impl Strategy {
    fn score(&self, resources: &[Scored<'_>], node: NodeId) -> i64 {
        let mut sum = 0;
        let mut weights = 0;
        for Scored {
            column,
            amount,
            weight,
        } in resources
        {
            let Stock {
                allocatable,
                requested,
            } = column[node];
            if allocatable == 0 {
                continue;
            }

            let used = requested.saturating_add(*amount).min(allocatable);
            let score = match self.r#type {
                StrategyType::LeastAllocated => percent(allocatable - used, allocatable),
                StrategyType::MostAllocated => percent(used, allocatable),
                StrategyType::RequestedToCapacityRatio => {
                    let shape = &self.requested_to_capacity_ratio.shape;
                    match shape.at(percent(used, allocatable)) {
                        // kube-scheduler leaves such a resource out of the mean.
                        0 => continue,
                        score => score,
                    }
                }
            };
            sum += score * weight;
            weights += weight;
        }

        match self.r#type {
            _ if weights == 0 => 0,
            StrategyType::RequestedToCapacityRatio => (2 * sum + weights) / (2 * weights),
            _ => sum / weights,
        }
    }

    /// As `score`, for the strategies that have no curve, and amounts that floats hold exactly.
    fn score_at_once(&self, resources: &[Scored<'_>], nodes: &[NodeId]) -> Option<lanes::Lanes> {
        // The part that scores is a sum, since a branch would keep the loop from being vectorized.
        let (whole_share, used_share) = match self.r#type {
            StrategyType::LeastAllocated => (1.0, -1.0),
            StrategyType::MostAllocated => (0.0, 1.0),
            StrategyType::RequestedToCapacityRatio => return None,
        };

        let mut sums = [0.0; WIDTH];
        let mut weights = [0.0; WIDTH];
        for resource in resources {
            let stocks = Stocks::gather(resource.column, nodes)?;
            let amount = resource.amount as f64;
            let weight = resource.weight as f64;

            for lane in 0..WIDTH {
                let allocatable = stocks.allocatable[lane];
                let used = lanes::min(stocks.requested[lane] + amount, allocatable);
                let part = whole_share * allocatable + used_share * used;
                let score = lanes::floor(lanes::min(100.0 * part / allocatable, 100.0));
                // A node that lacks the resource gives it no weight.
                let weight = weight * lanes::min(allocatable, 1.0);

                sums[lane] += score * weight;
                weights[lane] += weight;
            }
        }

        for (sum, weight) in sums.iter_mut().zip(weights) {
            *sum = lanes::floor(*sum / lanes::max(weight, 1.0));
        }
        Some(sums)
    }
}

struct RoomFilter<'a> {
    cluster: &'a Cluster,
    wanted: SmallVec<[Request<'a>; 4]>,
}

struct Request<'a> {
    resource: &'a str,
    amount: i64,
    column: &'a [Stock],
    /// A DeviceClass supplies the resource on nodes that do not advertise it.
    has_class: bool,
}

impl<'a> Filter<'a> for RoomFilter<'a> {
    fn check(&self, node: NodeId, what_if: WhatIf<'_>) -> Option<Rejection<'a>> {
        let mut rejection = Rejection {
            reasons: SmallVec::new(),
            resolvable: true,
        };
        for &Request {
            resource,
            amount,
            column,
            has_class,
        } in &self.wanted
        {
            let stock = column[node];
            if has_class && stock.allocatable == 0 {
                continue;
            }

            let of = |pod: &Pod| pod.footprint.requests.get(resource);
            let requested = match stock.requested {
                // A sum that has saturated cannot be corrected, so it is counted afresh.
                i64::MAX => what_if
                    .pods(self.cluster, node)
                    .map(of)
                    .fold(0, i64::saturating_add),
                exact => exact.saturating_add(what_if.change(of)).max(0),
            };

            // A nominee and its victims never have the room at once, so they cannot overfill it.
            let requested = requested.min(stock.allocatable.max(stock.requested));
            let missing = amount.saturating_sub(stock.allocatable - requested);
            if missing > 0 {
                rejection.reasons.push(Reason::Short { resource, missing });
                rejection.resolvable &= resource == PODS || amount <= stock.allocatable;
            }
        }
        (!rejection.reasons.is_empty()).then_some(rejection)
    }

    fn retain(&self, nodes: &mut Vec<NodeId>) {
        for Request {
            amount,
            column,
            has_class,
            ..
        } in &self.wanted
        {
            retain_nodes(nodes, |node| {
                let stock = column[node];
                (*amount <= stock.free()) | (*has_class & (stock.allocatable == 0))
            });
        }
    }
}

impl NodeResourcesFit {
    fn ignores(&self, resource: &str) -> bool {
        resource.split_once('/').is_some_and(|(group, _)| {
            !group.ends_with("kubernetes.io")
                && (self
                    .ignored_resources
                    .iter()
                    .any(|ignored| ignored == resource)
                    || self
                        .ignored_resource_groups
                        .iter()
                        .any(|ignored| ignored == group))
        })
    }
}

impl Plugin for NodeResourcesFit {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let counted = pod
            .footprint
            .requests
            .real()
            .filter(|(resource, _)| !self.ignores(resource));
        let wanted = counted.map(|(resource, amount)| Request {
            resource,
            amount,
            column: cluster.ledger.column(resource),
            has_class: !pod.needs.extended.is_empty()
                && cluster.class_supplying(resource).is_some(),
        });
        Ok(Some(Box::new(RoomFilter {
            cluster,
            wanted: wanted.collect(),
        })))
    }

    fn filters_locally(&self) -> bool {
        true
    }

    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let strategy = &self.scoring_strategy;
        let requests = &pod.footprint.requests;
        let columns = strategy.resources.for_pod(pod).map(|(resource, weight)| {
            let floor = FLOORS.iter().position(|floor| floor.resource == resource);
            let (column, amount) = match floor {
                Some(index) => (FLOORS[index].column, requests.incoming[index]),
                None => (resource, requests.get(resource)),
            };
            Scored {
                column: cluster.ledger.column(column),
                amount,
                weight,
            }
        });
        let columns: SmallVec<[_; 4]> = columns.collect();

        let mut scores = Vec::with_capacity(nodes.len());
        for some in nodes.chunks(WIDTH) {
            match strategy.score_at_once(&columns, some) {
                Some(scored) => lanes::extend(&mut scores, &scored, some.len()),
                None => scores.extend(some.iter().map(|node| strategy.score(&columns, *node))),
            }
        }
        Scores::Each(scores)
    }

    fn scores_locally(&self) -> bool {
        true
    }

    fn is_kubelet_check(&self) -> bool {
        true
    }

    fn remedy(&self, pod: &Pod, _: &Node, reason: Reason<'_>) -> Option<Vec<String>> {
        match reason {
            Reason::Short { resource, missing } => Some(vec![request_less(pod, resource, missing)]),
            _ => None,
        }
    }
}

fn request_less(pod: &Pod, resource: &str, missing: i64) -> String {
    const MIB: i64 = 1 << 20;

    if resource == "pods" {
        return "free a pod slot on the node".to_owned();
    }

    let mut available = pod.footprint.requests.get(resource) - missing;
    if available <= 0 {
        return format!("request no {resource}");
    }
    // Bytes are shown in whole MiB, and the amount that is shown must fit.
    if resource != "cpu" && available >= MIB {
        available -= available % MIB;
    }
    format!("request at most {} in all", describe(resource, available))
}
