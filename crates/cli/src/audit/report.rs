//! What an audit has found, and how it is printed.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;
use serde_json::Value;
use windlass_admission::audit::{Audited, Finding, RESTART_MENDS, Standing};
use windlass_api::v1alpha1::Mode;
use windlass_preview::Identity;

use crate::terminal::{BAD, BOLD, DOUBTFUL, FAINT, GOOD, Page};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// How many objects a policy applies to, of those that the plugin has judged.
    audited: usize,
    /// Where the findings come from, if the plugin has judged nothing itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_from: Option<&'static str>,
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
pub struct Reported {
    pub policy: Arc<str>,
    pub rule: Arc<str>,
    /// A PolicyReport does not tell the mode.
    pub mode: Option<Mode>,
    pub field: String,
    pub message: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restart_mends: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<Arc<str>>,
}

impl From<Finding> for Reported {
    fn from(
        Finding {
            violation,
            standing,
        }: Finding,
    ) -> Self {
        Self {
            policy: violation.policy,
            rule: violation.rule,
            mode: Some(violation.mode),
            field: violation.field.to_string(),
            message: violation.message,
            restart_mends: standing == Standing::RestartMends,
            exception: match standing {
                Standing::Waived(exception) => Some(exception),
                _ => None,
            },
        }
    }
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

        let findings = outcomes.into_iter().flat_map(|outcome| outcome.findings);
        self.add_findings(&Identity::of(object), findings.map(Reported::from));
    }

    pub fn add_findings(&mut self, object: &Identity, findings: impl Iterator<Item = Reported>) {
        let (failing, waived): (Vec<_>, Vec<_>) =
            findings.partition(|found| found.exception.is_none());

        let offender = |violations| Offender {
            object: object.clone(),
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

    let style = if report.is_clean() { GOOD } else { BAD };
    let broken = report.results.len();
    let totals = match report.read_from {
        Some(source) => format!("{source} names {broken} objects that break a policy"),
        None => format!(
            "{broken} of the {} objects that a policy applies to break one",
            report.audited
        ),
    };
    page.add(&[(style.bold(), &totals)]);
}

fn show_violation(page: &mut Page, reported: &Reported) {
    let Reported {
        policy,
        rule,
        field,
        message,
        ..
    } = reported;
    let separator = if field.is_empty() { "" } else { ": " };
    let violation = format!("[{policy} {rule}] {field}{separator}{message}");
    let mode = reported.mode.map_or("fail", |mode| mode.as_str());

    if let Some(exception) = &reported.exception {
        let text = format!("{violation} (waived by {exception})");
        page.note(FAINT, "skip", &text);
    } else if reported.restart_mends {
        page.note(DOUBTFUL, mode, &format!("{violation} ({RESTART_MENDS})"));
    } else {
        page.note(BAD, mode, &violation);
    }
}
