//! Turns denials into warnings, and tells old violations from new ones.

use rustc_hash::FxHashSet;
use windlass_api::v1alpha1::Mode;

use crate::remark::{Cause, Excuse, Violation};

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Identity<'a> {
    rule: &'a str,
    message: &'a str,
}

impl Violation {
    /// What stays the same when the object is edited elsewhere. List positions do not, so a
    /// message names its container or volume. The violation that stands for those beyond the limit
    /// has no identity, since it could hide a new one.
    pub(crate) fn identity(&self) -> Option<Identity<'_>> {
        if self.cause == Cause::TooMany {
            return None;
        }
        Some(Identity {
            rule: &self.rule,
            message: &self.message,
        })
    }

    /// Turns a denial into a warning that says why it is not one.
    fn soften(&mut self, excuse: Excuse) {
        if self.denies() {
            self.mode = Mode::Warn;
            self.message = format!("{} ({excuse})", self.message);
            self.excuse = Some(excuse);
        }
    }
}

/// The violations that an object had before a change.
pub(crate) struct Known<'a>(FxHashSet<Identity<'a>>);

impl<'a> Known<'a> {
    pub fn new(violations: &'a [Violation]) -> Self {
        Self(violations.iter().filter_map(Violation::identity).collect())
    }

    pub fn contains(&self, violation: &Violation) -> bool {
        violation
            .identity()
            .is_some_and(|identity| self.0.contains(&identity))
    }
}

pub(crate) fn soften_all(violations: &mut [Violation], excuse: Excuse) {
    for violation in violations {
        violation.soften(excuse);
    }
}

/// Softens those of `violations` that are also among `known`.
pub(crate) fn soften_known(violations: &mut [Violation], known: &[Violation], excuse: Excuse) {
    let known = Known::new(known);
    for violation in violations {
        if known.contains(violation) {
            violation.soften(excuse);
        }
    }
}
