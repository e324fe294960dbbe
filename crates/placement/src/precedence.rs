//! The one order of pods, and the one rule for who may be evicted for whom.
//!
//! The queue, nominations, the hold of a gang and preemption all ask here, and compare no
//! priorities themselves.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    cluster::{Cluster, NodeId},
    model::pod::Pod,
};

/// How important a pod is. The least rank goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(Reverse<i32>);

impl Rank {
    pub fn of(pod: &Pod) -> Self {
        Self(Reverse(pod.priority))
    }

    /// A gang is as important as its least important member.
    pub fn of_gang(members: &[Arc<Pod>]) -> Option<Self> {
        members.iter().map(|member| Self::of(member)).max()
    }
}

pub(crate) fn outranks(pod: &Pod, other: &Pod) -> bool {
    Rank::of(pod) < Rank::of(other)
}

/// A pod's place in line. The more important pod goes first, then the rest of a gang that has
/// started, then the older pod, and then the one that we heard of first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    rank: Rank,
    is_finishing: Reverse<bool>,
    since: i64,
    pub arrival: u64,
}

impl Ticket {
    pub fn new(pod: &Pod, is_finishing: bool, arrival: u64) -> Self {
        Self {
            rank: Rank::of(pod),
            is_finishing: Reverse(is_finishing),
            since: pod.since,
            arrival,
        }
    }

    /// Whether it goes before the other by more than its age.
    pub fn outranks(self, other: Self) -> bool {
        (self.rank, self.is_finishing) < (other.rank, other.is_finishing)
    }
}

/// A gang's place in line for the hold. Gangs that have started come first, and then rank and age
/// decide.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HoldTicket {
    has_started: Reverse<bool>,
    rank: Rank,
    since: i64,
}

impl HoldTicket {
    pub fn new(members: &[Arc<Pod>], has_started: bool) -> Option<Self> {
        Some(Self {
            has_started: Reverse(has_started),
            rank: Rank::of_gang(members)?,
            since: members.iter().map(|member| member.since).min()?,
        })
    }
}

/// For each node, the nominated pods that `pod` must leave room for.
pub(crate) fn nominees_before<'a>(
    pod: &Pod,
    cluster: &'a Cluster,
) -> FxHashMap<NodeId, Vec<&'a Pod>> {
    let mut by_node: FxHashMap<NodeId, Vec<&Pod>> = FxHashMap::default();
    for (other, node) in cluster.nominees() {
        if !outranks(pod, other)
            && other.key != pod.key
            && let Some(id) = cluster.nodes.id(node)
        {
            by_node.entry(id).or_default().push(other);
        }
    }
    by_node
}

/// Which pods may be evicted for a pod or a gang: those that it outranks.
#[derive(Clone, Copy)]
pub(crate) struct VictimPolicy {
    preemptor: Rank,
}

impl VictimPolicy {
    pub fn for_pod(pod: &Pod) -> Self {
        Self {
            preemptor: Rank::of(pod),
        }
    }

    pub fn for_gang(members: &[Arc<Pod>]) -> Option<Self> {
        Rank::of_gang(members).map(|preemptor| Self { preemptor })
    }

    pub fn allows(self, victim: &Pod) -> bool {
        self.preemptor < Rank::of(victim)
    }

    /// Whether it allows any placed pod. This looks at no node.
    pub fn has_victims(self, cluster: &Cluster) -> bool {
        cluster
            .lowest_priority()
            .is_some_and(|lowest| self.preemptor < Rank(Reverse(lowest)))
    }

    pub fn victims_on(self, node: NodeId, cluster: &Cluster) -> Vec<&Pod> {
        let pods = cluster.nodes.pods(node).iter().map(Arc::as_ref);
        pods.filter(|pod| self.allows(pod)).collect()
    }
}

/// Sorts the pods on a node so that the one to spare first comes first.
pub(crate) fn sort_for_sparing(pods: &mut [&Pod]) {
    pods.sort_unstable_by_key(|&pod| (Rank::of(pod), pod.since, &pod.key));
}
