//! Who serves users while the stable revision has no ready pod. Pure.
//!
//! Only a revision that users have had before may stand in: the one that was stable until a moment
//! ago, or a canary that has traffic. It passes no gate by that, and gives the traffic back.

use jiff::{SignedDuration, Timestamp};
use windlass_api::{condition::whole_seconds, v1alpha1::Failover};

use super::{
    observed::{Selection, Situation, position},
    sizes::Bounds,
};

/// A pod that restarts, or a Rollout that wakes from zero, gets this long.
pub const GRACE: SignedDuration = SignedDuration::from_secs(10);

pub fn follow(situation: Situation<'_>, stable: usize, now: Timestamp) -> Option<Failover> {
    let Situation {
        rollout,
        revisions,
        routing,
    } = situation;
    let before = rollout.status.failover.as_ref();
    let [active, preview] = routing.services.map(Selection::revision);
    let answering = |index: usize| revisions[index].answering();
    if routing.active() == Selection::Absent || rollout.desired() == 0 {
        return None;
    }

    if answering(stable) > 0 {
        let stand_in = position(revisions, before?.replica_set.as_ref()?)?;
        let needed = Bounds::of(&rollout.spec)
            .least_available
            .min(answering(stand_in));
        let is_too_weak =
            stand_in != stable && active == Some(stand_in) && answering(stable) < needed;
        return if is_too_weak { before.cloned() } else { None };
    }

    let since = before.map_or(whole_seconds(now), |failover| failover.since);
    let mut candidates = vec![active];
    if now.duration_since(since) >= GRACE {
        candidates.push(position(revisions, &rollout.status.previous_replica_set));
        if routing
            .weight
            .as_ref()
            .is_some_and(|weights| weights.most > 0)
        {
            candidates.push(preview);
        }
    }
    let stand_in = candidates
        .into_iter()
        .flatten()
        .find(|index| answering(*index) > 0);
    Some(Failover {
        since,
        replica_set: stand_in.map(|index| revisions[index].metadata.name.clone()),
    })
}
