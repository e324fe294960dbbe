//! The full fault scenarios, and the bounds on time and memory that tests leave out.

use std::time::Duration;

use clap::ValueEnum;
use windlass_e2e::faults::{
    self,
    leaders::{Failure, Takeover},
};

/// For all three programs together. In some outages the load goes on, and every watch is opened again
/// and again, which makes about a hundred. A loop with no backoff makes thousands.
const MAX_RETRY_RATE: f64 = 200.0;
/// The webhook's limit in the chart, in MiB.
const MEMORY_LIMIT: f64 = 256.0;
/// What ten times the work may cost. A linear cost is measured on either side of ten.
const MAX_GROWTH: f64 = 12.0;

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    Releases,
    Leaders,
    /// A few more, with the Lease's default duration
    LongLease,
    Outages,
    Overload,
    BadInput,
    Scale,
    Churn,
}

#[derive(clap::Args)]
pub struct Args {
    /// [default: all]
    scenarios: Vec<Scenario>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long the churn lasts
    #[arg(long, default_value_t = 60)]
    minutes: u64,
}

pub fn run(
    Args {
        scenarios,
        seed,
        minutes,
    }: Args,
) {
    let scenarios = if scenarios.is_empty() {
        Scenario::value_variants()
    } else {
        &scenarios
    };

    for scenario in scenarios {
        match scenario {
            Scenario::Releases => faults::releases::run(20, 3, seed),
            Scenario::Leaders => leaders(50, 5, 5, seed),
            Scenario::LongLease => leaders(3, 1, 15, seed),
            Scenario::Outages => {
                assert!(faults::outages::run(Duration::from_secs(30), 15, seed) < MAX_RETRY_RATE)
            }
            Scenario::Overload => {
                assert!(faults::overload::run(Duration::from_secs(20), 100_000) < MEMORY_LIMIT)
            }
            Scenario::BadInput => faults::bad_input::run(),
            Scenario::Scale => scale(),
            Scenario::Churn => churn(Duration::from_mins(minutes), seed),
        }
    }
}

fn leaders(kills: usize, others: usize, lease: u64, seed: u64) {
    for Takeover { cause, time } in faults::leaders::run(kills, others, lease, seed) {
        let limit = Duration::from_secs(if cause == Failure::Stopped { 2 } else { lease });
        assert!(
            time < limit,
            "the successor of a leader that was {cause:?} took {time:?}"
        );
    }
}

fn scale() {
    let [usual, tenfold] = [1, 10].map(faults::churn::scale);
    assert!(
        usual
            .iter()
            .zip(tenfold)
            .all(|(usual, tenfold)| tenfold <= usual * MAX_GROWTH),
        "a cost is worse than linear"
    );
}

/// The first third is for warming up.
fn churn(span: Duration, seed: u64) {
    let heaps = faults::churn::run(span, seed);
    assert!(
        heaps[1]
            .iter()
            .zip(heaps[5])
            .all(|(early, last)| last < early * 1.25),
        "a heap has grown by a quarter"
    );
}
