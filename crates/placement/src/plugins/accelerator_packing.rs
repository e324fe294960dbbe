//! Keeps whole accelerators usable.
//!
//! A free accelerator is stranded, for a shape of pod, if pods of that shape could not use it: the
//! node lacks the CPU or memory, or the piece is too small. A node's stranding is the mean of that
//! over the shapes that the cluster has seen, and a pod goes where it adds the least.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use windlass_api::decode::FieldError;

use super::Args;
use crate::{
    cluster::{Cluster, NodeId},
    model::{
        pod::Pod,
        requests::{CPU, MEMORY, Requests},
    },
    plugin::{MAX_SCORE, Plugin, Scores},
};

/// The most shapes that are weighed; the rarest are left out.
const SHAPES: usize = 64;
/// What one accelerator left free on the chosen node counts for, beside one that is stranded. It
/// breaks ties in favour of the fullest node, which keeps others whole for shapes not yet seen.
const SLACK: f64 = 0.02;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AcceleratorPacking {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resource {
    name: String,
}

impl Default for AcceleratorPacking {
    fn default() -> Self {
        Self {
            resources: vec![Resource {
                name: "nvidia.com/gpu".to_owned(),
            }],
        }
    }
}

impl Args for AcceleratorPacking {
    fn validate(&self) -> Result<(), FieldError> {
        match self
            .resources
            .iter()
            .position(|resource| !resource.name.contains('/'))
        {
            Some(index) => Err(FieldError::new(
                format!("resources[{index}].name"),
                "name an extended resource, such as nvidia.com/gpu",
            )),
            None => Ok(()),
        }
    }
}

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

impl Plugin for AcceleratorPacking {
    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let requests = &pod.footprint.requests;
        // A node that has no accelerators keeps `None`.
        let mut harms: Vec<Option<f64>> = vec![None; nodes.len()];
        for Resource { name } in &self.resources {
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

        let least = harms.iter().flatten().copied().fold(f64::MAX, f64::min);
        let wants_none = self
            .resources
            .iter()
            .all(|resource| requests.get(&resource.name) == 0);
        let best = if wants_none && harms.contains(&None) {
            MAX_SCORE / 2
        } else {
            MAX_SCORE
        } as f64;

        // Steep near the best, so that a small difference outweighs the plugins that spread pods.
        let score = |harm: f64| (best / (1.0 + 2.0 * (harm - least).sqrt())) as i64;
        Scores::Each(
            harms
                .into_iter()
                .map(|harm| harm.map_or(MAX_SCORE, score))
                .collect(),
        )
    }
}
