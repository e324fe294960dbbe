//! The one order of pods, and the one rule for who may be evicted for whom.
//!
//! The queue, nominations, the hold of a gang and preemption all ask here, and compare no
//! priorities themselves. Priority counts within a team. With no Queue, all pods are in one.

use std::{cmp::Reverse, sync::Arc};

use smallvec::SmallVec;
use windlass_api::v1alpha1::Reclaim;

use crate::{
    cluster::{
        Cluster, NodeId,
        shares::{Hold, limits::Headroom, team::TeamId},
    },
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

pub(crate) fn outranks(pod: &Pod, other: &Pod, cluster: &Cluster) -> bool {
    Rank::of(pod) < Rank::of(other) && cluster.shares.team_of(pod) == cluster.shares.team_of(other)
}

/// Whether a pod may take the room that is being cleared or kept for another on a node. Apart from
/// priority, only a gang's hold gives way: to a pod for which others have been evicted there, and to
/// a guaranteed pod of another team, or of its own if the gang would borrow.
pub(crate) fn displaces(pod: &Pod, nominee: &Pod, node: NodeId, cluster: &Cluster) -> bool {
    if outranks(pod, nominee, cluster) {
        return true;
    }
    let shares = &cluster.shares;
    let Some(hold) = hold_against(pod, nominee, cluster) else {
        return false;
    };
    if cluster.node_cleared_for(pod) == Some(cluster.nodes.name(node)) {
        return true;
    }

    // A gang that its team's guarantee can hold is not starved by the team's small pods.
    let is_of_other_team = shares.team_of(pod) != shares.team_of(nominee);
    (is_of_other_team || hold.exceeds_guarantee) && cluster.is_guaranteed_on(pod, node)
}

/// What the limits of the pod's team leave for it, if there are any.
pub(crate) fn headroom<'a>(pod: &Pod, cluster: &'a Cluster) -> Option<Headroom<'a>> {
    Headroom::of(pod, cluster, |nominee| {
        let gives_way = |hold: &Hold| {
            cluster.node_cleared_for(pod).is_some()
                || (hold.exceeds_guarantee && cluster.may_be_guaranteed(pod))
        };
        outranks(pod, nominee, cluster)
            || hold_against(pod, nominee, cluster).is_some_and(gives_way)
    })
}

/// The hold, if the nominee is of that gang and the pod is not.
fn hold_against<'a>(pod: &Pod, nominee: &Pod, cluster: &'a Cluster) -> Option<&'a Hold> {
    let hold = cluster.shares.hold_for(nominee)?;
    cluster.shares.hold_for(pod).is_none().then_some(hold)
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

pub(crate) type Nominees<'a> = SmallVec<[&'a Pod; 2]>;

/// The pods that are nominated for a node, and that `pod` must leave room for.
pub(crate) fn nominees_before<'a>(pod: &Pod, node: NodeId, cluster: &'a Cluster) -> Nominees<'a> {
    if !cluster.nodes.has_nominees(node) {
        return Nominees::new();
    }

    let nominees = cluster.nodes.nominees(node).iter().map(Arc::as_ref);
    nominees
        .filter(|other| other.key != pod.key && !displaces(pod, other, node, cluster))
        .collect()
}

/// Which pods may at most be evicted for a pod or a gang: those of a lower priority, and if it may
/// reclaim, those of other teams. `victims` applies the guarantees to these.
#[derive(Clone, Copy)]
pub(crate) struct VictimPolicy {
    preemptor: Rank,
    pub team: TeamId,
    pub may_reclaim: bool,
}

impl VictimPolicy {
    pub fn for_pod(pod: &Pod, cluster: &Cluster) -> Self {
        Self {
            preemptor: Rank::of(pod),
            team: cluster.shares.team_of(pod),
            may_reclaim: cluster.may_reclaim(pod),
        }
    }

    pub fn for_gang(members: &[Arc<Pod>], cluster: &Cluster) -> Option<Self> {
        Some(Self {
            preemptor: Rank::of_gang(members)?,
            team: cluster.shares.team_of(members.first()?),
            may_reclaim: members.iter().any(|member| cluster.may_reclaim(member)),
        })
    }

    pub fn outranks(self, victim: &Pod) -> bool {
        self.preemptor < Rank::of(victim)
    }

    /// Whether priority is ground enough. It is not against another team that evens out shares,
    /// which would only take the room back.
    pub fn preempts(self, victim: &Pod, cluster: &Cluster) -> bool {
        let team = cluster.shares.team_of(victim);
        self.outranks(victim)
            && (team == self.team
                || cluster.shares.teams()[team].rules.reclaim != Reclaim::FairShare)
    }

    pub fn allows(self, victim: &Pod, cluster: &Cluster) -> bool {
        self.outranks(victim) || (self.may_reclaim && cluster.shares.team_of(victim) != self.team)
    }

    /// Whether a nominated pod should wait for this one to leave its node. With Queues that is any
    /// victim: a right to reclaim can end meanwhile, and the nominees of two teams can count on
    /// each other's victims.
    pub fn awaits(self, victim: &Pod, cluster: &Cluster) -> bool {
        cluster.is_being_evicted(victim) && (self.outranks(victim) || cluster.shares.is_active())
    }

    /// Whether any placed pod has a lower priority. This looks at no node.
    pub fn outranks_any(self, cluster: &Cluster) -> bool {
        cluster
            .lowest_priority()
            .is_some_and(|lowest| self.preemptor < Rank(Reverse(lowest)))
    }

    pub fn has_victims(self, cluster: &Cluster) -> bool {
        self.may_reclaim || self.outranks_any(cluster)
    }

    pub fn outranked_on(self, node: NodeId, cluster: &Cluster) -> Vec<&Pod> {
        let pods = cluster.nodes.pods(node).iter().map(Arc::as_ref);
        pods.filter(|pod| self.outranks(pod)).collect()
    }
}

/// Sorts the pods on a node so that the one to spare first comes first.
pub(crate) fn sort_for_sparing(pods: &mut [&Pod]) {
    pods.sort_unstable_by_key(|&pod| (Rank::of(pod), pod.since, &pod.key));
}
