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
    (routing.has_hpa && next.held.is_none() && (1..held).contains(&stored.spec.replicas))
        .then_some(held)
}

/// Some of the revisions, by position; `None` stands for every one.
pub type Chosen = Option<Vec<usize>>;

pub struct Measured {
    /// For `/scale`: one revision, where all together would be more pods than `replicas`.
    pub scale: Chosen,
    /// Those that get users' traffic.
    pub serving: Chosen,
}

pub fn measured(situation: Situation<'_>) -> Measured {
    let Situation {
        rollout,
        revisions,
        routing,
    } = situation;
    let Some(course) = Course::of(rollout, revisions) else {
        return Measured {
            scale: None,
            serving: None,
        };
    };

    if rollout.spec.services()[0].is_none() && !routing.former_services.is_empty() {
        return Measured {
            scale: Some(vec![course.stable]),
            serving: Some(vec![course.stable]),
        };
    }
    if rollout.spec.services()[0].is_none() {
        let is_split = rollout.desired() == 1 && (1..100).contains(&course.percent);
        return Measured {
            scale: is_split.then(|| vec![course.stable]),
            serving: None,
        };
    }

    let [active, preview] = routing.services.map(Selection::revision);
    let active = active.unwrap_or(course.stable);
    let weight = rollout.status.weight.unwrap_or(0);
    let Some(canary) = preview.filter(|canary| *canary != active && weight > 0) else {
        return Measured {
            scale: Some(vec![active]),
            serving: Some(vec![active]),
        };
    };

    let is_canary_ahead = weight > 50 && revisions[canary].replicas >= rollout.desired();
    Measured {
        scale: Some(vec![if is_canary_ahead { canary } else { active }]),
        serving: Some(if weight < 100 {
            vec![active, canary]
        } else {
            vec![canary]
        }),
    }
}

/// The label query for the pods of some revisions.
pub fn query(rollout: &Rollout, revisions: &[Revision], chosen: &Chosen) -> String {
    let mut selector = rollout.spec.selector.clone();
    let hashes = Vec::from_iter(
        chosen
            .iter()
            .flatten()
            .map(|index| revisions[*index].hash().to_owned()),
    );

    match &hashes[..] {
        // A ReplicaSet that was not made for a workload has no hash.
        all if all.is_empty() || all.iter().any(String::is_empty) => {}
        [only] => {
            selector
                .match_labels
                .insert(TEMPLATE_HASH.to_owned(), only.clone());
        }
        _ => selector.match_expressions.push(Requirement {
            key: TEMPLATE_HASH.to_owned(),
            operator: Operator::In,
            values: hashes,
        }),
    }
    selector.to_query()
}

pub fn total(revisions: &[Revision], chosen: &Chosen, count: fn(&Revision) -> i64) -> i64 {
    match chosen {
        Some(chosen) => chosen.iter().map(|index| count(&revisions[*index])).sum(),
        None => revisions.iter().map(count).sum(),
    }
}
