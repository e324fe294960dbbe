//! From the world and the provider's list to the next status, and what to do once that is stored.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde_json::json;
use windlass_api::{
    condition::{Observation, READY, whole_seconds},
    v1alpha1::{MachinePhase as Phase, NodePoolStatus},
};
use windlass_service::watch::Key;

use super::{
    Pool,
    action::Action,
    drain::Drain,
    forecast::Forecast,
    growth, ledger,
    marks::Mark,
    news,
    provider::{Listing, State},
    setbacks::{PROVIDER_ERROR, UNLISTED},
    shrinkage,
    world::{Facts, World},
};

pub const HOLDING: &str = "TooManyFailures";
pub const RESIZING: &str = "Resizing";

pub struct Observed {
    pub listing: Listing,
    /// The provider IDs of cordoned nodes on which the API server itself has just shown no pod but fixtures.
    pub drained: HashSet<String>,
    pub now: Timestamp,
}

pub struct Plan {
    pub status: NodePoolStatus,
    pub actions: Vec<Action>,
}

/// The world learns of the new status at once, so that no other pool orders machines for the same pods.
pub fn plan(world: &mut World, stored: &Pool, observed: &Observed) -> Plan {
    let (mut pool, now, name) = (
        stored.clone(),
        whole_seconds(observed.now),
        Key::from(&*stored.metadata.name),
    );
    if pool.status.observed_generation != pool.metadata.generation {
        (pool.status.backoff, pool.status.stranded) = Default::default();
    }
    pool.status.backoff.take_if(|own| own.reason == UNLISTED);
    ledger::take_stock(&mut pool.status, &observed.listing, &world.facts, now);
    ledger::follow_nodes(&mut pool, world, now);
    let holding = ledger::repair(&mut pool, &world.facts, &observed.listing, now).err();
    ledger::disband(&mut pool, &world.facts, now);
    ledger::note_stranded(&mut pool, &world.facts, now);
    if holding.is_none() && !ledger::is_backing_off(&pool.status, now) {
        let staying = pool
            .status
            .machines
            .iter()
            .filter(|own| own.phase == Phase::Draining || !ledger::is_leaving(own))
            .count();
        let room = (pool.spec.max_nodes as usize).saturating_sub(pool.status.machines.len());
        (0..(pool.spec.min_nodes as usize)
            .saturating_sub(staying)
            .min(room))
            .for_each(|_| ledger::request(&mut pool, "", "", now));
    }
    report(&mut pool, holding.clone(), now);
    world.facts.pools.insert(name.clone(), pool.clone());
    {
        let mut forecast = Forecast::new(world, now);
        let facts = forecast.facts;
        let mut growth = growth::plan(&mut forecast);
        pool.status.declined = growth.declined_by(&facts.pools[&name]);
        for order in growth
            .orders
            .iter()
            .filter(|order| order.pool.metadata.name == *name)
        {
            ledger::request(
                &mut pool,
                &order.pod,
                order.gang.as_deref().unwrap_or_default(),
                now,
            );
        }
        let hold = holding
            .as_ref()
            .map(|_| "many machines are failing")
            .or(observed.listing.frozen.as_deref());
        shrinkage::shrink(&mut forecast, &mut pool, observed, hold);
    }
    let is_settled = pool.status.machines.iter().all(|own| {
        !matches!(
            own.phase,
            Phase::Requested | Phase::Joining | Phase::Deleting
        )
    });
    pool.status
        .backoff
        .take_if(|own| is_settled && now >= own.until);
    report(&mut pool, holding, now);
    world.facts.pools.insert(name, pool.clone());
    Plan {
        actions: actions(&pool, &world.facts, &observed.listing, now),
        status: pool.status,
    }
}

pub fn report(pool: &mut Pool, holding: Option<String>, now: Timestamp) {
    let (status, generation) = (&mut pool.status, pool.metadata.generation);
    status.observed_generation = generation;
    status.nodes = status.machines.len() as i32;
    status.ready_nodes = status
        .machines
        .iter()
        .filter(|own| own.phase == Phase::Ready)
        .count() as i32;
    let (is_ready, reason, message) = if let Some(message) = holding {
        (false, HOLDING, message)
    } else if let Some(backoff) = &status.backoff {
        (false, &*backoff.reason, backoff.message.clone())
    } else if let Some(stranded) = status.stranded.iter().find(|own| now < own.until) {
        let advice =
            "compare spec.template with the real Node, and run `kubectl windlass why` on the pod";
        (
            false,
            "PodDidNotLand",
            format!(
                "the pod {} did not land on the machine that was added for it; {advice}",
                stranded.pod
            ),
        )
    } else if status.ready_nodes < status.nodes {
        (
            false,
            RESIZING,
            format!(
                "{} of {} machines are Ready nodes",
                status.ready_nodes, status.nodes
            ),
        )
    } else {
        let declined = status.declined.first().map(news::declined);
        let reason = match declined {
            _ if status.nodes >= pool.spec.max_nodes => "AtMaxNodes",
            Some(_) => "CannotGrow",
            None => "Steady",
        };
        (true, reason, declined.unwrap_or_default())
    };
    status.conditions.set(
        Observation { generation, now },
        READY,
        is_ready,
        reason,
        message,
    );
}

fn actions(pool: &Pool, facts: &Facts, listing: &Listing, now: Timestamp) -> Vec<Action> {
    let (name, machines, mut actions) = (&pool.metadata.name, &pool.status.machines, Vec::new());
    let states =
        HashMap::<&str, State>::from_iter(listing.machines.iter().map(|own| (&*own.id, own.state)));
    // Only a provider that has itself failed is left in peace; a machine that failed is given back at once.
    let is_provider_resting = pool
        .status
        .backoff
        .as_ref()
        .is_some_and(|own| own.reason == PROVIDER_ERROR && now < own.until);
    for machine in machines {
        let state = states.get(&*machine.id);
        if machine.phase == Phase::Deleting
            && state.is_some_and(|own| *own != State::Deleting)
            && !is_provider_resting
        {
            actions.push(Action::DeleteMachine(machine.id.clone()));
        }
        let Some((key, (node, version))) = facts.nodes.get_key_value(&*machine.node) else {
            continue;
        };
        let patch = match machine.phase {
            Phase::Deleting | Phase::Gone => {
                let may_go =
                    state.is_none() && (machine.phase == Phase::Deleting || !node.is_ready());
                actions.extend(
                    may_go.then(|| Action::DeleteNode(key.clone(), node.metadata.uid.clone())),
                );
                state.and_then(|_| node.marking(Mark::Cordoned(name)))
            }
            Phase::Draining if !node.spec.unschedulable => node.marking(Mark::Cordoned(name)),
            Phase::Draining => {
                actions.extend(Drain::of(facts, key).next_actions());
                None
            }
            Phase::Ready if machine.unneeded_since.is_some() => node.marking(Mark::Unneeded),
            Phase::Joining => node
                .marking(Mark::None)
                .or_else(|| node.adornment(name, &pool.spec.template)),
            _ => node.marking(Mark::None),
        };
        actions.extend(patch.map(|mut patch| {
            patch["metadata"]["resourceVersion"] = json!(version);
            Action::PatchNode(key.clone(), patch)
        }));
    }
    // A replacement waits until the machine that it replaces has made room.
    let (requested, others): (Vec<_>, Vec<_>) = machines
        .iter()
        .partition(|own| own.phase == Phase::Requested);
    let keys = Vec::from_iter(
        requested
            .iter()
            .take((pool.spec.max_nodes as usize).saturating_sub(others.len()))
            .map(|own| own.key.clone()),
    );
    actions.extend(
        (!keys.is_empty() && !ledger::is_backing_off(&pool.status, now))
            .then_some(Action::Ensure(keys)),
    );
    actions
}
