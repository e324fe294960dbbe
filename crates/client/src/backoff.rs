//! How long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// No limit in use is so high that the delay still grows after this many failures.
const MOST_DOUBLINGS: u32 = 16;

/// Delays that double from about a quarter of a second, and stay below `limit`.
pub(crate) fn delays(limit: Duration) -> ExponentialBuilder {
    // The jitter adds as much again as the delay, at most.
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(125).min(limit / 2))
        .with_max_delay(limit / 2)
        .with_jitter()
        .without_max_times()
}

/// The delay after `failures` earlier failures in a row.
pub fn backoff(failures: u32, limit: Duration) -> Duration {
    let doublings = failures.min(MOST_DOUBLINGS) as usize;
    delays(limit).build().nth(doublings).unwrap_or(limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_and_stay_within_the_limit() {
        let limit = Duration::from_secs(30);
        assert!(backoff(0, limit) <= Duration::from_millis(250));
        for failures in [8, 100, u32::MAX] {
            assert!((limit / 2..=limit).contains(&backoff(failures, limit)));
        }
    }
}
