//! The Events that a change of a pool's status is worth.

use std::collections::HashMap;

use windlass_api::{
    condition::{READY, Truth},
    v1alpha1::{DeclinedPods, Machine, MachinePhase as Phase, NodePoolStatus},
};

use super::readiness::{RESIZING, describe_declined};
use crate::event::Event;

pub fn between(before: &NodePoolStatus, after: &NodePoolStatus) -> Vec<Event> {
    let mut events = Vec::from_iter(growth(before, after));

    let earlier: HashMap<&str, Phase> = before
        .machines
        .iter()
        .map(|machine| (&*machine.id, machine.phase))
        .collect();
    for machine in &after.machines {
        if !machine.id.is_empty() {
            events.extend(phase_change(earlier.get(&*machine.id).copied(), machine));
        }
    }

    events.extend(obstacles(before, after));
    events
}

fn growth(before: &NodePoolStatus, after: &NodePoolStatus) -> Option<Event> {
    if after.requests <= before.requests {
        return None;
    }

    let newest = after.machines.last()?;
    let mut note = format!("asking for {} more", after.requests - before.requests);
    if !newest.for_pod.is_empty() {
        note += &format!(", for pods such as {}", newest.for_pod);
    }
    Some(Event::normal("Growing", note))
}

fn phase_change(earlier: Option<Phase>, machine: &Machine) -> Option<Event> {
    if earlier == Some(machine.phase) {
        return None;
    }

    let name = if machine.node.is_empty() {
        &machine.id
    } else {
        &machine.node
    };
    let note = format!("{name}: {}", machine.message);
    let was_draining = earlier == Some(Phase::Draining);
    match machine.phase {
        Phase::Draining => Some(Event::normal("Draining", note)),
        Phase::Ready if was_draining => Some(Event::warning("DrainUndone", note)),
        Phase::Deleting if was_draining => Some(Event::normal("DeletingMachine", note)),
        Phase::Deleting => Some(Event::warning("DeletingMachine", note)),
        Phase::Gone => Some(Event::warning("MachineGone", note)),
        _ => None,
    }
}

/// The new reasons why the pool cannot grow. A problem of the whole pool stands for all the pods
/// that it declines meanwhile.
fn obstacles(before: &NodePoolStatus, after: &NodePoolStatus) -> Vec<Event> {
    if let Some(ready) = after.conditions.get(READY)
        && ready.status == Truth::False
        && ready.reason != RESIZING
    {
        let earlier = before.conditions.get(READY);
        if earlier.is_some_and(|earlier| earlier.reason == ready.reason) {
            return Vec::new();
        }
        return vec![Event::warning("CannotGrow", ready.message.clone())];
    }

    let is_known = |pods: &DeclinedPods| {
        before
            .declined
            .iter()
            .any(|earlier| earlier.owner == pods.owner && earlier.gang == pods.gang)
    };
    after
        .declined
        .iter()
        .filter(|pods| !is_known(pods))
        .map(|pods| Event::warning("CannotGrow", describe_declined(pods)))
        .collect()
}
