//! Where a canary or a blue/green Rollout is heading, by its stored progress. Pure.

use super::observed::{Revision, Rollout, position};

/// Positions are those of revisions.
#[derive(Clone, Copy, Debug)]
pub struct Course {
    pub stable: usize,
    /// `None` at rest, and after an abort.
    pub target: Option<usize>,
    /// The target's share at the present step.
    pub percent: i64,
    /// Every step is done.
    pub is_finishing: bool,
}

/// Rounded up.
pub fn share(count: i64, percent: i64) -> i64 {
    (count * percent + 99) / 100
}

impl Course {
    pub fn of(rollout: &Rollout, revisions: &[Revision]) -> Option<Self> {
        let (status, steps) = (&rollout.status, rollout.spec.steps());
        let stable = position(revisions, &status.stable_replica_set)?;
        let update = status.update.as_ref().filter(|own| own.aborted.is_none());
        let target =
            update.and_then(|own| position(revisions, &own.replica_set)).filter(|own| *own != stable);
        let step = update.map_or(0, |own| usize::try_from(own.step).unwrap_or(0));
        let is_finishing = target.is_some() && step >= steps.len();
        let latest = steps.iter().take(step + 1).filter_map(|own| own.weight.as_ref()).next_back();
        let percent = if is_finishing {
            100
        } else {
            latest.filter(|_| target.is_some()).map_or(0, |own| own.percent.into())
        };
        Some(Self { stable, target, percent, is_finishing })
    }

    /// The revision that gets the new Service, and whose pods matter most.
    pub fn leading(self) -> usize {
        self.target.unwrap_or(self.stable)
    }
}
