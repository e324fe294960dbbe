//! What admission decides, and how it is put into words.

use std::collections::BTreeMap;

use windlass_api::v1alpha1::Mode;

use crate::{Change, Excuse, Facts, Need, Reason, Remark, Violation};

/// A denial spells out this many violations, and counts the rest.
const MAX_LISTED: usize = 200;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    pub changes: Vec<Change>,
    /// Warnings that no policy gave.
    pub notes: Vec<String>,
    /// The values of the CEL rules' `auditAnnotations`.
    pub annotations: BTreeMap<String, String>,
    /// Facts that could change the verdict, and have not been resolved.
    pub needs: Vec<Need>,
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
        Some((denying[0].cause.reason(), message))
    }

    /// Whether the object is a workload that is admitted, although its pods will not be.
    pub fn denies_pods(&self) -> bool {
        self.violations
            .iter()
            .any(|violation| violation.excuse.is_some_and(Excuse::denies_pods))
    }

    /// The changes that only Enforce would make, and then the violations.
    pub fn remarks(&self) -> impl Iterator<Item = Remark> {
        let unmade = self.changes.iter().filter(|change| !change.is_made());
        let violations = self.violations.iter().cloned().map(Remark::Violation);
        unmade.cloned().map(Remark::Change).chain(violations)
    }

    pub fn warnings(&self) -> Vec<String> {
        let warned = self
            .remarks()
            .filter(|remark| remark.view().mode == Mode::Warn)
            .take(MAX_LISTED)
            .map(|remark| remark.view().to_string());
        self.notes.iter().cloned().chain(warned).collect()
    }

    /// The audit log gets the rules' annotations, the `violations`, and the `changes` made.
    pub fn audit_annotations(&self) -> BTreeMap<String, String> {
        let mut annotations = self.annotations.clone();
        let made = self.changes.iter().filter(|change| change.is_made());

        annotate(&mut annotations, "changes", made);
        annotate(&mut annotations, "violations", self.remarks());
        annotations
    }

    /// Asks for a fact, unless that has been done.
    pub(crate) fn need(&mut self, facts: &Facts<'_>, need: Need) {
        if facts.answers.get(&need).is_none() && !self.needs.contains(&need) {
            self.needs.push(need);
        }
    }

    /// Adds what another step of admission has found.
    pub(crate) fn absorb(&mut self, other: Self) {
        self.violations.extend(other.violations);
        self.changes.extend(other.changes);
        for note in other.notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
        self.annotations.extend(other.annotations);
        self.needs.extend(other.needs);
    }
}

fn annotate(
    annotations: &mut BTreeMap<String, String>,
    key: &str,
    items: impl Iterator<Item = impl serde::Serialize>,
) {
    let listed: Vec<_> = items.take(MAX_LISTED).collect();
    if !listed.is_empty() {
        let json = serde_json::to_string(&listed).unwrap_or_default();
        annotations.insert(key.to_owned(), json);
    }
}
