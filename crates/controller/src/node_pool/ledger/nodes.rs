//! Keeps the ledger in agreement with the nodes.

use jiff::Timestamp;
use windlass_api::v1alpha1::{Machine, MachinePhase as Phase};
use windlass_placement::Simulator;

use crate::node_pool::{
    Pool,
    machine::enter,
    world::{Facts, World},
};

pub fn follow_nodes(pool: &mut Pool, world: &mut World, now: Timestamp) {
    let World { engine, facts } = world;
    let pool_name = &pool.metadata.name;
    let template = &pool.spec.template;

    for machine in &mut pool.status.machines {
        let Some(node) = facts.node_of(&machine.provider_id) else {
            machine.node.clear();
            if matches!(machine.phase, Phase::Ready | Phase::Draining) {
                enter(machine, Phase::NotReady, "", now);
            }
            continue;
        };

        machine.node.clone_from(&node.metadata.name);
        match machine.phase {
            Phase::Joining
                if node.is_ready() && node.template_patch(pool_name, template).is_none() =>
            {
                enter(machine, Phase::Ready, "", now);
            }
            Phase::NotReady if node.is_ready() => enter(machine, Phase::Ready, "", now),
            Phase::Ready | Phase::Draining if !node.is_ready() => {
                enter(machine, Phase::NotReady, "", now);
            }
            _ => {}
        }

        if !machine.for_pod.is_empty() && has_served_its_purpose(machine, engine, facts) {
            machine.for_pod.clear();
            machine.for_gang.clear();
        }
    }
}

/// Whether pods have landed on a machine that was added for one. Other pods may have been quicker
/// than that one, which is no fault if it would have fitted.
fn has_served_its_purpose(machine: &Machine, engine: &mut Simulator, facts: &Facts) -> bool {
    if facts.residents_on(&machine.node).next().is_none() {
        return false;
    }

    let mut trial = engine.trial();
    for resident in facts.residents_on(&machine.node) {
        trial.lift(&resident.draft.key);
    }

    match facts.residents.get(&*machine.for_pod) {
        Some(pod) if pod.is_unschedulable && machine.for_gang.is_empty() => {
            trial.seat_on(&pod.draft, &machine.node).is_some()
        }
        _ => true,
    }
}
