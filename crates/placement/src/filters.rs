//! A profile's filters, prepared for one pod.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::{
    cluster::{Cluster, NodeId},
    model::pod::Pod,
    plugin::{Filter, Rejection, WhatIf},
    profile::Profile,
};

/// The filters that a kubelet repeats for a pod that names its node.
pub(crate) const KUBELET_CHECKS: [&str; 4] = [
    "NodeAffinity",
    "NodeDeclaredFeatures",
    "NodePorts",
    "NodeResourcesFit",
];

/// A filter's position in its profile.
pub(crate) type FilterId = usize;

/// Why no node will do, whatever it has.
pub(crate) struct Refusal {
    /// `None` if the pod asks for what no plugin handles.
    pub filter: Option<FilterId>,
    pub message: String,
}

struct Ready<'a> {
    id: FilterId,
    is_local: bool,
    filter: Box<dyn Filter<'a> + 'a>,
}

pub(crate) struct Filters<'a> {
    pub pod: &'a Pod,
    pub cluster: &'a Cluster,
    ready: Vec<Ready<'a>>,
    nominees: FxHashMap<NodeId, Vec<&'a Pod>>,
    /// The nodes that the pod names. kube-scheduler looks at no other, and words its message so.
    named: Option<(FilterId, BTreeSet<&'a str>)>,
}

impl<'a> Filters<'a> {
    pub fn prepare(
        profile: &'a Profile,
        pod: &'a Pod,
        cluster: &'a Cluster,
    ) -> Result<Self, Refusal> {
        if let Some(why) = pod.needs.unsupported {
            return Err(Refusal {
                filter: None,
                message: why.to_owned(),
            });
        }
        let mut ready = Vec::new();
        for (id, own) in profile.filters.iter().enumerate() {
            let filter = own.plugin.filter(pod, cluster).map_err(|message| Refusal {
                filter: Some(id),
                message,
            })?;
            ready.extend(filter.map(|filter| Ready {
                id,
                is_local: own.plugin.filters_locally(),
                filter,
            }));
        }
        let named = pod
            .needs
            .selector
            .as_ref()
            .and_then(|selector| selector.named_nodes());
        let named = named.and_then(|names| {
            Some((
                profile
                    .filters
                    .iter()
                    .position(|own| own.name == "NodeAffinity")?,
                names,
            ))
        });
        Ok(Self {
            pod,
            cluster,
            ready,
            nominees: cluster.nominees_before(pod),
            named,
        })
    }

    /// Every filter's objection to a node, once `removed` have left it. The node must do with the
    /// pods that are nominated for it, and also without them, since they may never come.
    pub fn objections(
        &self,
        node: NodeId,
        removed: &[&Pod],
    ) -> impl Iterator<Item = (FilterId, Rejection<'a>)> {
        let unnamed = self
            .named
            .as_ref()
            .filter(|(_, names)| !names.contains(&**self.cluster.nodes.name(node)));
        let unnamed = unnamed.map(|(id, _)| {
            (
                *id,
                Rejection::unresolvable("node(s) didn't satisfy plugin(s) [NodeAffinity]"),
            )
        });
        let added = self.nominees.get(&node);
        let filters = self.ready.iter().filter_map(move |own| {
            let with = added.and_then(|added| own.filter.check(node, WhatIf { removed, added }));
            Some((
                own.id,
                with.or_else(|| {
                    own.filter.check(
                        node,
                        WhatIf {
                            removed,
                            added: &[],
                        },
                    )
                })?,
            ))
        });
        unnamed.into_iter().chain(filters)
    }

    pub fn check(&self, node: NodeId, removed: &[&Pod]) -> Option<(FilterId, Rejection<'a>)> {
        self.objections(node, removed).next()
    }

    /// Keeps the nodes that pass the local filters, as if no pod were nominated.
    pub fn retain_local(&self, nodes: &mut Vec<NodeId>) {
        self.ready
            .iter()
            .filter(|own| own.is_local)
            .for_each(|own| own.filter.retain(nodes));
    }

    /// Of the nodes that `retain_local` kept, keeps those that pass altogether.
    pub fn retain_rest(&self, nodes: &mut Vec<NodeId>) {
        self.ready
            .iter()
            .filter(|own| !own.is_local)
            .for_each(|own| own.filter.retain(nodes));
        if !self.nominees.is_empty() {
            nodes.retain(|node| {
                !self.nominees.contains_key(node) || self.check(*node, &[]).is_none()
            });
        }
    }
}

/// Whether one of `nodes` would pass the local filters, at best: with no nominee, and if the pod may
/// preempt, without the pods below it.
pub(crate) fn might_fit(
    profile: &Profile,
    pod: &Pod,
    cluster: &Cluster,
    mut nodes: impl Iterator<Item = NodeId>,
) -> bool {
    let local = profile
        .filters
        .iter()
        .filter(|own| own.plugin.filters_locally());
    let Ok(filters) = local
        .map(|own| own.plugin.filter(pod, cluster))
        .collect::<Result<Vec<_>, _>>()
    else {
        return false;
    };
    let preempts = !pod.needs.never_preempts && cluster.has_pods_below(pod.priority);
    nodes.any(|node| {
        let others = if preempts {
            cluster.nodes.pods(node)
        } else {
            &[]
        };
        let removed: Vec<&Pod> = others
            .iter()
            .map(|own| &**own)
            .filter(|own| own.priority < pod.priority)
            .collect();
        let what_if = WhatIf {
            removed: &removed,
            added: &[],
        };
        cluster.nodes.get(node).is_some()
            && filters
                .iter()
                .flatten()
                .all(|own| own.check(node, what_if).is_none())
    })
}
