//! The engine's front door for a server: what a review needs, and then the answer to it.

use serde_json::Value;
use windlass_api::pod::defaults::share_token;

use crate::{Entry, Facts, Need, PolicySet, Review, Verdict, mutate::Pass, patch};

/// The API server calls once for each stage.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    /// This comes first, and is never called again, so it has the first pass of every mutation.
    MutateOnce,
    /// This comes next, and is called again if a later webhook changes the object.
    MutateAgain,
    /// This does the work of those two, for a registration with one mutating entry.
    Mutate,
    /// Without an entry, the checks of both entries are run.
    Validate(Option<Entry>),
}

pub struct Decision {
    pub verdict: Verdict,
    /// These are the operations of a JSON Patch.
    pub patch: Vec<Value>,
}

impl PolicySet {
    /// The next fact without which the review cannot be judged at all.
    pub fn needs(&self, review: &Review<'_>, facts: &Facts<'_>) -> Option<Need> {
        if !review.namespace.is_empty() && facts.namespace.is_null() {
            return Some(Need::Namespace);
        }
        if facts.answers.get(&Need::Pod).is_none() && self.needs_pod(review, facts) {
            return Some(Need::Pod);
        }
        if facts.answers.get(&Need::Lookups).is_none() && self.needs_lookups(review, facts) {
            return Some(Need::Lookups);
        }
        self.needs_tag(review, facts)
    }

    /// Some needs show only as the policies run, so the verdict may have needs of its own. It is
    /// then not final: the caller must resolve them and judge again.
    pub fn judge(&self, stage: Stage, review: &Review<'_>, facts: &Facts<'_>) -> Decision {
        match stage {
            Stage::MutateOnce | Stage::MutateAgain | Stage::Mutate => {
                self.mutate_by_patch(stage, review, facts)
            }
            Stage::Validate(entry) => Decision {
                verdict: self.validate(review, facts, entry),
                patch: Vec::new(),
            },
        }
    }

    fn mutate_by_patch(&self, stage: Stage, review: &Review<'_>, facts: &Facts<'_>) -> Decision {
        let passes = match stage {
            Stage::MutateOnce => &[Pass::First],
            Stage::MutateAgain => &[Pass::Repeat],
            _ => Pass::BOTH,
        };
        let mutation = self.mutate_in(passes, review, facts);
        let verdict = mutation.verdict;

        let patch = match mutation.object {
            Some(mut mutated) if verdict.allowed() => {
                if review.creates("pods")
                    && let Some(spec) = mutated.get_mut("spec")
                {
                    share_token(&review.object["spec"], spec);
                }
                patch::diff(review.object, &mutated)
            }
            _ => Vec::new(),
        };

        Decision { verdict, patch }
    }
}
