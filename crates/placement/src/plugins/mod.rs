//! The plugins. Adding one is a file here and a line in [`REGISTRY`].

mod accelerator_packing;
mod approval;
mod balanced_allocation;
mod coscheduling;
mod curve;
mod dynamic_resources;
mod expression;
pub(crate) mod external;
mod fair_share;
mod image_locality;
mod inter_pod_affinity;
mod lanes;
mod node_affinity;
mod node_declared_features;
mod node_name;
mod node_ports;
mod node_resources_fit;
mod node_unschedulable;
mod node_volume_limits;
mod preemption;
mod taint_toleration;
mod topology_spread;
mod volume_binding;
mod volume_restrictions;
mod volume_zone;

use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use windlass_api::decode::{FieldError, typed};

use crate::{
    plugin::{KubeletRule, Plugin},
    profile::Point::{self, *},
};

pub(crate) struct Registration {
    pub name: &'static str,
    pub points: &'static [Point],
    pub is_default: bool,
    /// Its weight in the default profile. A plugin that is not in it gets this where none is given.
    pub weight: i64,
    pub kubelet_rule: Option<KubeletRule>,
    pub build: &'static Build,
}

type Build = dyn Fn(&Value) -> Result<Arc<dyn Plugin>, FieldError> + Sync;

/// A plugin is its own arguments.
pub(crate) trait Args: Plugin + DeserializeOwned {
    const KUBELET_RULE: Option<KubeletRule> = None;

    fn validate(&self) -> Result<(), FieldError> {
        Ok(())
    }
}

fn build<P: Args>(args: &Value) -> Result<Arc<dyn Plugin>, FieldError> {
    let plugin: P = typed(args)?;
    plugin.validate()?;
    Ok(Arc::new(plugin))
}

const fn stock<P: Args>(name: &'static str, weight: i64, points: &'static [Point]) -> Registration {
    Registration {
        name,
        points,
        is_default: true,
        weight,
        kubelet_rule: P::KUBELET_RULE,
        build: &build::<P>,
    }
}

const fn optional<P: Args>(
    name: &'static str,
    weight: i64,
    points: &'static [Point],
) -> Registration {
    Registration {
        is_default: false,
        ..stock::<P>(name, weight, points)
    }
}

const FILTER: &[Point] = &[PreFilter, Filter];
const FILTER_AND_SCORE: &[Point] = &[PreFilter, Filter, PreScore, Score];

/// In the order of kube-scheduler's default profile, and then ours.
pub(crate) const REGISTRY: &[Registration] = &[
    stock::<Inherent>("SchedulingGates", 1, &[PreEnqueue]),
    stock::<Inherent>("PrioritySort", 1, &[QueueSort]),
    stock::<node_unschedulable::NodeUnschedulable>("NodeUnschedulable", 1, FILTER),
    stock::<node_name::NodeName>("NodeName", 1, FILTER),
    stock::<taint_toleration::TaintToleration>("TaintToleration", 3, FILTER_AND_SCORE),
    stock::<node_affinity::NodeAffinity>("NodeAffinity", 2, FILTER_AND_SCORE),
    stock::<node_ports::NodePorts>("NodePorts", 1, FILTER),
    stock::<node_resources_fit::NodeResourcesFit>(
        "NodeResourcesFit",
        1,
        &[PreFilter, Filter, PreScore, Score, PlacementScore],
    ),
    stock::<volume_restrictions::VolumeRestrictions>("VolumeRestrictions", 1, FILTER),
    stock::<node_volume_limits::NodeVolumeLimits>("NodeVolumeLimits", 1, FILTER),
    stock::<volume_binding::VolumeBinding>(
        "VolumeBinding",
        1,
        &[PreFilter, Filter, PreScore, Score, Reserve, PreBind],
    ),
    stock::<volume_zone::VolumeZone>("VolumeZone", 1, FILTER),
    stock::<topology_spread::PodTopologySpread>("PodTopologySpread", 2, FILTER_AND_SCORE),
    stock::<inter_pod_affinity::InterPodAffinity>("InterPodAffinity", 2, FILTER_AND_SCORE),
    stock::<dynamic_resources::DynamicResources>(
        "DynamicResources",
        2,
        &[
            PreEnqueue,
            PreFilter,
            Filter,
            PostFilter,
            PodGroupPostFilter,
            Score,
            Reserve,
            PreBind,
        ],
    ),
    stock::<preemption::DefaultPreemption>(
        "DefaultPreemption",
        1,
        &[PreEnqueue, PostFilter, PodGroupPostFilter],
    ),
    stock::<balanced_allocation::BalancedAllocation>(
        "NodeResourcesBalancedAllocation",
        1,
        &[PreScore, Score],
    ),
    stock::<image_locality::ImageLocality>("ImageLocality", 1, &[Score]),
    stock::<Inherent>("DefaultBinder", 1, &[Bind]),
    stock::<node_declared_features::NodeDeclaredFeatures>("NodeDeclaredFeatures", 1, FILTER),
    optional::<Inherent>("GangScheduling", 1, &[PreEnqueue, Permit]),
    optional::<Inherent>("TopologyPlacementGenerator", 1, &[PlacementGenerate]),
    optional::<Inherent>("PodGroupPodsCount", 1, &[PlacementScore]),
    optional::<Inherent>(
        "DeferredPodScheduling",
        1,
        &[PreEnqueue, PreFilter, Filter, Permit],
    ),
    // The points beyond Filter and Score are those that files for scheduler-plugins name.
    stock::<coscheduling::Coscheduling>(
        "Coscheduling",
        10,
        &[
            QueueSort, PreFilter, Filter, PostFilter, Score, Reserve, Permit,
        ],
    ),
    stock::<fair_share::FairShare>("FairShare", 1, FILTER),
    optional::<accelerator_packing::AcceleratorPacking>(
        "AcceleratorPacking",
        10,
        &[PreScore, Score],
    ),
    optional::<approval::Approval>("Approval", 1, &[Permit]),
    optional::<expression::Expression>("Expression", 1, FILTER_AND_SCORE),
];

/// A stock plugin whose work the engine does itself: gates, queue order and binding. Coscheduling
/// does the work of the plugins for `spec.schedulingGroup`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Inherent {}

impl Plugin for Inherent {}
impl Args for Inherent {}

/// Refuses a number outside a range.
pub(crate) fn within(
    field: &str,
    value: i64,
    range: std::ops::RangeInclusive<i64>,
) -> Result<(), FieldError> {
    if range.contains(&value) {
        return Ok(());
    }

    let advice = format!(
        "{value} is out of range; use {} to {}",
        range.start(),
        range.end()
    );
    Err(FieldError::new(field, advice))
}
