//! Sidecars, then rewrites, then defaults.

use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::{self, EPHEMERAL, containers},
    stored,
    v1alpha1::Mode,
    workload::Workload,
};

use crate::{
    Policy, PolicySet, Review, Surroundings, Verdict, Violation, defaults,
    edit::{Edit, Slot},
    review::Place,
    rewrite,
    set::Applied,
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

impl PolicySet {
    pub fn mutate(&self, review: &Review<'_>, around: &Surroundings<'_>) -> Mutation {
        if !(review.writes_pod() || review.creates("persistentvolumeclaims"))
            || review.mirrors_static_pod()
        {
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

    fn enforcing(
        &self,
        place: Place<'_>,
        object: &Value,
        around: &Surroundings<'_>,
    ) -> Vec<Applied<'_>> {
        let enforced = self
            .covering(place)
            .into_iter()
            .filter(|policy: &&Policy| policy.spec.mode == Mode::Enforce);
        enforced
            .filter_map(|policy| self.select(policy, place, object, around))
            .collect()
    }

    fn mutate_new_pod(
        &self,
        pod: &mut Value,
        place: Place<'_>,
        around: &Surroundings<'_>,
    ) -> Verdict {
        let mut verdict = Verdict::default();
        for _ in 0..MAX_PASSES {
            let applied = self.enforcing(place, pod, around);
            let moved = |image: &str| rewrite::destination(&applied, image).map(|(_, moved)| moved);
            let injected = sidecar::inject(&self.templates, pod, place, around, &moved);
            // What an earlier pass could not find or match, this one has looked for again.
            verdict
                .violations
                .retain(|earlier| !earlier.denies() || !earlier.field.starts_with("metadata"));
            verdict.violations.extend(injected.violations);
            verdict.notes = injected.notes;
            let changes = change_new_pod(&applied, pod, around);
            let settled = !changes
                .iter()
                .any(|change| change.field.starts_with("metadata"));
            verdict.violations.extend(changes);
            if settled {
                break;
            }
        }
        verdict
    }

    /// The pod that a workload would make, as validation would see it.
    pub(crate) fn pod_of(
        &self,
        kind: &Workload,
        object: &Value,
        place: Place<'_>,
        around: &Surroundings<'_>,
    ) -> (Value, Verdict) {
        let mut pod = kind.pod(object, place.name);
        kind.complete(&mut pod, object);
        pod::defaults::pod(
            pod.slot("spec"),
            around.limit_ranges,
            around.platform.version,
        );
        let verdict = self.mutate_new_pod(&mut pod, place, around);
        if !verdict.violations.is_empty() {
            pod::defaults::pod(
                pod.slot("spec"),
                around.limit_ranges,
                around.platform.version,
            );
        }
        pod::whole::fill_resources(pod.slot("spec"), around.platform.version);
        stored::fill(&mut pod, around.now);
        (pod, verdict)
    }
}

pub(crate) fn change_new_pod<'a>(
    applied: &'a [Applied<'a>],
    pod: &mut Value,
    around: &Surroundings<'_>,
) -> Vec<Violation> {
    let mut changes = Vec::new();
    let mut edit = Edit {
        slots: containers(&pod["spec"]).map(Slot::of).collect(),
        pod,
        whole: true,
        changes: &mut changes,
    };
    rewrite::apply(applied, &mut edit);
    defaults::apply(applied, &mut edit, around);
    changes
}

/// Applies rewrites and defaults to `object`, a copy of the review's pod or claim.
pub(crate) fn change<'a>(
    applied: &'a [Applied<'a>],
    review: &Review<'_>,
    object: &mut Value,
    around: &Surroundings<'_>,
) -> Vec<Violation> {
    if review.creates("pods") {
        return change_new_pod(applied, object, around);
    }
    if review.creates("persistentvolumeclaims") {
        return Vec::from_iter(defaults::storage_class(applied, object));
    }
    // On UPDATE only new images, and new ephemeral containers, may change.
    let before: rustc_hash::FxHashMap<_, _> = containers(&review.old_object["spec"])
        .map(|old| (old.name(), old.image()))
        .collect();
    let debugs = review.subresource == "ephemeralcontainers";
    let fresh = containers(&review.object["spec"]).filter(|own| {
        (own.list == EPHEMERAL) == debugs && before.get(own.name()) != Some(&own.image())
    });
    let mut changes = Vec::new();
    let mut edit = Edit {
        slots: fresh.map(Slot::of).collect(),
        pod: object,
        whole: false,
        changes: &mut changes,
    };
    rewrite::apply(applied, &mut edit);
    if debugs {
        defaults::apply(applied, &mut edit, around);
    }
    changes
}
