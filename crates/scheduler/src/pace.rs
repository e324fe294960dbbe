//! The scheduler's one thread. Waking it costs more than handling one reply or one watch event, so
//! under load it lets them gather.

use std::{
    cell::Cell,
    thread,
    time::{Duration, Instant},
};

use tokio::runtime::Builder;

/// The thread polls for input at most this often. Input that finds it at rest is handled at once.
const POLL_INTERVAL: Duration = Duration::from_millis(4);

/// While writes are backed up, the API server sets the pace. Polling less often then delays nothing,
/// and each poll finds more to do while the caches are warm.
const BACKLOG_POLL_INTERVAL: Duration = Duration::from_millis(12);

thread_local! {
    static LAST_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
    static HAS_BACKLOG: Cell<bool> = const { Cell::new(false) };
}

/// Puts off the next poll.
pub fn note_backlog() {
    HAS_BACKLOG.set(true);
}

pub fn runtime() -> Builder {
    let mut builder = Builder::new_current_thread();
    builder.on_thread_park(|| {
        let interval = if HAS_BACKLOG.take() {
            BACKLOG_POLL_INTERVAL
        } else {
            POLL_INTERVAL
        };
        if let Some(last_poll) = LAST_POLL.get() {
            thread::sleep(interval.saturating_sub(last_poll.elapsed()));
        }
        LAST_POLL.set(Some(Instant::now()));
    });
    builder
}
