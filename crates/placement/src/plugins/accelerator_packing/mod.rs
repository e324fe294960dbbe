//! Keeps whole accelerators usable.
//!
//! A free accelerator is stranded, for a shape of pod, if pods of that shape could not use it: the
//! node lacks the CPU or memory, or the piece is too small. A node's stranding is the mean of that
//! over the shapes that the cluster has seen, and a pod goes where it adds the least.

mod cards;
mod class;
mod counted;

use serde::Deserialize;
use windlass_api::decode::FieldError;

use self::class::Memory;
use super::Args;
use crate::{
    cluster::{Cluster, NodeId},
    model::{Name, device::DeviceId, pod::Pod},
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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Resource {
    name: Option<String>,
    device_class: Option<Name>,
    #[serde(skip)]
    memory: Memory,
}

impl Default for AcceleratorPacking {
    fn default() -> Self {
        let name = Some("nvidia.com/gpu".to_owned());
        Self {
            resources: vec![Resource {
                name,
                ..Resource::default()
            }],
        }
    }
}

impl Args for AcceleratorPacking {
    fn validate(&self) -> Result<(), FieldError> {
        for (index, resource) in self.resources.iter().enumerate() {
            let advice = match (&resource.name, &resource.device_class) {
                (Some(name), None) if name.contains('/') => continue,
                (None, Some(_)) => continue,
                (Some(_), None) => "name an extended resource, such as nvidia.com/gpu",
                _ => "give either a name or a deviceClass",
            };
            return Err(FieldError::new(format!("resources[{index}].name"), advice));
        }
        Ok(())
    }
}

impl AcceleratorPacking {
    /// The classes that are named, and those that supply a named resource, each once.
    fn classes<'a>(&'a self, cluster: &'a Cluster) -> Vec<(&'a Name, &'a Memory)> {
        let mut classes = Vec::new();
        for Resource {
            name,
            device_class,
            memory,
        } in &self.resources
        {
            let supplier = name.as_ref().and_then(|name| cluster.class_supplying(name));
            if let Some(class) = device_class.as_ref().or(supplier)
                && classes.iter().all(|(known, _)| *known != class)
            {
                classes.push((class, memory));
            }
        }
        classes
    }
}

impl Plugin for AcceleratorPacking {
    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let requests = &pod.footprint.requests;
        // A node that has no accelerators keeps `None`.
        let mut harms: Vec<Option<f64>> = vec![None; nodes.len()];
        let mut wants_none = !cluster.wants_devices(pod);

        for name in self
            .resources
            .iter()
            .filter_map(|resource| resource.name.as_ref())
        {
            counted::add_harms(name, requests, cluster, nodes, &mut harms);
            wants_none &= requests.get(name) == 0;
        }
        for (class, memory) in self.classes(cluster) {
            memory.add_harms(class, pod, cluster, nodes, &mut harms);
        }

        let least = harms.iter().flatten().copied().fold(f64::MAX, f64::min);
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

    fn preferred_devices(&self, pod: &Pod, node: NodeId, cluster: &Cluster) -> Vec<DeviceId> {
        if !cluster.wants_devices(pod) {
            return Vec::new();
        }

        let of_class =
            |(class, memory): (&Name, &Memory)| memory.best_devices(class, pod, node, cluster);
        self.classes(cluster)
            .into_iter()
            .flat_map(of_class)
            .collect()
    }
}
