//! A pod is stranded when it does not land on the machine that was added for it. Its controller
//! then gets no more machines for a while, since those would be wasted too.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use windlass_api::v1alpha1::{Machine, MachinePhase as Phase, StrandedPod};

use super::{
    Pool,
    backoff::Exponential,
    machine::{has_lasted, is_starting},
    world::Facts,
};

const DEFAULT_FIRST_POD_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
const BACKOFF: Exponential = Exponential {
    first_seconds: 1800,
    longest_seconds: 86_400,
};
const MAX_STRANDED: usize = 100;

/// Gives up waiting for pods to land on new nodes, and notes those that still wait.
pub fn update(pool: &mut Pool, facts: &Facts, now: Timestamp) {
    let timeout = pool
        .spec
        .timeouts
        .first_pod
        .unwrap_or(DEFAULT_FIRST_POD_TIMEOUT);
    let is_overdue =
        |machine: &Machine| machine.phase == Phase::Ready && has_lasted(machine, timeout, now);
    let is_new = |machine: &Machine| {
        is_starting(machine) || (machine.phase == Phase::Ready && !is_overdue(machine))
    };

    // No member of a gang can land until its last machine is there.
    let incomplete_gangs: HashSet<String> = facts
        .other_pools(pool)
        .flat_map(|other| &other.status.machines)
        .chain(&pool.status.machines)
        .filter(|machine| !machine.for_gang.is_empty() && is_new(machine))
        .map(|machine| machine.for_gang.clone())
        .collect();

    let stranded = &mut pool.status.stranded;
    for machine in &mut pool.status.machines {
        if !is_overdue(machine) || incomplete_gangs.contains(&machine.for_gang) {
            continue;
        }

        let pod = std::mem::take(&mut machine.for_pod);
        machine.for_gang.clear();
        if let Some(resident) = facts.residents.get(&*pod)
            && resident.is_unschedulable
        {
            note(stranded, pod, &resident.owner, now);
        }
    }

    let waiting_owners: HashSet<&str> = facts.waiting().map(|pod| &*pod.owner).collect();
    stranded.retain(|entry| waiting_owners.contains(&*entry.owner));
    stranded.drain(..stranded.len().saturating_sub(MAX_STRANDED));
}

/// Puts the owner's entry last, where it is the last to be dropped. A backoff that is still running
/// is not made longer.
fn note(stranded: &mut Vec<StrandedPod>, pod: String, owner: &str, now: Timestamp) {
    let mut failures = 1;
    if let Some(index) = stranded.iter().position(|entry| entry.owner == owner) {
        let earlier = stranded.remove(index);
        if now < earlier.until {
            stranded.push(earlier);
            return;
        }
        failures = earlier.failures.saturating_add(1);
    }

    stranded.push(StrandedPod {
        pod,
        owner: owner.to_owned(),
        failures,
        until: BACKOFF.until(failures, now),
    });
}
