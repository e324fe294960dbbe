//! The rest of the fault scenarios, in short.
//!
//! It is a test program of its own so that it runs alone: a flood would starve the others' leaders
//! of CPU.

use std::time::Duration;

use windlass_e2e::faults;

#[test]
fn a_flood_and_callers_that_dawdle_are_refused() {
    faults::overload::run(Duration::from_secs(4), 3000);
}

#[test]
fn a_file_past_a_limit_is_refused() {
    faults::bad_input::run();
}
