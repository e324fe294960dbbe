//! One whole decision about a Rollout, as the reconciler and the simulation both make it. Pure.

use jiff::Timestamp;
use windlass_api::v1alpha1::Claims;

use super::{
    observed::{Revision, Rollout, Situation},
    progress, record,
    samples::Sample,
    scaling,
};

/// The Rollout as decisions see it: with what its ReplicaSets remember, and the replicas that it must run.
pub fn prepare(stored: &Rollout, revisions: &[Revision]) -> Rollout {
    let mut rollout = stored.clone();
    record::restore(&mut rollout.status, revisions);
    rollout.spec.replicas = scaling::replicas(&rollout, revisions);
    rollout
}

pub struct Decision {
    /// With its progress brought up to date.
    pub rollout: Rollout,
    /// False while that progress has yet to be stored.
    pub may_act: bool,
}

pub fn decide(
    stored: &Rollout,
    situation: Situation<'_>,
    samples: Vec<Sample<'_>>,
    now: Timestamp,
) -> Decision {
    let status = progress::advance(situation, samples, now);
    let rollout = Rollout { status, metadata: stored.metadata.clone(), spec: situation.rollout.spec.clone() };

    // A plain rolling update can be worked out again from the ReplicaSets, so it need not wait.
    let needs_status =
        rollout.has_steps() || situation.rollout.has_steps() || rollout.status.claims != Claims::default();
    Decision { may_act: !needs_status || rollout.status == stored.status, rollout }
}
