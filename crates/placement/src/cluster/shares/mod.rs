//! The Queues: which team a pod is in, and what each team uses of what the quotas name.
//!
//! Pods and nodes are counted as they come and go. A change of the rules only marks the counts as
//! stale, and they are made afresh before the next decision.

pub(crate) mod dimension;
pub(crate) mod limits;
mod promises;
pub(crate) mod rights;
mod tables;
pub(crate) mod team;

use std::{cell::Cell, collections::BTreeMap, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use self::{
    dimension::{Dimension, Milli},
    promises::Promises,
    team::{Charge, REST, Team, TeamId, Usage},
};
use super::{Cluster, NodeId};
use crate::model::{
    Key, labels::Labels, pod::Pod, pod_claims::ClaimRef, resource_claim::ClaimSpec,
    team::StoredQueue,
};

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Staying,
    Leaving,
    Nominated,
    HopedFor,
}

impl Column {
    fn of(self, usage: &mut Usage) -> &mut Milli {
        match self {
            Self::Staying => &mut usage.staying,
            Self::Leaving => &mut usage.leaving,
            Self::Nominated => &mut usage.nominated,
            Self::HopedFor => &mut usage.hoped_for,
        }
    }
}

struct Account {
    team: TeamId,
    column: Column,
    charge: Charge,
}

/// The gang for which freed room is kept.
pub(crate) struct Hold {
    pub gang: Key,
    pub exceeds_guarantee: bool,
}

#[derive(Default)]
pub(crate) struct Shares {
    pub hold: Option<Hold>,
    pub queues: BTreeMap<Key, StoredQueue>,
    /// The time in Unix seconds, against which `minRuntime` is measured.
    pub now: i64,
    /// The earliest time at which a pod that a reclaim has passed over will be old enough.
    pub next_maturity: Cell<Option<i64>>,
    /// A number that grows whenever a count changes.
    pub revision: u64,
    /// A number that grows whenever the teams are numbered afresh.
    pub generation: u64,
    /// The teams whose standing may have changed since a scheduler last took these.
    pub changed: FxHashSet<TeamId>,
    is_stale: bool,
    tables: Tables,
}

/// It is empty while there is no valid Queue.
#[derive(Default)]
struct Tables {
    teams: Vec<Team>,
    dimensions: Vec<Dimension>,
    promises: Vec<Promises>,
    team_by_namespace: FxHashMap<Key, TeamId>,
    /// Whether the dimensions are all that the nodes offer, since no quota names any.
    has_implied_dimensions: bool,
    capacity_by_node: FxHashMap<NodeId, Charge>,
    placed: FxHashMap<Key, Account>,
    nominated: FxHashMap<Key, Account>,
    /// The placed pods that name each claim. The first is charged for it.
    sharers: FxHashMap<Key, Vec<Key>>,
    /// A limit does not count this much of a team's use, while its gang plans to wait for that.
    waived: Option<(TeamId, Vec<Usage>)>,
}

impl Shares {
    pub fn is_active(&self) -> bool {
        !self.tables.teams.is_empty()
    }

    fn is_counting(&self) -> bool {
        self.is_active() && !self.is_stale
    }

    pub fn teams(&self) -> &[Team] {
        &self.tables.teams
    }

    pub fn dimensions(&self) -> &[Dimension] {
        &self.tables.dimensions
    }

    pub fn team_of(&self, pod: &Pod) -> TeamId {
        if self.is_active() {
            self.team_of_namespace(pod.namespace())
        } else {
            REST
        }
    }

    fn team_of_namespace(&self, name: &str) -> TeamId {
        match self.tables.team_by_namespace.get(name) {
            Some(team) => *team,
            None => self.tables.first_match(name, &Labels::default()),
        }
    }

    /// What a placed pod is charged.
    pub fn charge_of(&self, pod: &Pod) -> &[(usize, Milli)] {
        self.tables
            .placed
            .get(&pod.key)
            .map_or(&[], |account| &account.charge)
    }

    /// The hold, if the pod is of that gang.
    pub fn hold_for(&self, pod: &Pod) -> Option<&Hold> {
        self.hold
            .as_ref()
            .filter(|hold| pod.group().as_ref() == Some(&hold.gang))
    }

    fn is_hoping(&self, pod: &Pod) -> bool {
        self.hold_for(pod)
            .is_some_and(|hold| hold.exceeds_guarantee)
    }

    /// The placed pod that is charged for a named claim.
    fn payer_of(&self, claim: &str) -> Option<&Key> {
        self.tables.sharers.get(claim)?.first()
    }

    fn nominated_charge_of(&self, pod: &Pod) -> &[(usize, Milli)] {
        self.tables
            .nominated
            .get(&pod.key)
            .map_or(&[], |account| &account.charge)
    }

    /// Returns whether that changed anything.
    pub(super) fn set_queue(&mut self, key: &Key, queue: Option<StoredQueue>) -> bool {
        let is_changed = self.queues.get(key) != queue.as_ref();
        match queue {
            Some(queue) => self.queues.insert(key.clone(), queue),
            None => self.queues.remove(key),
        };
        self.is_stale |= is_changed;
        is_changed
    }

    pub(super) fn set_namespace(
        &mut self,
        name: &Key,
        old: Option<&Labels>,
        labels: Option<&Labels>,
    ) {
        if !self.is_counting() || old == labels {
            return;
        }

        let before = self.team_of_namespace(name);
        match labels {
            Some(labels) => {
                let team = self.tables.first_match(name, labels);
                self.tables.team_by_namespace.insert(name.clone(), team)
            }
            None => self.tables.team_by_namespace.remove(name),
        };
        self.is_stale |= self.team_of_namespace(name) != before
            || self.tables.may_change_shadows(name, [old, labels]);
    }

    pub(super) fn invalidate(&mut self) {
        self.is_stale |= self.is_active();
    }

    /// Replaces a pod's account, in the book of the nominees or in that of the placed pods.
    fn book(&mut self, key: &Key, is_nomination: bool, account: Option<Account>) {
        let Tables {
            teams,
            placed,
            nominated,
            ..
        } = &mut self.tables;
        let book = if is_nomination { nominated } else { placed };
        let mut post = |account: &Account, sign: Milli| {
            for (dimension, amount) in &account.charge {
                *account
                    .column
                    .of(&mut teams[account.team].usage[*dimension]) += sign * amount;
            }
            self.changed.insert(account.team);
            self.revision += 1;
        };

        if let Some(old) = book.remove(key) {
            post(&old, -1);
        }
        if let Some(new) = account.filter(|account| !account.charge.is_empty()) {
            post(&new, 1);
            book.insert(key.clone(), new);
        }
    }
}

fn named_claims(pod: &Pod) -> impl Iterator<Item = &Key> {
    pod.claims()
        .iter()
        .filter(|claim| matches!(claim, ClaimRef::Named(_)))
        .map(ClaimRef::source)
}

impl Cluster {
    /// The pod's claims, but for those that another pod is charged for.
    fn claims_charged_to(&self, pod: &Pod) -> SmallVec<[&ClaimSpec; 2]> {
        let is_own = |reference: &&ClaimRef| match reference {
            ClaimRef::Named(claim) => self
                .shares
                .payer_of(claim)
                .is_none_or(|payer| *payer == pod.key),
            ClaimRef::Generated { .. } => true,
        };
        let own = pod.claims().iter().filter(is_own);
        own.filter_map(|reference| Some(&**self.devices.spec_of(reference)?))
            .collect()
    }

    /// What a pod is charged on a node. Without one, it is the least for each dimension that some
    /// node could charge it in.
    pub fn charge_on(&self, pod: &Pod, node: Option<NodeId>) -> Charge {
        let claims = self.claims_charged_to(pod);
        let found = node.and_then(|node| self.nodes.get(node));

        let mut charge = Charge::new();
        for (position, dimension) in self.shares.dimensions().iter().enumerate() {
            if node.is_none() || dimension.covers(found) {
                match dimension.measure.demand(pod, &claims, found, self) {
                    0 => {}
                    amount => charge.push((position, amount)),
                }
            }
        }
        charge
    }

    fn account_for(&self, pod: &Pod, node: Option<NodeId>, column: Column) -> Option<Account> {
        Some(Account {
            team: self.shares.team_of(pod),
            column,
            charge: self.charge_on(pod, Some(node?)),
        })
    }

    /// Counts a placed pod afresh.
    pub(super) fn recharge(&mut self, key: &Key) {
        if !self.shares.is_counting() {
            return;
        }

        let account = self.placed(key).and_then(|(pod, node)| {
            let is_leaving = pod.terminating || self.is_being_evicted(pod);
            let column = if is_leaving {
                Column::Leaving
            } else {
                Column::Staying
            };
            self.account_for(pod, Some(*node), column)
        });
        self.shares.book(key, false, account);
    }

    pub(super) fn charge_placed(&mut self, pod: &Pod) {
        if !self.shares.is_counting() {
            return;
        }

        for claim in named_claims(pod) {
            let sharers = self.shares.tables.sharers.entry(claim.clone());
            sharers.or_default().push(pod.key.clone());
        }
        self.recharge(&pod.key);
    }

    pub(super) fn discharge_removed(&mut self, pod: &Pod) {
        if !self.shares.is_counting() {
            return;
        }

        self.shares.book(&pod.key, false, None);
        for claim in named_claims(pod) {
            let Some(mut sharers) = self.shares.tables.sharers.remove(claim) else {
                continue;
            };
            sharers.retain(|other| *other != pod.key);

            if let Some(payer) = sharers.first().cloned() {
                self.shares.tables.sharers.insert(claim.clone(), sharers);
                self.recharge(&payer);
            }
        }
    }

    /// A pod may be seen before its claim is.
    pub(super) fn recharge_for_claim(&mut self, claim: &str) {
        if !self.shares.is_counting() {
            return;
        }

        let payer = self.shares.payer_of(claim).cloned();
        for pod in payer.into_iter().chain(self.devices.concerned_by(claim)) {
            self.recharge(&pod);
        }
    }

    pub(super) fn recharge_nominee(&mut self, key: &Key) {
        if self.shares.is_counting() {
            let account = self.nominees.get(key).and_then(|(pod, node)| {
                let column = if self.shares.is_hoping(pod) {
                    Column::HopedFor
                } else {
                    Column::Nominated
                };
                self.account_for(pod, self.nodes.id(node), column)
            });
            self.shares.book(key, true, account);
        }
    }

    /// Counts what a node has, and its pods, afresh.
    pub(super) fn recount_node(&mut self, id: NodeId) {
        if !self.shares.is_counting() {
            return;
        }
        if self.shares.tables.has_implied_dimensions && self.offers_new_resource(id) {
            return self.shares.invalidate();
        }

        if self.recount_capacity(id) {
            self.shares.tables.work_out_guarantees();
        }
        let pods: Vec<Arc<Pod>> = self.nodes.pods(id).to_vec();
        for pod in pods {
            self.recharge(&pod.key);
        }
    }

    /// Returns whether what the node has is different now.
    fn recount_capacity(&mut self, id: NodeId) -> bool {
        let mut offered = Charge::new();
        if let Some(node) = self.nodes.get(id) {
            let dimensions = self.shares.dimensions().iter().enumerate();
            let covering = dimensions.filter(|(_, dimension)| dimension.covers(Some(node)));
            offered.extend(
                covering.map(|(position, dimension)| {
                    (position, dimension.measure.capacity(node, self))
                }),
            );
        }

        let Shares {
            tables,
            changed,
            revision,
            ..
        } = &mut self.shares;
        let before = tables
            .capacity_by_node
            .insert(id, offered.clone())
            .unwrap_or_default();
        if before == offered {
            return false;
        }

        for (position, amount) in before {
            tables.dimensions[position].capacity -= amount;
        }
        for (position, amount) in offered {
            tables.dimensions[position].capacity += amount;
        }
        if changed.len() < tables.teams.len() {
            changed.extend(0..tables.teams.len());
        }
        *revision += 1;
        true
    }
}
