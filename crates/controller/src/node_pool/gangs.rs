//! A gang gets all of its machines or none, whichever pools they come from.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use windlass_api::v1alpha1::{Machine, MachinePhase as Phase};

use super::{
    Pool,
    machine::{enter, has_lasted, is_in_use, is_leaving},
    world::Facts,
};

/// How long a machine that is being given back keeps its gang from trying again.
const RETURN_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

/// The gangs that have lost a machine which they were waiting for.
pub fn broken<'a>(pools: impl Iterator<Item = &'a Pool>, now: Timestamp) -> HashSet<String> {
    pools
        .flat_map(|pool| &pool.status.machines)
        .filter(|machine| !machine.for_gang.is_empty() && machine.phase == Phase::Deleting)
        .filter(|machine| !has_lasted(machine, RETURN_TIMEOUT, now))
        .map(|machine| machine.for_gang.clone())
        .collect()
}

/// Gives back the pool's unused machines that were added for a broken gang.
pub fn give_back_broken(pool: &mut Pool, facts: &Facts, now: Timestamp) {
    let broken = broken(facts.other_pools(pool).chain([&*pool]), now);

    for machine in &mut pool.status.machines {
        if broken.contains(&machine.for_gang) && !is_leaving(machine) && !is_in_use(machine, facts)
        {
            give_back(machine, now);
        }
    }
}

pub fn give_back(machine: &mut Machine, now: Timestamp) {
    enter(
        machine,
        Phase::Deleting,
        "its gang did not get all its machines",
        now,
    );
}
