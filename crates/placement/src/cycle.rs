//! One scheduling cycle: filter and score every node, or else diagnose and try to preempt.
//!
//! What the local plugins say of each node is kept for each kind of pod, and worked out again only
//! for the nodes that have changed since.

use std::{num::NonZero, sync::Arc};

use lru::LruCache;
use rustc_hash::FxBuildHasher;
use windlass_api::version::Behavior;

use crate::{
    cluster::{Cluster, NodeId, devices::wishes::ClaimsId},
    diagnosis::{Diagnosis, Histogram},
    filters::Filters,
    model::pod::{Footprint, Needs, Pod, SpecId},
    plugin::{CandidateLimits, Reason, Scores, retain_nodes},
    precedence::VictimPolicy,
    preemption::{self, Candidate, GangVictims},
    profile::Profile,
};

/// How many kinds of pod are remembered.
const MEMOS: NonZero<usize> = NonZero::new(32).unwrap();
const REJECTED: i64 = -1;

#[derive(Default)]
struct Memo {
    /// For each node, the sum of the local scores, or `REJECTED`.
    totals: Vec<i64>,
    version: u64,
    /// The memo holds these so that no other value can take the addresses in its key.
    _shape: Option<(Arc<Needs>, Arc<Footprint>)>,
}

pub(crate) enum ScheduleResult {
    Fits(NodeId),
    /// The pod is unschedulable, unless preemption has found a node to clear.
    FitsNowhere(Diagnosis, Preemption),
}

pub(crate) enum Preemption {
    Found(Box<Candidate>),
    /// Victims are still leaving its nominated node.
    UnderWay,
    None,
}

pub(crate) struct Cycle {
    /// A pod's needs include its profile, so the profiles share no memo.
    memos: LruCache<(SpecId, ClaimsId), Memo, FxBuildHasher>,
    pub random: fastrand::Rng,
}

impl Cycle {
    pub fn new(seed: u64) -> Self {
        Self {
            memos: LruCache::with_hasher(MEMOS, FxBuildHasher),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn run(&mut self, profile: &Profile, pod: &Pod, cluster: &Cluster) -> ScheduleResult {
        let preemption = if cluster.nodes.count() > 0 {
            profile.preemption()
        } else {
            None
        };

        let filters = match Filters::prepare(profile, pod, cluster) {
            Ok(filters) => filters,
            Err(refusal) => {
                let mut diagnosis = Diagnosis::of_refusal(&refusal, cluster);
                if preemption.is_some() {
                    let reason = Reason::Text("Preemption is not helpful for scheduling");
                    let mut reasons = Histogram::default();
                    reasons.add_nodes(reason, cluster.nodes.count());
                    diagnosis.preemption = Some(reasons.to_string());
                }
                return ScheduleResult::FitsNowhere(diagnosis, Preemption::None);
            }
        };

        // A pod takes its nominated node if it can, whatever the others would score.
        let mut node_being_cleared = None;
        if let Some(name) = cluster.nomination(&pod.key)
            && let Some(node) = cluster.nodes.present_id(name)
        {
            match filters.check(node, &[]) {
                None => return ScheduleResult::Fits(node),
                Some((_, rejection)) if rejection.resolvable => node_being_cleared = Some(node),
                Some(_) => {}
            }
        }
        if let Some(node) = self.best(profile, &filters, None) {
            return ScheduleResult::Fits(node);
        }

        let mut diagnosis = Diagnosis::of(&filters);
        let outcome = match preemption {
            Some(limits) => self.preempt(limits, &filters, node_being_cleared, &mut diagnosis),
            None => Preemption::None,
        };
        // A pod for which a node is being cleared needs no hint of another.
        if matches!(outcome, Preemption::None) {
            diagnosis.find_closest(&filters, profile);
        }
        ScheduleResult::FitsNowhere(diagnosis, outcome)
    }

    /// Looks for a node to clear, and adds to the diagnosis what kube-scheduler would say of that.
    fn preempt(
        &mut self,
        limits: CandidateLimits,
        filters: &Filters<'_>,
        node_being_cleared: Option<NodeId>,
        diagnosis: &mut Diagnosis,
    ) -> Preemption {
        let Filters { pod, cluster, .. } = filters;
        let policy = VictimPolicy::for_pod(pod, cluster);
        let is_victim = |other: &Arc<Pod>| policy.awaits(other, cluster);
        let has_victims = |node| {
            cluster.nodes.pods(node).iter().any(is_victim)
                || cluster.is_freeing_devices_for(pod, node)
        };
        if pod.needs.never_preempts {
            diagnosis.preemption = Some("not eligible due to preemptionPolicy=Never.".to_owned());
            return Preemption::None;
        }
        if node_being_cleared.is_some_and(has_victims) {
            let why = "not eligible due to a terminating pod on the nominated node.";
            diagnosis.preemption = Some(why.to_owned());
            return Preemption::UnderWay;
        }

        let found = preemption::search(
            limits,
            filters,
            &diagnosis.resolvable,
            &GangVictims::default(),
            &mut self.random,
            &mut diagnosis.rejected_by,
        );
        let candidate = match found {
            Ok(candidate) => candidate,
            Err(reasons) => {
                diagnosis.preemption = Some(reasons.to_string());
                return Preemption::None;
            }
        };

        if cluster.has(Behavior::PreemptionSaysWhere) {
            diagnosis.preemption = Some(format!(
                "found a potential placement for pod on node {}, preempting {} victims",
                cluster.nodes.name(candidate.node),
                candidate.victims.len()
            ));
        }
        Preemption::Found(Box::new(candidate))
    }

    /// The nodes that pass every filter. `within` leaves out all other nodes.
    pub fn feasible(
        &mut self,
        profile: &Profile,
        filters: &Filters<'_>,
        within: Option<&[NodeId]>,
    ) -> Vec<NodeId> {
        passing(self.refresh(profile, filters), filters, within)
    }

    /// One of the feasible nodes with the highest score, at random.
    pub fn best(
        &mut self,
        profile: &Profile,
        filters: &Filters<'_>,
        within: Option<&[NodeId]>,
    ) -> Option<NodeId> {
        let local_totals = self.refresh(profile, filters);
        let mut nodes = passing(local_totals, filters, within);
        avoid_held_room(&mut nodes, filters);
        if nodes.len() < 2 {
            return nodes.first().copied();
        }

        let mut totals: Vec<i64> = nodes.iter().map(|node| local_totals[*node]).collect();
        for scorer in &profile.scores {
            if scorer.plugin.scores_locally() {
                continue;
            }
            let scores = scorer.plugin.score(filters.pod, filters.cluster, &nodes);
            // A score that is the same everywhere decides nothing.
            if matches!(scores, Scores::Each(_)) {
                scores.add_to(&mut totals, scorer.weight);
            }
        }

        // The winners move to the front. The loop has no branch, since it runs over every node.
        let highest = totals.iter().copied().max()?;
        let mut ties = 0;
        for (index, total) in totals.iter().enumerate() {
            nodes[ties] = nodes[index];
            ties += usize::from(*total == highest);
        }
        Some(nodes[self.random.usize(..ties)])
    }

    /// Brings the pod's memo up to date, and returns its totals.
    fn refresh(&mut self, profile: &Profile, filters: &Filters<'_>) -> &[i64] {
        let cluster = filters.cluster;
        let memo = self.memo(filters.pod, cluster);
        memo.totals.resize(cluster.nodes.slots(), REJECTED);

        let mut nodes = cluster.changed_since(memo.version);
        memo.version = cluster.version();
        for node in &nodes {
            memo.totals[*node] = REJECTED;
        }
        if cluster.nodes.count() < cluster.nodes.slots() {
            nodes.retain(|node| cluster.nodes.present().contains(*node));
        }
        filters.retain_local(&mut nodes);

        let mut totals = vec![0; nodes.len()];
        for scorer in &profile.scores {
            if scorer.plugin.scores_locally() {
                let scores = scorer.plugin.score(filters.pod, cluster, &nodes);
                scores.add_to(&mut totals, scorer.weight);
            }
        }

        for (node, total) in nodes.into_iter().zip(totals) {
            memo.totals[node] = total;
        }
        &memo.totals
    }

    /// The memo for pods like this one. A new one may push out the least recently used.
    fn memo(&mut self, pod: &Pod, cluster: &Cluster) -> &mut Memo {
        self.memos
            .get_or_insert_mut((pod.spec_id(), cluster.claims_id(pod)), || Memo {
                _shape: Some((Arc::clone(&pod.needs), Arc::clone(&pod.footprint))),
                ..Memo::default()
            })
    }
}

/// The nodes that no local filter has rejected, and that pass the other filters too.
fn passing(local_totals: &[i64], filters: &Filters<'_>, within: Option<&[NodeId]>) -> Vec<NodeId> {
    let mut nodes = match within {
        Some(nodes) => nodes.to_vec(),
        None => Vec::from_iter(0..local_totals.len()),
    };

    retain_nodes(&mut nodes, |node| local_totals[node] != REJECTED);
    filters.retain_rest(&mut nodes);
    nodes
}

/// A guaranteed pod takes the room that is kept for a gang only if it has no other.
fn avoid_held_room(nodes: &mut Vec<NodeId>, filters: &Filters<'_>) {
    let Filters { pod, cluster, .. } = filters;
    if cluster.shares.hold.is_none() || !cluster.may_be_guaranteed(pod) {
        return;
    }

    let is_open = |node: &NodeId| filters.spares_held_room(*node);
    if nodes.iter().any(is_open) {
        nodes.retain(is_open);
    }
}
