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

thread_local! {
    static LAST_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn runtime() -> Builder {
    let mut builder = Builder::new_current_thread();
    builder.on_thread_park(|| {
        if let Some(last_poll) = LAST_POLL.get() {
            thread::sleep(POLL_INTERVAL.saturating_sub(last_poll.elapsed()));
        }
        LAST_POLL.set(Some(Instant::now()));
    });
    builder
}
