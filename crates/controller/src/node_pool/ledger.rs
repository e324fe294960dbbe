//! Follows each machine from requested to gone.
//!
//! ```text
//! Requested ─▶ Joining ─▶ Ready ⇄ Draining ─▶ Deleting      Gone: the provider no longer lists it
//!                 │         ⇅                    ▲
//!                 └───── NotReady ───────────────┘
//! ```

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use windlass_api::{
    condition::READY,
    v1alpha1::{Machine, MachinePhase as Phase, NodePoolStatus, PoolBackoff, StrandedPod},
};

use super::{
    Pool,
    plan::HOLDING,
    provider::{Listing, State},
    world::{Facts, World},
};

const JOIN: SignedDuration = SignedDuration::from_mins(15);
const NOT_READY: SignedDuration = SignedDuration::from_mins(15);
const FIRST_POD: SignedDuration = SignedDuration::from_mins(5);
/// How long a machine that is being given back keeps its gang from trying again.
const RETURN: SignedDuration = SignedDuration::from_mins(10);
pub const GANG_LOST: &str = "its gang did not get all its machines";
const MAX_STRANDED: usize = 100;

pub fn enter(machine: &mut Machine, phase: Phase, message: impl Into<String>, now: Timestamp) {
    machine.phase = phase;
    machine.since = now;
    machine.message = message.into();
    machine.unneeded_since = None;
    machine.newest_pod = None;
}

pub fn has_lasted(machine: &Machine, span: SignedDuration, now: Timestamp) -> bool {
    now.duration_since(machine.since) > span
}

pub fn is_leaving(machine: &Machine) -> bool {
    matches!(
        machine.phase,
        Phase::Draining | Phase::Deleting | Phase::Gone
    )
}

/// Whether pods should be expected to fit it as the template says. A new node gets time for its
/// network and its device plugins to start.
pub fn is_coming(pool: &Pool, machine: &Machine, now: Timestamp) -> bool {
    match machine.phase {
        Phase::Requested => !is_backing_off(&pool.status, now),
        Phase::Joining => !has_lasted(machine, pool.spec.timeouts.join.unwrap_or(JOIN), now),
        Phase::Ready => !machine.for_pod.is_empty(),
        _ => false,
    }
}

pub fn is_holding(status: &NodePoolStatus) -> bool {
    status
        .conditions
        .get(READY)
        .is_some_and(|own| own.reason == HOLDING)
}

pub fn is_backing_off(status: &NodePoolStatus, now: Timestamp) -> bool {
    status.backoff.as_ref().is_some_and(|own| now < own.until)
}

pub fn doubled(first: i64, failures: i32, longest: i64, now: Timestamp) -> Timestamp {
    let seconds = (first << (failures - 1).clamp(0, 20)).min(longest);
    now.checked_add(SignedDuration::from_secs(seconds))
        .unwrap_or(now)
}

/// From 5 s up to 5 minutes.
pub fn back_off(status: &mut NodePoolStatus, reason: &str, message: &str, now: Timestamp) {
    let failures = status
        .backoff
        .as_ref()
        .map_or(0, |own| own.failures)
        .saturating_add(1);
    let (reason, message) = (reason.to_owned(), message.to_owned());
    status.backoff = Some(PoolBackoff {
        reason,
        message,
        failures,
        until: doubled(5, failures, 300, now),
    });
}

pub fn request(pool: &mut Pool, for_pod: &str, for_gang: &str, now: Timestamp) {
    pool.status.requests += 1;
    pool.status.machines.push(Machine {
        key: format!("{:.8}-{}", pool.metadata.uid, pool.status.requests),
        since: now,
        for_pod: for_pod.to_owned(),
        for_gang: for_gang.to_owned(),
        ..Machine::default()
    });
}

fn is_in_use(machine: &Machine, facts: &Facts) -> bool {
    facts.node_of(&machine.provider_id).is_some_and(|own| {
        own.is_ready()
            && facts
                .residents_on(&own.metadata.name)
                .any(|pod| !pod.is_leaving)
    })
}

/// Makes the ledger agree with the provider. A machine that it lists and we do not know is taken on.
pub fn take_stock(status: &mut NodePoolStatus, listing: &Listing, facts: &Facts, now: Timestamp) {
    let (machines, joining) = (&mut status.machines, || Machine {
        phase: Phase::Joining,
        since: now,
        ..Machine::default()
    });
    for machine in machines
        .iter_mut()
        .filter(|own| own.phase == Phase::Requested && listing.accepted.contains(&own.key))
    {
        enter(machine, Phase::Joining, "", now);
    }
    let (known, mut failure) = (
        HashMap::<_, _>::from_iter(machines.iter().map(|own| own.id.clone()).zip(0..)),
        None,
    );
    for listed in &listing.machines {
        let is_awaited = |own: &Machine| {
            own.id.is_empty()
                && (own.key == listed.key || own.phase == Phase::Joining && listed.key.is_empty())
        };
        let index = known
            .get(&listed.id)
            .copied()
            .or_else(|| machines.iter().position(is_awaited));
        let index = index.unwrap_or_else(|| {
            machines.push(joining());
            machines.len() - 1
        });
        let machine = &mut machines[index];
        machine.id.clone_from(&listed.id);
        if !listed.provider_id.is_empty() {
            machine.provider_id.clone_from(&listed.provider_id);
        }
        match (listed.state, machine.phase) {
            // Its deletion was held up, and meanwhile it has come back into use.
            (State::Running, Phase::Deleting) if is_in_use(machine, facts) => {
                enter(machine, Phase::Ready, "", now)
            }
            (_, Phase::Deleting) => {}
            (State::Deleting, _) => {
                enter(machine, Phase::Deleting, "the provider is deleting it", now)
            }
            (State::Failed, Phase::Requested | Phase::Joining)
                if facts.node_of(&machine.provider_id).is_none() =>
            {
                let message = format!("the machine {} failed: {:.200}", listed.id, listed.message);
                enter(
                    machine,
                    Phase::Deleting,
                    failure.insert(message).clone(),
                    now,
                );
            }
            (_, Phase::Requested | Phase::Gone) => enter(machine, Phase::Joining, "", now),
            (_, Phase::Joining) => machine.message = format!("{:.200}", listed.message),
            _ => {}
        }
    }
    let (ids, mut unborn) = (
        HashSet::<&str>::from_iter(listing.machines.iter().map(|own| &*own.id)),
        listing.unborn,
    );
    let in_use = HashSet::<&str>::from_iter(listing.machines.iter().map(|own| &*own.provider_id));
    machines.retain_mut(|machine| match machine.phase {
        Phase::Requested => true,
        // It was given up before the provider had listed it; a list that is late gets a minute.
        Phase::Deleting if machine.id.is_empty() => !has_lasted(machine, SignedDuration::from_mins(1), now),
        _ if machine.id.is_empty() => {
            if unborn == 0 && !machine.key.is_empty() {
                failure = Some("the count was lowered again; remove replicas from the Cluster's topology, or from what you deploy".to_owned());
            }
            unborn.checked_sub(1).inspect(|left| unborn = *left).is_some()
        }
        _ if ids.contains(&*machine.id) => true,
        phase => {
            if !matches!(phase, Phase::Deleting | Phase::Gone) {
                enter(
                    machine,
                    Phase::Gone,
                    "the provider no longer lists it; its Node is deleted once it is not Ready",
                    now,
                );
            }
            facts.node_of(&machine.provider_id).is_some() && !in_use.contains(&*machine.provider_id)
        }
    });
    machines.extend(std::iter::repeat_with(joining).take(unborn.min(2000)));
    failure.inspect(|message| back_off(status, "MachineFailed", message, now));
}

/// Makes the ledger agree with the nodes.
pub fn follow_nodes(pool: &mut Pool, World { engine, facts }: &mut World, now: Timestamp) {
    for machine in &mut pool.status.machines {
        let node = facts.node_of(&machine.provider_id);
        machine.node = node
            .map(|own| own.metadata.name.clone())
            .unwrap_or_default();
        let is_adorned = || {
            node.is_some_and(|own| {
                own.adornment(&pool.metadata.name, &pool.spec.template)
                    .is_none()
            })
        };
        match (machine.phase, node.is_some_and(|own| own.is_ready())) {
            (Phase::Joining, true) if is_adorned() => enter(machine, Phase::Ready, "", now),
            (Phase::NotReady, true) => enter(machine, Phase::Ready, "", now),
            (Phase::Ready | Phase::Draining, false) => enter(machine, Phase::NotReady, "", now),
            _ => {}
        }
        if node.is_none()
            || machine.for_pod.is_empty()
            || facts.residents_on(&machine.node).next().is_none()
        {
            continue;
        }
        // Other pods may have been quicker than the one that it was for. That is no fault, if it would have fitted.
        let mut trial = engine.trial();
        facts
            .residents_on(&machine.node)
            .for_each(|own| trial.lift(&own.draft.key));
        let waiting = facts
            .residents
            .get(&*machine.for_pod)
            .filter(|own| own.is_unschedulable && machine.for_gang.is_empty());
        if waiting.is_none_or(|own| trial.seat_on(&own.draft, &machine.node).is_some()) {
            (machine.for_pod, machine.for_gang) = Default::default();
        }
    }
}

/// The gangs that have lost a machine which they were waiting for.
pub fn broken_gangs<'a>(pools: impl Iterator<Item = &'a Pool>, now: Timestamp) -> HashSet<String> {
    let machines = pools
        .flat_map(|own| &own.status.machines)
        .filter(|own| !own.for_gang.is_empty());
    machines
        .filter(|own| own.phase == Phase::Deleting && !has_lasted(own, RETURN, now))
        .map(|own| own.for_gang.clone())
        .collect()
}

/// A gang gets all its machines or none, whichever pools they come from.
pub fn disband(pool: &mut Pool, facts: &Facts, now: Timestamp) {
    let others = facts
        .pools
        .values()
        .filter(|own| own.metadata.name != pool.metadata.name);
    let broken = broken_gangs(others.chain([&*pool]), now);
    for machine in pool
        .status
        .machines
        .iter_mut()
        .filter(|own| broken.contains(&own.for_gang) && !is_leaving(own))
    {
        if !is_in_use(machine, facts) {
            enter(machine, Phase::Deleting, GANG_LOST, now);
        }
    }
}

/// Gives up waiting for pods to land on new nodes, and notes those that still wait.
pub fn note_stranded(pool: &mut Pool, facts: &Facts, now: Timestamp) {
    let patience = pool.spec.timeouts.first_pod.unwrap_or(FIRST_POD);
    let is_early = |own: &Machine| match own.phase {
        Phase::Ready => !has_lasted(own, patience, now),
        phase => matches!(phase, Phase::Requested | Phase::Joining),
    };
    let others = facts
        .pools
        .values()
        .filter(|own| own.metadata.name != pool.metadata.name);
    let all = others
        .flat_map(|own| &own.status.machines)
        .chain(&pool.status.machines);
    let gathering = HashSet::<String>::from_iter(
        all.filter(|own| !own.for_gang.is_empty() && is_early(own))
            .map(|own| own.for_gang.clone()),
    );
    let NodePoolStatus {
        machines, stranded, ..
    } = &mut pool.status;
    for machine in machines.iter_mut().filter(|own| {
        own.phase == Phase::Ready && !is_early(own) && !gathering.contains(&own.for_gang)
    }) {
        let (pod, _) = (
            std::mem::take(&mut machine.for_pod),
            std::mem::take(&mut machine.for_gang),
        );
        let Some(owner) = facts
            .residents
            .get(&*pod)
            .filter(|own| own.is_unschedulable)
            .map(|own| own.owner.to_string())
        else {
            continue;
        };
        let earlier = stranded
            .iter()
            .position(|own| own.owner == owner)
            .map(|index| stranded.remove(index));
        stranded.push(
            earlier
                .clone()
                .filter(|own| now < own.until)
                .unwrap_or_else(|| {
                    let failures = earlier.map_or(0, |own| own.failures).saturating_add(1);
                    StrandedPod {
                        pod,
                        owner,
                        failures,
                        until: doubled(1800, failures, 86_400, now),
                    }
                }),
        );
    }
    let waiting = HashSet::<&str>::from_iter(facts.residents_on("").map(|own| &*own.owner));
    stranded.retain(|own| waiting.contains(&*own.owner));
    stranded.drain(..stranded.len().saturating_sub(MAX_STRANDED));
}

/// Gives back machines that never joined, and replaces those that stay NotReady. When many nodes fail at
/// once the cause is likely elsewhere, such as the network: nothing is done, and the error says so.
pub fn repair(
    pool: &mut Pool,
    facts: &Facts,
    listing: &Listing,
    now: Timestamp,
) -> Result<(), String> {
    let (join, not_ready) = (
        pool.spec.timeouts.join.unwrap_or(JOIN),
        pool.spec.timeouts.not_ready.unwrap_or(NOT_READY),
    );
    let is_late = |own: &Machine| {
        matches!(own.phase, Phase::Requested | Phase::Joining) && has_lasted(own, join, now)
    };
    let was_holding = is_holding(&pool.status);
    let machines = &mut pool.status.machines;
    let failing = machines
        .iter()
        .filter(|own| own.phase == Phase::NotReady)
        .count();
    let all = machines.iter().filter(|own| !is_leaving(own)).count();
    if failing > 1 && failing * 3 > all {
        return Err(format!(
            "{failing} of {all} machines are not Ready, so none is added, replaced or removed; mend the cause, or delete them at the provider"
        ));
    }
    // An outage is ending, and the last nodes to come back get their whole time again.
    machines
        .iter_mut()
        .filter(|own| was_holding && own.phase == Phase::NotReady)
        .for_each(|own| own.since = now);
    let running = HashSet::<&str>::from_iter(
        listing
            .machines
            .iter()
            .filter(|own| own.state == State::Running)
            .map(|own| &*own.id),
    );
    let (mut replacements, mut failure) = (0, None);
    for machine in machines.extract_if(.., |own| own.phase == Phase::Requested && is_late(own)) {
        failure = Some(format!(
            "the provider did not list a machine with the key {} within {join:#}",
            machine.key
        ));
    }
    for machine in machines {
        if is_late(machine) && machine.id.is_empty() {
            machine.message = "the provider has not begun to make it".to_owned();
        } else if is_late(machine)
            && facts
                .node_of(&machine.provider_id)
                .is_some_and(|own| own.is_ready())
        {
            machine.message =
                "its Node is Ready, but refuses the template's labels or taints; see the pool's events"
                    .to_owned();
        } else if is_late(machine) && machine.key.is_empty() && running.contains(&*machine.id) {
            // We did not ask for it, and it may be at work in another cluster.
            machine.message = "it runs, but no Ready Node here has its providerID; correct that, or delete it at the provider".to_owned();
        } else if is_late(machine) {
            let cause = if machine.message.is_empty() {
                String::new()
            } else {
                format!(": {}", machine.message)
            };
            let message = format!(
                "the machine {} was not a Ready node after {join:#}{cause}",
                machine.id
            );
            enter(
                machine,
                Phase::Deleting,
                failure.insert(message).clone(),
                now,
            );
        } else if machine.phase == Phase::NotReady
            && has_lasted(machine, not_ready, now)
            && listing.frozen.is_none()
        {
            enter(
                machine,
                Phase::Deleting,
                format!("it was NotReady for {not_ready:#}, and is replaced"),
                now,
            );
            replacements += 1;
        }
    }
    failure.inspect(|message| back_off(&mut pool.status, "NeverJoined", message, now));
    (0..replacements).for_each(|_| request(pool, "", "", now));
    Ok(())
}
