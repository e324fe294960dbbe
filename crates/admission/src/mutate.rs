//! Changes a pod or a claim. Sidecars come first, then image rewrites, and then defaults.

use rustc_hash::FxHashMap;
use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::{self, EPHEMERAL, containers},
    stored,
    v1alpha1::Mode,
    workload::Workload,
};

use crate::{
    Cause, Change, Facts, PolicySet, Review, Verdict, Violation,
    applied::{Applied, uses},
    edit::{Edit, Slot},
    part::Interest,
    parts::{self, rewrite},
    review::Place,
    sidecar,
};

/// A default label or annotation can bring another policy or template into play.
const MAX_PASSES: usize = 8;

#[derive(Debug, Default)]
pub struct Mutation {
    /// The changed object, or `None` if nothing could apply to it.
    pub object: Option<Value>,
    /// The changes, and any sidecar that cannot be given.
    pub verdict: Verdict,
}

/// The pod that a workload would make, as validation would see it.
pub(crate) struct TemplatePod {
    pub pod: Value,
    /// Why the pod cannot be given some of its sidecars.
    pub refusals: Vec<Violation>,
}

impl PolicySet {
    pub fn mutate(&self, review: &Review<'_>, facts: &Facts<'_>) -> Mutation {
        let is_mutable = review.writes_pod() || review.creates("persistentvolumeclaims");
        if !is_mutable || review.mirrors_static_pod() {
            return Mutation::default();
        }

        let place = review.place(facts);
        let mut object = review.object.clone();
        let verdict = if review.creates("pods") {
            self.mutate_new_pod(&mut object, place, facts)
        } else {
            let applied = self.enforcing(place, review.object, facts);
            Verdict {
                changes: change(&applied, review, &mut object, facts),
                ..Verdict::default()
            }
        };

        Mutation {
            object: Some(object),
            verdict,
        }
    }

    /// Whether the mutating webhook is called for new pods at all.
    pub(crate) fn mutates_new_pods(&self) -> bool {
        !self.templates.is_empty()
            || self
                .policies
                .iter()
                .any(|policy| policy.spec.mode == Mode::Enforce && policy.changes(Interest::NewPod))
    }

    fn enforcing(&self, place: Place<'_>, object: &Value, facts: &Facts<'_>) -> Vec<Applied<'_>> {
        self.covering(place)
            .into_iter()
            .filter(|policy| policy.spec.mode == Mode::Enforce)
            .filter_map(|policy| self.select(policy, place, object, facts))
            .collect()
    }

    fn mutate_new_pod(&self, pod: &mut Value, place: Place<'_>, facts: &Facts<'_>) -> Verdict {
        let mut verdict = Verdict::default();

        for _ in 0..MAX_PASSES {
            let applied = self.enforcing(place, pod, facts);
            let rewrites = uses(&applied);
            let rewritten = |image: &str| Some(rewrite::destination(&rewrites, image)?.image);
            let injected = sidecar::inject(&self.templates, pod, place, facts, &rewritten);

            // This pass has looked again for the templates and parameters that the last one missed.
            verdict
                .violations
                .retain(|earlier| earlier.cause == Cause::SidecarFit);
            verdict.violations.extend(injected.violations);
            verdict.changes.extend(injected.changes);
            verdict.notes = injected.notes;

            let changes = change_new_pod(&applied, pod, facts);
            let needs_another_pass = changes
                .iter()
                .any(|change| change.field.begins_with("metadata"));
            verdict.changes.extend(changes);
            if !needs_another_pass {
                break;
            }
        }
        verdict
    }

    pub(crate) fn pod_of(
        &self,
        kind: &Workload,
        workload: &Value,
        place: Place<'_>,
        facts: &Facts<'_>,
    ) -> TemplatePod {
        let version = facts.platform.version;
        let mut pod = kind.pod(workload, place.name);
        kind.complete(&mut pod, workload);
        pod::defaults::pod(pod.slot("spec"), facts.limit_ranges, version);

        // The API server fills in its defaults again after a webhook has changed the pod.
        let verdict = self.mutate_new_pod(&mut pod, place, facts);
        if !verdict.changes.is_empty() {
            pod::defaults::pod(pod.slot("spec"), facts.limit_ranges, version);
        }

        pod::whole::fill_resources(pod.slot("spec"), version);
        stored::fill(&mut pod, facts.now);
        TemplatePod {
            pod,
            refusals: verdict.violations,
        }
    }
}

/// Applies the policies' parts to `object`, which is a copy of the review's.
pub(crate) fn change(
    applied: &[Applied<'_>],
    review: &Review<'_>,
    object: &mut Value,
    facts: &Facts<'_>,
) -> Vec<Change> {
    match Interest::of(review) {
        Some(Interest::NewPod) => change_new_pod(applied, object, facts),
        Some(interest) => edit(interest, applied, object, changed_containers(review), facts),
        None => Vec::new(),
    }
}

pub(crate) fn change_new_pod(
    applied: &[Applied<'_>],
    pod: &mut Value,
    facts: &Facts<'_>,
) -> Vec<Change> {
    let slots = containers(&pod["spec"]).map(Slot::of).collect();
    edit(Interest::NewPod, applied, pod, slots, facts)
}

fn edit(
    interest: Interest,
    applied: &[Applied<'_>],
    object: &mut Value,
    slots: Vec<Slot>,
    facts: &Facts<'_>,
) -> Vec<Change> {
    let mut edit = Edit {
        object,
        slots,
        is_new_pod: interest == Interest::NewPod,
        changes: Vec::new(),
    };

    parts::change(interest, applied, &mut edit, facts);
    edit.changes
}

/// In an update, only new images and new ephemeral containers may be changed.
fn changed_containers(review: &Review<'_>) -> Vec<Slot> {
    let old_images: FxHashMap<_, _> = containers(&review.old_object["spec"])
        .map(|container| (container.name(), container.image()))
        .collect();
    let adds_ephemeral = review.subresource == "ephemeralcontainers";

    containers(&review.object["spec"])
        .filter(|container| (container.list == EPHEMERAL) == adds_ephemeral)
        .filter(|container| old_images.get(container.name()) != Some(&container.image()))
        .map(Slot::of)
        .collect()
}
