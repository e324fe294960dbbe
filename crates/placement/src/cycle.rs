//! One scheduling cycle: filter and score every node, or else diagnose and try to preempt.
//!
//! What the local plugins say of each node is kept for each kind of pod, and worked out again only
//! for the nodes that have changed since.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use windlass_api::version::Behavior;

use crate::{
    cluster::{Cluster, NodeId},
    config::{Enabled, Profile},
    diagnosis::{Diagnosis, Histogram},
    filters::Filters,
    model::pod::{Footprint, Needs, Pod},
    plugin::{Reason, Scores},
    plugins::preemption::{Candidate, DefaultPreemption, GangVictims},
};

/// How many kinds of pod are remembered.
const MEMOS: usize = 32;
const REJECTED: i64 = -1;

#[derive(Default)]
struct Memo {
    /// By node: the sum of the local scores, or `REJECTED`.
    totals: Vec<i64>,
    version: u64,
    used: u64,
    /// Held, so that the addresses in the key stay theirs.
    _shape: Option<(Arc<Needs>, Arc<Footprint>)>,
}

pub(crate) enum Verdict {
    Fits(NodeId),
    /// With the node to clear for it, if there is one.
    FitsNowhere(Diagnosis, Preemption),
}

pub(crate) enum Preemption {
    Found(Candidate),
    /// Victims are still leaving its nominated node.
    UnderWay,
    None,
}

pub(crate) struct Cycle {
    /// By the addresses of a pod's needs, which include its profile, and of its footprint.
    memos: FxHashMap<(usize, usize), Memo>,
    cycles: u64,
    pub random: fastrand::Rng,
}

impl Cycle {
    pub fn new(seed: u64) -> Self {
        Self {
            memos: FxHashMap::default(),
            cycles: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// `is_leaving` says whether a placed pod is being evicted by a scheduler.
    pub fn run(
        &mut self,
        profile: &Profile,
        pod: &Pod,
        cluster: &Cluster,
        is_leaving: impl Fn(&Pod) -> bool,
    ) -> Verdict {
        let preemption = Enabled::find::<DefaultPreemption>(&profile.post_filters)
            .filter(|_| cluster.nodes.count() > 0);
        let filters = match Filters::prepare(profile, pod, cluster) {
            Ok(filters) => filters,
            Err(refusal) => {
                let mut diagnosis = Diagnosis::of_refusal(&refusal, cluster);
                let mut reasons = Histogram::default();
                reasons.add_nodes(
                    Reason::Text("Preemption is not helpful for scheduling"),
                    cluster.nodes.count(),
                );
                diagnosis.preemption = preemption.map(|_| reasons.to_string());
                return Verdict::FitsNowhere(diagnosis, Preemption::None);
            }
        };
        let nominated = cluster
            .nomination(&pod.key)
            .and_then(|name| cluster.nodes.id(name));
        let nominated = nominated.filter(|node| cluster.nodes.get(*node).is_some());
        let objection = nominated.and_then(|node| filters.check(node, &[]));
        if let Some(node) = nominated
            .filter(|_| objection.is_none())
            .or_else(|| self.best(profile, &filters, None))
        {
            return Verdict::Fits(node);
        }
        let mut diagnosis = Diagnosis::of(&filters, profile);
        let Some(preemption) = preemption else {
            return Verdict::FitsNowhere(diagnosis, Preemption::None);
        };
        let clearing =
            nominated.filter(|_| objection.is_some_and(|(_, rejection)| rejection.curable));
        let is_victim = |other: &Arc<Pod>| other.priority < pod.priority && is_leaving(other);
        let (why, outcome) = if pod.needs.never_preempts {
            (
                Some("not eligible due to preemptionPolicy=Never.".to_owned()),
                Preemption::None,
            )
        } else if clearing.is_some_and(|node| cluster.nodes.pods(node).iter().any(is_victim)) {
            (
                Some("not eligible due to a terminating pod on the nominated node.".to_owned()),
                Preemption::UnderWay,
            )
        } else {
            match preemption.search(
                &filters,
                &diagnosis.curable,
                &GangVictims::default(),
                &mut self.random,
                &mut diagnosis.blame,
            ) {
                Ok(candidate) if cluster.has(Behavior::PreemptionSaysWhere) => {
                    let found = format!(
                        "found a potential placement for pod on node {}, preempting {} victims",
                        cluster.nodes.name(candidate.node),
                        candidate.victims.len()
                    );
                    (Some(found), Preemption::Found(candidate))
                }
                Ok(candidate) => (None, Preemption::Found(candidate)),
                Err(why) => (Some(why), Preemption::None),
            }
        };
        diagnosis.preemption = why;
        Verdict::FitsNowhere(diagnosis, outcome)
    }

    /// The nodes that pass every filter, and by node the local scores. `within` leaves out all other nodes.
    pub fn feasible(
        &mut self,
        profile: &Profile,
        filters: &Filters<'_>,
        within: Option<&[NodeId]>,
    ) -> (Vec<NodeId>, &[i64]) {
        let local = self.refresh(profile, filters);
        let mut nodes = within.map_or_else(|| Vec::from_iter(0..local.len()), <[NodeId]>::to_vec);
        let mut count = 0;
        for index in 0..nodes.len() {
            nodes[count] = nodes[index];
            count += usize::from(local[nodes[index]] != REJECTED);
        }
        nodes.truncate(count);
        filters.retain_rest(&mut nodes);
        (nodes, local)
    }

    /// One of the feasible nodes with the highest score, at random.
    pub fn best(
        &mut self,
        profile: &Profile,
        filters: &Filters<'_>,
        within: Option<&[NodeId]>,
    ) -> Option<NodeId> {
        let (mut nodes, local) = self.feasible(profile, filters, within);
        if nodes.len() < 2 {
            return nodes.first().copied();
        }
        let mut totals: Vec<i64> = nodes.iter().map(|node| local[*node]).collect();
        for own in profile
            .scores
            .iter()
            .filter(|own| !own.plugin.scores_locally())
        {
            // A score that is the same everywhere decides nothing.
            if let scores @ Scores::Each(_) = own.plugin.score(filters.pod, filters.cluster, &nodes)
            {
                scores.add_to(&mut totals, own.weight);
            }
        }
        let highest = totals.iter().copied().max()?;
        let mut ties = 0;
        for (index, total) in totals.iter().enumerate() {
            nodes[ties] = nodes[index];
            ties += usize::from(*total == highest);
        }
        Some(nodes[self.random.usize(..ties)])
    }

    fn refresh(&mut self, profile: &Profile, filters: &Filters<'_>) -> &[i64] {
        let (pod, cluster) = (filters.pod, filters.cluster);
        let key = pod.build();
        if self.memos.len() >= MEMOS && !self.memos.contains_key(&key) {
            let oldest = self.memos.values().map(|memo| memo.used).min();
            self.memos.retain(|_, memo| Some(memo.used) != oldest);
        }
        let shape = || Some((Arc::clone(&pod.needs), Arc::clone(&pod.footprint)));
        let memo = self.memos.entry(key).or_insert_with(|| Memo {
            _shape: shape(),
            ..Memo::default()
        });
        self.cycles += 1;
        memo.used = self.cycles;
        memo.totals.resize(cluster.nodes.slots(), REJECTED);
        let mut nodes =
            cluster.changed_since(std::mem::replace(&mut memo.version, cluster.version()));
        nodes.iter().for_each(|node| memo.totals[*node] = REJECTED);
        nodes.retain(|node| cluster.nodes.present().contains(*node));
        filters.retain_local(&mut nodes);
        let mut totals = vec![0; nodes.len()];
        for own in profile
            .scores
            .iter()
            .filter(|own| own.plugin.scores_locally())
        {
            own.plugin
                .score(pod, cluster, &nodes)
                .add_to(&mut totals, own.weight);
        }
        nodes
            .into_iter()
            .zip(totals)
            .for_each(|(node, total)| memo.totals[node] = total);
        &memo.totals
    }
}
