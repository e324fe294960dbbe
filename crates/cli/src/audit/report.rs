//! What an audit has found, and how it is printed.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;
use serde_json::Value;
use windlass_admission::{
    Violation,
    audit::{Audited, RESTART_MENDS, Standing},
};
use windlass_preview::Identity;

use crate::terminal::{BAD, BOLD, DOUBTFUL, FAINT, GOOD, Page};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// How many objects a policy applies to.
    audited: usize,
    /// The objects that break a policy.
    results: Vec<Offender>,
    /// The objects for which an exception waives a violation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<Offender>,
    pub not_audited: BTreeSet<String>,
    /// Whether some kind could not be listed.
    #[serde(skip)]
    pub is_partial: bool,
}

#[derive(Serialize)]
struct Offender {
    object: Identity,
    violations: Vec<Reported>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reported {
    #[serde(flatten)]
    violation: Violation,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    restart_mends: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    exception: Option<Arc<str>>,
}

impl Report {
    /// Whether all could be read, and nothing breaks a policy.
    pub fn is_clean(&self) -> bool {
        self.results.is_empty() && !self.is_partial
    }

    pub fn add(&mut self, object: &Value, outcomes: Vec<Audited>) {
        if outcomes.is_empty() {
            return;
        }
        self.audited += 1;

        let mut failing = Vec::new();
        let mut waived = Vec::new();
        for finding in outcomes.into_iter().flat_map(|outcome| outcome.findings) {
            let mut reported = Reported {
                violation: finding.violation,
                restart_mends: finding.standing == Standing::RestartMends,
                exception: None,
            };
            if let Standing::Waived(exception) = finding.standing {
                reported.exception = Some(exception);
                waived.push(reported);
            } else {
                failing.push(reported);
            }
        }

        let offender = |violations| Offender {
            object: Identity::of(object),
            violations,
        };
        if !failing.is_empty() {
            self.results.push(offender(failing));
        }
        if !waived.is_empty() {
            self.skipped.push(offender(waived));
        }
    }
}

pub fn show(page: &mut Page, report: &Report) {
    for offender in report.results.iter().chain(&report.skipped) {
        page.add(&[(BOLD, &offender.object.to_string())]);
        for reported in &offender.violations {
            show_violation(page, reported);
        }
    }
    for gap in &report.not_audited {
        page.add(&[(DOUBTFUL, &format!("not audited: {gap}"))]);
    }

    let style = if report.results.is_empty() { GOOD } else { BAD };
    let totals = format!(
        "{} of the {} objects that a policy applies to break one",
        report.results.len(),
        report.audited
    );
    page.add(&[(style.bold(), &totals)]);
}

fn show_violation(page: &mut Page, reported: &Reported) {
    let violation = &reported.violation;
    let mode = violation.mode.as_str();

    if let Some(exception) = &reported.exception {
        let text = format!("{violation} (waived by {exception})");
        page.note(FAINT, "skip", &text);
    } else if reported.restart_mends {
        page.note(DOUBTFUL, mode, &format!("{violation} ({RESTART_MENDS})"));
    } else {
        page.note(BAD, mode, &violation.to_string());
    }
}
