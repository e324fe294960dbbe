//! The smallest changes that would let a pod fit.

use serde::Serialize;

use crate::{
    Pod, Scheduler,
    cluster::NodeId,
    diagnosis::Distance,
    filters::Filters,
    model::{requests::describe, taint::Taint},
    plugin::{Reason, Rejection},
};

const MAX_REMEDIES: usize = 3;

/// With all of these changes, the pod would fit this node.
#[derive(Debug, PartialEq, Serialize)]
pub struct Remedy {
    pub node: String,
    pub changes: Vec<String>,
}

impl Scheduler {
    /// The remedy for the nearest node comes first, and no two are of the same kind.
    pub fn remedies(&self, pod: &Pod) -> Vec<Remedy> {
        let profile = &self.config.profiles[self.config.profile(pod.scheduler()).unwrap_or(0)];
        let Ok(filters) = Filters::prepare(profile, pod, &self.cluster) else {
            return Vec::new();
        };

        let mut kinds = Vec::new();
        let mut remedies = Vec::new();
        for node in nearest_first(&filters) {
            let objections = Vec::from_iter(filters.objections(node, &[]));
            let mut kind = Vec::new();
            for (id, rejection) in &objections {
                kind.extend(
                    rejection
                        .reasons
                        .iter()
                        .map(|reason| (*id, reason.to_string())),
                );
            }

            if kind.is_empty() || remedies.len() == MAX_REMEDIES {
                break;
            }
            if kinds.contains(&kind) {
                continue;
            }
            kinds.push(kind);

            let mut changes = Vec::new();
            for (id, rejection) in &objections {
                changes.extend(self.changes(pod, node, profile.filters[*id].name, rejection));
            }
            changes.dedup();

            let node = self.cluster.nodes.name(node).to_string();
            remedies.push(Remedy { node, changes });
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
        if plugin != "TaintToleration" {
            return rejection
                .reasons
                .iter()
                .map(|reason| change(pod, plugin, *reason))
                .collect();
        }

        // The rejection names only the first taint, and the pod must tolerate all of them.
        let taints = self
            .cluster
            .nodes
            .get(node)
            .into_iter()
            .flat_map(|node| &node.taints);
        taints
            .filter(|taint| taint.is_hard() && !taint.is_tolerated(&pod.needs.tolerations))
            // Uncordoning the node removes this one.
            .filter(|taint| taint.key != "node.kubernetes.io/unschedulable")
            .map(tolerate)
            .collect()
    }
}

fn nearest_first(filters: &Filters<'_>) -> Vec<NodeId> {
    let nodes = &filters.cluster.nodes;
    let mut nearest = Vec::from_iter(nodes.present().ones());

    // A DaemonSet's pod is of use on its own node alone.
    if let Some(selector) = &filters.pod.needs.selector
        && let Some(named) = selector.named_nodes()
    {
        let is_named = |node: &NodeId| named.contains(&**nodes.name(*node));
        if nearest.iter().any(is_named) {
            nearest.retain(is_named);
        }
    }

    nearest.sort_by_cached_key(|node| {
        let rejections = filters
            .objections(*node, &[])
            .map(|(_, rejection)| rejection);
        (Distance::of(filters.pod, rejections), nodes.name(*node))
    });
    nearest
}

fn tolerate(Taint { key, value, effect }: &Taint) -> String {
    if value.is_empty() {
        format!("tolerate the taint {key}:{effect}")
    } else {
        format!("tolerate the taint {key}={value}:{effect}")
    }
}

fn change(pod: &Pod, plugin: &str, reason: Reason<'_>) -> String {
    match reason {
        Reason::Short { resource, missing } => request_less(pod, resource, missing),
        Reason::Device(_) => "set its schedulerName to default-scheduler".to_owned(),
        Reason::NoDriver(driver) => format!("install the CSI driver {driver} on the node"),
        Reason::Text(_) | Reason::Taint(_) => match plugin {
            "NodeUnschedulable" => "uncordon the node".to_owned(),
            "NodeAffinity" => {
                "relax its nodeSelector or node affinity, or label the node to match".to_owned()
            }
            "NodePorts" => "use another hostPort".to_owned(),
            "PodTopologySpread" => {
                "raise maxSkew, or set whenUnsatisfiable to ScheduleAnyway".to_owned()
            }
            "InterPodAffinity" => format!("make the pod affinity rule a preferred one ({reason})"),
            _ => format!("satisfy {plugin} ({reason})"),
        },
    }
}

fn request_less(pod: &Pod, resource: &str, missing: i64) -> String {
    const MIB: i64 = 1 << 20;

    if resource == "pods" {
        return "free a pod slot on the node".to_owned();
    }

    let mut available = pod.footprint.requests.get(resource) - missing;
    if available <= 0 {
        return format!("request no {resource}");
    }
    // Bytes are shown in whole MiB, and the amount that is shown must fit.
    if resource != "cpu" && available >= MIB {
        available -= available % MIB;
    }
    format!("request at most {} in all", describe(resource, available))
}
