//! The shape of a plugin: prepare once for a pod, then answer for each node.

use std::{fmt, sync::Arc, time::Duration};

use smallvec::{SmallVec, smallvec};

pub(crate) use crate::cluster::Event;
use crate::{
    approval::ApprovalStep,
    cluster::{Allocation, Cluster, Kind, NodeId, ObjectEdit},
    custom::CustomPlugin,
    model::{device::DeviceId, excerpt::Reach, node::Node, pod::Pod, taint::Taint},
};

pub(crate) const MAX_SCORE: i64 = 100;

pub(crate) trait Plugin: Send + Sync + 'static {
    fn filter<'a>(&'a self, _pod: &'a Pod, _cluster: &'a Cluster) -> Prepared<'a> {
        Ok(None)
    }

    /// Scores the nodes that passed every filter, from 0 to [`MAX_SCORE`].
    fn score(&self, _pod: &Pod, _cluster: &Cluster, _nodes: &[NodeId]) -> Scores {
        Scores::Skipped
    }

    /// Whether the filter reads only the pod's footprint, needs and claims, and the one node with its
    /// pods and devices. Its answers are then kept until that node changes.
    fn filters_locally(&self) -> bool {
        false
    }

    /// Whether its scores are local in the same way. They cannot depend on other nodes' scores.
    fn scores_locally(&self) -> bool {
        false
    }

    /// The parts of pods' and nodes' JSON that it needs in their excerpts.
    fn reach(&self) -> Reach {
        Reach::default()
    }

    /// Whether an event could undo this plugin's rejection of a pod.
    fn may_help(&self, _pod: &Pod, _event: &Event<'_>, _cluster: &Cluster) -> bool {
        false
    }

    /// Chooses what else the pod gets on a node that it fits. This runs for the plugins at PreBind,
    /// and for gangs and trials too, so it changes nothing itself.
    fn reserve(&self, _seat: &Seat<'_>) -> Option<Arc<dyn Allocation>> {
        None
    }

    /// At Score, the devices of the chosen node that the pod had best get.
    fn preferred_devices(&self, _pod: &Pod, _node: NodeId, _cluster: &Cluster) -> Vec<DeviceId> {
        Vec::new()
    }

    /// Without such a plugin at Filter and at PreBind, a pod that needs devices is refused.
    fn allocates_devices(&self) -> bool {
        false
    }

    /// Whether the pod waits for something that is about to be made. It is then not tried, and its
    /// status says nothing, so that no autoscaler acts on it.
    fn holds_back(&self, _pod: &Pod, _cluster: &Cluster) -> bool {
        false
    }

    /// At PostFilter, what frees that which a pod has been given and cannot use.
    fn clean_up(&self, _pod: &Pod, _cluster: &Cluster) -> Vec<ObjectEdit> {
        Vec::new()
    }

    /// The kinds whose changes can make one of its allocations ready, or make it fail.
    fn awaited_kinds(&self) -> &'static [Kind] {
        &[]
    }

    /// The changes that would together remove one of its reasons, if it has advice to give.
    fn remedy(&self, _pod: &Pod, _node: &Node, _reason: Reason<'_>) -> Option<Vec<String>> {
        None
    }

    /// Whether a kubelet repeats its filter for a pod that names its node.
    fn is_kubelet_check(&self) -> bool {
        false
    }

    /// If its filter keeps a pod to the nodes that the pod's affinity names, the other nodes are
    /// rejected for this reason before any filter looks at them.
    fn reason_for_unnamed_nodes(&self) -> Option<&'static str> {
        None
    }

    /// At PostFilter, it switches preemption on.
    fn preemption(&self) -> Option<CandidateLimits> {
        None
    }

    /// At Filter, it has the members of a PodGroup placed together.
    fn gangs(&self) -> Option<GangSettings> {
        None
    }

    /// At Filter in any profile, it has the Queues read, which then order all pods.
    fn reads_queues(&self) -> bool {
        false
    }

    /// At Permit, it has pods wait for approval.
    fn approver(&self) -> Option<&dyn Approver> {
        None
    }

    /// Its steps that the scheduler runs between the decision and the bind.
    fn custom_steps(&self) -> Option<Arc<dyn CustomPlugin>> {
        None
    }

    /// Whether it only stands for a plugin that this program was built without.
    fn is_stand_in(&self) -> bool {
        false
    }
}

/// A pod, and the node that has been chosen for it.
pub(crate) struct Seat<'a> {
    pub pod: &'a Pod,
    pub node: NodeId,
    pub cluster: &'a Cluster,
    pub preferred_devices: &'a [DeviceId],
}

/// Why a kubelet refuses a pod that names `node_name`, whatever the scheduler's profile is.
pub(crate) type KubeletRule = fn(pod: &Pod, node_name: &str, node: &Node) -> Option<&'static str>;

/// The search for victims may stop once it has this share of the nodes, and at least this many.
#[derive(Clone, Copy)]
pub(crate) struct CandidateLimits {
    pub percentage: i64,
    pub absolute: i64,
}

#[derive(Clone, Copy)]
pub(crate) struct GangSettings {
    /// Freed room is kept for a gang that has waited this long.
    pub hold_after: Duration,
}

pub(crate) trait Approver {
    fn selects(&self, pod: &Pod, cluster: &Cluster) -> bool;

    fn step(&self) -> ApprovalStep;
}

/// Why a plugin lets the pod onto no node at all, in the words of the pod's condition.
pub(crate) struct Unschedulable(pub String);

/// No filter, if the plugin has nothing to say about this pod; an error, if no node will do.
pub(crate) type Prepared<'a> = Result<Option<Box<dyn Filter<'a> + 'a>>, Unschedulable>;

/// Makes a filter of a plain predicate.
pub(crate) fn predicate<'a>(
    check: impl Fn(NodeId, WhatIf<'_>) -> Option<Rejection<'a>> + 'a,
) -> Prepared<'a> {
    Ok(Some(Box::new(check)))
}

pub(crate) trait Filter<'a> {
    fn check(&self, node: NodeId, what_if: WhatIf<'_>) -> Option<Rejection<'a>>;

    /// Why it rejects a node, if it knows more than its reasons say.
    fn detail(&self, _node: NodeId, _what_if: WhatIf<'_>) -> Option<String> {
        None
    }

    /// Keeps the nodes that pass as they are.
    fn retain(&self, nodes: &mut Vec<NodeId>) {
        nodes.retain(|node| self.check(*node, WhatIf::default()).is_none());
    }
}

/// As `Vec::retain`, but with no branch, since it runs over every node for every pod.
#[inline]
pub(crate) fn retain_nodes(nodes: &mut Vec<NodeId>, passes: impl Fn(NodeId) -> bool) {
    let all = &mut nodes[..];
    let mut count = 0;
    for index in 0..all.len() {
        let node = all[index];
        all[count] = node;
        count += usize::from(passes(node));
    }
    nodes.truncate(count);
}

impl<'a, F: Fn(NodeId, WhatIf<'_>) -> Option<Rejection<'a>>> Filter<'a> for F {
    #[inline]
    fn check(&self, node: NodeId, what_if: WhatIf<'_>) -> Option<Rejection<'a>> {
        self(node, what_if)
    }
}

/// Pods to think of as gone from the node in question, or as added to it.
#[derive(Clone, Copy, Default)]
pub(crate) struct WhatIf<'a> {
    pub removed: &'a [&'a Pod],
    pub added: &'a [&'a Pod],
    /// The pods that have ended have also given back what they still hold, such as devices.
    pub is_later: bool,
}

impl<'a> WhatIf<'a> {
    pub fn without(removed: &'a [&'a Pod]) -> Self {
        Self {
            removed,
            ..Self::default()
        }
    }

    pub fn is_empty(self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    /// The change in a sum over the node's pods.
    #[inline]
    pub fn change(self, of: impl Fn(&Pod) -> i64) -> i64 {
        let sum = |pods: &[&Pod]| pods.iter().map(|pod| of(pod)).fold(0, i64::saturating_add);
        sum(self.added) - sum(self.removed)
    }

    /// The pods that the node would have.
    pub fn pods(self, cluster: &'a Cluster, node: NodeId) -> impl Iterator<Item = &'a Pod> {
        let present = cluster.nodes.pods(node).iter().map(|pod| &**pod);
        let staying =
            present.filter(move |pod| !self.removed.iter().any(|gone| std::ptr::eq(*gone, *pod)));
        staying.chain(self.added.iter().copied())
    }
}

pub(crate) struct Rejection<'a> {
    pub reasons: SmallVec<[Reason<'a>; 2]>,
    /// Whether evicting pods from the node could change the answer.
    pub resolvable: bool,
}

impl<'a> Rejection<'a> {
    #[inline]
    pub fn resolvable(reason: &'a str) -> Self {
        Self {
            reasons: smallvec![Reason::Text(reason)],
            resolvable: true,
        }
    }

    #[inline]
    pub fn unresolvable(reason: &'a str) -> Self {
        Self {
            resolvable: false,
            ..Self::resolvable(reason)
        }
    }
}

/// Prints in kube-scheduler's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reason<'a> {
    Text(&'a str),
    Taint(&'a Taint),
    Short {
        resource: &'a str,
        missing: i64,
    },
    /// The node lacks the CSI driver of this name.
    NoDriver(&'a str),
    /// The node's devices fall short of the claims, by about this many millionths.
    Devices {
        shortfall: u64,
    },
}

impl fmt::Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Taint(_) => f.write_str("node(s) had untolerated taint(s)"),
            Self::NoDriver(driver) => write!(f, "{driver} CSI driver is not installed on the node"),
            Self::Devices { .. } => f.write_str("cannot allocate all claims"),
            Self::Short {
                resource: "pods", ..
            } => f.write_str("Too many pods"),
            Self::Short { resource, .. } => write!(f, "Insufficient {resource}"),
        }
    }
}

pub(crate) enum Scores {
    Skipped,
    Same(i64),
    /// One score for each node, in the order of the nodes.
    Each(Vec<i64>),
}

impl Scores {
    /// Scales counts so that the highest is [`MAX_SCORE`], or with `reverse`, 0.
    pub fn normalized(mut counts: Vec<i64>, reverse: bool) -> Self {
        let highest = counts.iter().copied().max().unwrap_or(0).max(1);
        for count in &mut counts {
            let scaled = MAX_SCORE * *count / highest;
            *count = if reverse { MAX_SCORE - scaled } else { scaled };
        }
        Self::Each(counts)
    }

    /// Adds `weight` times these scores to each node's total.
    pub fn add_to(&self, totals: &mut [i64], weight: i64) {
        match self {
            Self::Skipped => {}
            Self::Same(score) => {
                for total in totals {
                    *total += score * weight;
                }
            }
            Self::Each(scores) => {
                for (total, score) in totals.iter_mut().zip(scores) {
                    *total += score * weight;
                }
            }
        }
    }
}
