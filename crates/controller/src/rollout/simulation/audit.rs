//! What the rules remember of a history, and the faults that they have found in it.

use std::collections::{BTreeMap, BTreeSet};

use windlass_api::v1alpha1::{Check, RolloutSpec};

#[derive(Default)]
pub struct Audit {
    pub faults: BTreeSet<&'static str>,
    /// What each revision has earned, by its name.
    pub passes: BTreeMap<String, Passes>,
    /// The revisions that have been stable.
    pub proven: BTreeSet<String>,
    /// The templates of stable revisions that someone has deleted.
    pub deleted_while_stable: BTreeSet<String>,
    /// The revision of the present update, and the specs that the controller has followed during
    /// it.
    pub pursued: Option<String>,
    pub followed: Vec<RolloutSpec>,
}

/// What a revision has earned.
#[derive(Clone, Default)]
pub struct Passes {
    pub promotions: usize,
    pub good_samples: Vec<Check>,
}

impl Audit {
    /// After a retry, or for another revision, only the present spec counts.
    pub fn begin_update(&mut self) {
        self.followed.clear();
    }

    pub fn require(&mut self, holds: bool, fault: &'static str) {
        if !holds {
            self.faults.insert(fault);
        }
    }
}
