//! What admission decides, and how it is put into words.

use std::{collections::BTreeMap, fmt, sync::Arc};

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use windlass_api::v1alpha1::Mode;

/// A denial spells out this many violations, and counts the rest.
const MAX_LISTED: usize = 200;

/// This ends the warning for a workload that is admitted although its pods will not be.
pub const PODS_DENIED: &str = "pods will be denied";
/// The `field` of the violation that stands for all those beyond the limit.
pub(crate) const OVERFLOW: &str = ".";

/// One way in which an object breaks a policy, or one change that a policy makes to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub policy: Arc<str>,
    /// The address of the policy's part, such as `require/nonRoot`.
    pub rule: Arc<str>,
    /// Only Enforce denies.
    pub mode: Mode,
    pub field: String,
    /// What is wrong, and the fix.
    pub message: String,
    /// Whether this is a default or a rewrite, which never denies.
    #[serde(skip)]
    pub is_change: bool,
    #[serde(skip)]
    pub reason: Reason,
}

/// The reasons that a denial can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Unauthorized,
    Forbidden,
    Invalid,
    RequestEntityTooLarge,
}

impl Reason {
    pub fn code(self) -> u16 {
        match self {
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::RequestEntityTooLarge => 413,
            Self::Invalid => 422,
        }
    }
}

impl Violation {
    pub(crate) fn new(
        policy: &Arc<str>,
        rule: impl Into<Arc<str>>,
        field: impl Into<String>,
        message: String,
    ) -> Self {
        Self {
            policy: policy.clone(),
            rule: rule.into(),
            mode: Mode::Enforce,
            field: field.into(),
            message,
            is_change: false,
            reason: Reason::Forbidden,
        }
    }

    pub fn denies(&self) -> bool {
        self.mode == Mode::Enforce && !self.is_change
    }

    pub(crate) fn is_of_same_part(&self, other: &Self) -> bool {
        self.policy == other.policy && self.rule == other.rule
    }

    /// What stays the same when the object is edited elsewhere. List positions do not, so a
    /// message names its container or volume. The violation that stands for those beyond the limit
    /// has no identity, since it could hide a new one.
    pub(crate) fn identity(&self) -> Option<Identity<'_>> {
        if self.field == OVERFLOW {
            return None;
        }
        Some(Identity {
            rule: &self.rule,
            message: &self.message,
        })
    }

    /// Turns a denial into a warning that says why it is not one.
    pub(crate) fn soften(&mut self, why: impl fmt::Display) {
        if self.denies() {
            self.mode = Mode::Warn;
            self.message = format!("{} ({why})", self.message);
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Identity<'a> {
    rule: &'a str,
    message: &'a str,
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

pub(crate) fn soften_all(violations: &mut [Violation], why: impl fmt::Display) {
    for violation in violations {
        violation.soften(&why);
    }
}

/// Softens those of `violations` that are also among `known`.
pub(crate) fn soften_known(violations: &mut [Violation], known: &[Violation], why: &str) {
    let known = Known::new(known);
    for violation in violations {
        if known.contains(violation) {
            violation.soften(why);
        }
    }
}

impl fmt::Display for Violation {
    /// The text is one line, whatever users put into the parts.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            policy,
            rule,
            field,
            message,
            ..
        } = self;
        let separator = if field.is_empty() { "" } else { ": " };

        let line = format!("[{policy} {rule}] {field}{separator}{message}");
        f.write_str(&line.replace(char::is_control, " "))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    /// Warnings that no policy gave.
    pub notes: Vec<String>,
    /// The values of the CEL rules' `auditAnnotations`.
    pub annotations: BTreeMap<String, String>,
    /// A denial may become a warning once the object's stored controller is known.
    pub owner_may_help: bool,
}

impl Verdict {
    pub fn allowed(&self) -> bool {
        !self.violations.iter().any(Violation::denies)
    }

    /// The reason of the first denying violation, and a message that lists them all.
    pub fn denial(&self) -> Option<(Reason, String)> {
        let denying: Vec<_> = self
            .violations
            .iter()
            .filter(|violation| violation.denies())
            .collect();

        let message = match denying.as_slice() {
            [] => return None,
            [only] => only.to_string(),
            many => {
                let lines: String = many
                    .iter()
                    .take(MAX_LISTED)
                    .map(|violation| format!("\n- {violation}"))
                    .collect();
                let rest = if many.len() > MAX_LISTED {
                    format!("\nand {} more", many.len() - MAX_LISTED)
                } else {
                    String::new()
                };
                format!("{} violations:{lines}{rest}", many.len())
            }
        };
        Some((denying[0].reason, message))
    }

    pub fn warnings(&self) -> Vec<String> {
        let warned = self
            .violations
            .iter()
            .filter(|violation| violation.mode == Mode::Warn);
        self.notes
            .iter()
            .cloned()
            .chain(warned.take(MAX_LISTED).map(Violation::to_string))
            .collect()
    }

    /// The audit log gets the rules' annotations, the `violations`, and the `changes` made.
    pub fn audit_annotations(&self) -> BTreeMap<String, String> {
        let mut annotations = self.annotations.clone();
        let (changes, violations): (Vec<_>, Vec<_>) = self
            .violations
            .iter()
            .partition(|violation| violation.is_change && violation.mode == Mode::Enforce);

        for (key, mut listed) in [("changes", changes), ("violations", violations)] {
            listed.truncate(MAX_LISTED);
            if !listed.is_empty() {
                annotations.insert(
                    key.to_owned(),
                    serde_json::to_string(&listed).unwrap_or_default(),
                );
            }
        }
        annotations
    }
}
