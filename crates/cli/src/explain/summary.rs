//! The last line of `explain`, which counts what would become of the objects.

use std::collections::BTreeSet;

use windlass_api::v1alpha1::Mode;
use windlass_preview::{Located, Outcome};

use crate::terminal::{BAD, GOOD, Page};

fn is_denied(outcome: &Outcome) -> bool {
    !outcome.admission.is_undecided && (!outcome.admission.allowed || outcome.are_pods_denied)
}

fn is_undecided(outcome: &Outcome) -> bool {
    outcome.admission.is_undecided
}

fn lacks_room(outcome: &Outcome) -> bool {
    !outcome.passes() && !is_denied(outcome) && !is_undecided(outcome)
}

fn is_changed(outcome: &Outcome) -> bool {
    let admission = &outcome.admission;
    admission.allowed && (!admission.patch.is_empty() || admission.workload.is_some())
}

fn has_warning(outcome: &Outcome) -> bool {
    let warns = |located: &Located| located.remark.view().mode == Mode::Warn;
    !outcome.admission.notes.is_empty() || outcome.admission.violations.iter().any(warns)
}

fn is_partly_checked(outcome: &Outcome) -> bool {
    outcome.passes() && !outcome.admission.not_checked.is_empty()
}

pub fn show(page: &mut Page, outcomes: &[Outcome], missing: &BTreeSet<String>) {
    let count = |counts: fn(&Outcome) -> bool| outcomes.iter().filter(|one| counts(one)).count();
    let passed = count(Outcome::passes);
    let noun = if outcomes.len() == 1 {
        "object"
    } else {
        "objects"
    };

    let mut line = format!("{} {noun}: {passed} passed", outcomes.len());
    for (count, words) in [
        (count(is_denied), "denied"),
        (count(lacks_room), "without room"),
        (count(is_undecided), "undecided"),
        (count(is_partly_checked), "checked only in part"),
        (count(is_changed), "changed"),
        (count(has_warning), "with warnings"),
    ] {
        if count > 0 {
            line += &format!(", {count} {words}");
        }
    }
    if !missing.is_empty() {
        line += "; the cluster lacks a namespace or a kind";
    }

    let is_well = passed == outcomes.len() && missing.is_empty();
    let style = if is_well { GOOD } else { BAD };
    page.add(&[(style.bold(), &line)]);
}
