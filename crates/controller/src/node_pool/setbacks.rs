//! What a provider's fault does to a pool's status.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use windlass_api::{
    condition::whole_seconds,
    v1alpha1::{Machine, MachinePhase as Phase, NodePoolStatus},
};

use super::{
    Pool,
    backoff::{self, PROVIDER_ERROR, UNLISTED},
    gangs,
    machine::enter,
    provider::Fault,
    readiness,
};

/// How long a provider that could not list its machines is still left alone.
pub fn wait_before_listing(pool: &Pool, now: Timestamp) -> Option<Duration> {
    let backoff = backoff::active(&pool.status, now)?;
    let is_edited = pool.status.observed_generation != pool.metadata.generation;
    if backoff.reason != UNLISTED || is_edited {
        return None;
    }
    Some(backoff.until.duration_since(now).unsigned_abs())
}

/// The status of a pool whose provider cannot list its machines. Its drains end, and nothing else
/// changes.
pub fn after_failed_list(pool: &Pool, fault: &Fault, now: Timestamp) -> NodePoolStatus {
    let now = whole_seconds(now);
    backed_off(pool, UNLISTED, fault, now, |machines| {
        for machine in machines {
            if machine.phase == Phase::Draining {
                enter(machine, Phase::Ready, "the provider cannot be used", now);
            }
        }
    })
}

/// The status after a provider's fault about these keys or, with no keys, about a deletion.
pub fn after_failed_action(
    pool: &Pool,
    fault: &Fault,
    keys: &[String],
    now: Timestamp,
) -> NodePoolStatus {
    let now = whole_seconds(now);
    let reason = match fault {
        Fault::Quota(_) if !keys.is_empty() => "OutOfQuota",
        Fault::Refused(_) if !keys.is_empty() => "RequestRefused",
        _ => return backed_off(pool, PROVIDER_ERROR, fault, now, |_| {}),
    };
    backed_off(pool, reason, fault, now, |machines| {
        withdraw(machines, keys, now)
    })
}

/// Withdraws the requests that were surely refused, with those behind them. A gang that loses one
/// gives back the rest.
fn withdraw(machines: &mut Vec<Machine>, refused: &[String], now: Timestamp) {
    let Some(first) = machines
        .iter()
        .position(|machine| refused.contains(&machine.key))
    else {
        return;
    };

    let broken_gangs: HashSet<String> = machines
        .extract_if(first.., |machine| machine.phase == Phase::Requested)
        .map(|machine| machine.for_gang)
        .filter(|gang| !gang.is_empty())
        .collect();
    for machine in machines {
        if broken_gangs.contains(&machine.for_gang) {
            gangs::give_back(machine, now);
        }
    }
}

/// A stale request is no failure, and changes nothing.
fn backed_off(
    stored: &Pool,
    reason: &str,
    fault: &Fault,
    now: Timestamp,
    amend: impl FnOnce(&mut Vec<Machine>),
) -> NodePoolStatus {
    let (Fault::Quota(message) | Fault::Refused(message) | Fault::Unknown(message)) = fault else {
        return stored.status.clone();
    };

    let mut pool = stored.clone();
    backoff::back_off(&mut pool.status, reason, message, now);
    amend(&mut pool.status.machines);
    readiness::report(&mut pool, None, now);
    pool.status
}
