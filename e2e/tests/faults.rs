//! The short version of `hack/bench faults`. It checks what must hold, and no time.

use std::time::Duration;

use windlass_e2e::faults;

#[test]
fn releases_rotations_and_a_wipe_out_stop_no_workload() {
    faults::releases::run(2, 1, 1);
}

#[test]
fn only_the_holder_of_the_lease_acts() {
    faults::leaders::run(2, 1, 6, 1);
}

#[test]
fn every_program_recovers_from_the_api_server_s_faults() {
    faults::outages::run(Duration::from_secs(4), 1);
}

#[test]
fn overload_and_bad_input_are_refused() {
    faults::bad_input::run();
    faults::overload::run(Duration::from_secs(4), 3000);
}
