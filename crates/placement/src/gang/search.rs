//! A search by backtracking, for a gang that placing the members one by one did not place.
//!
//! It first looks for a proof that there is no room, which settles most cases at once.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Gang, Planner,
    plan::{Means, Placement},
};
use crate::{
    cluster::{Cluster, NodeId},
    filters::Filters,
    model::{
        Key, Name,
        affinity::{Term, TermKind},
        pod::Pod,
        pod_claims::ClaimRef,
    },
    precedence::VictimPolicy,
    preemption::GangVictims,
};

/// How many nodes the searches for one decision may look at.
pub(crate) const SEARCH_EFFORT: usize = 500_000;
/// Each step counts as this many nodes more, for preparing the filters.
const EFFORT_PER_STEP: usize = 40;
/// The search recurses once for each member.
const MAX_MEMBERS: usize = 256;
/// Room that is not free yet is searched only if at most this many pods are in the way.
const MAX_LIFTED: usize = 512;

pub(super) enum Found {
    /// They fit in this order.
    Placements(Vec<Placement>),
    Nothing,
    GaveUp,
}

/// Members of one class, of which the search takes the first ones.
struct Batch {
    pods: Vec<Arc<Pod>>,
    /// No other node can ever take one of them.
    nodes: Vec<NodeId>,
    placed: usize,
    last_node: NodeId,
    is_closed: bool,
}

impl Batch {
    fn left(&self) -> usize {
        if self.is_closed {
            0
        } else {
            self.pods.len() - self.placed
        }
    }
}

struct Search {
    batches: Vec<Batch>,
    placements: Vec<Placement>,
    needed: usize,
    resources: Vec<String>,
    /// Whether a member may fit only after another has been placed.
    order_matters: bool,
    /// Whether members meet only in the resources of a node.
    only_room_matters: bool,
    has_given_up: bool,
}

fn hard_terms(pod: &Pod) -> impl Iterator<Item = &Term> {
    pod.footprint
        .terms
        .iter()
        .filter(|term| matches!(term.kind, TermKind::Required | TermKind::Forbidden))
}

fn hard_spreads(pod: &Pod) -> usize {
    pod.needs
        .spread
        .iter()
        .filter(|spread| spread.is_hard())
        .count()
}

fn has_affinity(pod: &Pod) -> bool {
    hard_terms(pod).any(|term| term.kind == TermKind::Required)
}

/// Whether another pod's arrival can make a node feasible for this one.
fn depends_on_order(pod: &Pod) -> bool {
    has_affinity(pod) || hard_spreads(pod) > 0
}

fn needs_only_room(pod: &Pod) -> bool {
    let footprint = &pod.footprint;
    let shares_nothing =
        footprint.ports.is_empty() && footprint.claims.is_empty() && footprint.disks.is_empty();
    shares_nothing && hard_terms(pod).next().is_none() && hard_spreads(pod) == 0
}

impl Planner<'_> {
    pub(super) fn search(
        &mut self,
        gang: &Gang,
        order: &[Arc<Pod>],
        within: Option<&[NodeId]>,
        means: Means,
    ) -> Found {
        let batches = self.batches(order);
        // Placing equal members one by one misses nothing, unless their constraints interact.
        let first = &order[0];
        let is_unentangled =
            !has_affinity(first) && hard_terms(first).count() + hard_spreads(first) <= 1;
        let shares_open_claim = first.footprint.claims.iter().any(|used| {
            self.cluster
                .storage
                .claims
                .get(&used.key)
                .is_some_and(|claim| !claim.is_bound())
        });
        let shares_devices = first.claims().iter().any(|claim| {
            matches!(claim, ClaimRef::Named(_))
                && order[1..]
                    .iter()
                    .any(|other| other.claims().contains(claim))
        });
        if batches.len() == 1 && is_unentangled && !shares_open_claim && !shares_devices {
            return Found::Nothing;
        }

        let Some(lifted) = self.pods_in_the_way(gang, within, means) else {
            return Found::GaveUp;
        };

        let mark = self.cluster.mark();
        for key in &lifted {
            self.cluster.assume_gone(key);
        }
        let found = self.search_free_room(batches, gang.needed, within);
        self.cluster.rewind(mark);
        found
    }

    fn batches(&self, order: &[Arc<Pod>]) -> Vec<Batch> {
        let mut positions = FxHashMap::default();
        let mut batches = Vec::new();
        for pod in order {
            let position = *positions
                .entry(self.cluster.class_of(pod))
                .or_insert(batches.len());
            if position == batches.len() {
                batches.push(Batch {
                    pods: Vec::new(),
                    nodes: Vec::new(),
                    placed: 0,
                    last_node: 0,
                    is_closed: false,
                });
            }
            batches[position].pods.push(Arc::clone(pod));
        }
        batches
    }

    /// The pods whose room these means could give to the gang, or `None` if they are too many.
    fn pods_in_the_way(
        &self,
        gang: &Gang,
        within: Option<&[NodeId]>,
        means: Means,
    ) -> Option<Vec<Key>> {
        if means == Means::FreeRoom {
            return Some(Vec::new());
        }

        let nodes = &self.cluster.nodes;
        let policy = VictimPolicy::for_gang(&gang.members, self.cluster)?;
        let victims = GangVictims {
            breakable: gang.breakable.as_deref(),
            ..GangVictims::default()
        };
        let may_go = |pod: &Pod| match means {
            Means::Eviction => {
                policy.allows(pod, self.cluster) && victims.allows(pod, self.cluster)
            }
            _ => !pod.footprint.is_node_bound,
        };

        let mut lifted = Vec::new();
        for node in nodes.all_or(within) {
            for pod in nodes.pods(node) {
                if may_go(pod) && pod.group().as_ref() != Some(&gang.key) {
                    lifted.push(pod.key.clone());
                }
            }
            if lifted.len() > MAX_LIFTED {
                return None;
            }
        }
        Some(lifted)
    }

    fn search_free_room(
        &mut self,
        mut batches: Vec<Batch>,
        needed: usize,
        within: Option<&[NodeId]>,
    ) -> Found {
        for batch in &mut batches {
            batch.nodes = self.possible_nodes(&batch.pods[0], within);
        }

        let samples = || batches.iter().map(|batch| &*batch.pods[0]);
        let requests = samples().flat_map(|pod| pod.footprint.requests.real());
        let mut resources: Vec<String> =
            requests.map(|(resource, _)| resource.to_owned()).collect();
        resources.sort_unstable();
        resources.dedup();
        // One that no node has is ignored by the profile, or no node would be possible.
        resources.retain(|resource| {
            self.cluster
                .ledger
                .column(resource)
                .iter()
                .any(|stock| stock.allocatable > 0)
        });

        resources.retain(|resource| self.cluster.class_supplying(resource).is_none());

        let mut search = Search {
            order_matters: samples().any(depends_on_order),
            only_room_matters: samples()
                .all(|pod| needs_only_room(pod) && !self.cluster.wants_devices(pod)),
            batches,
            placements: Vec::new(),
            needed,
            resources,
            has_given_up: false,
        };
        if search.is_hopeless(self.cluster) {
            return Found::Nothing;
        }
        if needed > MAX_MEMBERS {
            return Found::GaveUp;
        }

        if self.extend(&mut search) {
            Found::Placements(search.placements)
        } else if search.has_given_up {
            Found::GaveUp
        } else {
            Found::Nothing
        }
    }

    fn possible_nodes(&mut self, pod: &Pod, within: Option<&[NodeId]>) -> Vec<NodeId> {
        let Ok(filters) = Filters::prepare(self.profile, pod, self.cluster) else {
            return Vec::new();
        };
        if !depends_on_order(pod) {
            return self.cycle.feasible(self.profile, &filters, within);
        }

        let mut nodes = self.cluster.nodes.all_or(within);
        filters.retain_local(&mut nodes);
        nodes
    }

    /// Places more members, and returns whether that made enough. The cluster is left as it was.
    fn extend(&mut self, search: &mut Search) -> bool {
        if search.placements.len() == search.needed {
            return true;
        }

        let mut closed = Vec::new();
        let mut is_done = false;
        for position in 0..search.batches.len() {
            if search.batches[position].left() == 0 {
                continue;
            }
            if search.has_given_up || search.placements.len() + search.left() < search.needed {
                break;
            }

            is_done = self.extend_with(position, search);
            if is_done {
                break;
            }
            // Every placement with one more of this batch has been tried, unless order matters.
            if !search.order_matters {
                search.batches[position].is_closed = true;
                closed.push(position);
            }
        }

        for position in closed {
            search.batches[position].is_closed = false;
        }
        is_done
    }

    fn extend_with(&mut self, position: usize, search: &mut Search) -> bool {
        let batch = &search.batches[position];
        self.effort = self
            .effort
            .saturating_sub(batch.nodes.len() + EFFORT_PER_STEP);
        if self.effort == 0 {
            search.has_given_up = true;
            return false;
        }

        let pod = Arc::clone(&batch.pods[batch.placed]);
        let previous_node = batch.last_node;
        for node in self.choices(&pod, batch, search) {
            let name = self.cluster.nodes.name(node).clone();
            let mark = self.cluster.mark();
            self.profile.assume(&pod, node, self.cluster);
            search.placements.push(Placement {
                pod: Arc::clone(&pod),
                node: name,
            });
            search.batches[position].placed += 1;
            search.batches[position].last_node = node;

            let is_done = self.extend(search);

            self.cluster.rewind(mark);
            if is_done {
                return true;
            }
            search.placements.pop();
            search.batches[position].placed -= 1;
            search.batches[position].last_node = previous_node;
            if search.has_given_up {
                break;
            }
        }
        false
    }

    /// The nodes to try for the batch's next pod, less those that would repeat an earlier try.
    fn choices(&self, pod: &Pod, batch: &Batch, search: &Search) -> Vec<NodeId> {
        let cluster = &*self.cluster;
        let Ok(filters) = Filters::prepare(self.profile, pod, cluster) else {
            return Vec::new();
        };

        let mut nodes = batch.nodes.clone();
        if !search.order_matters {
            nodes.retain(|node| *node >= batch.last_node);
        }
        filters.retain_local(&mut nodes);
        filters.retain_rest(&mut nodes);

        if search.only_room_matters {
            let mut seen = FxHashSet::default();
            nodes.retain(|node| {
                cluster.nodes.has_nominees(*node) || seen.insert(search.room(*node, cluster))
            });
        }
        nodes
    }
}

/// Two nodes with the same room are interchangeable for members that need only room.
#[derive(PartialEq, Eq, Hash)]
struct NodeRoom {
    free: Vec<i64>,
    /// By batch, whether the node is open to it.
    is_open: Vec<bool>,
}

impl Search {
    fn left(&self) -> usize {
        self.batches.iter().map(Batch::left).sum()
    }

    fn room(&self, node: NodeId, cluster: &Cluster) -> NodeRoom {
        NodeRoom {
            free: self
                .resources
                .iter()
                .map(|resource| cluster.ledger.column(resource)[node].free())
                .collect(),
            is_open: self
                .batches
                .iter()
                .map(|batch| batch.nodes.binary_search(&node).is_ok())
                .collect(),
        }
    }

    /// Whether too few would fit even if no batch were in another's way, or all room were pooled.
    fn is_hopeless(&self, cluster: &Cluster) -> bool {
        let capacities: Vec<usize> = self
            .batches
            .iter()
            .map(|batch| capacity(batch, cluster))
            .collect();
        if capacities.iter().sum::<usize>() < self.needed {
            return true;
        }

        let nodes: FxHashSet<NodeId> = self
            .batches
            .iter()
            .flat_map(|batch| &batch.nodes)
            .copied()
            .collect();
        self.resources.iter().any(|resource| {
            let pods = self
                .batches
                .iter()
                .zip(&capacities)
                .flat_map(|(batch, capacity)| &batch.pods[..*capacity]);
            let mut amounts: Vec<i64> = pods
                .map(|pod| pod.footprint.requests.get(resource))
                .collect();
            amounts.sort_unstable();
            let least = amounts
                .into_iter()
                .take(self.needed)
                .fold(0, i64::saturating_add);

            let column = cluster.ledger.column(resource);
            let free = nodes.iter().map(|node| column[*node].free().max(0));
            least > free.fold(0, i64::saturating_add)
        })
    }
}

/// At most this many of the batch fit, with the cluster to themselves.
fn capacity(batch: &Batch, cluster: &Cluster) -> usize {
    let pod = &batch.pods[0];
    let on_node = |node: &NodeId| {
        let requests = pod.footprint.requests.real();
        let stocks =
            requests.map(|(resource, amount)| (cluster.ledger.column(resource)[*node], amount));
        let fitting = stocks
            .filter(|(stock, _)| stock.allocatable > 0)
            .map(|(stock, amount)| stock.free() / amount);
        fitting.min().unwrap_or(0).clamp(1, batch.pods.len() as i64) as usize
    };
    let mut most = batch
        .nodes
        .iter()
        .map(on_node)
        .sum::<usize>()
        .min(batch.pods.len());

    for term in hard_terms(pod) {
        if term.kind != TermKind::Forbidden || !cluster.census.namespaces.in_scope(&term.scope, pod)
        {
            continue;
        }
        let domains = cluster.nodes.domains(&term.topology_key);
        let values: Option<FxHashSet<usize>> =
            batch.nodes.iter().map(|node| domains.get(*node)).collect();
        if let Some(values) = values {
            most = most.min(values.len());
        }
    }
    most
}

/// The gang with these members pinned to their nodes, and the order in which to place all of it.
pub(super) fn pinned(gang: &Gang, placements: Vec<Placement>) -> Gang {
    let hints: FxHashMap<Key, Name> = placements
        .iter()
        .map(|placement| (placement.pod.key.clone(), placement.node.clone()))
        .collect();
    let others = gang
        .members
        .iter()
        .filter(|member| !hints.contains_key(&member.key))
        .cloned();
    let members = placements
        .into_iter()
        .map(|placement| placement.pod)
        .chain(others)
        .collect();
    Gang {
        members,
        hints,
        is_pinned: true,
        ..gang.clone()
    }
}
