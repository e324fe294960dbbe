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
    faults::outages::run(Duration::from_secs(6), 6, 1);
}

#[test]
fn churn_leaves_nothing_in_the_queue() {
    faults::churn::run(Duration::from_secs(24), 1);
}
