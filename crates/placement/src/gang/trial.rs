//! One try at placing a gang: its members are assumed in the index one by one, and taken out again.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Gang, Planner,
    plan::{Means, Placement, Plan},
};
use crate::{
    cluster::{
        Class, Cluster, NodeId, devices::wishes::ClaimsId, groups::running_gang,
        shares::team::TeamId,
    },
    diagnosis::RejectedBy,
    filters::Filters,
    model::{
        Key, Name,
        pod::{Pod, SpecId},
    },
    precedence::VictimPolicy,
    preemption::{self, Candidate, GangVictims},
};

/// How much a try that fails must find out. A diagnosis runs every filter on every node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    CountOnly,
    Diagnosis,
}

/// Why a try did not start the gang.
pub(super) struct Shortfall {
    /// How many members found room.
    pub fitting: usize,
    /// What is missing. It may be empty unless [`Detail::Diagnosis`] was asked for.
    pub message: String,
    /// The pods that it would have evicted for the members that found room.
    pub victims: Vec<Placement>,
}

/// For each kind of member, the nodes that are still worth waiting for. The last is the nearest to
/// having room.
type Prospects = FxHashMap<(SpecId, ClaimsId), Vec<NodeId>>;

/// A try that is under way.
struct Attempt<'a> {
    gang: &'a Gang,
    /// How many members may miss before the gang cannot start. `None` if too few are being tried.
    spare_members: Option<usize>,
    within: Option<&'a [NodeId]>,
    plan: Plan,
    /// The gangs that the victims belong to.
    broken_gangs: Vec<Key>,
    prospects: Prospects,
}

impl Attempt<'_> {
    /// How many more members must find room.
    fn lacking(&self) -> usize {
        self.gang.needed.saturating_sub(self.plan.placements.len())
    }

    /// Whether to look for a node for an unpinned member, after `missed` others found none.
    fn is_worth_searching(&self, means: Means, missed: usize) -> bool {
        // An optional member must not take the room that the search found for a pinned one.
        if self.gang.is_pinned && self.lacking() > 0 {
            return false;
        }
        if means == Means::FreeRoom {
            return true;
        }

        // The other means cost far more, so they serve only members that can still start the gang.
        self.lacking() > 0 && self.spare_members.is_some_and(|spare| missed <= spare)
    }
}

impl Planner<'_> {
    /// Tries the members in this order. The cluster is left as it was found.
    pub(super) fn attempt(
        &mut self,
        gang: &Gang,
        order: &[Arc<Pod>],
        within: Option<&[NodeId]>,
        means: Means,
        detail: Detail,
    ) -> Result<Plan, Shortfall> {
        let mark = self.cluster.mark();
        let mut attempt = Attempt {
            gang,
            spare_members: order.len().checked_sub(gang.needed),
            within,
            plan: Plan {
                is_ready: true,
                ..Plan::default()
            },
            broken_gangs: Vec::new(),
            prospects: Prospects::default(),
        };

        if means == Means::Waiting {
            attempt.plan.is_ready &= !self.cluster.waive_use_of_team(order.first());
        }

        let mut unplaced = self.place_each(&mut attempt, order.to_vec(), Means::FreeRoom);
        // A member that needs another one near it may fit now that the others are placed.
        unplaced = self.place_each(&mut attempt, unplaced, Means::FreeRoom);
        if means != Means::FreeRoom {
            if unplaced.iter().any(|pod| self.cluster.wants_devices(pod)) {
                attempt.plan.is_ready &= !self.cluster.assume_devices_freed();
            }
            unplaced = self.place_each(&mut attempt, unplaced, means);
        }

        let problem = if !self.has_kept_right(&attempt.plan) {
            Some(String::new())
        } else if attempt.lacking() == 0 {
            self.check_min_resources(&mut attempt, means)
        } else if detail == Detail::Diagnosis {
            let first_needed = unplaced.len().saturating_sub(attempt.lacking());
            Some(self.lack_of_room(&unplaced[first_needed..]))
        } else {
            Some(String::new())
        };

        self.cluster.waive_use_of_team(None);
        self.cluster.rewind(mark);
        match problem {
            Some(message) => Err(Shortfall {
                fitting: attempt.plan.placements.len(),
                message,
                victims: attempt.plan.victims,
            }),
            None => Ok(attempt.plan),
        }
    }

    /// Each member reclaims by its own right, and others may then have filled the room beyond that.
    fn has_kept_right(&self, plan: &Plan) -> bool {
        let cluster = &*self.cluster;
        let members = || plan.placements.iter().map(|member| &*member.pod);
        let Some(first) = members().next().filter(|_| !plan.victims.is_empty()) else {
            return true;
        };

        let policy = VictimPolicy::for_pod(first, cluster);
        let victims = plan.victims.iter().map(|victim| &*victim.pod);
        let reclaimed =
            victims.filter(|victim| !victim.terminating && !policy.preempts(victim, cluster));
        let losers: FxHashSet<TeamId> = reclaimed
            .map(|victim| cluster.shares.team_of(victim))
            .collect();

        losers.into_iter().all(|loser| {
            loser == policy.team || cluster.shares.has_kept_right(members(), policy.team, loser)
        })
    }

    /// Assumes each pod that finds a node, and returns the others.
    fn place_each(
        &mut self,
        attempt: &mut Attempt<'_>,
        pods: Vec<Arc<Pod>>,
        means: Means,
    ) -> Vec<Arc<Pod>> {
        let mut unschedulable: FxHashSet<Class> = FxHashSet::default();
        let mut missed = Vec::new();

        for pod in pods {
            let class = self.cluster.class_of(&pod);
            let pin = attempt
                .gang
                .pin(&pod)
                .and_then(|name| self.cluster.nodes.id(name));

            let node = if let Some(pin) = pin {
                self.find_pinned_node(attempt, &pod, pin, means)
            } else if attempt.is_worth_searching(means, missed.len())
                && !unschedulable.contains(&class)
            {
                self.find_node(attempt, &pod, attempt.within, means)
            } else {
                None
            };

            match node {
                Some(node) => self.assume(attempt, pod, node),
                None => {
                    unschedulable.insert(class);
                    missed.push(pod);
                }
            }
        }
        missed
    }

    /// Returns what is lacking of the PodGroup's `minResources`, once enough members have a node.
    fn check_min_resources(&self, attempt: &mut Attempt<'_>, means: Means) -> Option<String> {
        let lacking_now =
            self.lack_of_resources(attempt.gang, &attempt.plan.placements, attempt.within);
        if means != Means::Waiting {
            return lacking_now;
        }

        // A gang that may wait fails only for what even the empty cluster lacks.
        attempt.plan.is_ready &= lacking_now.is_none();
        self.lack_of_resources(attempt.gang, &[], attempt.within)
    }

    fn assume(&mut self, attempt: &mut Attempt<'_>, pod: Arc<Pod>, node: NodeId) {
        let name = self.cluster.nodes.name(node).clone();
        self.profile.assume(&pod, node, self.cluster);
        attempt.plan.placements.push(Placement { pod, node: name });
    }

    fn assume_evicted(&mut self, attempt: &mut Attempt<'_>, candidate: Candidate) {
        attempt.plan.broken_budgets += candidate.broken_budgets;

        for victim in candidate.victims {
            if let Some(gang) = running_gang(&victim, self.cluster)
                && !attempt.broken_gangs.contains(&gang)
            {
                attempt.broken_gangs.push(gang);
            }

            self.cluster.assume_gone(&victim.key);
            let node = self.cluster.nodes.name(candidate.node).clone();
            attempt.plan.victims.push(Placement { pod: victim, node });
        }
    }

    fn find_pinned_node(
        &mut self,
        attempt: &mut Attempt<'_>,
        pod: &Pod,
        pin: NodeId,
        means: Means,
    ) -> Option<NodeId> {
        // The other members' prospects are nodes to which this one may not go.
        let shared_prospects = std::mem::take(&mut attempt.prospects);
        let node = self.find_node(attempt, pod, Some(&[pin]), means);
        attempt.prospects = shared_prospects;
        node
    }

    /// Prefers the member's hinted node, then any free one, and only then uses the other means.
    fn find_node(
        &mut self,
        attempt: &mut Attempt<'_>,
        pod: &Pod,
        within: Option<&[NodeId]>,
        means: Means,
    ) -> Option<NodeId> {
        let gang = attempt.gang;
        let cluster = &*self.cluster;
        let filters = Filters::prepare(self.profile, pod, cluster).ok()?;

        if let Some(name) = gang.hints.get(&pod.key)
            && let Some(hinted) = cluster.nodes.present_id(name)
            && within.is_none_or(|nodes| nodes.contains(&hinted))
            && filters.check(hinted, &[]).is_none()
        {
            return Some(hinted);
        }

        let free = self.cycle.best(self.profile, &filters, within);
        if free.is_some() || means == Means::FreeRoom {
            return free;
        }

        attempt.plan.is_ready = false;
        if means == Means::Waiting {
            let prospects = attempt
                .prospects
                .entry((pod.spec_id(), cluster.claims_id(pod)))
                .or_insert_with(|| rank_prospects(gang, &filters, within));
            return node_to_wait_for(gang, &filters, prospects);
        }

        if pod.needs.never_preempts {
            return None;
        }
        let limits = self.profile.preemption()?;
        let nodes = resolvable_nodes(&filters, within);
        let mut search_sparing = |spared| {
            let gangs = GangVictims {
                breakable: gang.breakable.as_deref(),
                spared,
                broken: &attempt.broken_gangs,
            };
            let random = &mut self.cycle.random;
            let rejected_by = &mut RejectedBy::default();
            preemption::search(limits, &filters, &nodes, &gangs, random, rejected_by).ok()
        };

        let mut candidate = search_sparing(&gang.last_resorts);
        if candidate.is_none() && !gang.last_resorts.is_empty() {
            candidate = search_sparing(&[]);
        }
        let candidate = candidate?;
        drop(filters);

        let node = candidate.node;
        self.assume_evicted(attempt, candidate);
        Some(node)
    }
}

/// The nodes that reject the pod now, but might take it if other pods left.
fn resolvable_nodes(filters: &Filters<'_>, within: Option<&[NodeId]>) -> Vec<NodeId> {
    let mut nodes = filters.cluster.nodes.all_or(within);
    nodes.retain(|node| {
        filters
            .check(*node, &[])
            .is_some_and(|(_, rejection)| rejection.resolvable)
    });
    nodes
}

/// The node that lacks the least comes last. Among equals, one that is kept for the gang does.
fn rank_prospects(gang: &Gang, filters: &Filters<'_>, within: Option<&[NodeId]>) -> Vec<NodeId> {
    let cluster = filters.cluster;
    let kept: FxHashSet<&Name> = gang.hints.values().collect();

    let mut nodes = resolvable_nodes(filters, within);
    nodes.sort_by_cached_key(|node| {
        let millionths = (lacking_share(filters.pod, *node, cluster) * 1e6) as i64;
        (
            Reverse(millionths),
            kept.contains(cluster.nodes.name(*node)),
        )
    });
    nodes
}

/// The share of each of the pod's requests that the node does not have free, added up.
fn lacking_share(pod: &Pod, node: NodeId, cluster: &Cluster) -> f64 {
    let share = |(resource, amount): (&str, i64)| {
        let free = cluster.ledger.column(resource)[node].free();
        (1.0 - free as f64 / amount as f64).max(0.0)
    };
    pod.footprint.requests.real().map(share).sum()
}

/// The best prospect that takes the pod once its passing pods have ended. Those that would not are
/// dropped from the list.
fn node_to_wait_for(
    gang: &Gang,
    filters: &Filters<'_>,
    prospects: &mut Vec<NodeId>,
) -> Option<NodeId> {
    let will_end =
        |pod: &&Pod| !pod.footprint.is_node_bound && pod.group().as_ref() != Some(&gang.key);

    while let Some(&node) = prospects.last() {
        let pods = filters.cluster.nodes.pods(node);
        let ending: Vec<&Pod> = pods.iter().map(Arc::as_ref).filter(will_end).collect();
        if filters.check(node, &ending).is_none() {
            return Some(node);
        }
        prospects.pop();
    }
    None
}
