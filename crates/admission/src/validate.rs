//! Judges a request by every policy that matches it.

use std::mem;

use windlass_api::{
    json::controller_of,
    v1alpha1::{ExistingWorkloads, WorkloadMode},
};

use crate::{
    Entry, Excuse, Facts, Need, Policy, PolicySet, Review, Stake, Verdict, Violation,
    evaluation::Evaluation,
    our_kinds,
    soften::{soften_all, soften_known},
};

impl PolicySet {
    /// The verdict of one entry, or of both if `entry` is `None`.
    pub fn validate(
        &self,
        review: &Review<'_>,
        facts: &Facts<'_>,
        entry: Option<Entry>,
    ) -> Verdict {
        let is_asked = |candidate: Entry| entry.is_none_or(|asked| asked == candidate);
        let mut verdict = Verdict::default();

        if is_asked(Entry::Advise) {
            verdict
                .violations
                .extend(our_kinds::check(review, facts.now));
            verdict.violations.extend(self.check_exception(review));
        }

        // No policy applies to the objects that configure admission, so that a bad policy can
        // always be repaired.
        if our_kinds::is_configuration(review) || review.mirrors_static_pod() {
            return verdict;
        }

        let facts = &facts.asked_by(&review.request["userInfo"]);
        let evaluation = Evaluation::new(self, review, facts);
        for policy in evaluation.policies() {
            // Rules of several policies may add to one annotation.
            let mut found = Verdict {
                annotations: mem::take(&mut verdict.annotations),
                ..Verdict::default()
            };
            if is_asked(Entry::for_object(policy, review.group)) {
                evaluation.judge_object(policy, &mut found);
            }
            if is_asked(Entry::for_template(policy, review.group)) {
                add_template_violations(&evaluation, policy, &mut found.violations);
            }
            found.needs.extend(take_questions(&mut found.violations));

            if may_replace_existing_pod(policy, review) && !found.allowed() {
                match facts.answers.get(&Need::Owner) {
                    Some(owner) => {
                        let mut inherited = evaluation.judge_owner(policy, owner);
                        found.needs.extend(take_questions(&mut inherited));
                        soften_known(&mut found.violations, &inherited, Excuse::Inherited);
                    }
                    None => found.needs.push(Need::Owner),
                }
            }
            verdict.absorb(found);
        }

        if is_asked(Entry::Advise) && !self.templates.is_empty() {
            verdict.violations.extend(evaluation.sidecar_refusals());
            let unknown = evaluation.unknown_sidecar_params(&self.templates);
            verdict.violations.extend(unknown);
        }
        verdict.needs.extend(evaluation.needs_of_pods());
        verdict
    }
}

/// Adds what a workload's next pod would break to what the workload itself breaks.
fn add_template_violations<'a>(
    evaluation: &Evaluation<'a>,
    policy: &'a Policy,
    found: &mut Vec<Violation>,
) {
    if policy.spec.workloads == WorkloadMode::Ignore {
        return;
    }

    let mut in_template = evaluation.judge_template(policy).unwrap_or_default();
    if policy.spec.workloads == WorkloadMode::Warn {
        soften_all(&mut in_template, Excuse::PodsDenied);
    }

    // A rule that names both pods and workloads has already reported on the workload.
    in_template.retain(|violation| {
        found
            .iter()
            .all(|reported| reported.identity() != violation.identity())
    });
    found.extend(in_template);
}

/// Whether the request may come from a controller whose existing violations the policy spares.
fn may_replace_existing_pod(policy: &Policy, review: &Review<'_>) -> bool {
    policy.spec.existing_workloads == ExistingWorkloads::Warn
        && review.operation == "CREATE"
        && controller_of(review.object).is_some()
}

/// Takes out the violations that only stand in for a registry's answer, and asks for it instead.
fn take_questions(violations: &mut Vec<Violation>) -> Vec<Need> {
    let mut needs = Vec::new();
    violations.retain_mut(|violation| {
        let Some(question) = violation.open_question.take() else {
            return true;
        };

        let stake = match violation.excuse {
            Some(Excuse::NotNew | Excuse::NotNewButPodsDenied) => Stake::Reminder,
            _ if violation.denies() => Stake::Admission,
            _ => Stake::Report,
        };
        needs.push(Need::Image(*question, stake));
        false
    });
    needs
}
