//! Gives back the machines that never joined, and replaces those that stay NotReady.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use windlass_api::v1alpha1::{Machine, MachinePhase as Phase};

use super::{
    Pool,
    backoff::back_off,
    machine::{enter, has_lasted, is_leaving, is_starting, join_timeout, request},
    provider::{Listing, State},
    readiness::is_holding,
    world::Facts,
};

const DEFAULT_NOT_READY_TIMEOUT: SignedDuration = SignedDuration::from_mins(15);

/// When many nodes fail at once the cause is likely elsewhere, such as in the network, and the pool
/// must hold still. Returns the message that says so.
pub fn outage(machines: &[Machine]) -> Option<String> {
    let failing = machines
        .iter()
        .filter(|machine| machine.phase == Phase::NotReady)
        .count();
    let all = machines
        .iter()
        .filter(|machine| !is_leaving(machine))
        .count();
    if failing <= 1 || failing * 3 <= all {
        return None;
    }

    Some(format!(
        "{failing} of {all} machines are not Ready, so none is added, replaced or removed; \
         mend the cause, or delete them at the provider"
    ))
}

/// Must not be called during an `outage`.
pub fn repair(pool: &mut Pool, facts: &Facts, listing: &Listing, now: Timestamp) {
    // An outage is ending, and the last nodes to come back get their whole time again.
    if is_holding(&pool.status) {
        for machine in &mut pool.status.machines {
            if machine.phase == Phase::NotReady {
                machine.since = now;
            }
        }
    }

    give_up_late(pool, facts, listing, now);
    if listing.frozen.is_none() {
        replace_not_ready(pool, now);
    }
}

fn give_up_late(pool: &mut Pool, facts: &Facts, listing: &Listing, now: Timestamp) {
    let join = join_timeout(pool);
    let is_late = |machine: &Machine| is_starting(machine) && has_lasted(machine, join, now);
    let running: HashSet<&str> = listing
        .machines
        .iter()
        .filter(|listed| listed.state == State::Running)
        .map(|listed| &*listed.id)
        .collect();

    let machines = &mut pool.status.machines;
    let mut failure = None;
    let is_unanswered =
        |machine: &mut Machine| machine.phase == Phase::Requested && is_late(machine);
    for machine in machines.extract_if(.., is_unanswered) {
        failure = Some(format!(
            "the provider did not list a machine with the key {} within {join:#}",
            machine.key
        ));
    }

    for machine in machines.iter_mut().filter(|machine| is_late(machine)) {
        if let Some(why) = reason_to_keep(machine, facts, &running) {
            machine.message = why.to_owned();
            continue;
        }

        let mut message = format!(
            "the machine {} was not a Ready node after {join:#}",
            machine.id
        );
        if !machine.message.is_empty() {
            message += ": ";
            message += &machine.message;
        }
        enter(machine, Phase::Deleting, &message, now);
        failure = Some(message);
    }

    if let Some(message) = failure {
        back_off(&mut pool.status, "NeverJoined", &message, now);
    }
}

/// Why a machine that is late to join is not deleted. `running` holds the provider's machine IDs.
fn reason_to_keep(
    machine: &Machine,
    facts: &Facts,
    running: &HashSet<&str>,
) -> Option<&'static str> {
    if machine.id.is_empty() {
        return Some("the provider has not begun to make it");
    }

    let node = facts.node_of(&machine.provider_id);
    if node.is_some_and(|node| node.is_ready()) {
        return Some(
            "its Node is Ready, but refuses the template's labels or taints; see the pool's events",
        );
    }

    // We did not ask for it, and it may be at work in another cluster.
    if machine.key.is_empty() && running.contains(&*machine.id) {
        return Some(
            "it runs, but no Ready Node here has its providerID; \
             correct that, or delete it at the provider",
        );
    }
    None
}

fn replace_not_ready(pool: &mut Pool, now: Timestamp) {
    let not_ready = pool
        .spec
        .timeouts
        .not_ready
        .unwrap_or(DEFAULT_NOT_READY_TIMEOUT);

    let mut replacements = 0;
    for machine in &mut pool.status.machines {
        if machine.phase == Phase::NotReady && has_lasted(machine, not_ready, now) {
            let message = format!("it was NotReady for {not_ready:#}, and is replaced");
            enter(machine, Phase::Deleting, message, now);
            replacements += 1;
        }
    }

    for _ in 0..replacements {
        request(pool, now);
    }
}
