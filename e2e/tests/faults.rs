//! The short version of `hack/bench faults`. It checks what must hold, and no time.

use std::{sync::RwLock, time::Duration};

use windlass_e2e::faults;

/// A flood would starve the other scenarios' leaders of CPU.
static CORES: RwLock<()> = RwLock::new(());

#[test]
fn releases_rotations_and_a_wipe_out_stop_no_workload() {
    let _shared = CORES.read();
    faults::releases::run(2, 1, 1);
}

#[test]
fn only_the_holder_of_the_lease_acts() {
    let _shared = CORES.read();
    faults::leaders::run(2, 1, 6, 1);
}

#[test]
fn every_program_recovers_from_the_api_server_s_faults() {
    let _shared = CORES.read();
    faults::outages::run(Duration::from_secs(6), 6, 1);
}

#[test]
fn churn_leaves_nothing_in_the_queue() {
    let _shared = CORES.read();
    faults::churn::run(Duration::from_secs(24), 1);
}

#[test]
fn overload_and_bad_input_are_refused() {
    let _alone = CORES.write();
    faults::bad_input::run();
    faults::overload::run(Duration::from_secs(4), 3000);
}
