//! Every plugin's answer for every node, with nothing reserved.

use std::collections::BTreeMap;

use serde::Serialize;
use windlass_api::decode::FieldError;

use crate::{
    Key, Pod, Scheduler,
    cluster::NodeId,
    cycle::{Cycle, Preemption, Verdict},
    filters::Filters,
    gang::{Means, Plan, Progress},
    plugin::Scores,
};

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Explanation {
    /// Among the nodes with the highest total, the first by name; the scheduler picks one at random.
    pub node: Option<String>,
    /// By name.
    pub nodes: Vec<NodeVerdict>,
    /// Why there is no node, as the pod's condition would say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The node that would be cleared for it, if it fits nowhere as things are.
    #[serde(skip_serializing_if = "Option::is_none", rename = "nominatedNode")]
    pub nominated_node: Option<String>,
    /// The pods that would be evicted from that node, or for all of its gang.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub victims: Vec<Key>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeVerdict {
    pub name: String,
    pub feasible: bool,
    /// Weighted. A plugin with nothing to say about the pod is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scores: Option<BTreeMap<&'static str, i64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_by: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<String>,
}

/// A plugin that keeps the pod off every node, whatever the node has.
struct Veto {
    plugin: &'static str,
    message: String,
    /// How the pod's gang would start by evicting others.
    eviction: Option<Plan>,
}

impl Scheduler {
    /// Where a new pod would go. A pod of that name that is in the cluster already counts as another.
    pub fn explain(&mut self, key: &Key, json: &str) -> Result<Explanation, FieldError> {
        let (pod, chosen) = self.renewed(key, json)?;
        let mut explanation = Explanation::default();
        let profile = self.config.profile(pod.scheduler());
        let veto = self
            .veto(&pod, profile.unwrap_or(0), &mut explanation.warnings)
            .filter(|_| chosen.is_empty());
        let (cluster, profile_is_own) = (&self.cluster, profile.is_some());
        let profile = &self.config.profiles[profile.unwrap_or(0)];
        if !chosen.is_empty() {
            explanation.warnings.push(format!(
                "spec.nodeName is {chosen:?}, so no scheduler sees this pod; only that node is judged"
            ));
        } else if !profile_is_own {
            let (asked, used) = (pod.scheduler(), &profile.name);
            explanation.warnings.push(format!(
                "schedulerName {asked:?} is no profile of ours; explained with {used:?}"
            ));
        }

        if chosen.is_empty() {
            explanation.warnings.extend(profile.unsimulated());
        }

        let mut nodes: Vec<NodeId> = cluster.nodes.present().ones().collect();
        nodes.sort_unstable_by_key(|node| cluster.nodes.name(*node));
        let filters = Filters::prepare(profile, &pod, cluster);
        let objection = |node: NodeId| match &filters {
            _ if !chosen.is_empty() && **cluster.nodes.name(node) != *chosen => Some((
                "NodeName",
                vec!["node(s) didn't match the requested node name".to_owned()],
            )),
            _ if !chosen.is_empty()
                && cluster.nodes.get(node)?.taints.iter().any(|own| {
                    own.effect == "NoExecute" && !own.is_tolerated(&pod.needs.tolerations)
                }) =>
            {
                Some((
                    "TaintToleration",
                    vec!["node(s) had untolerated taint(s)".to_owned()],
                ))
            }
            _ if let Some(veto) = &veto => Some((veto.plugin, vec![veto.message.clone()])),
            Err(refusal) => Some((
                refusal
                    .filter
                    .map_or("Unsupported", |id| profile.filters[id].name),
                vec![refusal.message.clone()],
            )),
            Ok(filters) => {
                let mut objections = filters
                    .objections(node, &[])
                    .map(|(id, own)| (profile.filters[id].name, own));
                let (plugin, rejection) = objections
                    .find(|(plugin, _)| chosen.is_empty() || KUBELET_CHECKS.contains(plugin))?;
                Some((
                    plugin,
                    rejection.reasons.iter().map(ToString::to_string).collect(),
                ))
            }
        };
        let mut feasible = Vec::new();
        for node in nodes {
            let (rejected_by, reasons) = objection(node).unzip();
            feasible.extend(rejected_by.is_none().then_some(node));
            explanation.nodes.push(NodeVerdict {
                name: cluster.nodes.name(node).to_string(),
                feasible: rejected_by.is_none(),
                scores: rejected_by.is_none().then(BTreeMap::new),
                total: None,
                rejected_by,
                reasons: reasons.unwrap_or_default(),
            });
        }
        for own in &profile.scores {
            let (scores, mut weighted) = (
                own.plugin.score(&pod, cluster, &feasible),
                vec![0; feasible.len()],
            );
            scores.add_to(&mut weighted, own.weight);
            let tables = explanation
                .nodes
                .iter_mut()
                .filter_map(|verdict| verdict.scores.as_mut());
            for (table, score) in tables
                .zip(weighted)
                .filter(|_| !matches!(scores, Scores::Skipped))
            {
                table.insert(own.name, score);
            }
        }
        for verdict in &mut explanation.nodes {
            verdict.total = verdict.scores.as_ref().map(|table| table.values().sum());
        }
        let best = explanation
            .nodes
            .iter()
            .rev()
            .filter(|own| own.feasible)
            .max_by_key(|own| own.total);
        explanation.node = best.map(|own| own.name.clone());

        if explanation.node.is_some() {
            return Ok(explanation);
        }
        if let Some(veto) = &veto {
            explanation.message = Some(veto.message.clone());
            if let Some(plan) = &veto.eviction {
                let seat = plan
                    .seats
                    .iter()
                    .find(|(member, _)| member.key == pod.copy(0).key)
                    .or(plan.seats.first());
                explanation.nominated_node = seat.map(|(_, node)| node.to_string());
                explanation.victims = plan
                    .victims
                    .iter()
                    .map(|(victim, _)| victim.key.clone())
                    .collect();
            }
        } else if !chosen.is_empty() {
            explanation.message = Some(format!(
                "the node {chosen:?} does not exist, or its kubelet would refuse the pod"
            ));
        } else if let Verdict::FitsNowhere(diagnosis, preemption) =
            Cycle::new(0).run(profile, &pod, cluster, |other| other.preempted)
        {
            explanation.message = Some(diagnosis.to_string());
            if let Preemption::Found(candidate) = preemption {
                explanation.nominated_node = Some(cluster.nodes.name(candidate.node).to_string());
                explanation.victims = candidate
                    .victims
                    .iter()
                    .map(|victim| victim.key.clone())
                    .collect();
            }
        }
        Ok(explanation)
    }

    fn veto(&mut self, pod: &Pod, profile: usize, warnings: &mut Vec<String>) -> Option<Veto> {
        if pod.needs.gated {
            return Some(Veto {
                plugin: "SchedulingGates",
                message: GATED.to_owned(),
                eviction: None,
            });
        }
        if let Some(approval) = self.approval(pod, profile) {
            warnings.push(format!(
                "Approval: the pod is bound, or evicts others, only once it is approved; its node is kept for {:?}",
                approval.timeout
            ));
            if let Some(message) = self.approvals.denial(pod) {
                return Some(Veto {
                    plugin: "Approval",
                    message,
                    eviction: None,
                });
            }
        }

        let (key, _) = self.gang_of(pod)?;
        let others: Vec<_> = self
            .members(&key)
            .filter(|member| member.key != pod.key)
            .cloned()
            .collect();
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
            warnings.push(format!("Coscheduling: {}", gang.say(&company)));
        }

        let message = self.planner(profile).plan(&gang, Means::FreeRoom).err()?;
        let may_preempt = self.cluster.has_pods_below(pod.priority);
        let eviction = if may_preempt {
            self.plan_evictions(&gang, profile)
        } else {
            None
        };
        Some(Veto {
            plugin: "Coscheduling",
            message,
            eviction,
        })
    }
}

/// More members than any cluster holds pods.
const MAX_ASSUMED: usize = 200_000;

const GATED: &str = "Scheduling is blocked due to non-empty scheduling gates";

/// The filters that a kubelet repeats for a pod that names its node.
pub(crate) const KUBELET_CHECKS: [&str; 4] = [
    "NodeAffinity",
    "NodeDeclaredFeatures",
    "NodePorts",
    "NodeResourcesFit",
];
