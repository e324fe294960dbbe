//! Queues, against the books of a simulated cluster. `hack/bench queues` runs more histories.

use windlass_e2e::teams::histories;

/// In these, the nominees of two teams count on each other's victims, or a right to reclaim ends while
/// the victims leave.
#[test]
fn room_that_was_cleared_is_not_given_up() {
    for seed in [3200, 3318, 8405, 8943] {
        assert!(histories::run(seed) > 0);
    }
}

/// In these, the cheapest victim uses up what its team can lose.
#[test]
fn a_guarantee_is_met_if_only_a_larger_victim_will_do() {
    for seed in [1262, 3919, 5639, 5940, 9042, 9353] {
        assert!(histories::run(seed) > 0);
    }
}

#[test]
fn room_that_is_held_for_one_teams_gang_gives_way_to_another_teams_guarantee() {
    for seed in [5418, 7353, 8051, 8497] {
        histories::run(seed);
    }
}

#[test]
fn whatever_happens_limits_and_guarantees_hold_and_evictions_come_to_an_end() {
    let mut evictions = 0;
    for seed in 0..100 * crate::rounds(2) {
        let outcome = std::panic::catch_unwind(|| histories::run(seed));
        evictions += outcome.unwrap_or_else(|_| panic!("with the seed {seed}"));
    }
    assert!(evictions > 200, "{evictions}");
}
