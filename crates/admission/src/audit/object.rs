//! Judges one stored object by every policy that covers it.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde_json::Value;

use crate::{
    Facts, Policy, PolicySet, Review, Verdict, Violation, create_request, evaluation::Evaluation,
};

/// How one object stands with one policy that applies to it.
#[derive(Debug)]
pub struct Audited {
    pub policy: Arc<str>,
    pub findings: Vec<Finding>,
}

#[derive(Debug)]
pub struct Finding {
    pub violation: Violation,
    pub standing: Standing,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    Failing,
    /// It breaks the policy now, but a pod that was made in its place would not.
    RestartMends,
    /// The exception of this name waives it.
    Waived(Arc<str>),
}

/// Whether a workload is also judged by the pod that it would make.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    ObjectOnly,
    WithNextPod,
}

impl PolicySet {
    pub(super) fn audit(
        &self,
        object: &Value,
        resource: &str,
        facts: &Facts<'_>,
        depth: Depth,
    ) -> Vec<Audited> {
        let request = create_request(object, resource);
        let review = Review::new(&request, object, &Value::Null);
        let new_evaluation = || {
            let mut evaluation = Evaluation::new(self, &review, facts);
            evaluation.is_audit = true;
            if depth == Depth::ObjectOnly {
                evaluation.workload = None;
            }
            evaluation
        };
        let with_exceptions = new_evaluation();
        let mut without_exceptions = new_evaluation();
        without_exceptions.ignores_exceptions = true;

        let mut outcomes = Vec::new();
        for policy in with_exceptions.policies() {
            let failing = violations(&with_exceptions, policy);
            let is_judged = failing.is_some();
            let failing = failing.unwrap_or_default();

            let waived = if self.exceptions_to(policy).is_empty() {
                Vec::new()
            } else {
                let all = violations(&without_exceptions, policy).unwrap_or_default();
                waived_findings(&with_exceptions, policy, all, &failing)
            };
            if !is_judged && waived.is_empty() {
                continue;
            }

            let failing = failing.into_iter().map(|violation| Finding {
                violation,
                standing: Standing::Failing,
            });
            outcomes.push(Audited {
                policy: policy.name.clone(),
                findings: failing.chain(waived).collect(),
            });
        }
        outcomes
    }
}

/// Returns `None` if the policy says nothing of the object.
fn violations<'a>(evaluation: &Evaluation<'a>, policy: &'a Policy) -> Option<Vec<Violation>> {
    let mut verdict = Verdict::default();
    let is_judged = evaluation.judge_object(policy, &mut verdict);
    let in_template = evaluation.judge_template(policy);
    if !is_judged && in_template.is_none() {
        return None;
    }

    verdict.violations.extend(in_template.unwrap_or_default());
    Some(verdict.violations)
}

/// Those of `all` that are not among `failing`, each with the exception that waives it.
fn waived_findings<'a>(
    evaluation: &Evaluation<'a>,
    policy: &'a Policy,
    all: Vec<Violation>,
    failing: &[Violation],
) -> Vec<Finding> {
    let failing: FxHashSet<_> = failing.iter().map(Violation::identity).collect();

    let mut findings = Vec::new();
    for violation in all {
        if failing.contains(&violation.identity()) {
            continue;
        }
        if let Some(exception) = evaluation.waiver_of(policy, &violation.rule) {
            findings.push(Finding {
                violation,
                standing: Standing::Waived(exception),
            });
        }
    }
    findings
}
