//! The phases of one machine in a pool's ledger.
//!
//! ```text
//! Requested ─▶ Joining ─▶ Ready ⇄ Draining ─▶ Deleting
//!                 │         ⇅                    ▲
//!                 └───── NotReady ───────────────┘
//! ```
//!
//! A machine is Gone when the provider stops listing it although we did not delete it.

use jiff::{SignedDuration, Timestamp};
use windlass_api::v1alpha1::{Machine, MachinePhase as Phase};

use super::{Pool, backoff::is_backing_off, world::Facts};

const DEFAULT_JOIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(15);

pub fn join_timeout(pool: &Pool) -> SignedDuration {
    pool.spec.timeouts.join.unwrap_or(DEFAULT_JOIN_TIMEOUT)
}

/// Adds a request to the ledger. The caller may note on it which pod or gang it is for.
pub fn request(pool: &mut Pool, now: Timestamp) -> &mut Machine {
    let status = &mut pool.status;
    status.requests += 1;

    let index = status.machines.len();
    status.machines.push(Machine {
        key: format!("{:.8}-{}", pool.metadata.uid, status.requests),
        since: now,
        ..Machine::default()
    });
    &mut status.machines[index]
}

pub fn enter(machine: &mut Machine, phase: Phase, message: impl Into<String>, now: Timestamp) {
    machine.phase = phase;
    machine.since = now;
    machine.message = message.into();
    machine.unneeded_since = None;
    machine.newest_pod = None;
}

/// Whether the machine has been in its phase for longer than `span`.
pub fn has_lasted(machine: &Machine, span: SignedDuration, now: Timestamp) -> bool {
    now.duration_since(machine.since) > span
}

pub fn is_starting(machine: &Machine) -> bool {
    matches!(machine.phase, Phase::Requested | Phase::Joining)
}

pub fn is_leaving(machine: &Machine) -> bool {
    matches!(
        machine.phase,
        Phase::Draining | Phase::Deleting | Phase::Gone
    )
}

/// Whether pods should be expected to fit the machine as the template says. A new node gets time
/// for its network and its device plugins to start.
pub fn is_coming(pool: &Pool, machine: &Machine, now: Timestamp) -> bool {
    match machine.phase {
        Phase::Requested => !is_backing_off(&pool.status, now),
        Phase::Joining => !has_lasted(machine, join_timeout(pool), now),
        Phase::Ready => !machine.for_pod.is_empty(),
        _ => false,
    }
}

/// Whether the machine is a Ready node with a pod that is staying.
pub fn is_in_use(machine: &Machine, facts: &Facts) -> bool {
    let Some(node) = facts.node_of(&machine.provider_id) else {
        return false;
    };
    node.is_ready()
        && facts
            .residents_on(&node.metadata.name)
            .any(|pod| !pod.is_leaving)
}
