//! Judges a workload by the pod that its template would make.

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;
use windlass_api::{
    field_path::{FieldPath, Step},
    json::{Lenient, controller_of},
    v1alpha1::{ExistingWorkloads, Mode},
    workload::Workload,
};

use super::Evaluation;
use crate::{
    Excuse, Policy, Review, Template, Verdict, Violation,
    change::{self, Request},
    mutate::TemplatePod,
    part::Interest,
    sidecar::unknown_params,
    soften::{soften_all, soften_known},
    waivers::images,
};

impl<'a> Evaluation<'a> {
    /// What the workload's next pod breaks, or `None` if the policy says nothing of that pod.
    pub fn judge_template(&self, policy: &'a Policy) -> Option<Vec<Violation>> {
        if !policy.judges_templates() {
            return None;
        }

        let next = self.next_pod()?;
        let pod = &next.pod;
        let mut found = self.judge_pod(policy, next)?;
        if !found.is_empty() {
            self.soften_existing(policy, pod, &mut found);
            self.point_into_workload(&mut found, pod);
        }
        Some(found)
    }

    /// What the pods of the object's stored controller break.
    pub fn judge_owner(&self, policy: &'a Policy, owner: &Value) -> Vec<Violation> {
        let Some(kind) = Workload::of(owner) else {
            return Vec::new();
        };

        self.judge_pod(policy, &self.pod_of(kind, owner))
            .unwrap_or_default()
    }

    /// The reasons why the workload's next pod could not be given its sidecars.
    pub fn sidecar_refusals(&self) -> Vec<Violation> {
        let Some(next) = self.next_pod() else {
            return Vec::new();
        };
        let mut refusals = next.refusals.clone();
        if refusals.is_empty() {
            return refusals;
        }

        if let Some(previous) = self.previous_pod() {
            soften_known(
                &mut refusals,
                &previous.refusals,
                Excuse::NotNewButPodsDenied,
            );
        }
        self.point_into_workload(&mut refusals, &next.pod);
        refusals
    }

    /// The sidecar parameters that the workload sets and no template declares. A workload that a
    /// controller made is spared, since its author would not hear of a denial.
    pub fn unknown_sidecar_params(&self, templates: &[Arc<Template>]) -> Vec<Violation> {
        if controller_of(self.review.object).is_some() {
            return Vec::new();
        }
        let Some(next) = self.next_pod() else {
            return Vec::new();
        };

        let mut unknown = unknown_params(templates, &next.pod, self.place);
        if !unknown.is_empty()
            && let Some(previous) = self.previous_pod()
        {
            let before = unknown_params(templates, &previous.pod, self.place);
            soften_known(&mut unknown, &before, Excuse::NotNew);
        }
        self.point_into_workload(&mut unknown, &next.pod);
        unknown
    }

    /// The requirements and rules that a pod breaks, after what the policy would change in it.
    fn judge_pod(&self, policy: &'a Policy, made: &TemplatePod) -> Option<Vec<Violation>> {
        let applied = self.select_pod(policy, made)?;
        let mut pod = Cow::Borrowed(&made.pod);
        let may_change = policy.changes(Interest::NewPod) || !policy.mutations.is_empty();
        if may_change && policy.spec.mode != Mode::Enforce {
            let request = Request {
                review: &Review::new(&made.request, &made.pod, &Value::Null),
                place: self.place,
                facts: self.facts,
            };
            change::rehearse(&applied, &request, pod.to_mut());
        }

        let mut verdict = Verdict {
            violations: applied.check_pod(&pod, self.facts),
            ..Verdict::default()
        };
        let mut is_judged = policy.checks(Interest::NewPod);

        let review = Review::new(&made.request, &pod, &Value::Null);
        let images = if applied.waivers().is_empty() {
            Vec::new()
        } else {
            images(&pod["spec"])
        };
        for rule in &policy.rules {
            let applies = rule.judges_new_pods()
                && !self.cannot_be_audited(&rule.head)
                && rule.head.constraints.matches(&review, self.place)
                && rule.head.constraints.wants_version(&review)
                && !applied.waivers().cover(&rule.head.address, &images);
            if applies {
                is_judged |= rule.judge(policy.origin(), &review, self.facts, &mut verdict);
            }
        }

        is_judged.then_some(verdict.violations)
    }

    /// Turns into warnings the violations that the workload had before this update.
    fn soften_existing(&self, policy: &'a Policy, pod: &Value, found: &mut [Violation]) {
        let Some(previous) = self.previous_pod() else {
            return;
        };
        let mut before = self.judge_pod(policy, previous).unwrap_or_default();

        // A rule may give the same message for a worse violation, so an old violation excuses
        // nothing once the fields that the rule reads have changed.
        for rule in &policy.rules {
            if rule.head.reads.sees_change(&previous.pod, pod) {
                before.retain(|violation| violation.rule != rule.head.address);
            }
        }

        let excuse = match policy.spec.existing_workloads {
            ExistingWorkloads::Deny => Excuse::NotNewButPodsDenied,
            ExistingWorkloads::Warn => Excuse::NotNew,
        };
        if previous.pod == *pod && !before.is_empty() {
            // The same pod has no new violation, even among those that are too many to compare.
            soften_all(found, excuse);
        } else {
            soften_known(found, &before, excuse);
        }
    }

    /// Turns each violation's path in `pod` into the path in the workload.
    fn point_into_workload(&self, violations: &mut [Violation], pod: &Value) {
        let Some(kind) = self.workload else { return };
        let template = kind.template(self.review.object);

        for violation in violations {
            violation.field = path_in_workload(&violation.field, pod, kind, template);
        }
    }
}

fn path_in_workload(
    in_pod: &FieldPath,
    pod: &Value,
    kind: &Workload,
    template: &Value,
) -> FieldPath {
    let prefix = FieldPath::from(kind.template_path);
    if let Some(item) = in_pod.through_item()
        && let [Step::Field(_), Step::Field(list)] = item.list.steps()
        && let Some(name) = pod["spec"][&**list][item.index].get("name")
    {
        // Sidecars shift the items of a list, so the item is found again by its name.
        let written = template["spec"][&**list].items();
        let path = match written.iter().position(|other| other["name"] == *name) {
            Some(index) => prefix.join(item.list.clone()).index(index),
            None => FieldPath::from(Step::Injected {
                list: list.to_string(),
                name: name.text().to_owned(),
            }),
        };
        return path.join(item.rest);
    }

    prefix.join(in_pod.clone())
}
