//! Judges the object that a request carries.

use std::borrow::Cow;

use serde_json::Value;
use windlass_api::{json::Lenient, pod, v1alpha1::Mode};

use super::Evaluation;
use crate::{
    Need, Policy, Review, Verdict, Violation,
    applied::Applied,
    change::{self, Request},
    part::Interest,
    rule::Rule,
    soften::Known,
    waivers::images,
};

impl<'a> Evaluation<'a> {
    /// Adds what the policy says of the object. Returns whether any part of it applied.
    pub fn judge_object(&self, policy: &'a Policy, verdict: &mut Verdict) -> bool {
        let review = self.review;
        let entered_pod = self.facts.answers.get(&Need::Pod);
        let subject = entered_pod.unwrap_or(review.latest_object());

        let selected = self.select(policy, subject);
        let is_selected = selected.is_some();
        // As in Kubernetes, a rule also sees the update that takes an object out of its selector.
        let Some(applied) = selected.or_else(|| self.select_old_object(policy)) else {
            return false;
        };

        let mut object = Cow::Borrowed(review.object);
        if is_selected && self.rehearses_changes(policy) {
            verdict.absorb(self.rehearse_changes(&applied, object.to_mut()));
        }

        let has_requirements =
            is_selected && review.writes_pod() && policy.checks(Interest::NewPod);
        if has_requirements {
            verdict
                .violations
                .extend(self.newly_broken_requirements(&applied, &object));
        }

        let images = if applied.waivers().is_empty() {
            Vec::new()
        } else {
            self.images(subject)
        };
        if review.enters_pod() {
            verdict
                .violations
                .extend(applied.check_entry(subject, review));
        }

        let has_rules = self.judge_by_rules(&applied, &object, &images, verdict);
        has_requirements || has_rules
    }

    fn select_old_object(&self, policy: &'a Policy) -> Option<Applied<'a>> {
        let old = self.review.old_object;
        if !old.is_object() {
            return None;
        }
        self.select(policy, old)
    }

    /// A Warn or Audit policy changes nothing, but judges the object as Enforce would leave it.
    fn rehearses_changes(&self, policy: &Policy) -> bool {
        let has_parts_for_it =
            Interest::of(self.review).is_some_and(|interest| policy.changes(interest));
        let may_change =
            has_parts_for_it || (!policy.mutations.is_empty() && self.review.object.is_object());
        may_change && !self.is_audit && policy.spec.mode != Mode::Enforce
    }

    fn rehearse_changes(&self, applied: &Applied<'_>, object: &mut Value) -> Verdict {
        let facts = self.facts;
        let request = Request {
            review: self.review,
            place: self.place,
            facts,
        };
        let verdict = change::rehearse(applied, &request, object);

        if self.review.creates("pods") && facts.has_api_defaults {
            pod::defaults::resources(object.slot("spec"), facts.limit_ranges, facts.version);
        }
        verdict
    }

    /// The requirements that `pod` breaks, other than those that it broke before this update.
    fn newly_broken_requirements(&self, applied: &Applied<'a>, pod: &Value) -> Vec<Violation> {
        let old = self.review.old_object;

        // This lets even a pod with too many violations to compare lose a finalizer.
        let is_unchanged = old.is_object()
            && ["/spec", "/metadata/labels", "/metadata/annotations"]
                .into_iter()
                .all(|pointer| pod.pointer(pointer) == old.pointer(pointer));
        if is_unchanged {
            return Vec::new();
        }

        let mut violations = applied.check_pod(pod, self.facts);
        if !violations.is_empty()
            && let Some(applied_before) = self.select_old_object(applied.policy)
        {
            let before = applied_before.check_pod(old, self.facts);
            let known = Known::new(&before);
            violations.retain(|violation| !known.contains(violation));
        }
        violations
    }

    /// Runs the policy's CEL rules on `object`. Returns whether any of them applied.
    fn judge_by_rules(
        &self,
        applied: &Applied<'a>,
        object: &Value,
        images: &[&str],
        verdict: &mut Verdict,
    ) -> bool {
        let policy = applied.policy;
        let review = Review {
            object,
            ..*self.review
        };
        let mut is_judged = false;

        for rule in &policy.rules {
            let is_skipped = !rule.head.constraints.matches(&review, self.place)
                || self.cannot_be_audited(&rule.head)
                || applied.waivers().cover(&rule.head.address, images)
                || self.was_judged_alike(policy, rule);
            if is_skipped {
                continue;
            }

            if rule.head.constraints.wants_version(&review) {
                is_judged |= rule.judge(policy.origin(), &review, self.facts, verdict);
            } else if !self.facts.is_converted {
                verdict
                    .notes
                    .push(rule.head.unconverted_note(policy.origin(), &review));
            }
        }
        is_judged
    }

    /// Whether the stored object was under the rule too, and the update changes nothing for it.
    fn was_judged_alike(&self, policy: &'a Policy, rule: &Rule) -> bool {
        if !rule.ignores_update(self.review, self.place) {
            return false;
        }

        let old = self.review.old_object;
        self.select(policy, old).is_some_and(|applied| {
            !applied
                .waivers()
                .cover(&rule.head.address, &self.images(old))
        })
    }

    /// The images of a pod, or of a workload's pod template.
    fn images<'o>(&self, object: &'o Value) -> Vec<&'o str> {
        let pod = self.workload.map_or(object, |kind| kind.template(object));
        images(&pod["spec"])
    }
}
