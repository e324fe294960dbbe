//! The client's rate limit: a token bucket that some requests use only when it has tokens to
//! spare.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep};

/// How long requests that yield may go without any token.
const STARVATION_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Limiter {
    /// The time that one token is worth.
    interval: Duration,
    /// The time that a full bucket is worth.
    window: Duration,
    /// When the bucket will be full again.
    full_at: Mutex<Instant>,
    /// When a request that yields last had a token.
    spared_at: Mutex<Instant>,
}

/// What a request that yields is told to do.
enum SpareToken {
    /// A token is taken, and may be used after this wait.
    Reserved(Duration),
    /// No token is taken. The request asks again after this wait.
    RetryAfter(Duration),
}

impl Limiter {
    /// A `qps` of 0 means no limit.
    pub(crate) fn new(qps: f64, burst: u32) -> Self {
        let interval = Duration::try_from_secs_f64(qps.recip()).unwrap_or_default();
        let now = Instant::now();
        Self {
            interval,
            window: interval.saturating_mul(burst),
            full_at: Mutex::new(now),
            spared_at: Mutex::new(now),
        }
    }

    /// Returns how long until a token is free. It is taken if it is free now, or if `reserve` is
    /// set.
    fn take(&self, reserve: bool) -> Duration {
        let now = Instant::now();
        let mut full_at = self.full_at.lock().unwrap_or_else(PoisonError::into_inner);
        let next = now.max(*full_at) + self.interval;
        let wait = (next - now).saturating_sub(self.window);
        if reserve || wait.is_zero() {
            *full_at = next;
        }
        wait
    }

    /// Waits for a token, in order of arrival.
    pub(crate) async fn acquire(&self) {
        let wait = self.take(true);
        if !wait.is_zero() {
            sleep(wait).await;
        }
    }

    /// Waits until there is a token that no caller of `acquire` is waiting for. When requests that
    /// yield are starved, one of them queues like any other.
    pub(crate) async fn acquire_spare(&self) {
        let began = Instant::now();
        loop {
            match self.take_spare(began) {
                SpareToken::Reserved(wait) => {
                    if !wait.is_zero() {
                        sleep(wait).await;
                    }
                    return;
                }
                SpareToken::RetryAfter(wait) => sleep(wait).await,
            }
        }
    }

    fn take_spare(&self, began: Instant) -> SpareToken {
        let mut spared_at = self
            .spared_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let waited = spared_at.max(began).elapsed();
        let is_starved = waited >= STARVATION_LIMIT.max(self.interval * 5);

        let wait = self.take(is_starved);
        if is_starved || wait.is_zero() {
            *spared_at = Instant::now();
            SpareToken::Reserved(wait)
        } else {
            SpareToken::RetryAfter(wait.min(STARVATION_LIMIT))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        let limiter = Limiter::new(10.0, 3);
        let start = Instant::now();

        let mut times = Vec::new();
        for _ in 0..5 {
            limiter.acquire().await;
            times.push(start.elapsed().as_millis());
        }
        assert_eq!(times, [0, 0, 0, 100, 200]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_yields_goes_after_later_ones() {
        let limiter = Limiter::new(10.0, 1);
        let start = Instant::now();

        limiter.acquire().await;
        let spare = async {
            limiter.acquire_spare().await;
            start.elapsed().as_millis()
        };
        let (waited, (), ()) = tokio::join!(spare, limiter.acquire(), limiter.acquire());
        assert_eq!(waited, 300);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_yields_does_not_starve() {
        let limiter = Limiter::new(10.0, 1);
        let start = Instant::now();

        let greedy = async || {
            for _ in 0..100 {
                limiter.acquire().await;
            }
        };
        let spare = async {
            limiter.acquire_spare().await;
            start.elapsed().as_secs()
        };
        let ((), (), waited) = tokio::join!(greedy(), greedy(), spare);
        assert_eq!(waited, 1);
    }
}
