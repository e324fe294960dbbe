//! The client's rate limit: a token bucket that some requests use only when it has tokens to spare.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep};

/// How long requests that yield may go without any token.
const FAMINE: Duration = Duration::from_secs(1);

pub(crate) struct Limiter {
    interval: Duration,
    /// The time that a full bucket is worth.
    window: Duration,
    /// When the bucket will be full again.
    full_at: Mutex<Instant>,
    /// When a request that yields last had a token.
    spared_at: Mutex<Instant>,
}

impl Limiter {
    /// A `qps` of 0 means no limit.
    pub(crate) fn new(qps: f64, burst: u32) -> Self {
        let interval = Duration::try_from_secs_f64(qps.recip()).unwrap_or_default();
        let [full_at, spared_at] = [Instant::now(); 2].map(Mutex::new);
        Self {
            interval,
            window: interval.saturating_mul(burst),
            full_at,
            spared_at,
        }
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

    /// Waits until there is a token that no caller of `acquire` is waiting for. In a famine, one joins their queue.
    pub(crate) async fn acquire_spare(&self) {
        let began = Instant::now();
        loop {
            let (wait, is_served) = {
                let mut spared_at = self
                    .spared_at
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner);
                let is_starved = spared_at.max(began).elapsed() >= FAMINE.max(self.interval * 5);
                let wait = self.take(is_starved);
                let is_served = is_starved || wait.is_zero();
                if is_served {
                    *spared_at = Instant::now();
                }
                (wait, is_served)
            };
            if !wait.is_zero() {
                sleep(if is_served { wait } else { wait.min(FAMINE) }).await;
            }
            if is_served {
                return;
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

    #[tokio::test(start_paused = true)]
    async fn a_request_that_yields_does_not_starve() {
        let (limiter, start) = (Limiter::new(10.0, 1), Instant::now());
        let greedy = async || {
            for _ in 0..100 {
                limiter.acquire().await;
            }
        };
        let spare = async {
            limiter.acquire_spare().await;
            start.elapsed().as_secs()
        };
        assert_eq!(tokio::join!(greedy(), greedy(), spare).2, 1);
    }
}
