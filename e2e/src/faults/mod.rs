//! Faults, load and bad input. Each scenario panics if what must hold does not, and prints its
//! figures.
//!
//! `docs/reliability.md` has the figures of a full run.

pub mod bad_input;
pub mod churn;
mod features;
pub mod leaders;
mod load;
pub mod outages;
pub mod overload;
pub mod releases;
mod rig;

use std::time::Duration;

/// The median and the longest, in seconds.
fn spread(times: &mut [Duration]) -> String {
    times.sort_unstable();
    let at = |index: usize| times.get(index).copied().unwrap_or_default().as_secs_f64();
    format!(
        "median {:.2} s, longest {:.2} s",
        at(times.len() / 2),
        at(times.len().saturating_sub(1))
    )
}
