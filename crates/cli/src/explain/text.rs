//! An outcome, for people.

use std::{cmp::Reverse, collections::BTreeMap};

use windlass_admission::RemarkView;
use windlass_api::{json::Lenient, v1alpha1::Mode};
use windlass_placement::{Explanation, NodeExplanation};
use windlass_preview::{Admission, Location, Outcome, Replicas};

use super::diff;
use crate::terminal::{self, BAD, BOLD, DOUBTFUL, FAINT, GOOD, PLAIN, Page};

/// This many feasible nodes are shown, and this many reasons against the others.
const ROWS_SHOWN: usize = 5;

pub fn headline(outcome: &Outcome) -> String {
    if outcome.admission.is_undecided {
        return "not known to be admitted".to_owned();
    }
    if !outcome.admission.allowed {
        return "denied".to_owned();
    }
    if outcome.are_pods_denied {
        return "admitted, but its pods are denied".to_owned();
    }
    if let Some(gang) = &outcome.gang {
        return gang_headline(gang);
    }

    let replicas = outcome.replicas.as_ref();
    if replicas.is_some_and(|replicas| replicas.wanted == 0) {
        return "admitted, and makes no pod".to_owned();
    }
    match &outcome.placement {
        Some(placement) => placement_headline(placement, replicas),
        None => "admitted".to_owned(),
    }
}

fn gang_headline(gang: &Replicas) -> String {
    let wanted = gang.wanted;
    if !gang.victims.is_empty() {
        format!("admitted, and the gang of {wanted} fits only by preemption")
    } else if gang.fit == 0 {
        format!("admitted, but the gang of {wanted} does not fit")
    } else {
        format!("admitted, and the gang of {wanted} fits")
    }
}

fn placement_headline(placement: &Explanation, replicas: Option<&Replicas>) -> String {
    if let Some(&Replicas { wanted, fit, .. }) = replicas {
        if 0 < fit && fit < wanted {
            return format!("admitted, but only {fit} of {wanted} replicas fit");
        }
        if fit > 1
            && let Some(node) = &placement.node
        {
            return format!("admitted, and all {fit} replicas fit; the first is placed on {node}");
        }
    }

    if let Some(node) = &placement.node {
        format!("admitted, and placed on {node}")
    } else if let Some(node) = &placement.nominated_node {
        format!("admitted, and placed on {node} only by preemption")
    } else {
        "admitted, but fits on no node".to_owned()
    }
}

fn show_violation(page: &mut Page, violation: &RemarkView<'_>, location: Option<&Location>) {
    let (style, label) = match violation.mode {
        Mode::Enforce => (BAD, "denied"),
        Mode::Warn => (DOUBTFUL, "warning"),
        Mode::Audit => (FAINT, "audit"),
    };
    let text = match location {
        Some(location) => format!("{location}: {violation}"),
        None => violation.to_string(),
    };
    page.note(style, label, &text);
}

pub fn outcome(outcome: &Outcome) -> Page {
    let style = if outcome.passes() { GOOD } else { BAD };
    let source = match &outcome.source {
        Some(location) => format!("  ({location})"),
        None => String::new(),
    };

    let mut page = Page::default();
    page.add(&[
        (BOLD, &format!("{}: ", outcome.object)),
        (style.bold(), &headline(outcome)),
        (FAINT, &source),
    ]);
    show_admission(&mut page, outcome);
    show_placement(&mut page, outcome);
    page
}

fn show_admission(page: &mut Page, outcome: &Outcome) {
    let admission = &outcome.admission;
    for located in &admission.violations {
        show_violation(page, &located.remark.view(), located.location.as_ref());
    }
    if let Some(refusal) = &admission.refusal {
        page.note(BAD, "denied", &format!("by the API server: {refusal}"));
    }
    for note in &admission.notes {
        page.note(DOUBTFUL, "warning", note);
    }
    for what in &admission.not_checked {
        page.note(DOUBTFUL, "unknown", &format!("not checked: {what}"));
    }
    if admission.allowed {
        show_changes(page, admission);
    }
}

fn show_changes(page: &mut Page, admission: &Admission) {
    if let Some(changed) = &admission.workload
        && let Some(written) = &admission.written_workload
    {
        page.note(FAINT, "changed", &format!("the {}", written["kind"].text()));
        diff::show(page, written, &changed.mutated);
        if !admission.patch.is_empty() {
            page.note(FAINT, "changed", "its pods");
        }
    }

    if !admission.patch.is_empty() {
        diff::show(page, &admission.original, &admission.mutated);
    }
}

pub fn why_pending(outcome: &Outcome) -> Option<&String> {
    // What a whole gang lacks says more than why one pod does not fit.
    let mut counts = outcome.gang.iter().chain(&outcome.replicas);
    counts
        .find_map(|count| count.message.as_ref())
        .or_else(|| outcome.placement.as_ref()?.message.as_ref())
}

fn show_placement(page: &mut Page, outcome: &Outcome) {
    if let Some(message) = why_pending(outcome) {
        page.note(BAD, "pending", message);
    }

    if let Some(gang) = &outcome.gang {
        for victim in &gang.victims {
            page.note(DOUBTFUL, "evicts", victim);
        }
    }
    if let Some(placement) = &outcome.placement {
        for victim in &placement.victims {
            page.note(DOUBTFUL, "evicts", victim);
        }
        for device in &placement.devices {
            page.note(PLAIN, "device", device);
        }
        show_nodes(page, &placement.nodes);
    }
}

/// Shows the best nodes with their scores, and the others by reason.
pub fn show_nodes(page: &mut Page, nodes: &[NodeExplanation]) {
    let mut rows = vec![["NODE", "SCORE", "WHY"].map(str::to_owned).to_vec()];
    add_feasible_rows(&mut rows, nodes);
    add_rejected_rows(&mut rows, nodes);

    for (index, line) in terminal::table(&rows).iter().enumerate() {
        let style = if index == 0 { FAINT } else { PLAIN };
        page.add(&[(style, &format!("  {line}"))]);
    }
}

fn add_feasible_rows(rows: &mut Vec<Vec<String>>, nodes: &[NodeExplanation]) {
    let mut feasible: Vec<_> = nodes.iter().filter(|node| node.feasible).collect();
    feasible.sort_by_key(|node| Reverse(node.total));

    for node in feasible.iter().take(ROWS_SHOWN) {
        let scores: Vec<String> = node
            .scores
            .iter()
            .flat_map(|table| table.iter())
            .filter(|(_, score)| **score != 0)
            .map(|(plugin, score)| format!("{plugin} {score}"))
            .collect();
        let total = node.total.unwrap_or(0).to_string();
        rows.push(vec![node.name.to_string(), total, scores.join(", ")]);
    }
    add_overflow_row(rows, feasible.len(), "nodes fit");
}

fn add_rejected_rows(rows: &mut Vec<Vec<String>>, nodes: &[NodeExplanation]) {
    let mut names_by_reason = BTreeMap::<String, Vec<&str>>::new();
    for node in nodes {
        if let Some(plugin) = node.rejected_by {
            let reason = format!("{plugin}: {}", node.reasons.join(", "));
            names_by_reason.entry(reason).or_default().push(&node.name);
        }
    }
    let mut reasons = Vec::from_iter(names_by_reason);
    reasons.sort_by_key(|(_, names)| Reverse(names.len()));

    for (reason, names) in reasons.iter().take(ROWS_SHOWN) {
        let label = match names.len() - 1 {
            0 => names[0].to_owned(),
            others => format!("{} and {others} more", names[0]),
        };
        rows.push(vec![label, "-".to_owned(), reason.clone()]);
    }
    add_overflow_row(rows, reasons.len(), "reasons");
}

fn add_overflow_row(rows: &mut Vec<Vec<String>>, count: usize, what: &str) {
    if count > ROWS_SHOWN {
        let hidden = count - ROWS_SHOWN;
        rows.push(vec![format!("({hidden} more {what}; -o json lists them)")]);
    }
}
