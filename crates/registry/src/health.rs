//! Whether a registry is worth waiting for.
//!
//! One that refuses connections fails at once by itself. This is about one that hangs.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use crate::{error::Error, transport::Transport};

const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// A silent registry is pinged until nobody has asked about it for this long.
const INTEREST: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(crate) struct Health {
    state: Arc<Mutex<State>>,
    silence: Arc<Notify>,
}

#[derive(Default)]
struct State {
    is_being_pinged: bool,
    is_silent: bool,
    last_asked: Option<Instant>,
    paused_until: Option<Instant>,
}

impl Health {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails if the registry is silent, or has asked us to stay away.
    pub fn check(&self) -> Result<(), Error> {
        let now = Instant::now();
        let mut state = self.state();
        state.last_asked = Some(now);

        if state.is_silent {
            return Err(Error::Silent);
        }
        if state.paused_until.is_some_and(|until| now < until) {
            return Err(Error::Throttled);
        }
        Ok(())
    }

    /// Returns when a ping has next gone unanswered.
    pub async fn fallen_silent(&self) {
        self.silence.notified().await;
    }

    pub fn pause(&self, duration: Duration) {
        self.state().paused_until = Some(Instant::now() + duration);
    }

    /// A lookup has been slow. That may be due to one image, so only an unanswered ping counts
    /// against the whole registry.
    pub fn suspect(&self, transport: &Arc<Transport>) {
        let was_being_pinged = std::mem::replace(&mut self.state().is_being_pinged, true);
        if !was_being_pinged {
            tokio::spawn(self.clone().ping_until_heard(Arc::clone(transport)));
        }
    }

    async fn ping_until_heard(self, transport: Arc<Transport>) {
        while timeout(PING_TIMEOUT, transport.ping()).await.is_err() {
            let mut state = self.state();
            if state.last_asked.is_none_or(|at| at.elapsed() > INTEREST) {
                break;
            }
            if !state.is_silent {
                tracing::warn!(host = transport.host, "a registry has stopped answering");
            }
            state.is_silent = true;
            self.silence.notify_waiters();
        }

        let mut state = self.state();
        state.is_silent = false;
        state.is_being_pinged = false;
    }
}
