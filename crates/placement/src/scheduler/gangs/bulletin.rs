//! What the members of a waiting gang are told.
//!
//! The counts in a gang's message change with every pod that comes or goes, and each change would
//! cost a write for each member. So only the first member always has the newest counts.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{diagnosis::stock_part, gang::Gang, scheduler::Scheduler};

/// With this, the other members' counts cost one write a second at most, whatever the gang's size.
const PAUSE_PER_MEMBER: Duration = Duration::from_secs(1);
/// All members of a gang up to this size always have the newest counts.
const MAX_ALWAYS_TOLD: usize = 4;

/// The message that all members were last given.
pub(super) struct Bulletin {
    message: Arc<str>,
    renew_at: Duration,
}

fn words(message: &str) -> BTreeSet<&str> {
    stock_part(message)
        .split(|c: char| !c.is_alphabetic())
        .collect()
}

impl Scheduler {
    /// The message for all members but the first. A new cause reaches them at once.
    pub(super) fn bulletin(&mut self, gang: &Gang, newest: &Arc<str>, now: Duration) -> Arc<str> {
        let Some(waiting) = self.gangs.waiting.get_mut(&gang.key) else {
            return Arc::clone(newest);
        };

        if let Some(last) = &waiting.bulletin
            && gang.members.len() > MAX_ALWAYS_TOLD
            && now < last.renew_at
            && words(&last.message) == words(newest)
        {
            if last.message != *newest {
                self.gangs.alarms.insert((last.renew_at, gang.key.clone()));
            }
            return Arc::clone(&last.message);
        }

        let size = u32::try_from(gang.members.len()).unwrap_or(u32::MAX);
        waiting.bulletin = Some(Bulletin {
            message: Arc::clone(newest),
            renew_at: now + PAUSE_PER_MEMBER * size,
        });
        Arc::clone(newest)
    }
}
