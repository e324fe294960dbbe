//! The devices that were chosen for a pod: what to write for them, and when it may be bound.
//!
//! The API server does not stop two claims from taking one device. But a watch shows writes in
//! their order, so once the index shows ours, it shows every rival that came before. Whoever comes
//! second sees the first there, and gives way before its pod is bound.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use serde_json::Value;
use windlass_api::{
    json::Lenient,
    resources::{PODS, RESOURCE_CLAIMS},
};

use super::{
    allocator::{Allocator, Solution},
    edits::{ClaimFailure, NameClaim, Origin, Release, Reserve, User},
    result::{Picked, Plan},
};
use crate::{
    cluster::{
        Allocation, AllocationError, Cluster, ObjectEdit, Preparation,
        devices::{
            claims::Entry,
            stock::Stock,
            wishes::{State, extended_claim_key},
        },
    },
    model::{
        Key, Name,
        device::PoolId,
        node::Node,
        pod::Pod,
        resource_claim::{Binding, ClaimSpec, Grant},
    },
};

struct ClaimUse {
    reserve: Arc<Reserve>,
    grant: Arc<Grant>,
}

pub(super) struct Claims {
    user: User,
    node: Name,
    claims: Vec<ClaimUse>,
    naming: Option<Arc<NameClaim>>,
    timeout: Duration,
    /// The devices are not free. Only the plan of a gang that waits for room has such an allocation.
    pub is_overdrawn: bool,
}

impl Claims {
    /// An allocation of nothing, with which no pod is ever bound.
    pub fn failed(pod: &Pod, node: &Name) -> Self {
        Self {
            user: User::of(pod),
            node: node.clone(),
            claims: Vec::new(),
            naming: None,
            timeout: Duration::ZERO,
            is_overdrawn: true,
        }
    }

    pub fn new(
        allocator: &Allocator<'_>,
        node: &Name,
        solution: &Solution<'_, '_>,
        timeout: Duration,
    ) -> Self {
        let Allocator { pod, cluster, .. } = allocator;
        let mut this = Self {
            timeout,
            is_overdrawn: false,
            ..Self::failed(pod, node)
        };

        let mut next_open = 0;
        let mut plan_for = |claim: &Key, spec: &ClaimSpec| {
            let picks = solution
                .picks
                .iter()
                .filter(|pick| pick.step.claim == next_open)
                .collect();
            next_open += 1;
            Picked {
                spec,
                picks,
                stock: solution.stock,
            }
            .plan(node, &cluster.devices, (claim, &pod.uid))
        };

        for wish in &allocator.wishes {
            let entry = cluster.devices.claims.get(&wish.claim);
            let origin = Origin::Stored(entry.and_then(|entry| entry.stored.clone()));
            let (grant, allocation) = match wish.state {
                State::Granted(grant) => (
                    Arc::clone(grant),
                    entry.and_then(|entry| entry.allocation.clone()),
                ),
                State::Open(spec) => {
                    let Plan { grant, allocation } = plan_for(&wish.claim, spec);
                    (grant, Some(allocation))
                }
            };
            this.add(&wish.claim, origin, grant, allocation);
        }

        if let Some(extended) = solution.extended {
            let claim = extended_claim_key(pod);
            let Plan { grant, allocation } = plan_for(&claim, &extended.spec);
            this.add(
                &claim,
                Origin::Ours(extended.spec.clone()),
                grant,
                Some(allocation),
            );
            this.naming = Some(Arc::new(NameClaim {
                claim,
                pod_uid: pod.uid.clone(),
                mappings: extended.mappings.clone(),
            }));
        }
        this
    }

    fn add(
        &mut self,
        claim: &Key,
        origin: Origin,
        grant: Arc<Grant>,
        allocation: Option<Arc<Value>>,
    ) {
        let reserve = Reserve {
            claim: claim.clone(),
            origin,
            user: self.user.clone(),
            allocation,
            done_at: AtomicU64::new(u64::MAX),
            binding_timeout: self.timeout,
        };
        self.claims.push(ClaimUse {
            reserve: Arc::new(reserve),
            grant,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.claims.is_empty() && !self.is_overdrawn
    }

    fn is_claim_ready(
        &self,
        reserve: &Reserve,
        node: &Node,
        cluster: &Cluster,
    ) -> Result<bool, ClaimFailure> {
        let key = &reserve.claim;
        let entry = cluster.devices.claims.get(key);
        let Some((entry, stored)) = entry.and_then(|entry| Some((entry, entry.stored.as_ref()?)))
        else {
            return match reserve.origin {
                Origin::Ours(_) => Ok(false),
                Origin::Stored(_) => Err(ClaimFailure::Deleted(key.clone())),
            };
        };

        if stored.resource_version < reserve.done_at.load(Ordering::Relaxed) {
            return Ok(false);
        }
        if !reserve.is_about(stored) || stored.is_deleting {
            return Err(ClaimFailure::Deleted(key.clone()));
        }
        let Some(grant) = stored.grant.as_ref() else {
            return Err(ClaimFailure::Deallocated(key.clone()));
        };
        if !stored.is_reserved_for(&self.user.uid) {
            return Err(ClaimFailure::Deallocated(key.clone()));
        }
        if !grant.is_usable_from(node) {
            return Err(ClaimFailure::Elsewhere(key.clone()));
        }

        let is_settled = is_running(key, entry, cluster)
            || check_devices(grant, reserve.allocation.is_some(), node, cluster)?;
        match &stored.binding {
            Binding::Ready => Ok(is_settled),
            Binding::Pending { .. } => Ok(false),
            Binding::Failed(why) => Err(ClaimFailure::BindingFailed(key.clone(), why.clone())),
        }
    }
}

/// Whether a bound pod has the claim. Its devices are then its own, whoever else claims them.
fn is_running(key: &Key, entry: &Entry, cluster: &Cluster) -> bool {
    let is_bound = |user: &Key| cluster.placed(user).is_some() && !entry.holders.contains(user);
    entry.users(key).iter().any(is_bound)
}

/// Returns false while a driver is publishing the pool of one of the devices anew.
fn check_devices(
    grant: &Grant,
    is_new: bool,
    node: &Node,
    cluster: &Cluster,
) -> Result<bool, ClaimFailure> {
    let stock = Stock::of(node, cluster, &[]);
    let is_incomplete = |wanted: &PoolId| {
        let pools = cluster.devices.inventory.pools_for(node);
        pools
            .get(wanted)
            .is_some_and(|pool| !pool.layout().is_complete)
    };

    for id in grant.holdings.iter().map(|holding| &holding.device) {
        let usage = cluster
            .devices
            .claims
            .usage_in(&id.pool)
            .and_then(|usage| usage.get(&id.name));

        let is_contested = match stock.slots.iter().position(|slot| slot.is(id)) {
            Some(position) => stock.is_overdrawn(position),
            None if is_incomplete(&id.pool) => return Ok(false),
            None if is_new => return Err(ClaimFailure::Withdrawn(id.to_string())),
            None => usage.is_some_and(|usage| usage.exclusive > 1),
        };
        if is_contested {
            return Err(ClaimFailure::Contested(id.to_string()));
        }
    }
    Ok(true)
}

impl Allocation for Claims {
    fn assume(&self, cluster: &mut Cluster) {
        for ClaimUse { reserve, grant } in &self.claims {
            cluster.update_claim(&reserve.claim, |entry| {
                entry.holders.push(self.user.key.clone());
                if entry.grant().is_none() {
                    entry.assumed = Some(Arc::clone(grant));
                    entry.allocation.clone_from(&reserve.allocation);
                }
            });
        }
    }

    fn forget(&self, cluster: &mut Cluster) {
        for ClaimUse { reserve, .. } in &self.claims {
            cluster.update_claim(&reserve.claim, |entry| {
                entry.holders.retain(|holder| *holder != self.user.key)
            });
        }
    }

    fn preparation(&self) -> Preparation {
        let mut edits = Vec::new();
        if !self.is_overdrawn {
            edits.extend(
                self.claims
                    .iter()
                    .map(|ClaimUse { reserve, .. }| ObjectEdit {
                        resource: RESOURCE_CLAIMS,
                        key: reserve.claim.clone(),
                        edit: Arc::clone(reserve) as _,
                    }),
            );
            edits.extend(self.naming.iter().map(|naming| ObjectEdit {
                resource: PODS,
                key: self.user.key.clone(),
                edit: Arc::clone(naming) as _,
            }));
        }

        Preparation {
            task: "allocating devices",
            edits,
            timeout: self.timeout,
            timeout_message: "the devices were not ready for binding",
        }
    }

    fn undo(&self) -> Vec<ObjectEdit> {
        let release = |ClaimUse { reserve, .. }: &ClaimUse| {
            Release::edit(
                &reserve.claim,
                &self.user.uid,
                matches!(reserve.origin, Origin::Ours(_)),
            )
        };
        self.claims.iter().map(release).collect()
    }

    fn devices(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for ClaimUse { reserve, grant } in &self.claims {
            let Some(allocation) = &reserve.allocation else {
                lines.extend(
                    grant
                        .holdings
                        .iter()
                        .map(|holding| format!("{}, which {} has", holding.device, reserve.claim)),
                );
                continue;
            };

            for result in allocation["devices"]["results"].items() {
                let [request, driver, pool, device] =
                    ["request", "driver", "pool", "device"].map(|field| result[field].text());
                let shares = result["consumedCapacity"]
                    .entries()
                    .map(|(name, amount)| format!(", {} {name}", amount.text()));
                lines.push(format!(
                    "{driver}/{pool}/{device} for {request}{}",
                    String::from_iter(shares)
                ));
            }
        }
        lines
    }

    fn is_ready(&self, cluster: &Cluster) -> Result<bool, AllocationError> {
        let Some(node) = cluster.nodes.named(&self.node) else {
            return Err(ClaimFailure::NotFound.into());
        };
        if self.is_overdrawn {
            return Err(ClaimFailure::NotFound.into());
        }

        // Every claim is looked at, so that one's failure does not wait for another to be ready.
        let mut are_all_ready = true;
        for ClaimUse { reserve, .. } in &self.claims {
            are_all_ready &= self.is_claim_ready(reserve, node, cluster)?;
        }
        Ok(are_all_ready)
    }
}
