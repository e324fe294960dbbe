//! Accelerators that a device plugin advertises as a number.

use rustc_hash::FxHashMap;

use super::{SHAPES, SLACK};
use crate::{
    cluster::{Cluster, NodeId},
    model::requests::{CPU, MEMORY, Requests},
};

/// Accelerators, CPU and memory.
type Amounts = [i64; 3];

/// Each shape, with its share of the accelerators that have been asked for.
fn shapes(resource: &str, incoming: &Requests, cluster: &Cluster) -> Vec<(Amounts, f64)> {
    let mut asked: FxHashMap<Amounts, f64> = FxHashMap::default();
    for (requests, count) in cluster.demand.iter().chain([(incoming, 1)]) {
        let shape = [resource, CPU, MEMORY].map(|name| requests.get(name));
        *asked.entry(shape).or_default() += shape[0] as f64 * f64::from(count);
    }

    let mut shapes: Vec<_> = asked
        .into_iter()
        .filter(|(shape, _)| shape[0] > 0)
        .collect();
    shapes.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    shapes.truncate(SHAPES);

    let total: f64 = shapes.iter().map(|(_, weight)| weight).sum();
    shapes
        .into_iter()
        .map(|(shape, weight)| (shape, weight / total))
        .collect()
}

fn stranded(free: Amounts, shapes: &[(Amounts, f64)]) -> f64 {
    if free[0] == 0 {
        return 0.0;
    }

    let unusable = |shape: &Amounts| {
        let by_resource = free
            .iter()
            .zip(shape)
            .filter_map(|(free, wanted)| free.checked_div(*wanted));
        let fitting = by_resource.min().unwrap_or(0);
        (free[0] - fitting * shape[0]) as f64
    };
    shapes
        .iter()
        .map(|(shape, share)| unusable(shape) * share)
        .sum()
}

/// Adds to the harm of each node that advertises the resource.
pub(super) fn add_harms(
    name: &str,
    requests: &Requests,
    cluster: &Cluster,
    nodes: &[NodeId],
    harms: &mut [Option<f64>],
) {
    let shapes = shapes(name, requests, cluster);
    let resources = [name, CPU, MEMORY];
    let columns = resources.map(|resource| cluster.ledger.column(resource));
    let wanted = resources.map(|resource| requests.get(resource));

    let mut known: FxHashMap<Amounts, f64> = FxHashMap::default();
    for (harm, node) in harms.iter_mut().zip(nodes) {
        if columns[0][*node].allocatable <= 0 {
            continue;
        }

        let before = columns.map(|column| column[*node].free().max(0));
        *harm.get_or_insert(0.0) += *known.entry(before).or_insert_with(|| {
            let after = [0, 1, 2].map(|index| (before[index] - wanted[index]).max(0));
            stranded(after, &shapes) - stranded(before, &shapes) + SLACK * after[0] as f64
        });
    }
}
