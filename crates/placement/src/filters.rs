//! A profile's filters, prepared for one pod.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    cluster::{Cluster, NodeId},
    model::pod::Pod,
    plugin::{Filter, Rejection, Unschedulable, WhatIf},
    precedence::{Nominees, VictimPolicy, nominees_before, outranks},
    profile::Profile,
};

const NO_ALLOCATOR: &str =
    "pod needs devices, and its profile has no plugin that allocates them; enable one";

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
    named: Option<NamedNodes<'a>>,
}

/// The nodes that a pod names. kube-scheduler looks at no other, and words its message so.
struct NamedNodes<'a> {
    /// The filter that is said to reject the other nodes.
    filter: FilterId,
    reason: &'static str,
    names: BTreeSet<&'a str>,
}

impl<'a> NamedNodes<'a> {
    fn of(pod: &'a Pod, profile: &Profile) -> Option<Self> {
        let names = pod.needs.selector.as_ref()?.named_nodes()?;
        let mut filters = profile.filters.iter().enumerate();
        let (filter, reason) = filters
            .find_map(|(id, enabled)| Some((id, enabled.plugin.reason_for_unnamed_nodes()?)))?;
        Some(Self {
            filter,
            reason,
            names,
        })
    }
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

        if cluster.wants_devices(pod) && !profile.allocates_devices() {
            return Err(Refusal {
                filter: None,
                message: NO_ALLOCATOR.to_owned(),
            });
        }

        let mut ready = Vec::new();
        for (id, enabled) in profile.filters.iter().enumerate() {
            let prepared = enabled.plugin.filter(pod, cluster);
            let filter = prepared.map_err(|Unschedulable(message)| Refusal {
                filter: Some(id),
                message,
            })?;
            if let Some(filter) = filter {
                let is_local = enabled.plugin.filters_locally();
                ready.push(Ready {
                    id,
                    is_local,
                    filter,
                });
            }
        }

        Ok(Self {
            pod,
            cluster,
            ready,
            named: NamedNodes::of(pod, profile),
        })
    }

    /// Every filter's objection to a node, once `removed` have left it. The node must do with the
    /// pods that are nominated for it, and also without them, since they may never come.
    pub fn objections(
        &self,
        node: NodeId,
        removed: &[&Pod],
    ) -> impl Iterator<Item = (FilterId, Rejection<'a>)> {
        self.objections_if(node, WhatIf::without(removed))
    }

    fn objections_if(
        &self,
        node: NodeId,
        what_if: WhatIf<'_>,
    ) -> impl Iterator<Item = (FilterId, Rejection<'a>)> {
        let not_named = match &self.named {
            Some(named) if !named.names.contains(&**self.cluster.nodes.name(node)) => {
                Some((named.filter, Rejection::unresolvable(named.reason)))
            }
            _ => None,
        };

        let nominees = nominees_before(self.pod, node, self.cluster);
        let of_filters = self
            .ready
            .iter()
            .filter_map(move |Ready { id, filter, .. }| {
                let added = &nominees[..];
                if !added.is_empty()
                    && let Some(rejection) = filter.check(node, WhatIf { added, ..what_if })
                {
                    return Some((*id, rejection));
                }
                Some((*id, filter.check(node, what_if)?))
            });
        not_named.into_iter().chain(of_filters)
    }

    pub fn check(&self, node: NodeId, removed: &[&Pod]) -> Option<(FilterId, Rejection<'a>)> {
        self.objections(node, removed).next()
    }

    /// As `check`, for the time when victims have left, and all that is being freed is free.
    pub fn check_later(&self, node: NodeId, removed: &[&Pod]) -> Option<(FilterId, Rejection<'a>)> {
        self.objections_if(
            node,
            WhatIf {
                is_later: true,
                ..WhatIf::without(removed)
            },
        )
        .next()
    }

    /// Whether a pod that passes on a node would also leave room for the nominees that it displaces
    /// without outranking them.
    pub fn spares_held_room(&self, node: NodeId) -> bool {
        let Self { pod, cluster, .. } = self;
        if !cluster.nodes.has_nominees(node) {
            return true;
        }

        let nominees = cluster.nodes.nominees(node).iter().map(Arc::as_ref);
        let added = Nominees::from_iter(
            nominees.filter(|other| other.key != pod.key && !outranks(pod, other, cluster)),
        );
        let what_if = WhatIf {
            added: &added,
            ..WhatIf::default()
        };
        let mut filters = self.ready.iter();
        filters.all(|ready| ready.filter.check(node, what_if).is_none())
    }

    /// What one filter knows of its objection to a node, beyond its reasons.
    pub fn detail(&self, id: FilterId, node: NodeId) -> Option<String> {
        let filter = &self.ready.iter().find(|ready| ready.id == id)?.filter;
        let added = &nominees_before(self.pod, node, self.cluster);
        filter.detail(
            node,
            WhatIf {
                added,
                ..WhatIf::default()
            },
        )
    }

    /// Keeps the nodes that pass the local filters, as if no pod were nominated.
    pub fn retain_local(&self, nodes: &mut Vec<NodeId>) {
        for ready in self.ready.iter().filter(|ready| ready.is_local) {
            ready.filter.retain(nodes);
        }
    }

    /// Of the nodes that `retain_local` kept, keeps those that pass altogether.
    pub fn retain_rest(&self, nodes: &mut Vec<NodeId>) {
        for ready in self.ready.iter().filter(|ready| !ready.is_local) {
            ready.filter.retain(nodes);
        }

        if self.cluster.nominees().len() > 0 {
            nodes.retain(|node| {
                !self.cluster.nodes.has_nominees(*node) || self.check(*node, &[]).is_none()
            });
        }
    }
}

/// Whether one of `nodes` would pass the local filters at best: with no nominee, and if the pod
/// may preempt, without the pods of a lower priority.
pub(crate) fn might_fit(
    profile: &Profile,
    pod: &Pod,
    cluster: &Cluster,
    mut nodes: impl Iterator<Item = NodeId>,
) -> bool {
    let mut filters = Vec::new();
    for enabled in &profile.filters {
        if enabled.plugin.filters_locally() {
            let Ok(filter) = enabled.plugin.filter(pod, cluster) else {
                return false;
            };
            filters.extend(filter);
        }
    }

    let policy = VictimPolicy::for_pod(pod, cluster);
    let may_preempt = !pod.needs.never_preempts && policy.outranks_any(cluster);
    nodes.any(|node| {
        if cluster.nodes.get(node).is_none() {
            return false;
        }

        let removed = if may_preempt {
            policy.outranked_on(node, cluster)
        } else {
            Vec::new()
        };
        filters
            .iter()
            .all(|filter| filter.check(node, WhatIf::without(&removed)).is_none())
    })
}
