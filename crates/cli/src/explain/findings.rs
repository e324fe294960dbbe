//! Outcomes as the findings that reports for CI list. There is an error among them exactly if
//! `explain` exits with 1.

use std::collections::BTreeSet;

use serde::Serialize;
use windlass_api::v1alpha1::Mode;
use windlass_preview::{Located, Location, Outcome};

use super::text;
use crate::junit::CaseResult;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
    Note,
}

pub struct Finding {
    /// This is `policy/rule`, or a name after `windlass:` for what no policy has found.
    pub rule: String,
    pub level: Level,
    pub message: String,
    pub location: Option<Location>,
}

fn of_remark(outcome: &Outcome, located: &Located) -> Finding {
    let remark = located.remark.view();
    Finding {
        rule: format!("{}/{}", remark.policy, remark.rule),
        level: match remark.mode {
            Mode::Enforce => Level::Error,
            Mode::Warn => Level::Warning,
            Mode::Audit => Level::Note,
        },
        message: format!("{}: {remark}", outcome.object),
        location: located.location.clone(),
    }
}

fn of_outcome(outcome: &Outcome) -> Vec<Finding> {
    let admission = &outcome.admission;
    let remarks = admission.violations.iter();
    let mut findings: Vec<_> = remarks.map(|located| of_remark(outcome, located)).collect();
    let mut add = |name: &str, level, text: &str| {
        findings.push(Finding {
            rule: format!("windlass:{name}"),
            level,
            message: format!("{}: {text}", outcome.object),
            location: outcome.source.clone(),
        });
    };

    if let Some(refusal) = &admission.refusal {
        add(
            "refused",
            Level::Error,
            &format!("denied by the API server: {refusal}"),
        );
    } else if admission.is_undecided {
        add("undecided", Level::Error, &text::headline(outcome));
    } else if admission.allowed && outcome.are_pods_denied {
        add("pods-denied", Level::Error, &text::headline(outcome));
    } else if admission.allowed && !outcome.fits() {
        let mut message = text::headline(outcome);
        if let Some(reason) = text::why_pending(outcome) {
            message += &format!(": {reason}");
        }
        add("no-room", Level::Error, &message);
    }

    for note in &admission.notes {
        add("note", Level::Note, note);
    }
    for what in &admission.not_checked {
        add("not-checked", Level::Note, &format!("not checked: {what}"));
    }
    findings
}

fn lack(what: &str) -> String {
    format!("the cluster lacks {what}")
}

pub fn all(outcomes: &[Outcome], missing: &BTreeSet<String>) -> Vec<Finding> {
    let mut findings: Vec<_> = outcomes.iter().flat_map(of_outcome).collect();
    for what in missing {
        // Code scanning refuses a result without a location.
        findings.push(Finding {
            rule: "windlass:missing".to_owned(),
            level: Level::Error,
            message: lack(what),
            location: outcomes.first().and_then(|first| first.source.clone()),
        });
    }
    findings
}

/// Each file is a suite, and each object is a case.
pub fn cases(outcomes: &[Outcome], missing: &BTreeSet<String>) -> Vec<CaseResult> {
    let mut cases = Vec::new();
    for outcome in outcomes {
        // Warnings fail no case, but they tell why a workload's pods are denied.
        let mut failures = Vec::new();
        if !outcome.passes() {
            let mut findings = of_outcome(outcome);
            findings.sort_by_key(|finding| finding.level != Level::Error);
            failures.extend(findings.into_iter().map(|finding| finding.message));
        }

        let file = outcome
            .source
            .as_ref()
            .map(|source| source.file.to_string());
        cases.push(CaseResult {
            suite: file.unwrap_or_default(),
            name: outcome.object.to_string(),
            location: outcome.source.clone(),
            failures,
        });
    }

    if !missing.is_empty() {
        cases.push(CaseResult {
            suite: "the cluster".to_owned(),
            name: "namespaces and kinds".to_owned(),
            location: None,
            failures: missing.iter().map(|what| lack(what)).collect(),
        });
    }
    cases
}
