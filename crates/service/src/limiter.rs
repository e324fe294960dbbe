//! The client's rate limit: a token bucket that some requests use only when it has tokens to spare.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep};

pub(crate) struct Limiter {
    interval: Duration,
    /// The time that a full bucket is worth.
    window: Duration,
    /// When the bucket will be full again.
    full_at: Mutex<Instant>,
}

impl Limiter {
    /// A `qps` of 0 means no limit.
    pub(crate) fn new(qps: f64, burst: u32) -> Self {
        let interval = Duration::try_from_secs_f64(qps.recip()).unwrap_or_default();
        Self { interval, window: interval.saturating_mul(burst), full_at: Mutex::new(Instant::now()) }
    }

    /// How long until a token is free. It is taken if it is free now, or if `queue` is set.
    fn take(&self, queue: bool) -> Duration {
        let now = Instant::now();
        let mut full_at = self.full_at.lock().unwrap_or_else(PoisonError::into_inner);
        let next = now.max(*full_at) + self.interval;
        let wait = (next - now).saturating_sub(self.window);
        if queue || wait.is_zero() {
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

    /// Waits until there is a token that no caller of `acquire` is waiting for.
    pub(crate) async fn acquire_spare(&self) {
        loop {
            match self.take(false) {
                Duration::ZERO => return,
                wait => sleep(wait).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        let (limiter, start) = (Limiter::new(10.0, 3), Instant::now());
        let mut times = Vec::new();
        for _ in 0..5 {
            limiter.acquire().await;
            times.push(start.elapsed().as_millis());
        }
        assert_eq!(times, [0, 0, 0, 100, 200]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_yields_goes_after_later_ones() {
        let (limiter, start) = (Limiter::new(10.0, 1), Instant::now());
        limiter.acquire().await;
        let spare = async {
            limiter.acquire_spare().await;
            start.elapsed().as_millis()
        };
        let (waited, (), ()) = tokio::join!(spare, limiter.acquire(), limiter.acquire());
        assert_eq!(waited, 300);
    }
}
