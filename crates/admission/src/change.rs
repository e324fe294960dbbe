//! Applies what policies change to one object: their parts, and their mutations.

use rustc_hash::FxHashMap;
use serde_json::Value;
use windlass_api::{
    pod::{EPHEMERAL, containers},
    v1alpha1::Mode,
};

use crate::{
    Cause, Facts, Need, Review, Stake, Verdict,
    applied::Applied,
    edit::{Edit, Slot},
    mutation::{Flaw, Mutation, validity},
    part::Interest,
    parts::{self, Phase},
    remark::Origin,
    review::Place,
    waivers::images,
};

/// A request, and where and among what it is made.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub review: &'a Review<'a>,
    pub place: Place<'a>,
    pub facts: &'a Facts<'a>,
}

/// Applies the policies' parts to `object`, which is a copy of the review's.
pub(crate) fn by_parts(
    phase: Phase,
    applied: &[Applied<'_>],
    request: &Request<'_>,
    object: &mut Value,
) -> Verdict {
    let Request { review, facts, .. } = *request;
    let Some(interest) = Interest::of(review) else {
        return Verdict::default();
    };

    let is_new_pod = interest == Interest::NewPod;
    let slots = if is_new_pod {
        containers(&object["spec"]).map(Slot::of).collect()
    } else {
        changed_containers(review, object)
    };
    let mut edit = Edit {
        object,
        old_object: review.old_object,
        slots,
        is_new_pod,
        changes: Vec::new(),
        questions: Vec::new(),
    };
    parts::change(phase, interest, applied, &mut edit, facts);

    let need = |question| Need::Image(question, Stake::Admission);
    Verdict {
        changes: edit.changes,
        needs: edit.questions.into_iter().map(need).collect(),
        ..Verdict::default()
    }
}

/// In an update, only new images and new ephemeral containers may be changed.
fn changed_containers(review: &Review<'_>, pod: &Value) -> Vec<Slot> {
    let old_images: FxHashMap<_, _> = containers(&review.old_object["spec"])
        .map(|container| (container.name(), container.image()))
        .collect();
    let adds_ephemeral = review.subresource == "ephemeralcontainers";

    containers(&pod["spec"])
        .filter(|container| (container.list == EPHEMERAL) == adds_ephemeral)
        .filter(|container| old_images.get(container.name()) != Some(&container.image()))
        .map(Slot::of)
        .collect()
}

/// Runs one of a policy's mutations, if it matches `object` and is not waived.
pub(crate) fn by_mutation(
    applied: &Applied<'_>,
    mutation: &Mutation,
    request: &Request<'_>,
    object: &mut Value,
    verdict: &mut Verdict,
) {
    let Request {
        review,
        place,
        facts,
    } = *request;
    let head = &mutation.head;
    let origin = applied.authority.origin;
    if !head
        .constraints
        .matches(&Review { object, ..*review }, place)
    {
        return;
    }

    if !applied.waivers().is_empty() {
        let pod = review
            .written_workload()
            .map_or(&*object, |kind| kind.template(object));
        if applied
            .waivers()
            .cover(&head.address, &images(&pod["spec"]))
        {
            return;
        }
    }

    if head.constraints.wants_version_once(review) {
        mutation.apply(origin, review, object, facts, verdict);
    } else if !facts.is_converted {
        verdict.notes.push(head.unconverted_note(origin, review));
    }
}

/// Adds to `verdict` what its changes, which mutations have made, make invalid.
pub(crate) fn check_result(
    request: &Request<'_>,
    before: &Value,
    after: &Value,
    verdict: &mut Verdict,
) {
    let Request { review, facts, .. } = request;
    let blame = |flaw: Flaw| {
        let author = validity::author_of(&flaw, &verdict.changes)?;
        let origin = Origin {
            policy: &author.policy,
            mode: author.mode,
        };
        let message = format!("after the mutation this {}", flaw.problem);
        Some(origin.violation(
            Cause::InvalidResult,
            author.rule.clone(),
            flaw.field,
            message,
        ))
    };

    let refusal = validity::first_flaw(review, before, after, facts).and_then(blame);
    let doubt = validity::first_doubt(review, before, after).and_then(blame);
    verdict.violations.extend(refusal);
    if let Some(doubt) = doubt
        && doubt.mode != Mode::Audit
    {
        verdict.notes.push(doubt.to_string());
    }
}

/// What a policy that is not enforced would do to `object`, which is changed accordingly.
pub(crate) fn rehearse(
    applied: &Applied<'_>,
    request: &Request<'_>,
    object: &mut Value,
) -> Verdict {
    let policies = std::slice::from_ref(applied);
    let mut changes = by_parts(Phase::BeforeMutations, policies, request, object).changes;
    let mut verdict = Verdict::default();

    if !applied.policy.mutations.is_empty() {
        let before = object.clone();
        for mutation in &applied.policy.mutations {
            by_mutation(applied, mutation, request, object, &mut verdict);
        }
        check_result(request, &before, object, &mut verdict);
    }

    changes.append(&mut verdict.changes);
    Verdict { changes, ..verdict }
}
