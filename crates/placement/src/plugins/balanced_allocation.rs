//! Prefers nodes whose resources would be used in equal shares.

use serde::Deserialize;
use smallvec::SmallVec;
use windlass_api::{decode::FieldError, version::Behavior};

use super::{Args, node_resources_fit::Weights};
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

        let score = |node: &NodeId| {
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
        Scores::Each(nodes.iter().map(score).collect())
    }

    fn scores_locally(&self) -> bool {
        true
    }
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
