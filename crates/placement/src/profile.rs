//! A profile: the plugins that run at each extension point.

use std::sync::Arc;

use serde::Deserialize;

use crate::{
    cluster::{Allocated, Cluster, NodeId, ObjectEdit},
    custom::{Hook, Steps},
    model::pod::Pod,
    plugin::{Approver, CandidateLimits, GangSettings, KubeletRule, Plugin, Seat},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Point {
    /// Every point that a plugin has.
    #[serde(rename = "multiPoint")]
    Every,
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
    PlacementGenerate,
    PlacementScore,
    PodGroupPostFilter,
}

impl Point {
    /// Its path within a profile of the configuration file.
    pub fn field(self) -> String {
        let name = if self == Self::Every {
            "MultiPoint".to_owned()
        } else {
            format!("{self:?}")
        };
        format!("plugins.{}{}", name[..1].to_lowercase(), &name[1..])
    }
}

pub(crate) struct Enabled {
    pub name: &'static str,
    pub plugin: Arc<dyn Plugin>,
    pub weight: i64,
}

pub(crate) struct Profile {
    pub name: Arc<str>,
    pub filters: Vec<Enabled>,
    pub post_filters: Vec<Enabled>,
    pub scores: Vec<Enabled>,
    pub reserves: Vec<Enabled>,
    pub permits: Vec<Enabled>,
    pub pre_binds: Vec<Enabled>,
    pub binds: Vec<Enabled>,
    /// It is `None` if the profile has no custom plugin.
    pub custom_steps: Option<Arc<Steps>>,
    /// These come from all plugins, since no profile can switch a kubelet's rule off.
    pub kubelet_rules: Vec<Provided<KubeletRule>>,
    /// The plugin that is said to hold back a pod with a scheduling gate.
    pub gate_plugin: &'static str,
    /// The plugin that is said to post the Binding.
    pub bind_plugin: &'static str,
}

/// Something that a plugin provides, with that plugin's name.
pub(crate) struct Provided<T> {
    pub plugin: &'static str,
    pub value: T,
}

/// What the first plugin that has it provides.
fn provided<'a, T>(
    list: &'a [Enabled],
    ask: impl Fn(&'a dyn Plugin) -> Option<T>,
) -> Option<Provided<T>> {
    list.iter().find_map(|enabled| {
        Some(Provided {
            plugin: enabled.name,
            value: ask(&*enabled.plugin)?,
        })
    })
}

fn hooks(list: &[Enabled]) -> Vec<Hook> {
    list.iter()
        .filter_map(|enabled| {
            Some(Hook {
                name: enabled.name,
                plugin: enabled.plugin.custom_steps()?,
            })
        })
        .collect()
}

impl Profile {
    pub fn preemption(&self) -> Option<CandidateLimits> {
        provided(&self.post_filters, Plugin::preemption).map(|limits| limits.value)
    }

    pub fn gangs(&self) -> Option<Provided<GangSettings>> {
        provided(&self.filters, Plugin::gangs)
    }

    pub fn approver(&self) -> Option<Provided<&dyn Approver>> {
        provided(&self.permits, Plugin::approver)
    }

    pub fn allocates_devices(&self) -> bool {
        let has_one = |list: &[Enabled]| {
            list.iter()
                .any(|enabled| enabled.plugin.allocates_devices())
        };
        has_one(&self.filters) && has_one(&self.pre_binds)
    }

    pub fn holds_back(&self, pod: &Pod, cluster: &Cluster) -> bool {
        self.filters
            .iter()
            .any(|enabled| enabled.plugin.holds_back(pod, cluster))
    }

    pub fn clean_up(&self, pod: &Pod, cluster: &Cluster) -> Vec<ObjectEdit> {
        let of_plugin = |enabled: &Enabled| enabled.plugin.clean_up(pod, cluster);
        self.post_filters.iter().flat_map(of_plugin).collect()
    }

    /// Runs each plugin's reserve step for a pod that fits the node.
    pub fn reserve(&self, pod: &Pod, node: NodeId, cluster: &Cluster) -> Vec<Allocated> {
        let of_scorer = |scorer: &Enabled| scorer.plugin.preferred_devices(pod, node, cluster);
        let preferred_devices = &Vec::from_iter(self.scores.iter().flat_map(of_scorer));
        let seat = Seat {
            pod,
            node,
            cluster,
            preferred_devices,
        };

        let mut allocations = Vec::new();
        for enabled in &self.pre_binds {
            if let Some(allocation) = enabled.plugin.reserve(&seat) {
                allocations.push(Allocated {
                    plugin: enabled.name,
                    allocation,
                });
            }
        }
        allocations
    }

    /// Reserves for a pod that fits the node, and assumes it there.
    pub fn assume(&self, pod: &Arc<Pod>, node: NodeId, cluster: &mut Cluster) {
        let allocations = self.reserve(pod, node, cluster);
        cluster.assume(Arc::clone(pod), node, allocations);
    }

    pub fn gather_custom_steps(&self) -> Option<Arc<Steps>> {
        let steps = Steps {
            reserve: hooks(&self.reserves),
            permit: hooks(&self.permits),
            pre_bind: hooks(&self.pre_binds),
            bind: hooks(&self.binds),
        };

        let lists = [&steps.reserve, &steps.permit, &steps.pre_bind, &steps.bind];
        if lists.iter().all(|list| list.is_empty()) {
            return None;
        }
        Some(Arc::new(steps))
    }
}
