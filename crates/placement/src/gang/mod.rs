//! Finds room for a whole gang, or for none of it. The cluster is left as it was found.

mod progress;
mod search;
mod trial;
mod victims;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use self::search::Found;
pub(crate) use self::{
    progress::Progress,
    search::SEARCH_EFFORT,
    trial::{Means, Plan},
};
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
    plugins::coscheduling::topology_key,
};

const GAVE_UP: &str = " (the search for a tighter fit gave up, so one may exist)";

/// A gang that does not yet have its `minMember`.
#[derive(Clone, Default)]
pub(crate) struct Gang {
    pub key: Key,
    /// The pods that wait.
    pub members: Vec<Arc<Pod>>,
    /// By member, the node that was being cleared or kept for it.
    pub hints: FxHashMap<Key, Name>,
    pub minimum: usize,
    /// How many of the members must find room together.
    pub needed: usize,
    /// Whether a member holds room or has succeeded.
    pub has_started: bool,
    holds_room: bool,
    /// Whether a member with a hint may go nowhere else.
    is_pinned: bool,
    /// If this is given, it may evict members of no other gangs.
    breakable: Option<Vec<Key>>,
}

pub(crate) struct Planner<'a> {
    pub profile: &'a Profile,
    pub cycle: &'a mut Cycle,
    pub cluster: &'a mut Cluster,
    /// What is left of [`SEARCH_EFFORT`].
    pub effort: usize,
}

/// A try that did not start the gang.
struct Miss<'a> {
    order: &'a [Arc<Pod>],
    within: Option<&'a [NodeId]>,
    fitting: usize,
    /// The gang as a search has seated it, if the try followed one.
    pinned: Option<Gang>,
}

#[derive(Default)]
struct Misses<'a> {
    /// This one seated the most members.
    nearest: Option<Miss<'a>>,
    has_given_up: bool,
}

impl<'a> Misses<'a> {
    fn note(&mut self, miss: Miss<'a>) {
        if self
            .nearest
            .as_ref()
            .is_none_or(|nearest| miss.fitting > nearest.fitting)
        {
            self.nearest = Some(miss);
        }
    }
}

impl Gang {
    pub fn too_few_pods(&self) -> String {
        self.say(&format!(
            "fewer than its minMember of {} pods are ready to be placed.",
            self.minimum
        ))
    }

    pub fn say(&self, what: &str) -> String {
        format!("PodGroup {:?}: {what}", split_key(&self.key).1)
    }
}

impl Planner<'_> {
    /// The error says what is missing.
    pub fn plan(&mut self, gang: &Gang, means: Means) -> Result<Plan, String> {
        gang.members
            .iter()
            .for_each(|member| self.cluster.classes.note_pod(member));

        let plan = self.seat_members(gang, means)?;
        Ok(if means == Means::Eviction {
            self.break_fewer_gangs(gang, plan)
        } else {
            plan
        })
    }

    fn seat_members(&mut self, gang: &Gang, means: Means) -> Result<Plan, String> {
        let Some(first) = gang
            .members
            .first()
            .filter(|_| gang.members.len() >= gang.needed)
        else {
            return Err(gang.too_few_pods());
        };
        let label = |which: fn(&Topology) -> &Option<String>| {
            Some(topology_key(self.cluster.groups.get(&gang.key)?, first, which)?.to_owned())
        };
        let required = label(|topology| &topology.required);
        let preferred = if means == Means::FreeRoom {
            label(|topology| &topology.preferred)
        } else {
            None
        };
        let order = self.hardest_first(&gang.members);

        // The places of one tier are equally good. Once a member has a node, the plugin keeps the others near it.
        let mut tiers: Vec<Vec<Option<Vec<NodeId>>>> = Vec::new();
        if !gang.holds_room {
            for label in [&preferred, &required].into_iter().flatten() {
                tiers.push(
                    self.domains(label, gang, &order, means)
                        .into_iter()
                        .map(Some)
                        .collect(),
                );
            }
        }
        if required.is_none() || tiers.iter().all(Vec::is_empty) {
            tiers.push(vec![None]);
        }

        // A large optional member may take the room of several small ones.
        let mut orders = vec![order.clone()];
        if order.len() > gang.needed && order.iter().any(|member| member.build() != first.build()) {
            orders.push(order.iter().rev().cloned().collect());
        }

        let mut misses = Misses::default();
        for places in &tiers {
            if let Some(plan) = self.seat_in_any(gang, places, &orders, means, &mut misses) {
                return Ok(plan);
            }
        }

        let Some(nearest) = misses.nearest.filter(|_| means == Means::FreeRoom) else {
            return Err(String::new());
        };
        let gang = nearest.pinned.as_ref().unwrap_or(gang);
        let order = if gang.is_pinned {
            &gang.members
        } else {
            nearest.order
        };
        self.attempt(gang, order, nearest.within, means, true)
            .map_err(|(fitting, why)| {
                let doubt = if misses.has_given_up && fitting < gang.needed {
                    GAVE_UP
                } else {
                    ""
                };
                let fitting = (gang.minimum - gang.needed + fitting).min(gang.minimum);
                let place = required
                    .map(|label| format!(" within one {label}"))
                    .unwrap_or_default();
                gang.say(&format!(
                    "{fitting} of {} fit{place}{doubt}; {why}",
                    gang.minimum
                ))
            })
    }

    /// Seats the members one by one in each place, and only then searches the places for a tighter fit.
    fn seat_in_any<'a>(
        &mut self,
        gang: &Gang,
        places: &'a [Option<Vec<NodeId>>],
        orders: &'a [Vec<Arc<Pod>>],
        means: Means,
        misses: &mut Misses<'a>,
    ) -> Option<Plan> {
        for within in places.iter().map(Option::as_deref) {
            for order in orders {
                match self.attempt(gang, order, within, means, false) {
                    Ok(plan) => return Some(plan),
                    Err((fitting, _)) => misses.note(Miss {
                        order,
                        within,
                        fitting,
                        pinned: None,
                    }),
                }
            }
        }

        let order = &orders[0];
        for within in places.iter().map(Option::as_deref) {
            let pinned = match self.search(gang, order, within, means) {
                Found::Seats(seats) => search::pinned(gang, seats),
                Found::Nothing => continue,
                Found::GaveUp => {
                    misses.has_given_up = true;
                    continue;
                }
            };
            match self.attempt(&pinned, &pinned.members, within, means, false) {
                Ok(plan) => return Some(plan),
                Err((fitting, _)) => misses.note(Miss {
                    order,
                    within,
                    fitting,
                    pinned: Some(pinned),
                }),
            }
        }
        None
    }

    /// Those with the fewest nodes to choose from, and then the largest.
    fn hardest_first(&mut self, members: &[Arc<Pod>]) -> Vec<Arc<Pod>> {
        let (mut choices, mut order) = (FxHashMap::default(), members.to_vec());
        order.sort_by_cached_key(|pod| {
            let count = || {
                Filters::prepare(self.profile, pod, self.cluster).map_or(0, |own| {
                    self.cycle.feasible(self.profile, &own, None).0.len()
                })
            };
            let (_, devices, cpu, _) = pod.bulk();
            (
                *choices.entry(pod.build()).or_insert_with(count),
                Reverse((devices, cpu)),
            )
        });
        order
    }

    /// The nodes of the domains that are worth trying. With free room, the tightest comes first, to
    /// leave large domains for large gangs; otherwise the emptiest.
    fn domains(
        &self,
        label: &str,
        gang: &Gang,
        order: &[Arc<Pod>],
        means: Means,
    ) -> Vec<Vec<NodeId>> {
        let (cluster, domains) = (&*self.cluster, self.cluster.nodes.domains(label));
        let mut nodes = vec![Vec::new(); domains.count];
        domains
            .labelled
            .ones()
            .for_each(|node| nodes[domains.of[node] as usize].push(node));
        // Any `needed` members ask for at least this much.
        let least = |resource: &str| {
            order
                .iter()
                .map(|pod| pod.footprint.requests.get(resource))
                .min()
                .unwrap_or(0)
        };
        let wanted: Vec<_> = order[0]
            .footprint
            .requests
            .real()
            .map(|(name, _)| (cluster.ledger.column(name), least(name)))
            .collect();
        let holds = |nodes: &[NodeId], is_free: bool| -> i64 {
            let on = |node: &NodeId| {
                let each = wanted.iter().filter_map(|(column, amount)| {
                    if is_free {
                        column[*node].free()
                    } else {
                        column[*node].allocatable
                    }
                    .checked_div(*amount)
                });
                each.min().unwrap_or(0).clamp(0, 1 << 20)
            };
            nodes.iter().map(on).sum()
        };
        let hinted = gang
            .hints
            .values()
            .find_map(|name| cluster.nodes.id(name))
            .filter(|_| means != Means::Patience);
        let mut ranked: Vec<(i64, Vec<NodeId>)> = nodes
            .into_iter()
            .filter(|own| !own.is_empty())
            .map(|own| (holds(&own, true), own))
            .collect();
        ranked.sort_by_key(|(free, _)| Reverse(*free));
        let is_enough = |(free, own): &(i64, Vec<NodeId>)| if means == Means::FreeRoom { *free } else { holds(own, false) } >= gang.needed as i64;
        // The emptiest is kept in any case, to say how near the gang came.
        let emptiest = ranked.first().filter(|own| !is_enough(own)).cloned();
        ranked.retain(is_enough);
        if means == Means::FreeRoom {
            ranked.reverse();
        }
        ranked.sort_by_key(|(_, own)| hinted.is_none_or(|node| !own.contains(&node)));
        ranked
            .into_iter()
            .chain(emptiest)
            .map(|(_, own)| own)
            .collect()
    }

    /// What the cluster's free room lacks of `minResources`, once `seated` hold theirs; without them,
    /// what the empty cluster would lack.
    fn lack_of_resources(
        &self,
        gang: &Gang,
        seated: &[(Arc<Pod>, Name)],
        within: Option<&[NodeId]>,
    ) -> Option<String> {
        let (cluster, group) = (
            &*self.cluster,
            self.cluster
                .groups
                .get(&gang.key)
                .filter(|_| !gang.has_started)?,
        );
        let all = Vec::from_iter(cluster.nodes.present().ones());
        let open = || {
            within.unwrap_or(&all).iter().filter(|node| {
                cluster
                    .nodes
                    .get(**node)
                    .is_some_and(|own| !own.unschedulable)
            })
        };
        let missing = group.spec.min_resources.iter().map(|(resource, quantity)| {
            let (column, taken) = (
                cluster.ledger.column(resource),
                seated
                    .iter()
                    .map(|(pod, _)| pod.footprint.requests.get(resource)),
            );
            let room = open()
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
