//! Judges a workload by the pod that its template would make.

use std::{borrow::Cow, collections::BTreeMap, slice};

use serde_json::Value;
use windlass_api::{
    json::Lenient,
    v1alpha1::{ExistingWorkloads, Mode},
    workload::Workload,
};

use super::Evaluation;
use crate::{
    PODS_DENIED, Policy, Review, Violation,
    applied::images,
    create_request,
    mutate::change_new_pod,
    require,
    verdict::{soften_all, soften_known},
};

impl<'a> Evaluation<'a> {
    /// What the workload's next pod breaks, or `None` if the policy says nothing of that pod.
    pub fn judge_template(&self, policy: &'a Policy) -> Option<Vec<Violation>> {
        if !policy.judges_templates() {
            return None;
        }

        let pod = &self.next_pod()?.pod;
        let mut found = self.judge_pod(policy, pod)?;
        if !found.is_empty() {
            self.soften_existing(policy, pod, &mut found);
            self.point_into_workload(&mut found, pod);
        }
        Some(found)
    }

    /// What the pods of the object's stored controller break.
    pub fn judge_owner(&self, policy: &'a Policy) -> Vec<Violation> {
        let Some(owner) = self.around.owner else {
            return Vec::new();
        };
        let Some(kind) = Workload::of(owner) else {
            return Vec::new();
        };

        let pod = self.pod_of(kind, owner).pod;
        self.judge_pod(policy, &pod).unwrap_or_default()
    }

    /// The reasons why the workload's next pod could not be given its sidecars.
    pub fn sidecar_refusals(&self) -> Vec<Violation> {
        let Some(next) = self.next_pod() else {
            return Vec::new();
        };
        let mut refusals: Vec<_> = next
            .violations
            .iter()
            .filter(|violation| violation.denies())
            .cloned()
            .collect();
        if refusals.is_empty() {
            return refusals;
        }

        if let Some(previous) = self.previous_pod() {
            soften_known(&mut refusals, &previous.violations, &not_new_but_denied());
        }
        self.point_into_workload(&mut refusals, &next.pod);
        refusals
    }

    /// The requirements and rules that a pod breaks, after what the policy would change in it.
    fn judge_pod(&self, policy: &'a Policy, pod: &Value) -> Option<Vec<Violation>> {
        let applied = self.select(policy, pod)?;
        let mut pod = Cow::Borrowed(pod);
        if policy.changes_pods && policy.spec.mode != Mode::Enforce {
            change_new_pod(slice::from_ref(&applied), pod.to_mut(), self.around);
        }

        let mut found = require::pod(&applied, &pod, self.around.platform.version);
        let mut is_judged = policy.judges_pods();

        let request = create_request(&pod, "pods");
        let review = Review::new(&request, &pod, &Value::Null);
        let images = if applied.waivers.is_empty() {
            Vec::new()
        } else {
            images(&pod["spec"])
        };
        for rule in &policy.rules {
            let applies = rule.judges_new_pods()
                && rule.constraints.matches(&review, self.place)
                && rule.constraints.wants_version(&review)
                && !applied.waivers.cover(&rule.address, &images);
            if applies {
                let unused_annotations = &mut BTreeMap::new();
                is_judged |= rule.judge(
                    policy.origin(),
                    &review,
                    self.around,
                    &mut found,
                    unused_annotations,
                );
            }
        }

        is_judged.then_some(found)
    }

    /// Turns into warnings the violations that the workload had before this update.
    fn soften_existing(&self, policy: &'a Policy, pod: &Value, found: &mut [Violation]) {
        let Some(previous) = self.previous_pod() else {
            return;
        };
        let mut before = self.judge_pod(policy, &previous.pod).unwrap_or_default();

        // A rule may give the same message for a worse violation, so an old violation excuses
        // nothing once the fields that the rule reads have changed.
        for rule in &policy.rules {
            if rule.reads.sees_change(&previous.pod, pod) {
                before.retain(|violation| violation.rule != rule.address);
            }
        }

        let why = match policy.spec.existing_workloads {
            ExistingWorkloads::Deny => &not_new_but_denied(),
            ExistingWorkloads::Warn => "not new",
        };
        if previous.pod == *pod && !before.is_empty() {
            // The same pod has no new violation, even among those that are too many to compare.
            soften_all(found, why);
        } else {
            soften_known(found, &before, why);
        }
    }

    /// Turns each violation's path in `pod` into the path in the workload.
    fn point_into_workload(&self, violations: &mut [Violation], pod: &Value) {
        let Some(kind) = self.workload else { return };
        let template = kind.template(self.review.object);
        let prefix = kind.template_path;

        for violation in violations {
            let Some(ListItem { list, name, rest }) = ListItem::at(&violation.field, pod) else {
                let path = format!("{prefix}.{}", violation.field);
                violation.field = path.trim_end_matches('.').to_owned();
                continue;
            };

            // Sidecars shift the items of a list, so the item is found again by its name.
            let written = template["spec"][list].items();
            violation.field = match written.iter().position(|item| item["name"] == *name) {
                Some(index) => format!("{prefix}.spec.{list}[{index}]{rest}"),
                None => format!("injected {list}[{name}]{rest}"),
            };
        }
    }
}

fn not_new_but_denied() -> String {
    format!("not new, but its next {PODS_DENIED}")
}

/// The named item that a path such as `spec.containers[1].image` leads through.
struct ListItem<'a> {
    list: &'a str,
    name: &'a Value,
    /// The rest of the path, such as `.image`.
    rest: &'a str,
}

impl<'a> ListItem<'a> {
    fn at(field: &'a str, pod: &'a Value) -> Option<Self> {
        let (list, rest) = field.strip_prefix("spec.")?.split_once('[')?;
        let (index, rest) = rest.split_once(']')?;
        let index: usize = index.parse().ok()?;
        let name = pod["spec"][list][index].get("name")?;
        Some(Self { list, name, rest })
    }
}
