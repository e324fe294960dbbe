//! Finds the node on which evicting the least would make room for a pod.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    cluster::{Cluster, NodeId, groups::running_gang},
    diagnosis::{Histogram, RejectedBy},
    filters::Filters,
    model::{Key, pod::Pod},
    plugin::{CandidateLimits, Reason},
    precedence::{Rank, VictimPolicy, sort_for_sparing},
    victims::{Category, Victims},
};

pub(crate) struct Candidate {
    pub node: NodeId,
    /// The most important victim comes first.
    pub victims: Vec<Arc<Pod>>,
    pub broken_budgets: usize,
    broken_gangs: usize,
    gang_members: usize,
    reclaimed: Reclaimed,
}

/// What a reclaim costs. It is the same for all candidates of a pod that does not reclaim.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Reclaimed {
    own_victims: usize,
    whole_gangs: usize,
    /// How much of the cluster the victims have that are not leaving anyway.
    size: u64,
    share_of_team: Reverse<u64>,
}

impl Reclaimed {
    fn of(pods: &[&Pod], whole_gangs: usize, victims: &Victims<'_>, cluster: &Cluster) -> Self {
        let staying = pods.iter().filter(|pod| !victims.is_leaving(pod));
        let shares = pods
            .iter()
            .map(|pod| victims.dispensability(pod).share_of_team);

        Self {
            own_victims: staying
                .clone()
                .filter(|pod| !victims.is_of_other_team(pod))
                .count(),
            whole_gangs,
            size: staying
                .map(|pod| cluster.shares.size_of(pod))
                .fold(0, u64::saturating_add),
            share_of_team: Reverse(shares.min().unwrap_or(0)),
        }
    }
}

/// How members of running gangs count as victims.
#[derive(Default)]
pub(crate) struct GangVictims<'a> {
    /// If this is given, no other gang may lose a member.
    pub breakable: Option<&'a [Key]>,
    /// The pods of these categories stay.
    pub spared: &'a [Category],
    /// These lose members anyway, so one more does no further harm.
    pub broken: &'a [Key],
}

impl GangVictims<'_> {
    pub fn allows(&self, pod: &Pod, cluster: &Cluster) -> bool {
        if !self.spared.is_empty() && self.spared.contains(&Category::of(pod, cluster)) {
            return false;
        }
        let Some(breakable) = self.breakable else {
            return true;
        };
        running_gang(pod, cluster).is_none_or(|key| breakable.contains(&key))
    }

    fn intact_gang(&self, pod: &Pod, cluster: &Cluster) -> Option<Key> {
        running_gang(pod, cluster).filter(|key| !self.broken.contains(key))
    }
}

/// What evicting a candidate's victims costs. The fields are compared in their order, which is
/// kube-scheduler's, with reclaims and gangs as our additions.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Harm {
    broken_budgets: usize,
    reclaimed: Reclaimed,
    broken_gangs: usize,
    gang_members: usize,
    highest_priority: Option<i32>,
    priority_sum: i64,
    victims: usize,
    /// The later the most important victim started, the less work is lost.
    start: Reverse<Option<i64>>,
}

impl Candidate {
    fn harm(&self) -> Harm {
        // No priority may count as negative, or more victims would seem to cost less.
        let priorities = self
            .victims
            .iter()
            .map(|pod| i64::from(pod.priority) + (1 << 31));
        let most_important = self.victims.first();

        Harm {
            broken_budgets: self.broken_budgets,
            reclaimed: self.reclaimed,
            broken_gangs: self.broken_gangs,
            gang_members: self.gang_members,
            highest_priority: most_important.map(|pod| pod.priority),
            priority_sum: priorities.sum(),
            victims: self.victims.len(),
            start: Reverse(most_important.map(|pod| pod.since)),
        }
    }
}

/// Searches `nodes`, from a random one on. Without a candidate, it says why in stock words.
pub(crate) fn search<'a>(
    limits: CandidateLimits,
    filters: &Filters<'a>,
    nodes: &[NodeId],
    gangs: &GangVictims<'_>,
    random: &mut fastrand::Rng,
    rejected_by: &mut RejectedBy,
) -> Result<Candidate, Histogram<'a>> {
    let cluster = filters.cluster;
    let percentage = nodes.len() as i64 * limits.percentage / 100;
    let enough = percentage.max(limits.absolute);

    let start = random.usize(..=nodes.len());
    let policy = VictimPolicy::for_pod(filters.pod, cluster);
    let (before, after) = if policy.has_victims(cluster) {
        nodes.split_at(start)
    } else {
        Default::default()
    };

    let mut candidates = Vec::new();
    let mut reasons = Histogram::default();
    let mut has_harmless = false;
    for &node in after.iter().chain(before) {
        let victims = Victims::new(filters.pod, node, policy, cluster);
        let fits = |removed: &[&Pod]| filters.check_later(node, removed).map_or(Ok(()), Err);

        let evictable = match victims.choose(
            possible_victims(filters, node, policy, &victims, gangs),
            fits,
        ) {
            Ok(evictable) => evictable,
            Err(None) => continue,
            Err(Some((filter, rejection))) => {
                rejected_by.add(filter);
                reasons.add(&rejection);
                continue;
            }
        };

        let candidate = spare_most(filters, node, evictable, &victims, gangs);
        has_harmless |= candidate.broken_budgets == 0 && candidate.gang_members == 0;
        candidates.push(candidate);
        if has_harmless && candidates.len() as i64 >= enough {
            break;
        }
    }

    if let Some(best) = candidates.into_iter().min_by_key(Candidate::harm) {
        return Ok(best);
    }

    let no_victims = Reason::Text("No preemption victims found for incoming pod");
    reasons.add_nodes(no_victims, nodes.len() - reasons.nodes());
    let not_helpful = Reason::Text("Preemption is not helpful for scheduling");
    reasons.add_nodes(not_helpful, cluster.nodes.count() - nodes.len());
    Err(reasons)
}

/// The node's possible victims, apart from the pod's own gang and gangs that must be spared.
fn possible_victims<'a>(
    filters: &Filters<'a>,
    node: NodeId,
    policy: VictimPolicy,
    victims: &Victims<'_>,
    gangs: &GangVictims<'_>,
) -> Vec<&'a Pod> {
    let is_possible = |pod: &&Pod| {
        policy.outranks(pod) || (victims.right.is_some() && victims.is_of_other_team(pod))
    };
    let on_node = filters.cluster.nodes.pods(node).iter().map(Arc::as_ref);

    let mut pods = Vec::from_iter(on_node.filter(is_possible));
    if let Some(gang) = filters.pod.group() {
        pods.retain(|other| other.group().as_ref() != Some(&gang));
    }
    pods.retain(|victim| gangs.allows(victim, filters.cluster));
    pods
}

/// Puts pods back, the protected and important first, for as long as the new pod still fits.
fn spare_most<'a>(
    filters: &Filters<'a>,
    node: NodeId,
    mut evictable: Vec<&'a Pod>,
    choice: &Victims<'a>,
    gangs: &GangVictims<'_>,
) -> Candidate {
    let cluster = filters.cluster;
    sort_for_sparing(&mut evictable);
    let (protected, mut others) = split_by_budget(&evictable, cluster);
    // The members of a gang are put back in a row, so that the victims are of few gangs.
    others.sort_by_cached_key(|pod| {
        let gang = gangs.intact_gang(pod, cluster);
        (
            choice.dispensability(pod),
            gang.is_none(),
            Rank::of(pod),
            gang,
        )
    });

    let mut removed = evictable;
    let mut broken_budgets = 0;
    for (index, pod) in protected.iter().chain(&others).enumerate() {
        removed.retain(|other| !std::ptr::eq(*other, *pod));
        if filters.check_later(node, &removed).is_some() {
            removed.push(pod);
            broken_budgets += usize::from(index < protected.len());
        }
    }

    let whole_gangs = choice.complete_gangs(&mut removed);
    sort_for_sparing(&mut removed);
    if whole_gangs > 0 {
        broken_budgets = split_by_budget(&removed, cluster).0.len();
    }
    let reclaimed = match choice.right {
        Some(_) => Reclaimed::of(&removed, whole_gangs, choice, cluster),
        None => Reclaimed::default(),
    };

    let victims = removed
        .iter()
        .filter_map(|pod| Some(Arc::clone(&cluster.placed(&pod.key)?.0)))
        .collect();
    let hit: Vec<Key> = removed
        .iter()
        .filter_map(|pod| gangs.intact_gang(pod, cluster))
        .collect();
    let broken_gangs = FxHashSet::from_iter(&hit).len();
    Candidate {
        node,
        victims,
        broken_budgets,
        broken_gangs,
        gang_members: hit.len(),
        reclaimed,
    }
}

/// Parts the pods whose eviction, after those before them, would break a budget from the rest.
fn split_by_budget<'a>(pods: &[&'a Pod], cluster: &Cluster) -> (Vec<&'a Pod>, Vec<&'a Pod>) {
    let mut allowances = FxHashMap::default();
    pods.iter().partition(|pod| {
        let mut breaks_budget = false;
        for (key, budget) in cluster.peers.budgets_of(pod) {
            let allowed = i64::from(budget.status.disruptions_allowed);
            let left = allowances.entry(key.clone()).or_insert(allowed);
            *left -= 1;
            breaks_budget |= *left < 0;
        }
        breaks_budget
    })
}
