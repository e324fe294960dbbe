//! What a provider's fault does to a pool's status.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use windlass_api::{
    condition::whole_seconds,
    v1alpha1::{MachinePhase as Phase, NodePoolStatus},
};

use super::{Pool, ledger, plan::report, provider::Fault};

pub const UNLISTED: &str = "ProviderUnusable";
pub const PROVIDER_ERROR: &str = "ProviderError";

/// How long a provider that could not list its machines is still left alone.
pub fn silence(pool: &Pool, now: Timestamp) -> Option<Duration> {
    let backoff = pool
        .status
        .backoff
        .as_ref()
        .filter(|own| own.reason == UNLISTED && now < own.until)?;
    (pool.status.observed_generation == pool.metadata.generation)
        .then(|| backoff.until.duration_since(now).unsigned_abs())
}

fn failed(
    stored: &Pool,
    reason: &str,
    fault: &Fault,
    now: Timestamp,
    amend: impl FnOnce(&mut NodePoolStatus),
) -> NodePoolStatus {
    let (mut pool, now) = (stored.clone(), whole_seconds(now));
    let (Fault::Quota(message) | Fault::Refused(message) | Fault::Unknown(message)) = fault else {
        return pool.status;
    };
    ledger::back_off(&mut pool.status, reason, message, now);
    amend(&mut pool.status);
    report(&mut pool, None, now);
    pool.status
}

/// The status of a pool whose provider cannot list its machines. Its drains end, and nothing else changes.
pub fn unlisted(pool: &Pool, fault: &Fault, now: Timestamp) -> NodePoolStatus {
    failed(pool, UNLISTED, fault, now, |status| {
        for machine in status
            .machines
            .iter_mut()
            .filter(|own| own.phase == Phase::Draining)
        {
            ledger::enter(
                machine,
                Phase::Ready,
                "the provider cannot be used",
                whole_seconds(now),
            );
        }
    })
}

/// The status after a provider's fault about these keys, or about a deletion. A request that was surely
/// refused is withdrawn with those behind it, and a gang that has lost one gives back the rest.
pub fn rebuffed(pool: &Pool, fault: &Fault, keys: &[String], now: Timestamp) -> NodePoolStatus {
    let reason = match fault {
        Fault::Quota(_) if !keys.is_empty() => "OutOfQuota",
        Fault::Refused(_) if !keys.is_empty() => "RequestRefused",
        _ => return failed(pool, PROVIDER_ERROR, fault, now, |_| {}),
    };
    failed(pool, reason, fault, now, |status| {
        let first = status
            .machines
            .iter()
            .position(|own| keys.contains(&own.key))
            .unwrap_or(status.machines.len());
        let withdrawn = status
            .machines
            .extract_if(first.., |own| own.phase == Phase::Requested);
        let gangs = HashSet::<String>::from_iter(
            withdrawn
                .map(|own| own.for_gang)
                .filter(|own| !own.is_empty()),
        );
        for machine in status
            .machines
            .iter_mut()
            .filter(|own| gangs.contains(&own.for_gang))
        {
            ledger::enter(
                machine,
                Phase::Deleting,
                ledger::GANG_LOST,
                whole_seconds(now),
            );
        }
    })
}
