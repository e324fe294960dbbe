//! Every plugin's answer for every node, with nothing reserved.

use std::{collections::BTreeMap, fmt, sync::Arc};

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::Value;
use smallvec::SmallVec;
use windlass_api::{decode::FieldError, pool::Pool};

use super::{NewPod, Simulator};
use crate::{
    cluster::{Cluster, NodeId},
    cycle::{Cycle, Preemption, ScheduleResult},
    filters::{Filters, Refusal},
    gang::{Gang, Means, Plan, Progress},
    model::{Key, pod::Pod},
    plugin::Scores,
    precedence::VictimPolicy,
    profile::Profile,
};

/// No cluster holds more pods than this, so no more members of a gang are made up.
const MAX_ASSUMED: usize = 200_000;

const GATED: &str = "Scheduling is blocked due to non-empty scheduling gates";

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Explanation {
    /// The first by name of the nodes with the highest total. The scheduler picks one at random.
    pub node: Option<String>,
    /// Every node, in the order of their names.
    pub nodes: Vec<NodeExplanation>,
    /// Why there is no node, as the pod's condition would say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The node that would be cleared for it, if it fits nowhere as things are.
    #[serde(skip_serializing_if = "Option::is_none", rename = "nominatedNode")]
    pub nominated_node: Option<String>,
    /// The pods that would be evicted from that node, or for all of its gang.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub victims: Vec<Key>,
    /// What the pod would get on that node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<String>,
    #[serde(skip)]
    pub warnings: Vec<Warning>,
}

/// What a reader should know beside the answer.
#[derive(Debug, PartialEq)]
pub enum Warning {
    /// The pod was judged with a gang, whose missing members were taken to be like it.
    AssumedGang(String),
    Other(String),
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::AssumedGang(message) | Self::Other(message)) = self;
        f.write_str(message)
    }
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeExplanation {
    pub name: Key,
    pub feasible: bool,
    /// The weighted scores. A plugin with nothing to say about the pod is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scores: Option<Arc<ScoreTable>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_by: Option<&'static str>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    pub reasons: Arc<[String]>,
}

/// A score by the name of each plugin. Nodes with the same scores share one table.
type ScoreTable = BTreeMap<&'static str, i64>;

/// A plugin that keeps the pod off every node, whatever the node has.
struct Veto {
    plugin: &'static str,
    message: String,
    /// How the pod's gang would start by evicting others.
    eviction: Option<Plan>,
}

/// The plugin that keeps the pod off one node, and its reasons.
struct NodeRejection {
    plugin: &'static str,
    reasons: Vec<String>,
}

impl NodeRejection {
    fn new(plugin: &'static str, reason: &str) -> Self {
        Self {
            plugin,
            reasons: vec![reason.to_owned()],
        }
    }
}

/// The pod that is being explained, with all that decides where it may go.
struct Subject<'a> {
    pod: &'a Pod,
    profile: &'a Profile,
    cluster: &'a Cluster,
    filters: Result<Filters<'a>, Refusal>,
    /// The pod's `spec.nodeName`. No scheduler sees such a pod, so only the kubelet's checks count.
    named_node: Option<String>,
    veto: Option<Veto>,
}

impl Subject<'_> {
    fn rejection(&self, node: NodeId) -> Option<NodeRejection> {
        if let Some(name) = &self.named_node {
            let node = self.cluster.nodes.get(node)?;
            for rule in &self.profile.kubelet_rules {
                if let Some(reason) = (rule.value)(self.pod, name, node) {
                    return Some(NodeRejection::new(rule.plugin, reason));
                }
            }
        } else if let Some(veto) = &self.veto {
            return Some(NodeRejection::new(veto.plugin, &veto.message));
        }

        let filters = match &self.filters {
            Ok(filters) => filters,
            Err(refusal) => {
                let plugin = refusal
                    .filter
                    .map_or("Unsupported", |id| self.profile.filters[id].name);
                return Some(NodeRejection::new(plugin, &refusal.message));
            }
        };

        let counts = |id: usize| {
            self.named_node.is_none() || self.profile.filters[id].plugin.is_kubelet_check()
        };
        let (id, rejection) = filters.objections(node, &[]).find(|(id, _)| counts(*id))?;

        let mut reasons = Vec::from_iter(rejection.reasons.iter().map(ToString::to_string));
        reasons.extend(filters.detail(id, node));
        Some(NodeRejection {
            plugin: self.profile.filters[id].name,
            reasons,
        })
    }

    /// Filters and scores every node, in the order of their names.
    fn judge_nodes(&self) -> Vec<NodeExplanation> {
        let mut nodes: Vec<NodeId> = self.cluster.nodes.present().ones().collect();
        nodes.sort_unstable_by_key(|node| self.cluster.nodes.name(*node));

        let mut entries = Vec::with_capacity(nodes.len());
        let mut feasible = Vec::new();
        let mut reasons = Pool::default();
        for node in nodes {
            let name = self.cluster.nodes.name(node).clone();
            let mut entry = NodeExplanation {
                name,
                ..NodeExplanation::default()
            };
            match self.rejection(node) {
                Some(rejection) => {
                    entry.rejected_by = Some(rejection.plugin);
                    entry.reasons = rejection.reasons.into();
                    reasons.intern(&mut entry.reasons);
                }
                None => {
                    entry.feasible = true;
                    feasible.push(node);
                }
            }
            entries.push(entry);
        }

        let scored = entries.iter_mut().filter(|entry| entry.feasible);
        for (entry, scores) in scored.zip(self.score(&feasible)) {
            entry.total = Some(scores.values().sum());
            entry.scores = Some(scores);
        }
        entries
    }

    /// For each of the nodes, the weighted score from each plugin.
    fn score(&self, nodes: &[NodeId]) -> Vec<Arc<ScoreTable>> {
        let mut names = Vec::new();
        let mut columns = Vec::new();
        for scorer in &self.profile.scores {
            let scores = scorer.plugin.score(self.pod, self.cluster, nodes);
            if matches!(scores, Scores::Skipped) {
                continue;
            }

            let mut weighted = vec![0; nodes.len()];
            scores.add_to(&mut weighted, scorer.weight);
            names.push(scorer.name);
            columns.push(weighted);
        }

        let mut tables = FxHashMap::default();
        let table_of = |position: usize| {
            let row: SmallVec<[i64; 8]> = columns.iter().map(|column| column[position]).collect();
            let table = tables.entry(row).or_insert_with_key(|row| {
                Arc::new(names.iter().copied().zip(row.iter().copied()).collect())
            });
            Arc::clone(table)
        };
        (0..nodes.len()).map(table_of).collect()
    }

    fn devices_on(&self, name: &str) -> Vec<String> {
        let Some(node) = self.cluster.nodes.id(name) else {
            return Vec::new();
        };
        let allocations = self.profile.reserve(self.pod, node, self.cluster);
        allocations
            .iter()
            .flat_map(|allocated| allocated.allocation.devices())
            .collect()
    }

    /// Adds why the pod fits nowhere, and what would be evicted for it.
    fn explain_failure(&self, explanation: &mut Explanation) {
        if let Some(name) = &self.named_node {
            explanation.message = Some(format!(
                "the node {name:?} does not exist, or its kubelet would refuse the pod"
            ));
            return;
        }

        if let Some(veto) = &self.veto {
            explanation.message = Some(veto.message.clone());
            if let Some(plan) = &veto.eviction {
                // In the plan, the pod's first copy stands for it.
                let copy = self.pod.copy(0);
                let of_pod = plan
                    .placements
                    .iter()
                    .find(|member| member.pod.key == copy.key);
                let placement = of_pod.or(plan.placements.first());
                explanation.nominated_node = placement.map(|member| member.node.to_string());
                explanation.victims = plan.victim_keys();
            }
            return;
        }

        let result = Cycle::new(0).run(self.profile, self.pod, self.cluster);
        if let ScheduleResult::FitsNowhere(diagnosis, preemption) = result {
            explanation.message = Some(diagnosis.to_string());
            if let Preemption::Found(candidate) = preemption {
                let node = self.cluster.nodes.name(candidate.node);
                explanation.nominated_node = Some(node.to_string());
                explanation.victims = candidate
                    .victims
                    .iter()
                    .map(|pod| pod.key.clone())
                    .collect();
            }
        }
    }
}

impl Simulator {
    /// Where a new pod would go. A pod of that name that is in the cluster counts as another.
    pub fn explain(&mut self, key: &Key, pod: &Value) -> Result<Explanation, FieldError> {
        let pod = self.read_as_new(key, pod.into())?;
        Ok(self.explain_among(pod, Vec::new()))
    }

    /// `waiting` are the other members of the pod's gang that wait to be placed.
    pub(crate) fn explain_among(&mut self, new: NewPod, waiting: Vec<Arc<Pod>>) -> Explanation {
        self.cluster.settle_shares();
        let NewPod { pod, named_node } = new;
        let named_profile = self.config.profile(pod.scheduler());
        let mut warnings = Vec::new();
        let veto = self.veto(&pod, waiting, &mut warnings);

        let profile = &self.config.profiles[named_profile.unwrap_or(0)];
        if let Some(name) = &named_node {
            warnings.push(Warning::Other(format!(
                "spec.nodeName is {name:?}, so no scheduler sees this pod; only that node is judged"
            )));
        } else {
            if named_profile.is_none() {
                warnings.push(Warning::Other(format!(
                    "schedulerName {:?} is no profile of ours; explained with {:?}",
                    pod.scheduler(),
                    profile.name
                )));
            }
            warnings.extend(profile.unsimulated().into_iter().map(Warning::Other));
            for warning in self.config.warnings() {
                warnings.push(Warning::Other(warning.to_string()));
            }
        }

        let subject = Subject {
            pod: &pod,
            profile,
            cluster: &self.cluster,
            filters: Filters::prepare(profile, &pod, &self.cluster),
            named_node,
            veto,
        };
        let nodes = subject.judge_nodes();
        // Of equal nodes `max_by_key` takes the last, and we want the first by name.
        let best = nodes
            .iter()
            .rev()
            .filter(|node| node.feasible)
            .max_by_key(|node| node.total);

        let mut explanation = Explanation {
            node: best.map(|node| node.name.to_string()),
            nodes,
            warnings,
            ..Explanation::default()
        };
        match &explanation.node {
            Some(node) => explanation.devices = subject.devices_on(node),
            None => subject.explain_failure(&mut explanation),
        }
        explanation
    }

    fn veto(
        &mut self,
        pod: &Pod,
        waiting: Vec<Arc<Pod>>,
        warnings: &mut Vec<Warning>,
    ) -> Option<Veto> {
        let profile = self.profile_of(pod);
        if pod.needs.gated {
            return Some(Veto {
                plugin: self.config.profiles[profile].gate_plugin,
                message: GATED.to_owned(),
                eviction: None,
            });
        }

        if let Some(approver) = self.approver(pod) {
            warnings.push(Warning::Other(format!(
                "{}: the pod is bound, or evicts others, only once it is approved; \
                 its node is kept for {:?}",
                approver.plugin,
                approver.value.step().timeout
            )));
            if let Some(denial) = self.cluster.approvals.denial(pod) {
                return Some(Veto {
                    plugin: approver.plugin,
                    message: denial.to_string(),
                    eviction: None,
                });
            }
        }

        let (_, gangs) = self.gang_of(pod)?;
        let gang = self.gang_around(pod, waiting, gangs.plugin, warnings)?;
        let error = self.planner(profile).plan(&gang, Means::FreeRoom).err()?;
        let eviction = if VictimPolicy::for_pod(pod, &self.cluster).has_victims(&self.cluster) {
            self.plan_evictions(&gang, profile)
        } else {
            None
        };
        Some(Veto {
            plugin: gangs.plugin,
            message: error.to_string(),
            eviction,
        })
    }

    /// The gang with which the pod must start. Copies of the pod stand for the members it lacks.
    fn gang_around(
        &self,
        pod: &Pod,
        others: Vec<Arc<Pod>>,
        plugin: &str,
        warnings: &mut Vec<Warning>,
    ) -> Option<Gang> {
        let mut gang = Progress::of(pod, &self.cluster)?.into_gang(others.len() + 1)?;
        let unknown = gang
            .needed
            .saturating_sub(others.len())
            .clamp(1, MAX_ASSUMED);
        gang.members = others;
        gang.members
            .extend((0..unknown).map(|index| pod.copy(index)));

        let assumed = if unknown > 1 {
            format!(
                "; {} that the state lacks are taken to be like it",
                unknown - 1
            )
        } else {
            String::new()
        };
        if gang.needed > 1 || !gang.has_started {
            let company = format!(
                "this pod starts only with {} others{assumed}",
                gang.needed - 1
            );
            let message = format!("{plugin}: {}", gang.say(&company));
            warnings.push(Warning::AssumedGang(message));
        }

        Some(gang)
    }
}
