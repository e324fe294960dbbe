//! The scheduler's one thread. Waking it costs more than handling one reply or one watch event, so
//! under load it lets them gather.

use std::{
    cell::Cell,
    thread,
    time::{Duration, Instant},
};

use tokio::runtime::Builder;

/// The thread looks for input at most this often. Input that finds it at rest is handled at once.
const BEAT: Duration = Duration::from_millis(4);

thread_local! {
    static LOOKED: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn runtime() -> Builder {
    let mut builder = Builder::new_current_thread();
    builder.on_thread_park(|| {
        thread::sleep(
            LOOKED
                .get()
                .map_or(Duration::ZERO, |last| BEAT.saturating_sub(last.elapsed())),
        );
        LOOKED.set(Some(Instant::now()));
    });
    builder
}
