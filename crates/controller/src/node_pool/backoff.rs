//! How long a pool waits after a failure before it asks for machines again.

use jiff::{SignedDuration, Timestamp};
use windlass_api::v1alpha1::{NodePoolStatus, PoolBackoff};

/// The reason of a backoff after the provider could not list its machines.
pub const UNLISTED: &str = "ProviderUnusable";
/// The reason of a backoff after the provider failed to make or delete a machine.
pub const PROVIDER_ERROR: &str = "ProviderError";

const POOL_BACKOFF: Exponential = Exponential {
    first_seconds: 5,
    longest_seconds: 300,
};

/// A wait that doubles with each failure.
pub struct Exponential {
    pub first_seconds: i64,
    pub longest_seconds: i64,
}

impl Exponential {
    pub fn until(&self, failures: i32, now: Timestamp) -> Timestamp {
        let doublings = (failures - 1).clamp(0, 20);
        let seconds = (self.first_seconds << doublings).min(self.longest_seconds);
        now.checked_add(SignedDuration::from_secs(seconds))
            .unwrap_or(now)
    }
}

/// The pool's backoff, unless it has run out.
pub fn active(status: &NodePoolStatus, now: Timestamp) -> Option<&PoolBackoff> {
    status
        .backoff
        .as_ref()
        .filter(|backoff| now < backoff.until)
}

pub fn is_backing_off(status: &NodePoolStatus, now: Timestamp) -> bool {
    active(status, now).is_some()
}

pub fn back_off(status: &mut NodePoolStatus, reason: &str, message: &str, now: Timestamp) {
    let earlier_failures = status
        .backoff
        .as_ref()
        .map_or(0, |backoff| backoff.failures);
    let failures = earlier_failures.saturating_add(1);

    status.backoff = Some(PoolBackoff {
        reason: reason.to_owned(),
        message: message.to_owned(),
        failures,
        until: POOL_BACKOFF.until(failures, now),
    });
}
