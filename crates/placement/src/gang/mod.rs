//! Finds room for a whole gang, or for none of it. The cluster is left as it was found.

mod trial;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

pub(crate) use self::trial::{Means, Plan};
use crate::{
    cluster::{Cluster, NodeId},
    config::Profile,
    cycle::Cycle,
    filters::Filters,
    model::{
        Key, Name,
        group::Topology,
        pod::Pod,
        requests::{amount, describe},
        split_key,
    },
    plugins::coscheduling::{placed, topology_key},
};

/// A gang that does not yet have its `minMember`.
pub(crate) struct Gang {
    pub key: Key,
    /// The pods that wait.
    pub members: Vec<Arc<Pod>>,
    /// By member, the node that was being cleared or kept for it.
    pub hints: FxHashMap<Key, Name>,
    pub minimum: usize,
    /// The members that hold room, or have done their part.
    pub settled: usize,
}

pub(crate) struct Planner<'a> {
    pub profile: &'a Profile,
    pub cycle: &'a mut Cycle,
    pub cluster: &'a mut Cluster,
}

impl Gang {
    /// `None` if the PodGroup does not exist, or has what it needs; its pods are then placed one by one.
    pub fn incomplete(key: &Key, cluster: &Cluster) -> Option<Self> {
        let group = cluster.groups.get(key)?;
        let count = |number: i64| usize::try_from(number).unwrap_or(0);
        let holding = count(placed(key, cluster).iter().map(|(_, count)| count).sum());
        let settled = if holding == 0 { 0 } else { holding + count(group.status.succeeded.into()) };
        let minimum = count(group.spec.min_member.into()).max(1);
        (settled < minimum).then(|| Self {
            key: key.clone(),
            members: Vec::new(),
            hints: FxHashMap::default(),
            minimum,
            settled,
        })
    }

    pub fn needed(&self) -> usize {
        self.minimum - self.settled
    }

    pub fn say(&self, what: &str) -> String {
        format!("PodGroup {:?}: {what}", split_key(&self.key).1)
    }
}

impl Planner<'_> {
    /// The error says what is missing.
    pub fn plan(&mut self, gang: &Gang, means: Means) -> Result<Plan, String> {
        let Some(first) = gang.members.first().filter(|_| gang.members.len() >= gang.needed()) else {
            return Err(gang
                .say(&format!("fewer than its minMember of {} pods are ready to be placed.", gang.minimum)));
        };
        let order = self.hardest_first(&gang.members);
        let label = |which: fn(&Topology) -> &Option<String>| {
            Some(topology_key(self.cluster.groups.get(&gang.key)?, first, which)?.to_owned())
        };
        let (required, preferred) =
            (label(|own| &own.required), label(|own| &own.preferred).filter(|_| means == Means::FreeRoom));
        // Once a member has a node, the plugin keeps the others near it.
        let mut places: Vec<Option<Vec<NodeId>>> = Vec::new();
        for label in [&preferred, &required].into_iter().flatten().filter(|_| gang.settled == 0) {
            places.extend(self.domains(label, gang, &order, means).into_iter().map(Some));
        }
        if required.is_none() || places.is_empty() {
            places.push(None);
        }
        // A large optional member may take the room of several small ones.
        let has_choice = order.len() > gang.needed() && order.iter().any(|own| own.build() != first.build());
        let orders = [Some(order.clone()), has_choice.then(|| order.iter().rev().cloned().collect())];
        let mut nearest: Option<(_, _, usize)> = None;
        for (within, order) in places
            .iter()
            .flat_map(|within| orders.iter().flatten().map(move |order| (within.as_deref(), order)))
        {
            match self.attempt(gang, order, within, means, false) {
                Ok(plan) => return Ok(plan),
                Err((fitting, _)) if nearest.is_none_or(|(.., most)| fitting > most) => {
                    nearest = Some((order, within, fitting))
                }
                Err(_) => {}
            }
        }
        let Some((order, within, _)) = nearest.filter(|_| means == Means::FreeRoom) else {
            return Err(String::new());
        };
        self.attempt(gang, order, within, means, true).map_err(|(fitting, why)| {
            let place = required.map(|label| format!(" within one {label}")).unwrap_or_default();
            gang.say(&format!(
                "{} of {} fit{place}; {why}",
                (gang.settled + fitting).min(gang.minimum),
                gang.minimum
            ))
        })
    }

    /// Those with the fewest nodes to choose from, and then the largest.
    fn hardest_first(&mut self, members: &[Arc<Pod>]) -> Vec<Arc<Pod>> {
        let (mut choices, mut order) = (FxHashMap::default(), members.to_vec());
        order.sort_by_cached_key(|pod| {
            let count = || {
                Filters::prepare(self.profile, pod, self.cluster)
                    .map_or(0, |own| self.cycle.feasible(self.profile, &own, None).0.len())
            };
            let (_, devices, cpu, _) = pod.bulk();
            (*choices.entry(pod.build()).or_insert_with(count), Reverse((devices, cpu)))
        });
        order
    }

    /// The nodes of the domains that are worth trying. With free room, the tightest comes first, to
    /// leave large domains for large gangs; otherwise the emptiest.
    fn domains(&self, label: &str, gang: &Gang, order: &[Arc<Pod>], means: Means) -> Vec<Vec<NodeId>> {
        let (cluster, domains) = (&*self.cluster, self.cluster.nodes.domains(label));
        let mut nodes = vec![Vec::new(); domains.count];
        domains.labelled.ones().for_each(|node| nodes[domains.of[node] as usize].push(node));
        // Any `needed` members ask for at least this much.
        let least =
            |resource: &str| order.iter().map(|pod| pod.footprint.requests.get(resource)).min().unwrap_or(0);
        let wanted: Vec<_> = order[0]
            .footprint
            .requests
            .real()
            .map(|(name, _)| (cluster.ledger.column(name), least(name)))
            .collect();
        let holds = |nodes: &[NodeId], is_free: bool| -> i64 {
            let on = |node: &NodeId| {
                let each = wanted.iter().filter_map(|(column, amount)| {
                    if is_free { column[*node].free() } else { column[*node].allocatable }
                        .checked_div(*amount)
                });
                each.min().unwrap_or(0).clamp(0, 1 << 20)
            };
            nodes.iter().map(on).sum()
        };
        let hinted =
            gang.hints.values().find_map(|name| cluster.nodes.id(name)).filter(|_| means != Means::Patience);
        let mut ranked: Vec<(i64, Vec<NodeId>)> =
            nodes.into_iter().filter(|own| !own.is_empty()).map(|own| (holds(&own, true), own)).collect();
        ranked.sort_by_key(|(free, _)| Reverse(*free));
        let is_enough = |(free, own): &(i64, Vec<NodeId>)| if means == Means::FreeRoom { *free } else { holds(own, false) } >= gang.needed() as i64;
        // The emptiest is kept in any case, to say how near the gang came.
        let emptiest = ranked.first().filter(|own| !is_enough(own)).cloned();
        ranked.retain(is_enough);
        if means == Means::FreeRoom {
            ranked.reverse();
        }
        ranked.sort_by_key(|(_, own)| hinted.is_none_or(|node| !own.contains(&node)));
        ranked.into_iter().chain(emptiest).map(|(_, own)| own).collect()
    }

    /// What the cluster's free room lacks of `minResources`, once `seated` hold theirs; without them,
    /// what the empty cluster would lack.
    fn lack_of_resources(
        &self,
        gang: &Gang,
        seated: &[(Arc<Pod>, Name)],
        within: Option<&[NodeId]>,
    ) -> Option<String> {
        let (cluster, group) =
            (&*self.cluster, self.cluster.groups.get(&gang.key).filter(|_| gang.settled == 0)?);
        let all = Vec::from_iter(cluster.nodes.present().ones());
        let open = || {
            within
                .unwrap_or(&all)
                .iter()
                .filter(|node| cluster.nodes.get(**node).is_some_and(|own| !own.unschedulable))
        };
        let missing = group.spec.min_resources.iter().map(|(resource, quantity)| {
            let (column, taken) = (
                cluster.ledger.column(resource),
                seated.iter().map(|(pod, _)| pod.footprint.requests.get(resource)),
            );
            let room =
                open()
                    .map(|node| {
                        if seated.is_empty() {
                            column[*node].allocatable
                        } else {
                            column[*node].free().max(0)
                        }
                    })
                    .chain(taken)
                    .fold(0, i64::saturating_add);
            (&**resource, amount(resource, *quantity) - room)
        });
        shortfall(&missing.collect()).map(|text| format!("minResources is {text}"))
    }
}

fn shortfall(missing: &BTreeMap<&str, i64>) -> Option<String> {
    let parts: Vec<_> = missing
        .iter()
        .filter(|(_, amount)| **amount > 0)
        .map(|(resource, amount)| describe(resource, *amount))
        .collect();
    (!parts.is_empty()).then(|| format!("short of {}.", parts.join(" and ")))
}
