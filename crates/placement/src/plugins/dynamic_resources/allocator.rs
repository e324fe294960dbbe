//! Finds devices on one node for one pod, beside the pods that leave the node or come to it.

use std::{cell::Cell, sync::Arc};

use smallvec::SmallVec;

use super::{
    choices::{self, Step},
    misfit::Misfit,
    search::{self, Pick},
};
use crate::{
    cluster::{
        Cluster, NodeId,
        devices::{
            extended::ExtendedClaim,
            selectors::SelectorBudget,
            stock::Stock,
            wishes::{State, Wish},
        },
    },
    model::{
        Key,
        device::DeviceId,
        pod::Pod,
        resource_claim::{ClaimSpec, Grant},
    },
    plugin::WhatIf,
};

/// One node may use this share of a pod's budget, so that it leaves some for the others.
const NODES_PER_BUDGET: usize = 8;
/// Once a pod's budget is spent, each further node still gets this much, which ordinary claims
/// never need.
const LEAST_PER_NODE: usize = 500;

pub(super) struct Allocator<'a> {
    pub pod: &'a Pod,
    pub cluster: &'a Cluster,
    pub wishes: SmallVec<[Wish<'a>; 2]>,
    most_per_node: usize,
    budget: Cell<usize>,
    selector_budget: SelectorBudget,
}

/// The devices for the open claims, which are numbered in their order. The claim for extended
/// resources is the last.
pub(super) struct Solution<'s, 'a> {
    pub picks: &'s [Pick<'s, 'a>],
    pub stock: &'s Stock<'a>,
    pub extended: Option<&'s ExtendedClaim>,
}

/// The order in which devices are tried.
#[derive(Clone, Copy)]
pub(super) enum Order<'a> {
    AsListed,
    /// These come first, and then those whose card has the least left.
    Packed(&'a [DeviceId]),
}

fn specs_of<'a>(
    wishes: impl Iterator<Item = &'a Wish<'a>>,
    extended: Option<&'a ExtendedClaim>,
) -> SmallVec<[&'a ClaimSpec; 2]> {
    wishes
        .filter_map(Wish::open_spec)
        .chain(extended.map(|claim| &claim.spec))
        .collect()
}

impl<'a> Allocator<'a> {
    pub fn new(
        pod: &'a Pod,
        cluster: &'a Cluster,
        wishes: SmallVec<[Wish<'a>; 2]>,
        budget: usize,
    ) -> Self {
        Self {
            pod,
            cluster,
            wishes,
            most_per_node: budget / NODES_PER_BUDGET,
            budget: Cell::new(budget),
            selector_budget: SelectorBudget::default(),
        }
    }

    /// The outcome borrows from the search, so it is handed to `then`.
    pub fn attempt<T>(
        &self,
        id: NodeId,
        what_if: WhatIf<'_>,
        order: Order<'_>,
        then: impl FnOnce(Result<Solution<'_, '_>, Misfit<'_>>) -> T,
    ) -> T {
        let cluster = self.cluster;
        let Some(node) = cluster.nodes.get(id) else {
            return then(Err(Misfit::Elsewhere));
        };
        let is_out_of_reach = |wish: &Wish<'_>| matches!(wish.state, State::Granted(grant) if !grant.is_usable_from(node));
        if self.wishes.iter().any(is_out_of_reach) {
            return then(Err(Misfit::Elsewhere));
        }

        // A pod that holds room has its claim for extended resources among its wishes.
        let has_extended = self.wishes.len() > self.pod.claims().len();
        let extended = if has_extended {
            None
        } else {
            cluster.extended_claim(self.pod, Some(id))
        };
        if self.pod.names_extended_claim && !has_extended && extended.is_none() {
            return then(Err(Misfit::NamedClaim));
        }

        let specs = specs_of(self.wishes.iter(), extended.as_ref());
        if specs.is_empty() {
            return then(Ok(Solution {
                picks: &[],
                stock: &Stock::default(),
                extended: None,
            }));
        }

        let nominees = Vec::from_iter(what_if.added.iter().filter_map(|pod| {
            Some((
                cluster.wishes(pod).ok()?,
                cluster.extended_claim(pod, Some(id)),
            ))
        }));
        let mut stock = Stock::of(node, cluster, &self.released(what_if));
        let mut served: Vec<&Key> = self.wishes.iter().map(|wish| &wish.claim).collect();
        for (wishes, extended) in &nominees {
            let unserved = wishes.iter().filter(|wish| !served.contains(&&wish.claim));
            self.set_aside(&specs_of(unserved, extended.as_ref()), &mut stock);
            served.extend(wishes.iter().map(|wish| &wish.claim));
        }

        let mut steps =
            match choices::steps(&specs, &stock, &cluster.devices, &self.selector_budget) {
                Ok(steps) => steps,
                Err(misfit) => return then(Err(misfit)),
            };
        if let Order::Packed(preferred) = order {
            sort_for_packing(&mut steps, &stock, preferred);
        }

        match self.search(&steps, &mut stock) {
            Ok(picks) => then(Ok(Solution {
                picks: &picks,
                stock: &stock,
                extended: extended.as_ref(),
            })),
            Err(misfit) => then(Err(misfit)),
        }
    }

    fn search<'s, 'b>(
        &self,
        steps: &'s [Step<'b>],
        stock: &mut Stock<'b>,
    ) -> Result<Vec<Pick<'s, 'b>>, Misfit<'b>> {
        let allowed = self
            .budget
            .get()
            .min(self.most_per_node)
            .max(LEAST_PER_NODE);
        let mut left = allowed;
        let outcome = search::run(steps, stock, &mut left);

        self.budget
            .update(|budget| budget.saturating_sub(allowed - left));
        outcome
    }

    /// Takes the devices of a nominated pod out of the stock. If it cannot have them yet, it may
    /// need any that suit it.
    fn set_aside<'b>(&self, specs: &[&'b ClaimSpec], stock: &mut Stock<'b>)
    where
        'a: 'b,
    {
        let devices = &self.cluster.devices;
        if let Ok(steps) = choices::steps(specs, stock, devices, &self.selector_budget)
            && self.search(&steps, stock).is_ok()
        {
            return;
        }

        let requests = specs.iter().flat_map(|spec| &spec.requests);
        for wanted in requests.flat_map(|request| &request.alternatives) {
            let matches = devices
                .matches(wanted, stock, &self.selector_budget)
                .unwrap_or_default();
            for candidate in matches.candidates {
                stock.withhold(candidate.slot);
            }
        }
    }

    /// The grants that would end with the removed pods. This pod's own claims are never among them.
    fn released(&self, what_if: WhatIf<'_>) -> Vec<&'a Arc<Grant>> {
        let claims = &self.cluster.devices.claims;
        let mut keys = Vec::from_iter(
            what_if
                .removed
                .iter()
                .flat_map(|pod| claims.used_by(&pod.key)),
        );
        if what_if.is_later {
            keys.extend(claims.lingering());
        }
        keys.sort_unstable();
        keys.dedup();

        let is_removed = |user: &Key| what_if.removed.iter().any(|pod| pod.key == *user);
        let mut grants = Vec::new();
        for key in keys {
            if self.wishes.iter().all(|wish| wish.claim != *key)
                && let Some(entry) = claims.get(key)
                && entry.users(key).iter().all(is_removed)
            {
                grants.extend(entry.grants());
            }
        }
        grants
    }
}

/// A device that needs no preparing goes before one that does, and a partition before a whole card.
fn sort_for_packing(steps: &mut [Step<'_>], stock: &Stock<'_>, preferred: &[DeviceId]) {
    let millionths = |share: f64| (share * 1e6) as u32;

    for choice in steps.iter_mut().flat_map(|step| &mut step.choices) {
        choice.candidates.sort_by_cached_key(|candidate| {
            let slot = &stock.slots[candidate.slot];
            (
                !slot.device.binding_conditions.is_empty(),
                !preferred.iter().any(|id| slot.is(id)),
                millionths(stock.free_share(candidate.slot)),
                millionths(stock.share_taken(candidate.slot, &candidate.amounts)),
            )
        });
    }
}
