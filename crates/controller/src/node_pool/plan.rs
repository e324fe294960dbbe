//! From the world and the provider's list to the next status, and what to do once that is stored.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::json;
use windlass_api::{
    condition::whole_seconds,
    v1alpha1::{Machine, MachinePhase as Phase, NodePoolStatus},
};
use windlass_client::watch::Key;

use super::{
    Pool,
    action::Action,
    backoff::{self, PROVIDER_ERROR, UNLISTED, is_backing_off},
    drain::Drain,
    forecast::Forecast,
    gangs, growth, ledger,
    machine::{is_leaving, is_starting, request},
    marks::Mark,
    observed::Observed,
    provider::{Listing, State},
    readiness, repair, shrinkage, stranded,
    world::{Facts, World},
};

pub struct Plan {
    pub status: NodePoolStatus,
    pub actions: Vec<Action>,
}

/// The world learns of the new status at once, so that no other pool orders machines for the same
/// pods.
pub fn plan(world: &mut World, stored: &Pool, observed: &Observed) -> Plan {
    let mut pool = stored.clone();
    let name = Key::from(&*stored.metadata.name);
    let now = whole_seconds(observed.now);
    let listing = &observed.listing;

    forget_mended_failures(&mut pool);
    ledger::follow_provider(&mut pool.status, listing, &world.facts, now);
    ledger::follow_nodes(&mut pool, world, now);

    let outage = repair::outage(&pool.status.machines);
    if outage.is_none() {
        repair::repair(&mut pool, &world.facts, listing, now);
    }
    gangs::give_back_broken(&mut pool, &world.facts, now);
    stranded::update(&mut pool, &world.facts, now);
    if outage.is_none() && !is_backing_off(&pool.status, now) {
        request_minimum(&mut pool, now);
    }

    // The forecast reads every pool from the world, this one included.
    readiness::report(&mut pool, outage.as_deref(), now);
    world.facts.pools.insert(name.clone(), pool.clone());
    {
        let mut forecast = Forecast::new(world, now);
        grow(&mut forecast, &mut pool);

        let hold = match outage {
            Some(_) => Some("many machines are failing"),
            None => listing.frozen.as_deref(),
        };
        shrinkage::shrink(&mut forecast, &mut pool, observed, hold);
    }

    end_backoff_if_settled(&mut pool.status, now);
    readiness::report(&mut pool, outage.as_deref(), now);
    world.facts.pools.insert(name, pool.clone());

    Plan {
        actions: actions(&pool, &world.facts, listing, now),
        status: pool.status,
    }
}

/// An edit of the spec may have mended any failure, and a provider that has answered is usable.
fn forget_mended_failures(pool: &mut Pool) {
    let status = &mut pool.status;
    if status.observed_generation != pool.metadata.generation {
        status.backoff = None;
        status.stranded.clear();
    }
    status.backoff.take_if(|backoff| backoff.reason == UNLISTED);
}

/// A backoff that has run out keeps its count of failures until the next attempt has ended.
fn end_backoff_if_settled(status: &mut NodePoolStatus, now: Timestamp) {
    let is_moving = |machine: &Machine| is_starting(machine) || machine.phase == Phase::Deleting;
    if !is_backing_off(status, now) && !status.machines.iter().any(is_moving) {
        status.backoff = None;
    }
}

fn request_minimum(pool: &mut Pool, now: Timestamp) {
    let machines = &pool.status.machines;
    // A drain is called off if the minimum needs its machine.
    let staying = machines
        .iter()
        .filter(|machine| machine.phase == Phase::Draining || !is_leaving(machine))
        .count();
    let lacking = (pool.spec.min_nodes as usize).saturating_sub(staying);
    let room = (pool.spec.max_nodes as usize).saturating_sub(machines.len());

    for _ in 0..lacking.min(room) {
        request(pool, now);
    }
}

/// Requests this pool's share of the machines that the waiting pods need.
fn grow(forecast: &mut Forecast<'_>, pool: &mut Pool) {
    let facts = forecast.facts;
    let now = forecast.now;
    let mut growth = growth::plan(forecast);
    pool.status.declined = growth.declined_by(&facts.pools[&*pool.metadata.name]);

    for order in &growth.orders {
        if order.pool.metadata.name == pool.metadata.name {
            let machine = request(pool, now);
            machine.for_pod = order.pod.to_string();
            machine.for_gang = order.gang.as_deref().unwrap_or_default().to_owned();
        }
    }
}

fn actions(pool: &Pool, facts: &Facts, listing: &Listing, now: Timestamp) -> Vec<Action> {
    let states: HashMap<&str, State> = listing
        .machines
        .iter()
        .map(|listed| (&*listed.id, listed.state))
        .collect();
    // Deletions wait only for a provider that has itself failed. A machine that failed is given
    // back at once.
    let may_delete =
        backoff::active(&pool.status, now).is_none_or(|backoff| backoff.reason != PROVIDER_ERROR);

    let mut actions = Vec::new();
    for machine in &pool.status.machines {
        let state = states.get(&*machine.id);
        let awaits_deletion = machine.phase == Phase::Deleting
            && state.is_some_and(|state| *state != State::Deleting);
        if awaits_deletion && may_delete {
            actions.push(Action::DeleteMachine(machine.id.clone()));
        }
        push_node_actions(&mut actions, pool, machine, state.is_some(), facts);
    }

    let keys = keys_to_ensure(pool);
    if !keys.is_empty() && !is_backing_off(&pool.status, now) {
        actions.push(Action::Ensure(keys));
    }
    actions
}

/// Adds what is to be done to a machine's node, and to the pods on it.
fn push_node_actions(
    actions: &mut Vec<Action>,
    pool: &Pool,
    machine: &Machine,
    is_listed: bool,
    facts: &Facts,
) {
    let Some((key, known)) = facts.nodes.get_key_value(&*machine.node) else {
        return;
    };
    let node = &known.view;
    let pool_name = &pool.metadata.name;

    let patch = match machine.phase {
        Phase::Deleting | Phase::Gone if is_listed => node.marking(Mark::Cordoned(pool_name)),
        Phase::Gone if node.is_ready() => None,
        Phase::Deleting | Phase::Gone => {
            actions.push(Action::DeleteNode(key.clone(), node.metadata.uid.clone()));
            None
        }
        Phase::Draining if !node.spec.unschedulable => node.marking(Mark::Cordoned(pool_name)),
        Phase::Draining => {
            actions.extend(Drain::of(facts, key).next_actions());
            None
        }
        Phase::Ready if machine.unneeded_since.is_some() => node.marking(Mark::Unneeded),
        Phase::Joining => node
            .marking(Mark::None)
            .or_else(|| node.template_patch(pool_name, &pool.spec.template)),
        _ => node.marking(Mark::None),
    };

    if let Some(mut patch) = patch {
        patch["metadata"]["resourceVersion"] = json!(known.resource_version);
        actions.push(Action::PatchNode(key.clone(), patch));
    }
}

/// The requests that fit under `maxNodes`. A replacement waits until the machine that it replaces
/// has made room.
fn keys_to_ensure(pool: &Pool) -> Vec<String> {
    let (requested, existing): (Vec<_>, Vec<_>) = pool
        .status
        .machines
        .iter()
        .partition(|machine| machine.phase == Phase::Requested);
    let room = (pool.spec.max_nodes as usize).saturating_sub(existing.len());

    requested
        .iter()
        .take(room)
        .map(|machine| machine.key.clone())
        .collect()
}
