//! Keeps what is not known of an image from counting as a pass or as a failure.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use windlass_signature::Question;

use super::object::{Audited, Standing};
use crate::Cause;

/// This many gaps are listed for a policy.
const MAX_GAPS: usize = 8;
const NOT_ASKED: &str = "the registries of some images were not asked";

#[derive(Default)]
pub struct Unverified {
    /// What registries have not been asked.
    pub questions: HashSet<Question>,
    /// For each policy, why some of its images were left out.
    pub gaps: BTreeMap<Arc<str>, BTreeSet<String>>,
}

impl Unverified {
    /// Takes the findings that are no verdicts out of `outcomes`.
    pub(super) fn take_from(&mut self, outcomes: &mut Vec<Audited>) {
        outcomes.retain_mut(|Audited { policy, findings }| {
            let mut is_complete = true;

            findings.retain_mut(|finding| {
                let violation = &mut finding.violation;
                let why = match violation.open_question.take() {
                    Some(question) => {
                        self.questions.insert(*question);
                        NOT_ASKED
                    }
                    None if violation.cause == Cause::RegistryUnavailable => &violation.message,
                    None => return true,
                };

                is_complete = false;
                if finding.standing == Standing::Failing {
                    let gaps = self.gaps.entry(Arc::clone(policy)).or_default();
                    gaps.insert(format!("{}: {why}", violation.rule));
                    if gaps.len() > MAX_GAPS {
                        gaps.pop_last();
                    }
                }
                false
            });
            is_complete || !findings.is_empty()
        });
    }
}
