//! The topology domains, such as racks, in which to try a gang.

use std::{cmp::Reverse, sync::Arc};

use super::{Gang, plan::Means};
use crate::{
    cluster::{Cluster, NodeId, ledger::Stock},
    model::pod::Pod,
};

/// A node is taken to hold at most this many members, so that sums cannot overflow.
const MAX_MEMBERS_PER_NODE: i64 = 1 << 20;

struct Domain {
    nodes: Vec<NodeId>,
    /// At most this many members fit into its free room.
    free_slots: i64,
}

/// The least that any member requests of one resource.
struct SmallestRequest<'a> {
    column: &'a [Stock],
    amount: i64,
}

/// The nodes of each domain of `label` that is worth trying. With free room the tightest comes
/// first, to leave large domains for large gangs. With other means the emptiest does.
pub(super) fn domains_to_try(
    cluster: &Cluster,
    label: &str,
    gang: &Gang,
    members: &[Arc<Pod>],
    means: Means,
) -> Vec<Vec<NodeId>> {
    let requests = smallest_requests(cluster, members);
    let mut domains: Vec<Domain> = nodes_by_domain(cluster, label)
        .map(|nodes| Domain {
            free_slots: slots(&nodes, &requests, Stock::free),
            nodes,
        })
        .collect();
    domains.sort_by_key(|domain| Reverse(domain.free_slots));

    let is_large_enough = |domain: &Domain| {
        let usable = if means == Means::FreeRoom {
            domain.free_slots
        } else {
            slots(&domain.nodes, &requests, |stock| stock.allocatable)
        };
        usable >= gang.needed as i64
    };
    // The emptiest is tried in any case, to say how near the gang came.
    let last_resort = match domains.first() {
        Some(emptiest) if !is_large_enough(emptiest) => Some(emptiest.nodes.clone()),
        _ => None,
    };
    domains.retain(is_large_enough);

    if means == Means::FreeRoom {
        domains.reverse();
    }
    if means != Means::Waiting
        && let Some(hinted) = gang.hints.values().find_map(|name| cluster.nodes.id(name))
    {
        domains.sort_by_key(|domain| !domain.nodes.contains(&hinted));
    }

    domains
        .into_iter()
        .map(|domain| domain.nodes)
        .chain(last_resort)
        .collect()
}

fn nodes_by_domain(cluster: &Cluster, label: &str) -> impl Iterator<Item = Vec<NodeId>> {
    let domains = cluster.nodes.domains(label);
    let mut by_domain = vec![Vec::new(); domains.count];
    for node in domains.labelled.ones() {
        by_domain[domains.of[node] as usize].push(node);
    }
    by_domain.into_iter().filter(|nodes| !nodes.is_empty())
}

fn smallest_requests<'a>(cluster: &'a Cluster, members: &[Arc<Pod>]) -> Vec<SmallestRequest<'a>> {
    let smallest = |(resource, _): (&str, i64)| {
        let amounts = members
            .iter()
            .map(|pod| pod.footprint.requests.get(resource));
        SmallestRequest {
            column: cluster.ledger.column(resource),
            amount: amounts.min().unwrap_or(0),
        }
    };
    members[0].footprint.requests.real().map(smallest).collect()
}

/// At most this many members fit into the `room` of the nodes.
fn slots(nodes: &[NodeId], requests: &[SmallestRequest<'_>], room: impl Fn(Stock) -> i64) -> i64 {
    let on_node = |node: &NodeId| {
        let by_resource = requests
            .iter()
            .filter_map(|request| room(request.column[*node]).checked_div(request.amount));
        by_resource
            .min()
            .unwrap_or(0)
            .clamp(0, MAX_MEMBERS_PER_NODE)
    };
    nodes.iter().map(on_node).sum()
}
