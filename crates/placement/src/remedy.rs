//! The smallest changes that would let a pod fit.

use serde::Serialize;

use crate::{
    Pod, Scheduler,
    cluster::NodeId,
    diagnosis::distance,
    filters::Filters,
    model::requests::describe,
    plugin::{Reason, Rejection},
};

const MOST: usize = 3;

/// With all of these changes, the pod would fit this node.
#[derive(Debug, PartialEq, Serialize)]
pub struct Remedy {
    pub node: String,
    pub changes: Vec<String>,
}

impl Scheduler {
    /// The nearest first, and no two of the same kind.
    pub fn remedies(&self, pod: &Pod) -> Vec<Remedy> {
        let profile = &self.config.profiles[self.config.profile(pod.scheduler()).unwrap_or(0)];
        let Ok(filters) = Filters::prepare(profile, pod, &self.cluster) else {
            return Vec::new();
        };
        let (nodes, mut kinds, mut remedies) = (&self.cluster.nodes, Vec::new(), Vec::new());
        let mut nearest = Vec::from_iter(nodes.present().ones());
        // A DaemonSet's pod is of use on its own node alone.
        if let Some(named) = pod
            .needs
            .selector
            .as_ref()
            .and_then(|selector| selector.named_nodes())
            && nearest
                .iter()
                .any(|node| named.contains(&**nodes.name(*node)))
        {
            nearest.retain(|node| named.contains(&**nodes.name(*node)));
        }
        nearest.sort_by_cached_key(|node| {
            (
                distance(pod, filters.objections(*node, &[]).map(|(_, own)| own)),
                nodes.name(*node),
            )
        });
        for node in nearest {
            let objections = Vec::from_iter(filters.objections(node, &[]));
            let reasons = objections.iter().flat_map(|(id, own)| {
                own.reasons
                    .iter()
                    .map(move |reason| (*id, reason.to_string()))
            });
            let kind = Vec::from_iter(reasons);
            if kind.is_empty() || remedies.len() == MOST {
                break;
            }
            if !kinds.contains(&kind) {
                let changes = objections
                    .iter()
                    .flat_map(|(id, own)| self.changes(pod, node, profile.filters[*id].name, own));
                let mut changes = Vec::from_iter(changes);
                changes.dedup();
                remedies.push(Remedy {
                    node: nodes.name(node).to_string(),
                    changes,
                });
                kinds.push(kind);
            }
        }
        remedies
    }

    fn changes(
        &self,
        pod: &Pod,
        node: NodeId,
        plugin: &str,
        rejection: &Rejection<'_>,
    ) -> Vec<String> {
        if plugin == "TaintToleration" {
            let all = self
                .cluster
                .nodes
                .get(node)
                .into_iter()
                .flat_map(|own| &own.taints);
            let barring =
                all.filter(|own| own.is_hard() && !own.is_tolerated(&pod.needs.tolerations));
            // Uncordoning removes that one.
            let barring = barring.filter(|own| own.key != "node.kubernetes.io/unschedulable");
            let equals = |value: &str| {
                if value.is_empty() {
                    String::new()
                } else {
                    format!("={value}")
                }
            };
            return barring
                .map(|own| {
                    format!(
                        "tolerate the taint {}{}:{}",
                        own.key,
                        equals(&own.value),
                        own.effect
                    )
                })
                .collect();
        }
        let change = |reason: &Reason<'_>| match (*reason, plugin) {
            (
                Reason::Short {
                    resource: "pods", ..
                },
                _,
            ) => "free a pod slot on the node".to_owned(),
            (Reason::Short { resource, missing }, _) => {
                match pod.footprint.requests.get(resource) - missing {
                    ..=0 => format!("request no {resource}"),
                    // Down, so that what is shown in MiB does fit.
                    left if resource != "cpu" && left >= 1 << 20 => {
                        format!(
                            "request at most {} in all",
                            describe(resource, left >> 20 << 20)
                        )
                    }
                    left => format!("request at most {} in all", describe(resource, left)),
                }
            }
            (Reason::Device(_), _) => "set its schedulerName to default-scheduler".to_owned(),
            (Reason::NoDriver(driver), _) => format!("install the CSI driver {driver} on the node"),
            (_, "NodeUnschedulable") => "uncordon the node".to_owned(),
            (_, "NodeAffinity") => {
                "relax its nodeSelector or node affinity, or label the node to match".to_owned()
            }
            (_, "NodePorts") => "use another hostPort".to_owned(),
            (_, "PodTopologySpread") => {
                "raise maxSkew, or set whenUnsatisfiable to ScheduleAnyway".to_owned()
            }
            (_, "InterPodAffinity") => {
                format!("make the pod affinity rule a preferred one ({reason})")
            }
            _ => format!("satisfy {plugin} ({reason})"),
        };
        rejection.reasons.iter().map(change).collect()
    }
}
