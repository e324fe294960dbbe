//! Finds the node on which evicting the least would make room for a pod.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use windlass_api::decode::FieldError;

use super::{Args, within};
use crate::{
    cluster::{Cluster, NodeId},
    diagnosis::{Histogram, RejectedBy},
    filters::Filters,
    model::{Key, pod::Pod},
    plugin::{Plugin, Reason},
};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct DefaultPreemption {
    min_candidate_nodes_percentage: i64,
    min_candidate_nodes_absolute: i64,
}

impl Default for DefaultPreemption {
    fn default() -> Self {
        Self {
            min_candidate_nodes_percentage: 10,
            min_candidate_nodes_absolute: 100,
        }
    }
}

impl Plugin for DefaultPreemption {}

impl Args for DefaultPreemption {
    fn validate(&self) -> Result<(), FieldError> {
        within(
            "minCandidateNodesPercentage",
            self.min_candidate_nodes_percentage,
            0..=100,
        )?;
        let least = i64::from(self.min_candidate_nodes_percentage == 0);
        within(
            "minCandidateNodesAbsolute",
            self.min_candidate_nodes_absolute,
            least..=i32::MAX.into(),
        )
    }
}

pub(crate) struct Candidate {
    pub node: NodeId,
    /// The most important first.
    pub victims: Vec<Arc<Pod>>,
    pub broken_budgets: usize,
    broken_gangs: usize,
    gang_members: usize,
}

/// The pod's PodGroup, if its members need each other.
pub(crate) fn running_gang(pod: &Pod, cluster: &Cluster) -> Option<Key> {
    pod.group().filter(|key| {
        cluster
            .groups
            .get(key)
            .is_some_and(|group| group.spec.min_member > 1)
    })
}

/// How members of running gangs count as victims.
#[derive(Default)]
pub(crate) struct GangVictims<'a> {
    /// If this is given, no other gang may lose a member.
    pub breakable: Option<&'a [Key]>,
    /// These lose members anyway, so one more does no further harm.
    pub broken: &'a [Key],
}

impl GangVictims<'_> {
    pub fn allows(&self, pod: &Pod, cluster: &Cluster) -> bool {
        let Some(breakable) = self.breakable else {
            return true;
        };
        running_gang(pod, cluster).is_none_or(|key| breakable.contains(&key))
    }

    fn intact_gang(&self, pod: &Pod, cluster: &Cluster) -> Option<Key> {
        running_gang(pod, cluster).filter(|key| !self.broken.contains(key))
    }
}

impl Candidate {
    /// Lower is better, in kube-scheduler's order of concerns; gangs are our addition.
    fn harm(&self) -> impl Ord + use<> {
        let priorities: i64 = self
            .victims
            .iter()
            .map(|pod| i64::from(pod.priority) + (1 << 31))
            .sum();
        let first = self.victims.first().map(|pod| (pod.priority, pod.since));
        (
            self.broken_budgets,
            self.broken_gangs,
            self.gang_members,
            first.map(|own| own.0),
            priorities,
            self.victims.len(),
            Reverse(first.map(|own| own.1)),
        )
    }
}

fn importance(pod: &Pod) -> (Reverse<i32>, i64, &str) {
    (Reverse(pod.priority), pod.since, &pod.key)
}

impl DefaultPreemption {
    /// Searches `nodes`, from a random one on. Without a candidate, it says why in stock words.
    pub fn search(
        &self,
        filters: &Filters<'_>,
        nodes: &[NodeId],
        gangs: &GangVictims<'_>,
        random: &mut fastrand::Rng,
        rejected_by: &mut RejectedBy,
    ) -> Result<Candidate, String> {
        let (pod, cluster) = (filters.pod, filters.cluster);
        let enough = (nodes.len() as i64 * self.min_candidate_nodes_percentage / 100)
            .max(self.min_candidate_nodes_absolute);
        let (mut candidates, mut reasons) = (Vec::<Candidate>::new(), Histogram::default());
        let (before, after) = nodes.split_at(random.usize(..=nodes.len()));
        let mut keeps_budgets = false;
        for &node in after
            .iter()
            .chain(before)
            .filter(|_| cluster.has_pods_below(pod.priority))
        {
            let mut lower: Vec<&Pod> = cluster
                .nodes
                .pods(node)
                .iter()
                .map(|own| &**own)
                .filter(|own| own.priority < pod.priority)
                .collect();
            if let Some(gang) = pod.group() {
                lower.retain(|own| own.group().as_ref() != Some(&gang));
            }
            lower.retain(|victim| gangs.allows(victim, cluster));
            if lower.is_empty() {
                continue;
            }
            if let Some((plugin, rejection)) = filters.check(node, &lower) {
                rejected_by.add(plugin);
                reasons.add(&rejection);
                continue;
            }
            lower.sort_unstable_by(|a, b| importance(a).cmp(&importance(b)));
            let candidate = spare_most(filters, node, lower, gangs);
            keeps_budgets |= candidate.broken_budgets + candidate.gang_members == 0;
            candidates.push(candidate);
            if keeps_budgets && candidates.len() as i64 >= enough {
                break;
            }
        }
        candidates
            .into_iter()
            .min_by_key(Candidate::harm)
            .ok_or_else(|| {
                reasons.add_nodes(
                    Reason::Text("No preemption victims found for incoming pod"),
                    nodes.len() - reasons.nodes(),
                );
                reasons.add_nodes(
                    Reason::Text("Preemption is not helpful for scheduling"),
                    cluster.nodes.count() - nodes.len(),
                );
                reasons.to_string()
            })
    }
}

/// Puts pods back, the protected and important first, for as long as the new pod still fits.
fn spare_most(
    filters: &Filters<'_>,
    node: NodeId,
    lower: Vec<&Pod>,
    gangs: &GangVictims<'_>,
) -> Candidate {
    let cluster = filters.cluster;
    let (protected, mut others) = split_by_budget(&lower, cluster);
    // The members of a gang are put back in a row, so that the victims are of few gangs.
    others.sort_by_cached_key(|pod| {
        let gang = gangs.intact_gang(pod, cluster);
        (gang.is_none(), Reverse(pod.priority), gang)
    });
    let (mut removed, mut broken_budgets) = (lower, 0);
    for (index, pod) in protected.iter().chain(&others).enumerate() {
        removed.retain(|own| !std::ptr::eq(*own, *pod));
        if filters.check(node, &removed).is_some() {
            removed.push(pod);
            broken_budgets += usize::from(index < protected.len());
        }
    }
    removed.sort_unstable_by(|a, b| importance(a).cmp(&importance(b)));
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
    }
}

/// The pods whose eviction, after those before them, would break a disruption budget; and the rest.
fn split_by_budget<'a>(pods: &[&'a Pod], cluster: &Cluster) -> (Vec<&'a Pod>, Vec<&'a Pod>) {
    let mut left = FxHashMap::default();
    pods.iter().partition(|pod| {
        cluster
            .peers
            .budgets_of(pod)
            .fold(false, |broken, (key, budget)| {
                let left = left
                    .entry(key.clone())
                    .or_insert(i64::from(budget.status.disruptions_allowed));
                *left -= 1;
                broken | (*left < 0)
            })
    })
}
