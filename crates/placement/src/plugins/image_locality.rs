//! Prefers nodes that have the pod's images. An image that few nodes have counts for less, so that
//! those nodes are not crowded.

use serde::Deserialize;
use windlass_api::version::Behavior;

use super::Args;
use crate::{
    cluster::{Cluster, NodeId},
    model::pod::Pod,
    plugin::{MAX_SCORE, Plugin, Scores},
};

const WORTHLESS_BYTES: i64 = 23 << 20;
const MOST_BYTES_PER_CONTAINER: i64 = 1000 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ImageLocality {}

impl Args for ImageLocality {}

impl Plugin for ImageLocality {
    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let volumes = |behavior| {
            if cluster.has(behavior) {
                &pod.needs.volume_images[..]
            } else {
                &[]
            }
        };

        let images = pod
            .needs
            .images
            .iter()
            .chain(volumes(Behavior::ImageVolumesScore));
        let mut held = images
            .filter_map(|image| cluster.nodes.images.holders(image))
            .peekable();
        if held.peek().is_none() {
            return Scores::Same(0);
        }

        let mut bytes = vec![0_i64; cluster.nodes.slots()];
        for by_size in held {
            let spread: usize = by_size.iter().map(|holders| holders.nodes().len()).sum();
            let share = spread as f64 / cluster.nodes.count() as f64;

            for holders in by_size {
                let worth = (holders.size as f64 * share) as i64;
                for node in holders.nodes() {
                    bytes[node] = bytes[node].saturating_add(worth);
                }
            }
        }

        let count = pod.needs.images.len() + volumes(Behavior::ImageVolumesScale).len();
        let most = MOST_BYTES_PER_CONTAINER * count.max(1) as i64;
        let score = |bytes: i64| {
            MAX_SCORE * (bytes.clamp(WORTHLESS_BYTES, most) - WORTHLESS_BYTES)
                / (most - WORTHLESS_BYTES)
        };
        Scores::Each(nodes.iter().map(|node| score(bytes[*node])).collect())
    }
}
