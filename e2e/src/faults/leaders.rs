//! The scheduler's and the controller's leaders are killed, stopped, frozen and cut off.

use std::time::{Duration, Instant};

use super::{
    rig::{PARTS, Replica, Rig},
    spread,
};
use crate::{
    becomes, eventually,
    programs::{Signal, signal},
    proxy::{Weather, Write},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Killed,
    Stopped,
    Frozen,
    CutOff,
}

/// Each of `kills` and `others` counts both leaders once. `lease` is in seconds. Returns how long each takeover took.
pub fn run(kills: usize, others: usize, lease: u64, seed: u64) -> Vec<(Fate, Duration)> {
    let mut rig = Rig::new("leaders", lease, seed);
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut fates = [
        vec![Fate::Killed; kills],
        [Fate::Stopped, Fate::Frozen, Fate::CutOff].repeat(others),
    ]
    .concat();
    dice.shuffle(&mut fates);

    let mut pairs = PARTS.map(|part| [rig.replica(part), rig.replica(part)]);
    let mut logs = Vec::new();
    let mut takeovers = Vec::new();
    for fate in fates {
        for pair in &mut pairs {
            let leader = eventually(|| pair.iter().position(Replica::leads).ok_or("no leader"));
            pair.swap(0, leader);
        }

        // A write that has passed the last check cannot be called back, so none may be under way.
        if fate == Fate::Frozen {
            rig.expect_sound();
        } else {
            rig.stir();
            rig.load.expect_progress();
            std::thread::sleep(Duration::from_millis(dice.u64(..400)));
        }

        let began = Instant::now();
        for [leader, _] in &pairs {
            match fate {
                Fate::Killed => signal(&leader.process.0, Signal::KILL),
                Fate::Stopped => signal(&leader.process.0, Signal::TERM),
                Fate::Frozen => signal(&leader.process.0, Signal::STOP),
                Fate::CutOff => leader.proxy.set(Weather {
                    dropped: 100,
                    ..Weather::default()
                }),
            }
        }
        rig.load.resume();

        for [_, heir] in &pairs {
            let claim = eventually(|| {
                heir.proxy
                    .writes()
                    .into_iter()
                    .find(|write| write.sent > began && is_lease(write))
                    .ok_or("no takeover")
            });
            takeovers.push((fate, claim.sent - began));
        }

        for [old, _] in &mut pairs {
            match fate {
                Fate::Frozen | Fate::CutOff => {
                    rig.stir();
                    signal(&old.process.0, Signal::CONT);
                    old.proxy.set(Weather::default());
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

    for fate in [Fate::Killed, Fate::Stopped, Fate::Frozen, Fate::CutOff] {
        let of_fate = takeovers.iter().filter(|(cause, _)| *cause == fate);
        let mut times = Vec::from_iter(of_fate.map(|(_, time)| *time));
        println!(
            "{} leaders {fate:?}, with a Lease of {lease} s: takeover {}",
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
