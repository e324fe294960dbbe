//! Which nodes can go, because their pods fit elsewhere.

use std::{cmp::Reverse, collections::HashMap};

use jiff::SignedDuration;
use windlass_api::v1alpha1::{Machine, MachinePhase as Phase};
use windlass_service::watch::Key;

use super::{
    Pool,
    forecast::Forecast,
    ledger::{enter, has_lasted, is_leaving},
    plan::Observed,
};

const AFTER: SignedDuration = SignedDuration::from_mins(10);
const DRAIN: SignedDuration = SignedDuration::from_mins(10);

/// Each trial looks at every node, so only so many are made in a pass.
const MAX_TRIALS: usize = 200;

struct Shrinkage<'f, 'a> {
    forecast: &'f mut Forecast<'a>,
    /// The real nodes, by how full they are. Pods move to the fullest, which leaves the emptiest free to go.
    ranks: HashMap<Key, (Reverse<u64>, Key)>,
}

/// Starts, ends and undoes drains. With `hold`, which says why, none starts or goes on.
pub fn shrink(forecast: &mut Forecast<'_>, pool: &mut Pool, observed: &Observed, hold: Option<&str>) {
    let (facts, now) = (forecast.facts, forecast.now);
    let fullness = |name: &Key| (forecast.trial.shares(name).into_iter().fold(0.0, f64::max) * 1e6) as u64;
    let ranks =
        facts.nodes.keys().map(|name| (name.clone(), (Reverse(fullness(name)), name.clone()))).collect();
    let mut shrinkage = Shrinkage { forecast, ranks };
    let others = facts.pools.values().filter(|own| own.metadata.name != pool.metadata.name);
    for machine in others.flat_map(|own| &own.status.machines).filter(|own| own.phase == Phase::Draining) {
        // Their own pool acts on a failure.
        let _ = shrinkage.rehouse(&machine.node);
    }
    let (spec, machines) = (&pool.spec, &mut pool.status.machines);
    let hold = hold.or(spec.scale_down.is_none().then_some(""));
    let mut spare = machines.iter().filter(|own| matches!(own.phase, Phase::Ready | Phase::Draining)).count()
        as i32
        - spec.min_nodes;
    let patience = spec.timeouts.drain.unwrap_or(DRAIN);
    for machine in machines.iter_mut().filter(|own| own.phase == Phase::Draining) {
        let outcome = match hold.or((spare <= 0).then_some("minNodes needs it")) {
            Some(why) => Err(why.to_owned()),
            None if observed.drained.contains(&machine.provider_id) => Ok(true),
            None if has_lasted(machine, patience, now) => {
                Err(format!("its pods had not left after {patience:#}"))
            }
            None => shrinkage.check(machine).and_then(|()| shrinkage.rehouse(&machine.node)).map(|()| false),
        };
        spare -= i32::from(outcome.is_ok());
        match outcome {
            Ok(true) => enter(machine, Phase::Deleting, "it is not needed, and has been drained", now),
            Ok(false) => {}
            Err(why) => enter(machine, Phase::Ready, why, now),
        }
    }
    let (after, most) =
        spec.scale_down.as_ref().map_or((AFTER, 0), |own| (own.after.unwrap_or(AFTER), own.max_unavailable));
    let mut slots =
        most - machines.iter().filter(|own| is_leaving(own) && own.phase != Phase::Gone).count() as i32;
    let mut candidates =
        Vec::from_iter(machines.iter_mut().filter(|own| own.phase == Phase::Ready && own.since < now));
    candidates.sort_by_cached_key(|own| {
        (own.unneeded_since.is_none(), own.unneeded_since, Reverse(shrinkage.ranks.get(&*own.node).cloned()))
    });
    let mut trials = MAX_TRIALS;
    for machine in candidates {
        let outcome = match hold {
            // A provider that is busy for a moment does not restart the clock.
            Some(why) if !why.is_empty() && machine.unneeded_since.is_some() => continue,
            Some(why) => Err(why.to_owned()),
            None if spare <= 0 => Err("minNodes needs it".to_owned()),
            None => shrinkage.vacate(machine, &mut trials),
        };
        if let Err(why) = outcome {
            (machine.message, machine.unneeded_since) = (why, None);
            continue;
        }
        spare -= 1;
        machine.message = "its pods fit elsewhere".to_owned();
        if now.duration_since(*machine.unneeded_since.get_or_insert(now)) >= after && slots > 0 {
            enter(machine, Phase::Draining, "its pods fit elsewhere", now);
            slots -= 1;
        }
    }
}

impl Shrinkage<'_, '_> {
    /// Why the node must stay, whatever room there is.
    fn check(&self, machine: &Machine) -> Result<(), String> {
        let facts = self.forecast.facts;
        let node = facts.node_of(&machine.provider_id).ok_or("it has no Node")?;
        if node.metadata.annotations.scale_down_disabled == "true" {
            return Err("it is annotated scale-down-disabled".to_owned());
        }
        if node.spec.unschedulable && node.metadata.annotations.draining.is_none() {
            return Err("someone else has cordoned it".to_owned());
        }
        let mut staying = facts.residents_on(&machine.node).filter(|own| !own.is_leaving);
        staying.find_map(|own| Some(format!("the pod {} {}", own.draft.key, own.pin?))).map_or(Ok(()), Err)
    }

    /// Seats the pods of a node that has been taken out of the trial: all of them, or none.
    fn rehouse(&mut self, node: &str) -> Result<(), String> {
        let Forecast { trial, facts, needed, .. } = &mut *self.forecast;
        let mut moving =
            Vec::from_iter(facts.residents_on(node).filter(|own| !own.is_leaving && !node.is_empty()));
        moving.sort_by_key(|own| Reverse(own.draft.bulk()));
        let (mark, rank) = (trial.mark(), |name: &Key| self.ranks.get(name));
        let homes =
            moving.iter().map(|own| trial.seat_by(&own.draft, rank).ok_or("its pods do not fit elsewhere"));
        let homes = homes.collect::<Result<Vec<_>, _>>();
        needed.extend(homes.inspect_err(|_| trial.rewind(mark))?);
        Ok(())
    }

    /// Takes the node out of the trial if it can go, so that the next is judged without it.
    fn vacate(&mut self, machine: &Machine, trials: &mut usize) -> Result<(), String> {
        self.check(machine)?;
        let Forecast { trial, facts, needed, .. } = &*self.forecast;
        if !machine.for_pod.is_empty() || needed.contains(&*machine.node) {
            return Err("other pods need its room".to_owned());
        }
        if let Some(budget) = facts.residents_on(&machine.node).find_map(|own| trial.spent_budget(&own.draft))
        {
            return Err(format!("the PodDisruptionBudget {budget} allows no eviction"));
        }
        *trials = trials.checked_sub(1).ok_or("emptier nodes are tried first")?;
        let mark = trial.mark();
        self.forecast.remove(&machine.node);
        self.rehouse(&machine.node).inspect_err(|_| self.forecast.trial.rewind(mark))
    }
}
