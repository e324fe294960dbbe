//! Where an update is heading, by its stored progress. Pure.

use super::observed::{Revision, Rollout, position};

/// Positions are those of revisions.
#[derive(Clone, Copy, Debug)]
pub struct Course {
    pub stable: usize,
    /// `None` at rest, and after an abort.
    pub target: Option<usize>,
    /// The target's share of users' traffic at the present step.
    pub percent: i64,
    /// Every step is done.
    pub is_finishing: bool,
}

/// What keeps the new revision from its share.
#[derive(Clone, Debug, PartialEq)]
pub enum Shortfall {
    Pods {
        available: i64,
        wanted: i64,
    },
    Gateway(String),
    /// A Service, a weight or an older revision has yet to move.
    Traffic(String),
}

/// Rounded up.
pub fn share(count: i64, percent: i64) -> i64 {
    (count * percent + 99) / 100
}

impl Course {
    pub fn of(rollout: &Rollout, revisions: &[Revision]) -> Option<Self> {
        let stable = position(revisions, &rollout.status.stable_replica_set)?;
        let at_rest = Self {
            stable,
            target: None,
            percent: 0,
            is_finishing: false,
        };
        let Some(update) = rollout.update() else {
            return Some(at_rest);
        };

        Some(match position(revisions, &update.replica_set) {
            Some(target) if target != stable => Self {
                stable,
                target: Some(target),
                percent: update.percent().clamp(0, 100).into(),
                is_finishing: update.present_step().is_none(),
            },
            _ => at_rest,
        })
    }

    /// The revision whose pods matter most.
    pub fn leading(self) -> usize {
        self.target.unwrap_or(self.stable)
    }
}

impl Shortfall {
    pub fn of_pods(revision: &Revision, wanted: i64) -> Option<Self> {
        let available = revision.serving();
        (available < wanted).then_some(Self::Pods { available, wanted })
    }
}

impl std::fmt::Display for Shortfall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Pods { available, wanted } => {
                write!(f, "{available} of its {wanted} pods are available")
            }
            Self::Gateway(why) | Self::Traffic(why) => f.write_str(why),
        }
    }
}
