//! Which nodes can go, because their pods fit elsewhere and can stay there.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use jiff::{SignedDuration, Timestamp};
use windlass_api::{
    json::Lenient,
    v1alpha1::{FailedDrain, Machine, MachinePhase as Phase},
};
use windlass_client::watch::Key;
use windlass_placement::{Pod, Tolerance};

use super::{
    Pool,
    backoff::Exponential,
    drain::Drain,
    forecast::Forecast,
    machine::{enter, has_lasted, is_leaving},
    observed::Observed,
    pins::Pin,
    views::Node,
};

const DEFAULT_UNNEEDED_TIME: SignedDuration = SignedDuration::from_mins(10);
const DEFAULT_DRAIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);
const FAILED_DRAIN_BACKOFF: Exponential = Exponential {
    first_seconds: 600,
    longest_seconds: 86_400,
};
const NEEDED_FOR_MINIMUM: &str = "minNodes needs it";
const FITS_ELSEWHERE: &str = "its pods fit elsewhere";

/// Each trial looks at every node, so only so many are made in a pass.
const MAX_TRIALS: usize = 200;

struct Shrinkage<'f, 'a> {
    forecast: &'f mut Forecast<'a>,
    /// The real nodes, by how full they are. Pods move to the fullest, which leaves the emptiest
    /// free to go.
    ranks: HashMap<Key, (Reverse<u64>, Key)>,
    /// The nodes that other pools mean to remove.
    unneeded: HashSet<&'a str>,
    hold: Option<Hold<'f>>,
    /// How many more nodes may go before the pool is at its minimum.
    spare: i32,
    trials_left: usize,
}

/// Why no node may go now.
#[derive(Clone, Copy)]
enum Hold<'a> {
    /// The pool has no `scaleDown`.
    NeverShrinks,
    Temporary(&'a str),
}

impl Hold<'_> {
    fn message(self) -> String {
        match self {
            Self::NeverShrinks => String::new(),
            Self::Temporary(why) => why.to_owned(),
        }
    }
}

/// Why a node cannot be vacated. The words become its machine's message.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    /// The node, a pod on it or that pod's workload forbids it, for this reason.
    #[error("{0}")]
    Protected(String),
    #[error("{message}; the next drain is not before {until}")]
    BackingOff { message: String, until: Timestamp },
    #[error("other pods need its room")]
    RoomNeeded,
    #[error("emptier nodes are tried first")]
    NoTrialsLeft,
    #[error("a replacement for the pod {0} does not fit while that one runs")]
    NoRoomForSurge(Key),
    #[error("its pods do not fit elsewhere")]
    NoRoomElsewhere,
}

/// How a drain that is under way stands.
enum Outlook {
    Drained,
    GoingOn,
    /// It is called off for a reason that is not the node's.
    CalledOff(String),
    Failed(String),
}

/// Starts, ends and undoes drains. With `hold`, which says why, none starts or goes on.
pub fn shrink(
    forecast: &mut Forecast<'_>,
    pool: &mut Pool,
    observed: &Observed,
    hold: Option<&str>,
) {
    let facts = forecast.facts;
    let others = Vec::from_iter(
        facts
            .other_pools(pool)
            .flat_map(|other| &other.status.machines),
    );
    let hold = match hold {
        Some(why) => Some(Hold::Temporary(why)),
        None if pool.spec.scale_down.is_none() => Some(Hold::NeverShrinks),
        None => None,
    };
    let fullness =
        |name: &Key| (forecast.trial.shares(name).into_iter().fold(0.0, f64::max) * 1e6) as u64;
    let working = pool
        .status
        .machines
        .iter()
        .filter(|machine| matches!(machine.phase, Phase::Ready | Phase::Draining));

    let mut shrinkage = Shrinkage {
        ranks: facts
            .nodes
            .keys()
            .map(|name| (name.clone(), (Reverse(fullness(name)), name.clone())))
            .collect(),
        unneeded: others
            .iter()
            .filter(|machine| machine.unneeded_since.is_some())
            .map(|machine| &*machine.node)
            .collect(),
        hold,
        spare: working.count() as i32 - pool.spec.min_nodes,
        trials_left: MAX_TRIALS,
        forecast,
    };

    for machine in others {
        if machine.phase == Phase::Draining {
            // The machine's pool acts on a failure, in its next pass.
            let _ = shrinkage.rehouse(&machine.node);
        }
    }
    shrinkage.follow_drains(pool, observed);
    shrinkage.begin_drains(pool);
}

/// Whether a pod that lands on a node would be left there.
fn is_lasting_home(node: &Node, pod: &Pod) -> bool {
    let evicting = node
        .spec
        .taints
        .iter()
        .filter(|taint| taint["effect"] == "NoExecute");
    let mut tolerances = evicting
        .map(|taint| pod.tolerance(taint["key"].text(), taint["value"].text(), "NoExecute"));
    node.is_ready()
        && !node.spec.unschedulable
        && node.metadata.deletion_timestamp.is_none()
        && tolerances.all(|tolerance| tolerance == Tolerance::Lasting)
}

fn fail(machine: &mut Machine, why: String, now: Timestamp) {
    let failures = machine
        .failed_drain
        .as_ref()
        .map_or(0, |failed| failed.failures)
        .saturating_add(1);
    let until = FAILED_DRAIN_BACKOFF.until(failures, now);
    machine.failed_drain = Some(FailedDrain {
        message: why.clone(),
        failures,
        until,
    });
    enter(machine, Phase::Ready, why, now);
}

impl Shrinkage<'_, '_> {
    fn follow_drains(&mut self, pool: &mut Pool, observed: &Observed) {
        let now = self.forecast.now;
        let timeout = pool.spec.timeouts.drain.unwrap_or(DEFAULT_DRAIN_TIMEOUT);

        for machine in &mut pool.status.machines {
            if machine.phase != Phase::Draining {
                continue;
            }

            let outlook = self.outlook(machine, observed, timeout);
            if matches!(outlook, Outlook::Drained | Outlook::GoingOn) {
                self.spare -= 1;
            }
            match outlook {
                Outlook::Drained => enter(
                    machine,
                    Phase::Deleting,
                    "it is not needed, and has been drained",
                    now,
                ),
                Outlook::GoingOn => {
                    let delay = Drain::of(self.forecast.facts, &machine.node).delay();
                    machine.message = delay.unwrap_or_else(|| FITS_ELSEWHERE.to_owned());
                    self.note_pods(machine);
                }
                Outlook::CalledOff(why) => enter(machine, Phase::Ready, why, now),
                Outlook::Failed(why) => fail(machine, why, now),
            }
        }
    }

    fn outlook(
        &mut self,
        machine: &Machine,
        observed: &Observed,
        timeout: SignedDuration,
    ) -> Outlook {
        let drain = Drain::of(self.forecast.facts, &machine.node);
        if let Some(hold) = self.hold {
            return Outlook::CalledOff(hold.message());
        }
        if self.spare <= 0 {
            return Outlook::CalledOff(NEEDED_FOR_MINIMUM.to_owned());
        }
        if observed.drained.contains(&machine.provider_id) {
            return Outlook::Drained;
        }
        if has_lasted(machine, timeout, self.forecast.now) {
            let delay = drain
                .delay()
                .map(|delay| format!(": {delay}"))
                .unwrap_or_default();
            return Outlook::Failed(format!("its pods had not left after {timeout:#}{delay}"));
        }
        if let Some(why) = self
            .protection(machine)
            .or_else(|| drain.updating_rollout())
        {
            return Outlook::CalledOff(why);
        }

        if self.is_cordoned(machine)
            && let Some(pod) = machine.newest_pod.and_then(|newest| drain.newcomer(newest))
        {
            return Outlook::Failed(format!(
                "the pod {pod} landed on it although it was cordoned"
            ));
        }
        match drain
            .obstacle()
            .or_else(|| Some(self.rehouse(&machine.node).err()?.to_string()))
        {
            None => Outlook::GoingOn,
            Some(why) if machine.newest_pod.is_some() => Outlook::Failed(why),
            Some(why) => Outlook::CalledOff(why),
        }
    }

    fn is_cordoned(&self, machine: &Machine) -> bool {
        self.forecast
            .facts
            .node_of(&machine.provider_id)
            .is_some_and(|node| node.spec.unschedulable)
    }

    /// Notes the newest pod before the first eviction, so that a pod which comes back is known by
    /// its age.
    fn note_pods(&self, machine: &mut Machine) {
        if !self.is_cordoned(machine) {
            machine.newest_pod = None;
        } else if machine.newest_pod.is_none() {
            machine.newest_pod = Drain::of(self.forecast.facts, &machine.node).newest_pod();
        }
    }

    fn begin_drains(&mut self, pool: &mut Pool) {
        let now = self.forecast.now;
        let scale_down = pool.spec.scale_down.as_ref();
        let after = scale_down
            .and_then(|scale_down| scale_down.after)
            .unwrap_or(DEFAULT_UNNEEDED_TIME);
        let machines = &mut pool.status.machines;
        let leaving = machines
            .iter()
            .filter(|machine| is_leaving(machine) && machine.phase != Phase::Gone)
            .count();
        let mut slots =
            scale_down.map_or(0, |scale_down| scale_down.max_unavailable) - leaving as i32;

        let mut candidates = Vec::from_iter(
            machines
                .iter_mut()
                .filter(|machine| machine.phase == Phase::Ready && machine.since < now),
        );
        // The nodes that have been unneeded for longest go first, and then the emptiest.
        candidates.sort_by_cached_key(|machine| {
            (
                machine.unneeded_since.is_none(),
                machine.unneeded_since,
                Reverse(self.ranks.get(&*machine.node).cloned()),
            )
        });

        for machine in candidates {
            let outcome = match self.hold {
                // A provider that is busy for a moment does not restart the clock.
                Some(Hold::Temporary(why)) if machine.unneeded_since.is_some() => {
                    why.clone_into(&mut machine.message);
                    continue;
                }
                Some(hold) => Err(hold.message()),
                None if self.spare <= 0 => Err(NEEDED_FOR_MINIMUM.to_owned()),
                None => self
                    .vacate(machine)
                    .map_err(|obstacle| obstacle.to_string()),
            };
            if let Err(why) = outcome {
                machine.message = why;
                machine.unneeded_since = None;
                continue;
            }

            self.spare -= 1;
            FITS_ELSEWHERE.clone_into(&mut machine.message);
            let unneeded_since = *machine.unneeded_since.get_or_insert(now);
            if now.duration_since(unneeded_since) >= after && slots > 0 {
                enter(machine, Phase::Draining, FITS_ELSEWHERE, now);
                slots -= 1;
            }
        }
    }

    /// Why the node must stay, whatever is on it.
    fn protection(&self, machine: &Machine) -> Option<String> {
        let Some(node) = self.forecast.facts.node_of(&machine.provider_id) else {
            return Some("it has no Node".to_owned());
        };
        if let Some((pod, _)) = self
            .forecast
            .facts
            .guards
            .iter()
            .find(|(_, guarded)| **guarded == machine.node)
        {
            return Some(format!("the pod {pod} {}", Pin::DoNotDisrupt));
        }

        let annotations = &node.metadata.annotations;
        let why = if annotations.scale_down_disabled == "true" {
            "it is annotated scale-down-disabled"
        } else if annotations.forbids_disruption() {
            "it is annotated karpenter.sh/do-not-disrupt"
        } else if node.spec.unschedulable && annotations.draining.is_none() {
            "someone else has cordoned it"
        } else {
            return None;
        };
        Some(why.to_owned())
    }

    /// Seats the pods of a node that has been taken out of the trial: all of them, or none.
    fn rehouse(&mut self, node: &str) -> Result<(), Obstacle> {
        let Forecast {
            trial,
            facts,
            needed,
            ..
        } = &mut *self.forecast;
        let mut moving = Drain::of(facts, node).homeless();
        moving.sort_by_key(|pod| Reverse(pod.draft.bulk()));
        let mark = trial.mark();

        let mut homes = Vec::new();
        for pod in moving {
            let is_home = |name: &Key| {
                !self.unneeded.contains(&**name)
                    && facts
                        .nodes
                        .get(name)
                        .is_some_and(|node| is_lasting_home(&node.view, &pod.draft))
            };
            let rank = |name: &Key| self.ranks.get(name).filter(|(_, name)| is_home(name));
            let Some(home) = trial.seat_by(&pod.draft, rank) else {
                trial.rewind(mark);
                return Err(Obstacle::NoRoomElsewhere);
            };
            homes.push(home);
        }
        needed.extend(homes);
        Ok(())
    }

    /// Takes the node out of the trial if it can go, so that the next is judged without it.
    fn vacate(&mut self, machine: &Machine) -> Result<(), Obstacle> {
        let drain = Drain::of(self.forecast.facts, &machine.node);
        if let Some(why) = self
            .protection(machine)
            .or_else(|| drain.obstacle())
            .or_else(|| drain.updating_rollout())
        {
            return Err(Obstacle::Protected(why));
        }
        // An empty node has nothing left to fail at.
        if let Some(failed) = &machine.failed_drain
            && self.forecast.now < failed.until
            && !drain.homeless().is_empty()
        {
            return Err(Obstacle::BackingOff {
                message: failed.message.clone(),
                until: failed.until,
            });
        }
        if !machine.for_pod.is_empty() || self.forecast.needed.contains(&*machine.node) {
            return Err(Obstacle::RoomNeeded);
        }
        if let Some(why) = drain.spent_budget().or_else(|| drain.short_owner()) {
            return Err(Obstacle::Protected(why));
        }

        if self.trials_left == 0 {
            return Err(Obstacle::NoTrialsLeft);
        }
        self.trials_left -= 1;

        let mark = self.forecast.trial.mark();
        for pod in drain.needing_surge() {
            let elsewhere = |name: &Key| (**name != *machine.node).then_some(());
            let home = self.forecast.trial.seat_by(&pod.draft, elsewhere);
            self.forecast.trial.rewind(mark);
            if home.is_none() {
                return Err(Obstacle::NoRoomForSurge(pod.draft.key.clone()));
            }
        }

        self.forecast.remove(&machine.node);
        let outcome = self.rehouse(&machine.node);
        if outcome.is_err() {
            self.forecast.trial.rewind(mark);
        }
        outcome
    }
}
