//! Prefers nodes whose resources would be used in equal shares.

use serde::Deserialize;
use smallvec::SmallVec;
use windlass_api::{decode::FieldError, version::Behavior};

use super::{
    Args,
    lanes::{self, Lanes, Stocks, WIDTH},
    node_resources_fit::Weights,
};
use crate::{
    cluster::{Cluster, NodeId, ledger::Stock},
    model::pod::Pod,
    plugin::{MAX_SCORE, Plugin, Scores},
};

const HALF: i64 = MAX_SCORE / 2;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct BalancedAllocation {
    resources: Weights,
}

impl Args for BalancedAllocation {
    fn validate(&self) -> Result<(), FieldError> {
        self.resources.validate("resources", 1)
    }
}

impl Plugin for BalancedAllocation {
    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let column = |(resource, _)| {
            (
                cluster.ledger.column(resource),
                pod.footprint.requests.get(resource),
            )
        };
        let columns: SmallVec<[_; 4]> = self.resources.for_pod(pod).map(column).collect();
        if columns.iter().all(|(_, amount)| *amount == 0) {
            return Scores::Skipped;
        }

        let by_change = cluster.has(Behavior::BalanceByChange);
        let mut before = vec![0.0; columns.len()];
        let mut after = before.clone();

        let mut score = |node: &NodeId| {
            let mut count = 0;
            for (column, amount) in &columns {
                let Stock {
                    allocatable,
                    requested,
                } = column[*node];
                if allocatable != 0 {
                    before[count] = share(requested, allocatable);
                    after[count] = share(requested.saturating_add(*amount), allocatable);
                    count += 1;
                }
            }

            let balanced = balance(&after[..count]);
            if by_change {
                HALF + (HALF + balanced - balance(&before[..count])) / 2
            } else {
                balanced
            }
        };

        let mut scores = Vec::with_capacity(nodes.len());
        for some in nodes.chunks(WIDTH) {
            match score_at_once(&columns, some, by_change) {
                Some(scored) => lanes::extend(&mut scores, &scored, some.len()),
                None => scores.extend(some.iter().map(&mut score)),
            }
        }
        Scores::Each(scores)
    }

    fn scores_locally(&self) -> bool {
        true
    }
}

/// The same scores for the usual case of two resources. Each comes with what the pod requests.
fn score_at_once(columns: &[(&[Stock], i64)], nodes: &[NodeId], by_change: bool) -> Option<Lanes> {
    let [(first, first_amount), (second, second_amount)] = *columns else {
        return None;
    };
    let first = Stocks::gather(first, nodes)?;
    let second = Stocks::gather(second, nodes)?;

    let balances = |first_added: f64, second_added: f64| {
        let mut balances = [0.0; WIDTH];
        for (lane, balance) in balances.iter_mut().enumerate() {
            let share = |stocks: &Stocks, added: f64| {
                lanes::min(
                    (stocks.requested[lane] + added) / stocks.allocatable[lane],
                    1.0,
                )
            };
            let deviation =
                ((share(&first, first_added) - share(&second, second_added)) / 2.0).abs();
            // The factor is 0 on a node that lacks either resource, and otherwise 1.
            let has_both = lanes::min(
                lanes::min(first.allocatable[lane], second.allocatable[lane]),
                1.0,
            );
            *balance = lanes::floor((1.0 - deviation * has_both) * 100.0);
        }
        balances
    };

    let mut scores = balances(first_amount as f64, second_amount as f64);
    if by_change {
        for (score, before) in scores.iter_mut().zip(balances(0.0, 0.0)) {
            *score = HALF as f64 + lanes::floor((HALF as f64 + *score - before) / 2.0);
        }
    }
    Some(scores)
}

#[inline]
fn share(requested: i64, allocatable: i64) -> f64 {
    (requested as f64 / allocatable as f64).min(1.0)
}

#[inline]
fn balance(shares: &[f64]) -> i64 {
    ((1.0 - deviation(shares)) * MAX_SCORE as f64) as i64
}

#[inline]
fn deviation(shares: &[f64]) -> f64 {
    match shares {
        [] | [_] => 0.0,
        [a, b] => ((a - b) / 2.0).abs(),
        _ => {
            let count = shares.len() as f64;
            let mean = shares.iter().sum::<f64>() / count;
            let squares = shares.iter().map(|share| (share - mean) * (share - mean));
            (squares.sum::<f64>() / count).sqrt()
        }
    }
}
