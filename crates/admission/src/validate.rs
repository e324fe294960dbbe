//! Judges a request by every policy that matches it.

use std::{
    borrow::Cow,
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    sync::Arc,
};

use rustc_hash::FxHashSet;
use serde_json::Value;
use windlass_api::{
    GROUP,
    json::{Lenient, controller_of},
    pod,
    v1alpha1::{ExistingWorkloads, Mode, WorkloadMode},
    workload::Workload,
};

use crate::{
    PODS_DENIED, Policy, PolicySet, Review, Surroundings, Verdict, Violation, create_request,
    edit::images,
    mutate::{change, change_new_pod},
    own, require,
    review::Place,
    rule::Rule,
    set::Applied,
};

/// The entries of the validating webhook's registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Fails closed.
    Enforce,
    /// Fails open: whatever only warns, and everything about our own kinds.
    Advise,
}

impl Entry {
    /// The entry for one part of a policy, on a resource of `group`.
    pub(crate) fn of(policy: &Policy, group: &str, judges_template: bool) -> Self {
        let denies = policy.spec.mode == Mode::Enforce
            && (!judges_template || policy.spec.workloads == WorkloadMode::Enforce);
        if denies && group != GROUP {
            Self::Enforce
        } else {
            Self::Advise
        }
    }
}

impl PolicySet {
    /// The verdict of one entry, or with `None` of both.
    pub fn validate(
        &self,
        review: &Review<'_>,
        around: &Surroundings<'_>,
        entry: Option<Entry>,
    ) -> Verdict {
        let mut verdict = Verdict::default();
        let wanted = |own: Entry| entry.is_none_or(|entry| entry == own);
        verdict
            .violations
            .extend(own::check(review, around.now).filter(|_| wanted(Entry::Advise)));
        if wanted(Entry::Advise) {
            verdict.violations.extend(self.check_exception(review));
        }
        // No policy applies to those that configure admission, so that a bad one can always be repaired.
        if own::is_configuration(review) || review.mirrors_static_pod() {
            return verdict;
        }
        let trial = Trial::new(self, review, around);
        for policy in self.covering(trial.place) {
            let mut found = Vec::new();
            if wanted(Entry::of(policy, review.group, false)) {
                trial.judge_object(policy, &mut found, &mut verdict.annotations, &|_| true);
            }
            if wanted(Entry::of(policy, review.group, true))
                && policy.spec.workloads != WorkloadMode::Ignore
            {
                let mut in_template = trial.judge_template(policy).unwrap_or_default();
                if policy.spec.workloads == WorkloadMode::Warn {
                    in_template
                        .iter_mut()
                        .for_each(|violation| violation.soften(&format!("its {PODS_DENIED}")));
                }
                // A rule that names both pods and workloads has said this already.
                in_template.retain(|violation| {
                    found
                        .iter()
                        .all(|said| said.identity() != violation.identity())
                });
                found.extend(in_template);
            }
            let replaces = policy.spec.existing_workloads == ExistingWorkloads::Warn
                && review.operation == "CREATE";
            if replaces
                && found.iter().any(Violation::denies)
                && controller_of(review.object).is_some()
            {
                verdict.owner_may_help = true;
                soften_known(
                    &mut found,
                    &trial.inherited(policy),
                    "allowed, since its controller already has this",
                );
            }
            verdict.violations.extend(found);
        }
        if wanted(Entry::Advise) && !self.templates.is_empty() {
            verdict.violations.extend(trial.sidecar_refusals());
        }
        verdict.notes.extend(trial.unconverted.take());
        verdict
    }
}

/// One request, and the pods that its workload would make, which are worked out at most once.
pub(crate) struct Trial<'a> {
    set: &'a PolicySet,
    review: &'a Review<'a>,
    around: &'a Surroundings<'a>,
    pub place: Place<'a>,
    pub workload: Option<&'static Workload>,
    /// For the object, and for the old object.
    pods: [OnceCell<(Value, Verdict)>; 2],
    /// For an audit, which also reports what is waived.
    pub ignores_exceptions: bool,
    /// For an audit: the object is judged without what Warn and Audit policies would change in it.
    pub is_as_stored: bool,
    /// A note for each rule that wants the object in another version.
    unconverted: RefCell<Vec<String>>,
}

impl<'a> Trial<'a> {
    pub fn new(set: &'a PolicySet, review: &'a Review<'a>, around: &'a Surroundings<'a>) -> Self {
        Self {
            set,
            review,
            around,
            place: review.place(around),
            workload: review.written_workload(),
            pods: Default::default(),
            ignores_exceptions: false,
            is_as_stored: false,
            unconverted: RefCell::default(),
        }
    }

    fn select(&self, policy: &'a Policy, object: &Value) -> Option<Applied<'a>> {
        let mut applied = self.set.select(policy, self.place, object, self.around)?;
        if self.ignores_exceptions {
            applied.waivers.0.clear();
        }
        Some(applied)
    }

    pub fn next_pod(&self) -> Option<&(Value, Verdict)> {
        let kind = self.workload?;
        Some(self.pods[0].get_or_init(|| {
            self.set
                .pod_of(kind, self.review.object, self.place, self.around)
        }))
    }

    fn last_pod(&self) -> Option<&(Value, Verdict)> {
        let (kind, old) = (self.workload?, self.review.old_object);
        if kind.template(old) == kind.template(self.review.object) {
            return self.next_pod();
        }
        old.is_object().then(|| {
            self.pods[1].get_or_init(|| self.set.pod_of(kind, old, self.place, self.around))
        })
    }

    /// Judges the request's own object. False if no part of the policy applied to it.
    pub fn judge_object(
        &self,
        policy: &'a Policy,
        found: &mut Vec<Violation>,
        annotations: &mut BTreeMap<String, String>,
        uses: &dyn Fn(&Rule) -> bool,
    ) -> bool {
        let (review, around) = (self.review, self.around);
        let subject = around.pod.unwrap_or(if review.object.is_null() {
            review.old_object
        } else {
            review.object
        });
        let current = self.select(policy, subject);
        let selected = current.is_some();
        // As in Kubernetes, a rule also sees the update that takes an object out of its selector.
        let Some(applied) = current.or_else(|| {
            review
                .old_object
                .is_object()
                .then(|| self.select(policy, review.old_object))?
        }) else {
            return false;
        };
        let mut object = Cow::Borrowed(review.object);
        let changes = if review.writes_pod() {
            policy.changes_pods
        } else {
            review.creates("persistentvolumeclaims")
        };
        if selected && changes && !self.is_as_stored && policy.spec.mode != Mode::Enforce {
            found.extend(change(
                std::slice::from_ref(&applied),
                review,
                object.to_mut(),
                around,
            ));
            if review.creates("pods") {
                pod::defaults::resources(
                    object.to_mut().slot("spec"),
                    around.limit_ranges,
                    around.platform.version,
                );
            }
        }
        let mut judged = selected && review.writes_pod() && policy.judges_pods();
        // So that even a pod with too many violations to compare can lose a finalizer.
        let is_same = |pointer| object.pointer(pointer) == review.old_object.pointer(pointer);
        if judged
            && !(review.old_object.is_object()
                && ["/spec", "/metadata/labels", "/metadata/annotations"]
                    .into_iter()
                    .all(is_same))
        {
            let mut violations = require::pod(&applied, &object, around.platform.version);
            if !violations.is_empty() && review.old_object.is_object() {
                let before = self.select(policy, review.old_object).map(|applied| {
                    require::pod(&applied, review.old_object, around.platform.version)
                });
                let before: FxHashSet<_> = before
                    .iter()
                    .flatten()
                    .filter_map(Violation::identity)
                    .collect();
                violations.retain(|violation| {
                    violation
                        .identity()
                        .is_none_or(|own| !before.contains(&own))
                });
            }
            found.extend(violations);
        }
        let images = if applied.waivers.0.is_empty() {
            Vec::new()
        } else {
            self.images(subject)
        };
        if review.enters_pod() {
            found.extend(require::exec(&applied, review, &images));
        }
        let review = Review {
            object: &object,
            ..*review
        };
        for rule in policy
            .rules
            .iter()
            .filter(|rule| rule.constraints.matches(&review, self.place) && uses(rule))
        {
            if applied.waivers.cover(&rule.address, &images) || self.was_judged_alike(policy, rule)
            {
                continue;
            }
            if rule.constraints.wants_version(&review) {
                judged |= rule.judge(policy, &review, around, found, annotations);
            } else if !around.is_converted {
                self.unconverted.borrow_mut().push(format!(
                    "[{} {}] is not checked, since it names another version than {}, and only the API server can convert",
                    policy.name, rule.address, review.version
                ));
            }
        }
        judged
    }

    fn images<'o>(&self, object: &'o Value) -> Vec<&'o str> {
        images(&self.workload.map_or(object, |kind| kind.template(object))["spec"])
    }

    /// Whether the stored object was under the rule too, and the update changes nothing for it.
    fn was_judged_alike(&self, policy: &'a Policy, rule: &Rule) -> bool {
        let old = self.review.old_object;
        rule.ignores_update(self.review, self.place)
            && self
                .select(policy, old)
                .is_some_and(|applied| !applied.waivers.cover(&rule.address, &self.images(old)))
    }

    /// The requirements and rules that a workload's pod breaks, after what the policy would change in it.
    fn judge_pod(&self, policy: &'a Policy, pod: &Value) -> Option<Vec<Violation>> {
        let applied = self.select(policy, pod)?;
        let mut pod = Cow::Borrowed(pod);
        if policy.changes_pods && policy.spec.mode != Mode::Enforce {
            change_new_pod(std::slice::from_ref(&applied), pod.to_mut(), self.around);
        }
        let mut found = require::pod(&applied, &pod, self.around.platform.version);
        let mut is_judged = policy.judges_pods();

        let request = create_request(&pod, "pods");
        let review = Review::new(&request, &pod, &Value::Null);
        let images = if applied.waivers.0.is_empty() {
            Vec::new()
        } else {
            images(&pod["spec"])
        };
        for rule in policy.rules.iter().filter(|rule| rule.judges_new_pods()) {
            if rule.constraints.matches(&review, self.place)
                && rule.constraints.wants_version(&review)
                && !applied.waivers.cover(&rule.address, &images)
            {
                is_judged |= rule.judge(
                    policy,
                    &review,
                    self.around,
                    &mut found,
                    &mut BTreeMap::new(),
                );
            }
        }
        is_judged.then_some(found)
    }

    /// Judges the pod that the request's workload would make. `None` if the policy says nothing of it.
    pub fn judge_template(&self, policy: &'a Policy) -> Option<Vec<Violation>> {
        let (pod, _) = policy.judges_templates().then(|| self.next_pod())??;
        let mut found = self.judge_pod(policy, pod)?;
        if !found.is_empty() {
            let last_pod = self.last_pod().map(|(last_pod, _)| last_pod);
            let mut before = last_pod
                .and_then(|last_pod| self.judge_pod(policy, last_pod))
                .unwrap_or_default();
            // A rule's message may be the same for a worse violation.
            for rule in policy.rules.iter().filter(|rule| {
                last_pod.is_some_and(|last_pod| rule.reads.sees_change(last_pod, pod))
            }) {
                before.retain(|violation| violation.rule != rule.address);
            }

            let outlook = match policy.spec.existing_workloads {
                ExistingWorkloads::Deny => &format!("not new, but its next {PODS_DENIED}"),
                ExistingWorkloads::Warn => "not new",
            };
            soften_known(&mut found, &before, outlook);
            // Also those that are too many to compare.
            if last_pod == Some(pod) && !before.is_empty() {
                found
                    .iter_mut()
                    .for_each(|violation| violation.soften(outlook));
            }
            found
                .iter_mut()
                .for_each(|violation| self.locate(violation, pod));
        }
        Some(found)
    }

    /// The name of an exception that waives a part for the object, or for its next pod.
    pub fn waiver_of(&self, policy: &'a Policy, address: &str) -> Option<Arc<str>> {
        let subjects = [self.review.object]
            .into_iter()
            .chain(self.next_pod().map(|(pod, _)| pod));
        let mut exceptions = subjects
            .filter_map(|subject| self.select(policy, subject))
            .flat_map(|applied| applied.waivers.0);
        exceptions
            .find(|exception| exception.names(address))
            .map(|exception| exception.name.clone())
    }

    /// What the stored controller's own pods break.
    fn inherited(&self, policy: &'a Policy) -> Vec<Violation> {
        let Some((owner, kind)) = self
            .around
            .owner
            .and_then(|owner| Some((owner, Workload::of(owner)?)))
        else {
            return Vec::new();
        };
        let (pod, _) = self.set.pod_of(kind, owner, self.place, self.around);
        self.judge_pod(policy, &pod).unwrap_or_default()
    }

    fn sidecar_refusals(&self) -> Vec<Violation> {
        let Some((pod, verdict)) = self.next_pod() else {
            return Vec::new();
        };
        let mut found: Vec<_> = verdict
            .violations
            .iter()
            .filter(|violation| violation.denies())
            .cloned()
            .collect();
        if !found.is_empty() {
            let before = self
                .last_pod()
                .map_or(&[][..], |(_, verdict)| &verdict.violations);
            soften_known(
                &mut found,
                before,
                &format!("not new, but its next {PODS_DENIED}"),
            );
            found
                .iter_mut()
                .for_each(|violation| self.locate(violation, pod));
        }
        found
    }

    /// Turns a path in the pod into the path in the workload, where sidecars have not moved anything.
    fn locate(&self, violation: &mut Violation, pod: &Value) {
        let Some(kind) = self.workload else { return };
        let parts = || {
            let (list, rest) = violation.field.strip_prefix("spec.")?.split_once('[')?;
            let (index, rest) = rest.split_once(']')?;
            Some((
                list,
                pod["spec"][list][index.parse::<usize>().ok()?].get("name")?,
                rest,
            ))
        };
        violation.field = match parts() {
            None => format!("{}.{}", kind.template_path, violation.field)
                .trim_end_matches('.')
                .to_owned(),
            Some((list, name, rest)) => {
                match kind.template(self.review.object)["spec"][list]
                    .items()
                    .iter()
                    .position(|own| own["name"] == *name)
                {
                    Some(index) => format!("{}.spec.{list}[{index}]{rest}", kind.template_path),
                    None => format!("injected {list}[{name}]{rest}"),
                }
            }
        };
    }
}

fn soften_known(found: &mut [Violation], known: &[Violation], why: &str) {
    let known: FxHashSet<_> = known.iter().filter_map(Violation::identity).collect();
    found
        .iter_mut()
        .filter(|violation| violation.identity().is_some_and(|own| known.contains(&own)))
        .for_each(|violation| violation.soften(why));
}
