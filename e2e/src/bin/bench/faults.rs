//! The full fault scenarios.

use std::time::Duration;

use clap::ValueEnum;
use windlass_e2e::faults;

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
    #[arg(long, default_value_t = 30)]
    minutes: u64,
}

pub fn run(Args { scenarios, seed, minutes }: Args) {
    for scenario in if scenarios.is_empty() { Scenario::value_variants() } else { &scenarios } {
        match scenario {
            Scenario::Releases => faults::releases::run(20, 3, seed),
            Scenario::Leaders => faults::leaders::run(50, 5, 3, seed),
            Scenario::LongLease => faults::leaders::run(3, 1, 15, seed),
            Scenario::Outages => faults::outages::run(Duration::from_secs(30), seed),
            Scenario::Overload => faults::overload::run(Duration::from_secs(20), 100_000),
            Scenario::BadInput => faults::bad_input::run(),
            Scenario::Scale => [1, 10].into_iter().for_each(faults::churn::scale),
            Scenario::Churn => faults::churn::run(Duration::from_mins(minutes), seed),
        }
    }
}
