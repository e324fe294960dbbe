//! What autoscalers see of a Rollout, and how many replicas it really runs. Pure.
//!
//! A HorizontalPodAutoscaler multiplies its ratio by the number of pods that it finds. With two
//! whole revisions behind one selector it would grow without end, so `/scale` shows it one of them.

use jiff::{SignedDuration, Timestamp};
use windlass_api::{
    condition::whole_seconds,
    selector::{Operator, Requirement},
    v1alpha1::{HeldReplicas, RolloutStatus},
};

use super::{
    course::Course,
    observed::{Revision, Rollout, Routing, Selection, Situation, position},
    template::TEMPLATE_HASH,
};

/// After a routed canary, an HPA gets this long to measure the whole load again.
const HOLD: SignedDuration = SignedDuration::from_mins(5);

/// `spec.replicas`, or more while a hold or the replacement of an only pod needs them.
pub fn replicas(rollout: &Rollout, revisions: &[Revision]) -> i32 {
    let status = &rollout.status;
    let stable = position(revisions, &status.stable_replica_set).map(|index| &revisions[index]);
    let is_replacing =
        rollout.update().is_none() && stable.is_some_and(|stable| stable.is_replacing);
    let held = match &status.held {
        Some(held) if !rollout.spec.routes().is_empty() => held.replicas,
        _ => 0,
    };

    match rollout.spec.replicas {
        0 => 0,
        1 if is_replacing => held.max(2),
        replicas => held.max(replicas),
    }
}

pub fn hold(situation: Situation<'_>, stable: &Revision, now: Timestamp) -> Option<HeldReplicas> {
    let rollout = situation.rollout;
    if rollout.desired() == 0 || rollout.spec.routes().is_empty() || !situation.routing.has_hpa {
        return None;
    }

    if rollout.update().is_some() {
        let running = if stable.is_replacing {
            0
        } else {
            i32::try_from(stable.replicas).unwrap_or(0)
        };
        return Some(HeldReplicas {
            replicas: rollout.spec.replicas.max(running),
            until: None,
        });
    }

    let held = rollout.status.held.as_ref()?;
    let until = held.until.or(whole_seconds(now).checked_add(HOLD).ok())?;
    (now < until).then_some(HeldReplicas {
        replicas: held.replicas,
        until: Some(until),
    })
}

/// The count of a hold that ends. An HPA whose pods are within its tolerance keeps whatever the
/// spec says, so it would never take back what it took away while it saw part of the load.
pub fn owed_to_spec(stored: &Rollout, next: &RolloutStatus, routing: &Routing) -> Option<i32> {
    let held = stored.status.held.as_ref()?.replicas;
    let is_hold_ending = next.held.is_none();
    let was_lowered = (1..held).contains(&stored.spec.replicas);
    (routing.has_hpa && is_hold_ending && was_lowered).then_some(held)
}

/// Some of the revisions, by position.
#[derive(Clone, Copy)]
pub enum Chosen {
    Every,
    One(usize),
    Two(usize, usize),
}

pub struct Measured {
    /// `/scale` selects one revision where all together would be more pods than `replicas`.
    pub scale: Chosen,
    /// These get users' traffic.
    pub serving: Chosen,
}

impl Measured {
    fn both(chosen: Chosen) -> Self {
        Self {
            scale: chosen,
            serving: chosen,
        }
    }
}

pub fn measured(situation: Situation<'_>) -> Measured {
    let Some(course) = Course::of(situation.rollout, situation.revisions) else {
        return Measured::both(Chosen::Every);
    };

    match situation.rollout.spec.active_service() {
        Some(_) => behind_services(situation, course),
        None => without_services(situation, course),
    }
}

fn without_services(situation: Situation<'_>, course: Course) -> Measured {
    let stable = Chosen::One(course.stable);
    if !situation.routing.former_services.is_empty() {
        return Measured::both(stable);
    }

    // A single replica runs as two pods while both revisions have a share.
    let is_doubled = situation.rollout.desired() == 1 && (1..100).contains(&course.percent);
    Measured {
        scale: if is_doubled { stable } else { Chosen::Every },
        serving: Chosen::Every,
    }
}

fn behind_services(situation: Situation<'_>, course: Course) -> Measured {
    let Situation {
        rollout,
        revisions,
        routing,
    } = situation;
    let [active, preview] = routing.services.map(Selection::revision);
    let active = active.unwrap_or(course.stable);
    let weight = rollout.status.weight.unwrap_or(0);
    let canary = match preview {
        Some(canary) if canary != active && weight > 0 => canary,
        _ => return Measured::both(Chosen::One(active)),
    };

    let is_canary_ahead = weight > 50 && revisions[canary].replicas >= rollout.desired();
    Measured {
        scale: Chosen::One(if is_canary_ahead { canary } else { active }),
        serving: if weight < 100 {
            Chosen::Two(active, canary)
        } else {
            Chosen::One(canary)
        },
    }
}

impl Chosen {
    /// The label query for the pods of these revisions.
    pub fn query(self, rollout: &Rollout, revisions: &[Revision]) -> String {
        let mut selector = rollout.spec.selector.clone();
        // A ReplicaSet that was not made for a workload has no hash, and cannot be told apart.
        let has_hash = |index: usize| !revisions[index].hash().is_empty();
        let hash = |index: usize| revisions[index].hash().to_owned();

        match self {
            Self::One(only) if has_hash(only) => {
                selector
                    .match_labels
                    .insert(TEMPLATE_HASH.to_owned(), hash(only));
            }
            Self::Two(first, second) if has_hash(first) && has_hash(second) => {
                selector.match_expressions.push(Requirement {
                    key: TEMPLATE_HASH.to_owned(),
                    operator: Operator::In,
                    values: vec![hash(first), hash(second)],
                });
            }
            _ => {}
        }
        selector.to_query()
    }

    pub fn total(self, revisions: &[Revision], count: fn(&Revision) -> i64) -> i64 {
        match self {
            Self::Every => revisions.iter().map(count).sum(),
            Self::One(only) => count(&revisions[only]),
            Self::Two(first, second) => count(&revisions[first]) + count(&revisions[second]),
        }
    }
}
