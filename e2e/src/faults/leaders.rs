//! The scheduler's and the controller's leaders are killed, stopped, frozen and cut off.

use std::time::{Duration, Instant};

use super::{
    rig::{PARTS, Replica, Rig},
    spread,
};
use crate::{
    becomes, eventually,
    programs::{Signal, signal},
    proxy::{FaultRates, Write},
};

/// How a leader is lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    Killed,
    Stopped,
    Frozen,
    CutOff,
}

pub struct Takeover {
    pub cause: Failure,
    pub time: Duration,
}

/// Each of `kills` and `others` counts both leaders once. `lease` is in seconds. Returns how long
/// each takeover took.
pub fn run(kills: usize, others: usize, lease: u64, seed: u64) -> Vec<Takeover> {
    let mut rig = Rig::new("leaders", lease, seed);
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut failures = [
        vec![Failure::Killed; kills],
        [Failure::Stopped, Failure::Frozen, Failure::CutOff].repeat(others),
    ]
    .concat();
    dice.shuffle(&mut failures);

    let mut pairs = PARTS.map(|part| [rig.replica(part), rig.replica(part)]);
    let mut logs = Vec::new();
    let mut takeovers = Vec::new();
    for failure in failures {
        for pair in &mut pairs {
            let leader = eventually(|| pair.iter().position(Replica::leads).ok_or("no leader"));
            pair.swap(0, leader);
        }

        // A write that has passed the last check cannot be called back, so none may be under way.
        if failure == Failure::Frozen {
            rig.expect_sound();
        } else {
            rig.give_controller_work();
            rig.load.expect_progress();
            std::thread::sleep(Duration::from_millis(dice.u64(..400)));
        }

        let began = Instant::now();
        for [leader, _] in &pairs {
            match failure {
                Failure::Killed => signal(&leader.process.0, Signal::KILL),
                Failure::Stopped => signal(&leader.process.0, Signal::TERM),
                Failure::Frozen => signal(&leader.process.0, Signal::STOP),
                Failure::CutOff => leader.proxy.inject(FaultRates {
                    dropped: 100,
                    ..FaultRates::default()
                }),
            }
        }
        rig.load.resume();

        for [_, successor] in &pairs {
            let claim = eventually(|| {
                successor
                    .proxy
                    .writes()
                    .into_iter()
                    .find(|write| write.sent > began && is_lease(write))
                    .ok_or("no takeover")
            });
            takeovers.push(Takeover {
                cause: failure,
                time: claim.sent - began,
            });
        }

        for [old, _] in &mut pairs {
            match failure {
                Failure::Frozen | Failure::CutOff => {
                    rig.give_controller_work();
                    signal(&old.process.0, Signal::CONT);
                    old.proxy.inject(FaultRates::default());
                    becomes(|| old.leads(), false);
                }
                _ => {
                    let dead = std::mem::replace(old, rig.replica(old.part));
                    logs.push((dead.part, dead.proxy.writes()));
                }
            }
        }
    }

    rig.expect_sound();
    logs.extend(
        pairs
            .iter()
            .flatten()
            .map(|replica| (replica.part, replica.proxy.writes())),
    );

    let mut checked = 0;
    for part in PARTS {
        let of_part = logs.iter().filter(|(writer, _)| *writer == part);
        checked += only_holders_wrote(of_part.map(|(_, writes)| writes));
    }

    for failure in [
        Failure::Killed,
        Failure::Stopped,
        Failure::Frozen,
        Failure::CutOff,
    ] {
        let of_failure = takeovers
            .iter()
            .filter(|takeover| takeover.cause == failure);
        let mut times = Vec::from_iter(of_failure.map(|takeover| takeover.time));
        println!(
            "{} leaders {failure:?}, with a Lease of {lease} s: takeover {}",
            times.len(),
            spread(&mut times)
        );
    }
    println!(
        "{checked} writes, all by the Lease's holder; {} pods and gangs ran",
        rig.load.tally().finished
    );
    takeovers
}

fn is_lease(write: &Write) -> bool {
    write.path.contains("/leases")
}

/// Events are left out: a replica may still report what it did while it led.
fn only_holders_wrote<'a>(logs: impl Iterator<Item = &'a Vec<Write>>) -> usize {
    let mut all = Vec::from_iter(
        logs.enumerate()
            .flat_map(|(process, log)| log.iter().map(move |write| (write, process))),
    );
    all.retain(|(write, _)| !write.path.contains("/events"));
    all.sort_by_key(|(write, _)| write.sent);

    let mut holder = None;
    for (write, process) in &all {
        if is_lease(write) {
            holder = Some(process);
        }
        assert_eq!(holder, Some(process), "two leaders acted: {write:?}");
    }
    all.iter().filter(|(write, _)| !is_lease(write)).count()
}
