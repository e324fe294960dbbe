//! Applies one policy at a time to one request. Admission and the audit both judge through this.

mod object;
mod template;

use std::{cell::OnceCell, sync::Arc};

use serde_json::Value;
use windlass_api::workload::Workload;

use crate::{
    Facts, Need, Policy, PolicySet, Review, applied::Applied, candidates::LabelBits, cel::Head,
    mutate::TemplatePod, review::Place, waivers::Waivers,
};

/// One request, and the pods that its workload would make, which are worked out at most once.
pub(crate) struct Evaluation<'a> {
    set: &'a PolicySet,
    review: &'a Review<'a>,
    facts: &'a Facts<'a>,
    pub place: Place<'a>,
    /// The kind of the request's object, if its pod template is to be judged.
    pub workload: Option<&'static Workload>,
    /// An audit judges the object as it is stored, without the changes of Warn and Audit policies.
    /// It has no caller, so it leaves out the rules that read one.
    pub is_audit: bool,
    /// An audit sets this to learn what the exceptions waive.
    pub ignores_exceptions: bool,
    next_pod: OnceCell<TemplatePod>,
    previous_pod: OnceCell<TemplatePod>,
}

impl<'a> Evaluation<'a> {
    pub fn new(set: &'a PolicySet, review: &'a Review<'a>, facts: &'a Facts<'a>) -> Self {
        Self {
            set,
            review,
            facts,
            place: review.place(facts),
            workload: review.written_workload(),
            is_audit: false,
            ignores_exceptions: false,
            next_pod: OnceCell::new(),
            previous_pod: OnceCell::new(),
        }
    }

    /// The policies that may have something to say, by name.
    pub fn policies(&self) -> Vec<&'a Policy> {
        let review = self.review;
        // The labels that count for a workload, or for a pod that is entered, lie elsewhere.
        let labels = if review.written_workload().is_some() || review.enters_pod() {
            LabelBits::ALL
        } else {
            LabelBits::of_objects(&[review.object, review.old_object])
        };
        self.set.concerning(review.resource, self.place, labels)
    }

    /// What was left open while the workload's pods were worked out.
    pub fn needs_of_pods(&self) -> impl Iterator<Item = Need> {
        let pods = self
            .next_pod
            .get()
            .into_iter()
            .chain(self.previous_pod.get());
        pods.flat_map(|made| made.needs.iter().cloned())
    }

    /// The name of an exception that waives a part for the object, or for its next pod.
    pub fn waiver_of(&self, policy: &'a Policy, address: &str) -> Option<Arc<str>> {
        let waiver_in = |applied: Option<Applied<'a>>| {
            let applied = applied?;
            let exception = applied
                .waivers()
                .iter()
                .find(|exception| exception.names(address))?;
            Some(exception.name.clone())
        };
        waiver_in(self.select(policy, self.review.object))
            .or_else(|| waiver_in(self.select_pod(policy, self.next_pod()?)))
    }

    fn select(&self, policy: &'a Policy, object: &Value) -> Option<Applied<'a>> {
        self.select_among(policy, object, self.facts)
    }

    /// Whoever writes a workload, it is the controller that asks for its pods.
    fn select_pod(&self, policy: &'a Policy, made: &TemplatePod) -> Option<Applied<'a>> {
        self.select_among(
            policy,
            &made.pod,
            &self.facts.asked_by(&made.request["userInfo"]),
        )
    }

    /// An audit says once that a lookup has failed, and not of every object.
    fn cannot_be_audited(&self, head: &Head) -> bool {
        self.is_audit
            && (head.reads.caller
                || self
                    .facts
                    .lookups
                    .unavailable(&head.lookups)
                    .next()
                    .is_some())
    }

    fn select_among(
        &self,
        policy: &'a Policy,
        object: &Value,
        facts: &Facts<'_>,
    ) -> Option<Applied<'a>> {
        let mut applied = self.set.select(policy, self.place, object, facts)?;
        if self.ignores_exceptions {
            applied.authority.waivers = Waivers::default();
        }
        Some(applied)
    }

    /// The pod that the workload would make once the request is admitted.
    fn next_pod(&self) -> Option<&TemplatePod> {
        let kind = self.workload?;
        Some(
            self.next_pod
                .get_or_init(|| self.pod_of(kind, self.review.object)),
        )
    }

    /// The pod that the workload would have made before this update.
    fn previous_pod(&self) -> Option<&TemplatePod> {
        let kind = self.workload?;
        let old = self.review.old_object;

        if kind.template(old) == kind.template(self.review.object) {
            return self.next_pod();
        }
        if !old.is_object() {
            return None;
        }
        Some(self.previous_pod.get_or_init(|| self.pod_of(kind, old)))
    }

    fn pod_of(&self, kind: &Workload, workload: &Value) -> TemplatePod {
        self.set.pod_of(kind, workload, self.place, self.facts)
    }
}
