//! One whole decision about a Rollout, as the reconciler and the simulation both make it. Pure.

use jiff::Timestamp;
use windlass_api::v1alpha1::Claims;

use super::{
    action::Action,
    observed::{Revision, Rollout, Situation},
    plan::plan,
    progress, record,
    samples::Sample,
    scaling,
};

/// The Rollout as decisions see it: with what its ReplicaSets remember, and the replicas that it
/// must run.
pub fn prepare(stored: &Rollout, revisions: &[Revision]) -> Rollout {
    let mut rollout = stored.clone();
    if !rollout.has_lost_stable(revisions) {
        record::restore(&mut rollout.status, revisions);
    }
    rollout.spec.replicas = scaling::replicas(&rollout, revisions);
    rollout
}

pub struct Decision {
    /// With its progress brought up to date.
    pub rollout: Rollout,
    pub next: Next,
}

#[derive(Clone, Copy, Debug)]
pub enum Next {
    /// A hold ends, and the spec must say what is running first.
    WriteReplicas(i32),
    StoreProgress,
    Act,
}

impl Next {
    pub fn actions(self, situation: Situation<'_>) -> Vec<Action<'_>> {
        match self {
            Self::WriteReplicas(replicas) => vec![Action::Rescale(replicas)],
            Self::StoreProgress => Vec::new(),
            Self::Act => plan(situation),
        }
    }
}

pub fn decide(
    stored: &Rollout,
    situation: Situation<'_>,
    samples: Vec<Sample<'_>>,
    now: Timestamp,
) -> Decision {
    let status = progress::advance(situation, samples, now);
    let rollout = Rollout {
        status,
        metadata: stored.metadata.clone(),
        spec: situation.rollout.spec.clone(),
    };

    // A plain rolling update can be worked out again from the ReplicaSets, so it need not wait.
    let needs_status = rollout.has_steps()
        || situation.rollout.has_steps()
        || rollout.status.claims != Claims::default();
    let next = match scaling::owed_to_spec(stored, &rollout.status, situation.routing) {
        Some(replicas) => Next::WriteReplicas(replicas),
        None if needs_status && rollout.status != stored.status => Next::StoreProgress,
        None => Next::Act,
    };
    Decision { rollout, next }
}
