//! Changes an object. Sidecars come first, then image rewrites, then defaults, then mutations,
//! and last the digests of signed images.

use serde_json::{Value, json};
use windlass_api::{
    image::without_digest, json::Lenient, pod, stored, v1alpha1::Mode, workload::Workload,
};

use crate::{
    Cause, Facts, Need, Policy, PolicySet, Review, Verdict, Violation,
    applied::{Applied, uses},
    candidates::LabelBits,
    change::{self, Request},
    create_request,
    mutation::Reinvocation,
    our_kinds,
    part::Interest,
    parts::{Phase, rewrite},
    review::Place,
    sidecar,
};

/// A default label or annotation can bring another policy or template into play.
const MAX_ROUNDS: usize = 8;

const CONTROLLER_GROUPS: [&str; 3] = [
    "system:serviceaccounts",
    "system:serviceaccounts:kube-system",
    "system:authenticated",
];

/// As in Kubernetes, an object that a mutation has changed goes through a second time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    First,
    /// This leaves out the mutations whose `reinvocationPolicy` is Never.
    Repeat,
}

impl Pass {
    pub const BOTH: &[Self] = &[Self::First, Self::Repeat];
}

#[derive(Debug, Default)]
pub struct Mutated {
    /// The changed object, or `None` if nothing could apply to it.
    pub object: Option<Value>,
    /// The changes, and why a sidecar or a mutation could not be applied.
    pub verdict: Verdict,
}

/// The pod that a workload would make, as validation would see it.
pub(crate) struct TemplatePod {
    pub pod: Value,
    /// The request by which the workload's controller would create it.
    pub request: Value,
    /// Why the pod cannot be given some of its sidecars.
    pub refusals: Vec<Violation>,
    /// What its mutations could not find out.
    pub needs: Vec<Need>,
}

/// The `userInfo` of the controller that makes a workload's pods.
pub(crate) fn controller_of(kind: &Workload) -> Value {
    json!({"username": kind.controller_account(), "groups": CONTROLLER_GROUPS})
}

impl PolicySet {
    /// All that the mutating stages together do to the review's object.
    pub fn mutate(&self, review: &Review<'_>, facts: &Facts<'_>) -> Mutated {
        self.mutate_in(Pass::BOTH, review, facts)
    }

    /// Mutates an object that no API server has seen. A real pod has a priority by now, which a
    /// mutation may have to remove, so this one has a stand-in meanwhile.
    pub(crate) fn mutate_draft(
        &self,
        request: &Value,
        object: &Value,
        facts: &Facts<'_>,
    ) -> Mutated {
        let review = Review::new(request, object, &Value::Null);
        if !self.has_mutations || !review.creates("pods") || !object["spec"]["priority"].is_null() {
            return self.mutate(&review, facts);
        }

        let mut pod = object.clone();
        *pod.slot("spec").slot("priority") = 0.into();
        let mut mutated = self.mutate(
            &Review {
                object: &pod,
                ..review
            },
            facts,
        );
        if let Some(pod) = &mut mutated.object
            && pod["spec"]["priority"] == 0
        {
            pod["spec"].unset("priority");
        }
        mutated
    }

    pub(crate) fn mutate_in(
        &self,
        passes: &[Pass],
        review: &Review<'_>,
        facts: &Facts<'_>,
    ) -> Mutated {
        if !review.object.is_object()
            || review.mirrors_static_pod()
            || our_kinds::is_configuration(review)
        {
            return Mutated::default();
        }

        let facts = &facts.asked_by(&review.request["userInfo"]);
        let mut object = review.object.clone();
        let mut verdict = Verdict::default();
        for pass in passes {
            // Selectors see a Namespace with the labels that it has when the pass begins.
            let namespace = review.is("namespaces").then(|| object.clone());
            let place = namespace.as_ref().map_or(review.place(facts), Place::of);
            let request = Request {
                review,
                place,
                facts,
            };

            verdict.absorb(self.apply_parts(&request, &mut object));
            let mutations = self.apply_mutations(*pass, &request, &mut object);
            let has_changed = !mutations.changes.is_empty();
            verdict.absorb(mutations);

            if !has_changed || !verdict.allowed() {
                break;
            }
        }

        if self.has_signatures() && passes.contains(&Pass::Repeat) && verdict.allowed() {
            let request = Request {
                review,
                place: review.place(facts),
                facts,
            };
            let applied = self.enforcing(&request, &object);
            verdict.absorb(change::by_parts(
                Phase::AfterMutations,
                &applied,
                &request,
                &mut object,
            ));
        }

        Mutated {
            object: Some(object),
            verdict,
        }
    }

    /// Whether anything can happen to a new pod, or the webhook is not even called.
    pub(crate) fn mutates_new_pods(&self) -> bool {
        let changes_pods = |policy: &Policy| {
            let mut rules = policy
                .mutations
                .iter()
                .flat_map(|mutation| &mutation.head.constraints.resource_rules);
            policy.changes(Interest::NewPod) || rules.any(|rule| rule.covers_new_pods())
        };
        !self.templates.is_empty()
            || self
                .policies
                .iter()
                .any(|policy| policy.spec.mode == Mode::Enforce && changes_pods(policy))
    }

    /// The enforced policies that select `object`, and have parts.
    fn enforcing(&self, request: &Request<'_>, object: &Value) -> Vec<Applied<'_>> {
        let labels = LabelBits::of_objects(&[object]);
        self.concerning(request.review.resource, request.place, labels)
            .into_iter()
            .filter(|policy| policy.spec.mode == Mode::Enforce && !policy.parts.is_empty())
            .filter_map(|policy| self.select(policy, request.place, object, request.facts))
            .collect()
    }

    fn apply_parts(&self, request: &Request<'_>, object: &mut Value) -> Verdict {
        if request.review.creates("pods") {
            return self.apply_to_new_pod(request, object);
        }

        let applied = self.enforcing(request, object);
        change::by_parts(Phase::BeforeMutations, &applied, request, object)
    }

    fn apply_to_new_pod(&self, request: &Request<'_>, pod: &mut Value) -> Verdict {
        let Request { place, facts, .. } = *request;
        let mut verdict = Verdict::default();

        for _ in 0..MAX_ROUNDS {
            let applied = self.enforcing(request, pod);
            let rewrites = uses(&applied);
            let is_same_image = |found: &str, wanted: &str| {
                let rewritten = rewrite::destination(&rewrites, wanted).map(|to| to.image);
                let is_wanted =
                    |image: &str| image == wanted || rewritten.as_deref() == Some(image);
                is_wanted(found)
                    || (without_digest(found).is_some_and(is_wanted)
                        && self.pins.is_pin(found, facts))
            };
            let injected = sidecar::inject(&self.templates, pod, place, facts, &is_same_image);

            // This round has looked again for the templates and parameters that the last missed.
            verdict
                .violations
                .retain(|earlier| earlier.cause == Cause::SidecarFit);
            verdict.absorb(injected);

            let changes = change::by_parts(Phase::BeforeMutations, &applied, request, pod).changes;
            let needs_another_round = changes
                .iter()
                .any(|change| change.field.begins_with("metadata"));
            verdict.changes.extend(changes);
            if !needs_another_round {
                break;
            }
        }
        verdict
    }

    fn apply_mutations(&self, pass: Pass, request: &Request<'_>, object: &mut Value) -> Verdict {
        let mut verdict = Verdict::default();
        if !self.has_mutations {
            return verdict;
        }

        let before = object.clone();
        let mut labels = LabelBits::of_objects(&[object]);
        for candidate in self
            .candidates(request.review.resource, request.place)
            .iter()
        {
            if !labels.may_have(candidate.required_labels) {
                continue;
            }
            let policy = &self.policies[candidate.position];
            if policy.mutations.is_empty() || policy.spec.mode != Mode::Enforce {
                continue;
            }
            let Some(applied) = self.select(policy, request.place, object, request.facts) else {
                continue;
            };

            for mutation in &policy.mutations {
                if pass == Pass::First || mutation.reinvocation == Reinvocation::IfNeeded {
                    change::by_mutation(&applied, mutation, request, object, &mut verdict);
                }
            }
            labels = LabelBits::of_objects(&[object]);
        }

        if !verdict.changes.is_empty() {
            change::check_result(request, &before, object, &mut verdict);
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
        let version = facts.version;
        let mut pod = kind.pod(workload, place.name);
        kind.complete(&mut pod, workload);
        facts.fill_pod_defaults(&mut pod);

        let mut request = create_request(&pod, "pods");
        request["userInfo"] = controller_of(kind);
        let Mutated {
            object,
            mut verdict,
        } = self.mutate_draft(&request, &pod, facts);
        let mut pod = object.unwrap_or(pod);

        // The API server fills in its defaults again after a webhook has changed the pod.
        if !verdict.changes.is_empty() {
            facts.fill_pod_defaults(&mut pod);
        }
        pod::whole::fill_resources(pod.slot("spec"), version);
        stored::fill(&mut pod, facts.now);
        request["name"] = pod["metadata"]["name"].clone();

        // A mutation may fail here only for want of what a real pod has, so it refuses nothing.
        verdict.violations.retain(|violation| {
            !matches!(violation.cause, Cause::Evaluation | Cause::InvalidResult)
        });
        // An image that has not been pinned is asked about when the pod is judged.
        verdict
            .needs
            .retain(|need| !matches!(need, Need::Image(..)));
        TemplatePod {
            pod,
            request,
            refusals: verdict.violations,
            needs: verdict.needs,
        }
    }
}
