//! An outcome, for people.

use std::{cmp::Reverse, collections::BTreeMap};

use windlass_admission::Violation;
use windlass_api::v1alpha1::Mode;
use windlass_placement::{Explanation, NodeVerdict};

use super::diff;
use crate::{
    files::Location,
    state::{Outcome, Replicas},
    terminal::{self, BAD, BOLD, DOUBTFUL, FAINT, GOOD, PLAIN, Page},
};

/// Of the feasible nodes, and of the reasons against the others. `-o json` has them all.
const ROWS_SHOWN: usize = 5;

fn verdict(
    Outcome {
        admission,
        placement,
        replicas,
        gang,
        is_barren,
        ..
    }: &Outcome,
) -> String {
    match (placement, replicas, gang) {
        _ if !admission.allowed => "denied".to_owned(),
        _ if *is_barren => "admitted, but its pods are denied".to_owned(),
        (
            ..,
            Some(Replicas {
                wanted, victims, ..
            }),
        ) if !victims.is_empty() => {
            format!("admitted, and the gang of {wanted} fits only by preemption")
        }
        (.., Some(Replicas { wanted, fit: 0, .. })) => {
            format!("admitted, but the gang of {wanted} does not fit")
        }
        (.., Some(Replicas { wanted, .. })) => format!("admitted, and the gang of {wanted} fits"),
        (_, Some(Replicas { wanted: 0, .. }), _) => "admitted, and makes no pod".to_owned(),
        (None, ..) => "admitted".to_owned(),
        (
            _,
            Some(Replicas {
                wanted,
                fit: fit @ 1..,
                ..
            }),
            _,
        ) if fit < wanted => {
            format!("admitted, but only {fit} of {wanted} replicas fit")
        }
        (
            Some(Explanation {
                node: Some(node), ..
            }),
            Some(Replicas { fit: fit @ 2.., .. }),
            _,
        ) => {
            format!("admitted, and all {fit} replicas fit; the first is placed on {node}")
        }
        (
            Some(Explanation {
                node: Some(node), ..
            }),
            ..,
        ) => format!("admitted, and placed on {node}"),
        (
            Some(Explanation {
                nominated_node: Some(node),
                ..
            }),
            ..,
        ) => {
            format!("admitted, and placed on {node} only by preemption")
        }
        _ => "admitted, but fits on no node".to_owned(),
    }
}

fn violation(page: &mut Page, violation: &Violation, location: Option<&Location>) {
    let (style, label) = match violation.mode {
        Mode::Enforce => (BAD, "denied"),
        Mode::Warn => (DOUBTFUL, "warning"),
        Mode::Audit => (FAINT, "audit"),
    };
    page.note(
        style,
        label,
        &format!(
            "{}{violation}",
            location.map(|own| format!("{own}: ")).unwrap_or_default()
        ),
    );
}

pub fn outcome(outcome: &Outcome) -> Page {
    let mut whole = Page::default();
    let page = &mut whole;
    let Outcome {
        object,
        source,
        admission,
        placement,
        replicas,
        gang,
        ..
    } = outcome;
    let style = if admission.allowed && outcome.fits() {
        GOOD
    } else {
        BAD
    };
    let source = source
        .as_ref()
        .map(|own| format!("  ({own})"))
        .unwrap_or_default();
    page.add(&[
        (BOLD, &format!("{object}: ")),
        (style.bold(), &verdict(outcome)),
        (FAINT, &source),
    ]);
    admission
        .violations
        .iter()
        .for_each(|own| violation(page, &own.violation, own.location.as_ref()));
    if let Some(refusal) = &admission.refusal {
        page.note(BAD, "denied", &format!("by the API server: {refusal}"));
    }
    admission
        .notes
        .iter()
        .for_each(|note| page.note(DOUBTFUL, "warning", note));
    if admission.allowed && !admission.patch.is_empty() {
        diff::show(page, &admission.original, &admission.mutated);
    }
    let lack = [gang, replicas]
        .into_iter()
        .flatten()
        .find_map(|own| own.message.as_ref());
    if let Some(message) = lack.or(placement.as_ref().and_then(|own| own.message.as_ref())) {
        page.note(BAD, "pending", message);
    }
    gang.iter()
        .flat_map(|gang| &gang.victims)
        .for_each(|victim| page.note(DOUBTFUL, "evicts", victim));
    if let Some(placement) = placement {
        placement
            .victims
            .iter()
            .for_each(|victim| page.note(DOUBTFUL, "evicts", victim));
        nodes(page, &placement.nodes);
    }
    whole
}

/// The best nodes with their scores, and the others by reason.
pub fn nodes(page: &mut Page, all: &[NodeVerdict]) {
    let (mut feasible, mut reasons) = (
        Vec::from_iter(all.iter().filter(|own| own.feasible)),
        BTreeMap::<_, Vec<&str>>::new(),
    );
    feasible.sort_by_key(|own| Reverse(own.total));
    for (own, plugin) in all.iter().filter_map(|own| Some((own, own.rejected_by?))) {
        reasons
            .entry(format!("{plugin}: {}", own.reasons.join(", ")))
            .or_default()
            .push(&own.name);
    }
    let mut reasons = Vec::from_iter(reasons);
    reasons.sort_by_key(|(_, names)| Reverse(names.len()));
    let scored = feasible.iter().map(|own| {
        let scores = own
            .scores
            .iter()
            .flatten()
            .filter(|(_, score)| **score != 0)
            .map(|(plugin, score)| format!("{plugin} {score}"));
        vec![
            own.name.clone(),
            own.total.unwrap_or(0).to_string(),
            Vec::from_iter(scores).join(", "),
        ]
    });
    let rejected = reasons.iter().map(|(why, names)| {
        let others = if names.len() > 1 {
            format!(" and {} more", names.len() - 1)
        } else {
            String::new()
        };
        vec![format!("{}{others}", names[0]), "-".to_owned(), why.clone()]
    });
    let more = |count: usize, what: &str| {
        (count > ROWS_SHOWN).then(|| {
            vec![format!(
                "({} more {what}; -o json lists them)",
                count - ROWS_SHOWN
            )]
        })
    };
    let mut rows = vec![["NODE", "SCORE", "WHY"].map(str::to_owned).to_vec()];
    rows.extend(
        scored
            .take(ROWS_SHOWN)
            .chain(more(feasible.len(), "nodes fit")),
    );
    rows.extend(
        rejected
            .take(ROWS_SHOWN)
            .chain(more(reasons.len(), "reasons")),
    );
    for (index, row) in terminal::table(&rows).iter().enumerate() {
        page.add(&[(if index == 0 { FAINT } else { PLAIN }, &format!("  {row}"))]);
    }
}
