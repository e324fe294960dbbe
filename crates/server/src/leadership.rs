//! Whether this process leads. The election decides it, and clients and health checks read it.

use tokio::{sync::watch, time::Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Term {
    Follower,
    /// This process leads until then, unless it renews the Lease.
    Until(Instant),
    /// There is no election, so this process always leads.
    Uncontested,
}

/// Whether this process may act.
#[derive(Clone)]
pub struct Leadership(watch::Receiver<Term>);

impl Leadership {
    pub(crate) fn new(term: watch::Receiver<Term>) -> Self {
        Self(term)
    }

    /// Reads the clock, so it is right even in a process that was frozen a moment ago.
    pub fn is_leader(&self) -> bool {
        match *self.0.borrow() {
            Term::Follower => false,
            Term::Until(deadline) => Instant::now() < deadline,
            Term::Uncontested => true,
        }
    }

    /// Resolves at each renewal, and each loss or gain.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn wait_until(&mut self, leading: bool) {
        while self.is_leader() != leading {
            self.changed().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_term_ends_by_the_clock_even_if_nobody_says_so() {
        let (_term, receiver) =
            watch::channel(Term::Until(Instant::now() + Duration::from_secs(10)));
        let leadership = Leadership(receiver);
        assert!(leadership.is_leader());

        tokio::time::advance(Duration::from_secs(10)).await;
        assert!(!leadership.is_leader());
    }
}
