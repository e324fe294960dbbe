//! Keeps the ledger, which is `status.machines`, in agreement with the provider.

mod nodes;

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use windlass_api::v1alpha1::{Machine, MachinePhase as Phase, NodePoolStatus};

pub use self::nodes::follow_nodes;
use super::{
    backoff::back_off,
    machine::{enter, has_lasted, is_in_use},
    provider::{Listed, Listing, State},
    world::Facts,
};

/// How long a provider may take to list a machine that we gave up before it had an ID.
const LISTING_DELAY: SignedDuration = SignedDuration::from_mins(1);
/// Bounds the size of the status, whatever count the provider reports.
const MAX_UNCREATED: usize = 2000;

const COUNT_LOWERED: &str = "the count was lowered again; remove replicas from the Cluster's \
    topology, or from what you deploy";
const NOT_LISTED: &str =
    "the provider no longer lists it; its Node is deleted once it is not Ready";

/// Makes the ledger agree with the provider. A listed machine that we do not know is adopted.
pub fn follow_provider(
    status: &mut NodePoolStatus,
    listing: &Listing,
    facts: &Facts,
    now: Timestamp,
) {
    let machines = &mut status.machines;
    for machine in machines.iter_mut() {
        if machine.phase == Phase::Requested && listing.accepted.contains(&machine.key) {
            enter(machine, Phase::Joining, "", now);
        }
    }

    let listed_failure = follow_listed(machines, listing, facts, now);
    let unlisted_failure = follow_unlisted(machines, listing, facts, now);

    if let Some(message) = unlisted_failure.or(listed_failure.as_deref()) {
        back_off(status, "MachineFailed", message, now);
    }
}

fn adopted(now: Timestamp) -> Machine {
    Machine {
        phase: Phase::Joining,
        since: now,
        ..Machine::default()
    }
}

/// Gives each listed machine an entry, and updates it. Returns the last failure among them.
fn follow_listed(
    machines: &mut Vec<Machine>,
    listing: &Listing,
    facts: &Facts,
    now: Timestamp,
) -> Option<String> {
    let index_by_id: HashMap<String, usize> = machines
        .iter()
        .enumerate()
        .map(|(index, machine)| (machine.id.clone(), index))
        .collect();

    let mut failure = None;
    for listed in &listing.machines {
        let index = if let Some(index) = index_by_id.get(&listed.id) {
            *index
        } else if let Some(index) = machines.iter().position(|machine| awaits(machine, listed)) {
            index
        } else {
            machines.push(adopted(now));
            machines.len() - 1
        };

        if let Some(message) = follow_state(&mut machines[index], listed, facts, now) {
            failure = Some(message);
        }
    }
    failure
}

/// Whether an entry without an ID stands for this listed machine. With a provider that knows no
/// keys, any entry that is joining will do.
fn awaits(machine: &Machine, listed: &Listed) -> bool {
    let any_will_do = listed.key.is_empty() && machine.phase == Phase::Joining;
    machine.id.is_empty() && (machine.key == listed.key || any_will_do)
}

/// Copies what the provider says of a machine into its entry. Returns why it has failed.
fn follow_state(
    machine: &mut Machine,
    listed: &Listed,
    facts: &Facts,
    now: Timestamp,
) -> Option<String> {
    machine.id.clone_from(&listed.id);
    if !listed.provider_id.is_empty() {
        machine.provider_id.clone_from(&listed.provider_id);
    }

    match (listed.state, machine.phase) {
        // Its deletion was held up, and meanwhile it has come back into use.
        (State::Running, Phase::Deleting) if is_in_use(machine, facts) => {
            enter(machine, Phase::Ready, "", now);
        }
        (_, Phase::Deleting) => {}
        (State::Deleting, _) => enter(machine, Phase::Deleting, "the provider is deleting it", now),
        (State::Failed, Phase::Requested | Phase::Joining)
            if facts.node_of(&machine.provider_id).is_none() =>
        {
            let message = format!("the machine {} failed: {:.200}", listed.id, listed.message);
            enter(machine, Phase::Deleting, &message, now);
            return Some(message);
        }
        (_, Phase::Requested | Phase::Gone) => enter(machine, Phase::Joining, "", now),
        (_, Phase::Joining) => machine.message = format!("{:.200}", listed.message),
        _ => {}
    }
    None
}

/// Drops the entries that no machine stands behind, and keeps one for each machine that the
/// provider has counted but not created. Returns a failure if someone has undone a request of ours.
fn follow_unlisted(
    machines: &mut Vec<Machine>,
    listing: &Listing,
    facts: &Facts,
    now: Timestamp,
) -> Option<&'static str> {
    let listed = &listing.machines;
    let ids: HashSet<&str> = listed.iter().map(|machine| &*machine.id).collect();
    let provider_ids: HashSet<&str> = listed.iter().map(|machine| &*machine.provider_id).collect();
    let mut uncreated = listing.uncreated;
    let mut failure = None;

    machines.retain_mut(|machine| {
        if machine.phase == Phase::Requested {
            return true;
        }

        if machine.id.is_empty() {
            if machine.phase == Phase::Deleting {
                return !has_lasted(machine, LISTING_DELAY, now);
            }
            if uncreated > 0 {
                uncreated -= 1;
                return true;
            }
            if !machine.key.is_empty() {
                failure = Some(COUNT_LOWERED);
            }
            return false;
        }

        if ids.contains(&*machine.id) {
            return true;
        }
        if !matches!(machine.phase, Phase::Deleting | Phase::Gone) {
            enter(machine, Phase::Gone, NOT_LISTED, now);
        }
        // The entry stays until its Node is deleted, unless another machine has taken that Node.
        facts.node_of(&machine.provider_id).is_some()
            && !provider_ids.contains(&*machine.provider_id)
    });

    for _ in 0..uncreated.min(MAX_UNCREATED) {
        machines.push(adopted(now));
    }
    failure
}
