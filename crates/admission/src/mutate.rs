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
    PolicySet, Review, Surroundings, Verdict, Violation,
    applied::Applied,
    defaults,
    edit::{Edit, Slot},
    review::Place,
    rewrite, sidecar,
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
    /// The changes that were made to the pod, and any sidecar that it cannot be given.
    pub violations: Vec<Violation>,
}

impl PolicySet {
    pub fn mutate(&self, review: &Review<'_>, around: &Surroundings<'_>) -> Mutation {
        let is_mutable = review.writes_pod() || review.creates("persistentvolumeclaims");
        if !is_mutable || review.mirrors_static_pod() {
            return Mutation::default();
        }

        let place = review.place(around);
        let mut object = review.object.clone();
        let verdict = if review.creates("pods") {
            self.mutate_new_pod(&mut object, place, around)
        } else {
            let applied = self.enforcing(place, review.object, around);
            Verdict {
                violations: change(&applied, review, &mut object, around),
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
                .any(|policy| policy.spec.mode == Mode::Enforce && policy.changes_pods)
    }

    fn enforcing(
        &self,
        place: Place<'_>,
        object: &Value,
        around: &Surroundings<'_>,
    ) -> Vec<Applied<'_>> {
        self.covering(place)
            .into_iter()
            .filter(|policy| policy.spec.mode == Mode::Enforce)
            .filter_map(|policy| self.select(policy, place, object, around))
            .collect()
    }

    fn mutate_new_pod(
        &self,
        pod: &mut Value,
        place: Place<'_>,
        around: &Surroundings<'_>,
    ) -> Verdict {
        let is_in_metadata = |violation: &Violation| violation.field.starts_with("metadata");
        let mut verdict = Verdict::default();

        for _ in 0..MAX_PASSES {
            let applied = self.enforcing(place, pod, around);
            let rewritten = |image: &str| Some(rewrite::destination(&applied, image)?.image);
            let injected = sidecar::inject(&self.templates, pod, place, around, &rewritten);

            // This pass has looked again for the templates and parameters that the last one missed.
            verdict
                .violations
                .retain(|earlier| !(earlier.denies() && is_in_metadata(earlier)));
            verdict.violations.extend(injected.violations);
            verdict.notes = injected.notes;

            let changes = change_new_pod(&applied, pod, around);
            let needs_another_pass = changes.iter().any(is_in_metadata);
            verdict.violations.extend(changes);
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
        around: &Surroundings<'_>,
    ) -> TemplatePod {
        let version = around.platform.version;
        let mut pod = kind.pod(workload, place.name);
        kind.complete(&mut pod, workload);
        pod::defaults::pod(pod.slot("spec"), around.limit_ranges, version);

        // The API server fills in its defaults again after a webhook has changed the pod.
        let violations = self.mutate_new_pod(&mut pod, place, around).violations;
        if !violations.is_empty() {
            pod::defaults::pod(pod.slot("spec"), around.limit_ranges, version);
        }

        pod::whole::fill_resources(pod.slot("spec"), version);
        stored::fill(&mut pod, around.now);
        TemplatePod { pod, violations }
    }
}

/// Applies rewrites and defaults to `object`, a copy of the review's pod or claim.
pub(crate) fn change<'a>(
    applied: &'a [Applied<'a>],
    review: &Review<'_>,
    object: &mut Value,
    around: &Surroundings<'_>,
) -> Vec<Violation> {
    if review.creates("pods") {
        change_new_pod(applied, object, around)
    } else if review.creates("persistentvolumeclaims") {
        Vec::from_iter(defaults::storage_class(applied, object))
    } else {
        change_updated_pod(applied, review, object, around)
    }
}

pub(crate) fn change_new_pod<'a>(
    applied: &'a [Applied<'a>],
    pod: &mut Value,
    around: &Surroundings<'_>,
) -> Vec<Violation> {
    let slots = containers(&pod["spec"]).map(Slot::of).collect();
    let mut edit = Edit {
        pod,
        slots,
        is_new_pod: true,
        changes: Vec::new(),
    };

    rewrite::apply(applied, &mut edit);
    defaults::apply(applied, &mut edit, around);
    edit.changes
}

/// In an update, only new images and new ephemeral containers may be changed.
fn change_updated_pod<'a>(
    applied: &'a [Applied<'a>],
    review: &Review<'_>,
    pod: &mut Value,
    around: &Surroundings<'_>,
) -> Vec<Violation> {
    let old_images: FxHashMap<_, _> = containers(&review.old_object["spec"])
        .map(|container| (container.name(), container.image()))
        .collect();
    let adds_ephemeral = review.subresource == "ephemeralcontainers";
    let slots = containers(&review.object["spec"])
        .filter(|container| (container.list == EPHEMERAL) == adds_ephemeral)
        .filter(|container| old_images.get(container.name()) != Some(&container.image()))
        .map(Slot::of)
        .collect();
    let mut edit = Edit {
        pod,
        slots,
        is_new_pod: false,
        changes: Vec::new(),
    };

    rewrite::apply(applied, &mut edit);
    if adds_ephemeral {
        defaults::apply(applied, &mut edit, around);
    }
    edit.changes
}
