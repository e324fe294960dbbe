//! An outcome, for people.

use std::cmp::Reverse;

use windlass_api::{json::Lenient, v1alpha1::Mode};
use windlass_placement::{Explanation, NodeVerdict};

use super::Outcome;
use crate::terminal;

/// Of the feasible nodes, and of the others. `-o json` has them all.
const NODES_SHOWN: usize = 5;

pub(super) fn of(Outcome { object, admission, placement, is_barren }: &Outcome) -> String {
    let verdict = match placement {
        _ if !admission.allowed => "denied".to_owned(),
        _ if *is_barren => "admitted, but its pods are denied".to_owned(),
        None => "admitted".to_owned(),
        Some(Explanation { node: Some(node), .. }) => format!("admitted, and placed on {node}"),
        Some(Explanation { nominated_node: Some(node), .. }) => {
            format!("admitted, and placed on {node} only by preemption")
        }
        Some(_) => "admitted, but fits on no node".to_owned(),
    };
    let slash = if object.namespace.is_empty() { "" } else { "/" };
    let mut rows = Vec::new();
    let mut add = |label: &str, text: String| rows.push(format!("  {label:<8} {text}"));
    for violation in &admission.violations {
        let label = match violation.mode {
            Mode::Enforce => "denied",
            Mode::Warn => "warning",
            Mode::Audit => "audit",
        };
        add(label, violation.to_string());
    }
    admission.notes.iter().for_each(|note| add("warning", note.clone()));
    for step in admission.patch.iter().filter(|_| admission.allowed) {
        add(
            step["op"].text(),
            format!(
                "{} {}",
                step["path"].text(),
                step.get("value").map(ToString::to_string).unwrap_or_default()
            ),
        );
    }
    if let Some(placement) = placement {
        placement.message.iter().for_each(|message| add("pending", message.clone()));
        placement.victims.iter().for_each(|victim| add("evicts", victim.to_string()));
        rows.extend(nodes(&placement.nodes).into_iter().map(|row| format!("  {row}")));
    }
    let heading = format!("{} {}{slash}{}: {verdict}", object.kind, object.namespace, object.name);
    [heading].into_iter().chain(rows).map(|row| terminal::line(row.trim_end()) + "\n").collect()
}

fn nodes(all: &[NodeVerdict]) -> Vec<String> {
    let (mut feasible, rejected): (Vec<_>, Vec<_>) = all.iter().partition(|own| own.feasible);
    feasible.sort_by_key(|own| Reverse(own.total));
    let row = |own: &&NodeVerdict| {
        let scores = own.scores.iter().flatten().map(|(plugin, score)| format!("{plugin} {score}"));
        let why = own.rejected_by.map(|plugin| format!("{plugin}: {}", own.reasons.join(", ")));
        let total = own.total.map_or_else(|| "-".to_owned(), |total| total.to_string());
        vec![own.name.clone(), total, why.unwrap_or_else(|| Vec::from_iter(scores).join(", "))]
    };
    let mut rows = vec![["NODE", "SCORE", "WHY"].map(str::to_owned).to_vec()];
    for (group, kind) in [(feasible, "feasible"), (rejected, "rejected")] {
        rows.extend(group.iter().take(NODES_SHOWN).map(row));
        rows.extend(
            (group.len() > NODES_SHOWN)
                .then(|| vec![format!("({} more {kind}; -o json lists them)", group.len() - NODES_SHOWN)]),
        );
    }
    terminal::table(&rows)
}
