//! Queues, on the engine alone.

mod cost;
mod week;

use windlass_e2e::teams::histories;

const HISTORIES: u64 = 10_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    Cost,
    Week,
    Histories,
}

pub fn run(only: Option<Part>) {
    let is_wanted = |part| only.is_none_or(|only| only == part);
    if is_wanted(Part::Cost) {
        cost::run();
    }
    if is_wanted(Part::Week) {
        week::run();
    }
    if is_wanted(Part::Histories) {
        run_histories();
    }
}

fn run_histories() {
    let mut evictions = 0;
    let mut failed = Vec::new();
    for seed in 0..HISTORIES {
        match std::panic::catch_unwind(|| histories::run(seed)) {
            Ok(count) => evictions += count,
            Err(_) => failed.push(seed),
        }
    }

    println!(
        "\n{HISTORIES} histories with {evictions} evictions; the seeds that break a rule: {failed:?}"
    );
}
